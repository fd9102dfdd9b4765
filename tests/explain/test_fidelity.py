import numpy as np
import pytest
import torch

from mitigate.explain.fidelity import Checked, measure_fidelity
from mitigate.explain.settings import ExplainSettings
from mitigate.explain.summary import summarise

SIZE, FACES = 16, 1000
ROWS = {"a": np.arange(FACES), "b": np.arange(FACES, 2 * FACES)}


def exact_maps():
    """The bottom of b's maps varies more. Two corners hold every map's span still."""
    coarse = 0.1 * torch.randn(2 * FACES, 2, 6, 6, generator=torch.Generator().manual_seed(0))
    coarse[FACES:, :, 4:] *= 2
    coarse[..., 0, 0], coarse[..., 0, -1] = -1, 1
    return coarse + 1


def check(estimated, exact, count, variance=False):
    """The reported fidelity, and the true r of the map of all the faces."""
    settings = ExplainSettings(reference="a", variance=variance)
    (groups, found), (_, true) = (
        summarise(coarse, ROWS, None, {}, SIZE, settings) for coarse in (estimated, exact)
    )
    checked = {
        name: Checked(*(coarse[rows[:count], :1] for coarse in (estimated, estimated, exact)))
        for name, rows in ROWS.items()
    }
    whole = np.corrcoef(found["b"].damv.ravel(), true["b"].damv.ravel())[0, 1]
    return measure_fidelity(checked, groups, settings), whole


@pytest.mark.parametrize("variance", [False, True])
def test_errors_that_average_out_raise_no_alarm_and_more_faces_narrow_the_range(variance):
    exact = exact_maps()
    noisy = exact + 0.15 * torch.randn(exact.shape, generator=torch.Generator().manual_seed(1))
    (few, whole), (many, _) = (check(noisy, exact, count, variance) for count in (5, 200))
    assert few.correlation < 0.8 < 0.9 < whole
    assert few.low < many.low < whole
    assert min(few.high, many.high) > 0.9


@pytest.mark.parametrize("variance", [False, True])
def test_a_difference_in_the_wrong_place_is_exposed(variance):
    exact = exact_maps()
    misplaced = exact.clone()
    misplaced[:, :, 2:] = exact[:, :, 2:].flip(2)
    fidelity, whole = check(misplaced, exact, 25, variance)
    assert whole < 0
    assert fidelity.high < 0.8


def test_an_exact_estimate_leaves_no_doubt():
    fidelity, _ = check(exact_maps(), exact_maps(), 4)
    assert (fidelity.correlation, fidelity.low, fidelity.high) == pytest.approx((1, 1, 1), abs=1e-5)
