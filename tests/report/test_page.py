from markupsafe import Markup

from mitigate.report.page import image, write_page


def test_only_markup_is_markup(tmp_path):
    sections = [Markup("<p>ours</p>"), "<p>theirs</p>", image(b"png", '"><b>')]
    write_page(tmp_path / "page.html", "<i>é</i>", sections)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<p>ours</p>" in page
    assert "&lt;p&gt;theirs" in page
    assert "<h1>&lt;i&gt;é&lt;/i&gt;</h1>" in page
    assert '<img src="data:image/png;base64,cG5n" alt="&#34;&gt;&lt;b&gt;">' in page
