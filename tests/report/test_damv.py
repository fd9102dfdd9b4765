import numpy as np
import pytest

from mitigate.explain.explanation import Comparison, Explanation, Fidelity, GroupMaps
from mitigate.explain.settings import ExplainSettings
from mitigate.report.damv import damv_epochs_figure, damv_figure, damv_section
from mitigate.report.damv_text import finding, print_explanation, warnings
from mitigate.report.figures import png_bytes

pytestmark = pytest.mark.filterwarnings("error")

ODD_NAME = "_<b>[red]$\\x$"


def explanation(means, p_value=0.01, high=0.98):
    ramp = np.linspace(0, 2, 64, dtype=np.float32).reshape(8, 8)
    groups = {"Male": GroupMaps(9, 3, 0, ramp / 2, ramp / 9)}
    comparisons = {}
    for name, mean in means.items():
        groups[name] = GroupMaps(9, 3, 0, ramp / 2, ramp * mean)
        comparisons[name] = Comparison(ramp * mean, ramp > 1.5, 0.01, p_value)
        if np.isnan(mean):
            comparisons[name] = Comparison(ramp * mean, ramp < 0, reason="it has one face")
    settings = ExplainSettings(attribute="gender", reference="Male", layer="layer4")
    return Explanation(settings, groups, comparisons, Fidelity(0.55, 0.2, 8, 0.3, high))


def test_a_value_has_one_colour_in_every_epoch_and_figure():
    faint, strong = explanation({"Female": 0.01}), explanation({"Female": 0.02})
    strong.comparisons["Female"].damv[0] = faint.comparisons["Female"].damv[0]
    panels = damv_epochs_figure({1: faint, 2: strong}).axes[:2] + damv_figure(strong).axes[:1]
    first, second, alone = (axes.images[0].get_array() for axes in panels)
    assert (first[0] == second[0]).all()
    assert (first[-1] != second[-1]).any()
    assert (second == alone).all()


def test_names_stay_text_and_undefined_groups_say_why(capsys):
    odd = explanation({ODD_NAME: 0.02, "tiny": np.nan})
    page = damv_section({1: odd, 2: odd}, "<i>")
    assert "<b>" not in page
    assert "<i>" not in page
    assert "it has one face" in page
    assert page.count("<img") == 2
    assert png_bytes(damv_figure(odd)).startswith(b"\x89PNG")
    print_explanation(odd, "title")
    assert ODD_NAME in capsys.readouterr().out


def test_one_group_is_drawn_without_a_comparison():
    alone = explanation({})
    assert "nothing to compare" in damv_section({1: alone, 2: alone}, "title")
    assert png_bytes(damv_figure(alone)).startswith(b"\x89PNG")


def test_the_words_follow_the_test_and_the_fidelity():
    assert "differently for Female" in finding(explanation({"Female": 0.02}))
    assert finding(explanation({"Female": 0.02}, p_value=0.2)).startswith("No mean")
    assert "could be tested" in finding(explanation({"Female": np.nan}))
    assert not warnings(explanation({"Female": 0.02}))
    assert "0.70 at best" in warnings(explanation({"Female": 0.02}, high=0.7))[0]
    assert "0.30 to 0.98" in damv_figure(explanation({"Female": 0.02})).texts[0].get_text()
