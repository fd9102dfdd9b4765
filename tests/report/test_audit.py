import json
import re
from base64 import b64decode
from html import escape
from io import BytesIO, StringIO, TextIOWrapper
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from datamodules.labels import Labels
from mitigate.fairness import accuracy, distribution, outcome
from mitigate.fairness.audit import audit_scores
from mitigate.fairness.comparisons import ScoredPairs
from mitigate.fairness.settings import AuditSettings
from mitigate.report.audit import audit_section, write_audit
from mitigate.report.audit_figures import AttributeFigures
from mitigate.report.audit_terminal import print_audit
from mitigate.report.audit_text import finding, number

AWKWARD = ("<script>a</script>", r"$\nonsense{$", "[/bold]\x1b[2J", "_东亚")


def audit_of(groups, spread=0.1, distances=False, **settings):
    genuine = np.tile([False, True], 200 * len(groups))
    score = np.random.default_rng(0).normal(0.2 + 0.3 * genuine, spread) - distances
    labels = Labels.from_values(np.repeat(groups, 400))
    pairs = ScoredPairs(score, genuine, {"group": (labels, labels)}, negated_distances=distances)
    return audit_scores(pairs, AuditSettings(**{"draws": 200, "fmr": [0.05]} | settings))


def printed(audit):
    console = Console(file=StringIO(), width=80)
    print_audit(audit, "[heading]", console)
    return console.file.getvalue()


@pytest.fixture(scope="module")
def awkward():
    return audit_of(AWKWARD, fmr=[0.05, 1e-6])


@pytest.fixture(scope="module")
def folder(awkward, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    write_audit(awkward, folder)
    return folder


@pytest.fixture(scope="module")
def page(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def test_the_json_is_the_audit(awkward, folder):
    assert json.loads((folder / "audit.json").read_text()) == awkward


def test_the_page_is_self_contained_and_names_stay_text(page):
    assert "<script" not in page
    assert escape(AWKWARD[0]) in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 4
    for source in sources:
        chart = ElementTree.fromstring(b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        assert {AWKWARD[0], AWKWARD[1], AWKWARD[3]} <= set(chart.itertext())


def test_the_page_has_every_metric_and_says_why_a_target_is_missing(awkward, page):
    for module in (outcome, accuracy, distribution):
        assert all(title in page for title in module.METRICS.values())
    unresolved = awkward["attributes"]["group"]["operating_points"][1]
    assert unresolved["undefined"]["threshold"] in page


def test_the_terminal_shows_counts_and_obeys_no_name(awkward):
    text = printed(awkward)
    assert "\x1b" not in text
    assert "[heading]" in text
    assert "[/bold]" in text
    for rates in awkward["attributes"]["group"]["operating_points"][0]["groups"].values():
        low, high = (number(100 * end) for end in rates["fnmr_interval"])
        assert f"[{low},{high}]" in text
        assert f" {rates['false_non_matches']} of 200" in text


def test_a_log_that_is_not_utf8_still_gets_the_tables(awkward):
    log = TextIOWrapper(BytesIO(), encoding="cp1252")
    print_audit(awkward, "Heading", Console(file=log))
    assert b" of 200" in log.buffer.getvalue()


def test_distances_are_shown_as_distances():
    audit = audit_of(["a", "b"], distances=True, threshold=0.65)
    assert "Accept at distance ≤ 0.65" in printed(audit)
    assert "In audit.json, but not here" in printed(audit)
    attribute = audit["attributes"]["group"]
    axes = AttributeFigures(attribute, audit["method"]).distributions(attribute["curves"]).axes[0]
    impostor, genuine = (patch.get_data() for patch in axes.patches)
    means = [np.average(x.edges[1:], weights=x.values) for x in (impostor, genuine)]
    assert means == pytest.approx([0.8, 0.5], abs=0.03)
    assert axes.lines[0].get_xdata()[0] == 0.65


@pytest.mark.parametrize("settings", [{"spread": 0, "score_scale": "probability"}, {"full": False}])
def test_one_group_without_errors_or_intervals_is_reported(settings):
    audit = audit_of(["only"], **settings)
    section = audit_section(audit, "Heading")
    assert "of 200" in section
    assert "of 200" in printed(audit)
    assert ("Brier" in section) == ("score_scale" in settings)


def test_synthetic_data_is_labelled(awkward):
    assert "ynthetic" not in finding(awkward)
    assert "Synthetic data" in printed(awkward | {"synthetic": True})


@given(st.floats(1e-12, 1e12))
def test_numbers_keep_three_digits(value):
    assert float(number(value).replace(",", "")) == pytest.approx(value, rel=0.0051, abs=0)


def test_an_unresolved_fmr_still_shows_its_count_and_bound():
    assert re.search(r"0 of 200 \[0, [\d.]+\]", printed(audit_of(("a", "b", "c"), fmr=[0.002])))
