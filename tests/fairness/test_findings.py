from mitigate.fairness.findings import attribute_finding, describe_gap


def finding(**contrasts):
    """Each kind of rate has its ratio, interval and verdict."""
    point = {"target_fmr": 0.01, "threshold": 0.5, "gaps": {}}
    for kind, (ratio, interval, verdict) in contrasts.items():
        comparison = {"worse": "a", "better": "b", "ratio": ratio, "difference": 0.01}
        comparison |= {"ratio_interval": interval, "verdict": verdict}
        point["gaps"][kind] = describe_gap([comparison], kind, point, named=True)
    groups = {name: {"people": 50} for name in "ab"}
    return attribute_finding("group", {"groups": groups, "operating_points": [point]})


def test_a_shown_gap_has_an_interval_that_visibly_excludes_one():
    text = finding(fmr=(1.25, (1.0004, 1.5), "shown"), fnmr=(3, (0.5, 9), "not shown"))
    assert "95% interval 1.0004 to 1.5" in text


def test_where_no_gap_is_shown_the_widest_is_quoted():
    text = finding(fmr=(1.4, (0.7, 2.5), "not shown"), fnmr=(1.001, (0.99, 1.01), "not shown"))
    assert "the false match rate of a is 1.4 times" in text
