from mitigate.report.figures import group_styles, new_figure, save_png


def test_groups_keep_distinct_looks_in_any_order():
    groups = [f"group {number}" for number in range(64)]
    styles = group_styles(groups)
    assert styles == group_styles(reversed(groups))
    assert len(set(styles.values())) == 64


def test_text_is_never_read_as_mathtext(tmp_path):
    broken_math = r"$\nonsense{$"
    figure, axes = new_figure(inches=(3, 2))
    axes.plot([0, 1], [1, 100], label=broken_math)
    axes.set(title=broken_math, yscale="log")
    axes.set_xticks([0, 1], [broken_math] * 2)
    axes.legend()
    save_png(figure, tmp_path / "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    assert {"1", "10", "100"} <= {label.get_text() for label in axes.get_yticklabels()}
