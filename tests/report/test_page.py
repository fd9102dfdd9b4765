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


def test_a_long_page_links_to_its_sections(tmp_path):
    sections = [Markup("<h2>{} <b>!</b></h2>").format(name) for name in ("a", "<b>", "c")]
    write_page(tmp_path / "page.html", "Title", sections)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert '<a href="#section-2">&lt;b&gt; !</a>' in page
    assert '<section id="section-2">\n<h2>&lt;b&gt;' in page
