import numpy as np
import pytest
import torch

from datamodules.batches import Batches, network_input
from datamodules.errors import InputError
from mitigate.strategies.base import Margin, Strategy
from mitigate.strategies.checks import check_hooks
from mitigate.training.run import train
from tests import tiny


def own(**methods):
    return type("Mine", (Strategy,), methods)()


@pytest.mark.parametrize("name", tiny.STRATEGIES)
def test_the_built_in_strategies_pass(name):
    assert check_hooks(name, tiny.strategy(name)) is None


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        (own(), "Mine would do nothing"),
        (own(forward=print, _weight=print), "Mine would do nothing"),
        (own(weight=print), "Mine.weight is no hook. Did you mean weights"),
        (own(margin=print, loss_term=print), "Did you mean loss_terms"),
        (own(margin=print, on_start_epoch=print), "Did you mean start_epoch"),
        (torch.nn.Identity(), "must be a subclass of Strategy"),
    ],
)
def test_a_strategy_that_would_not_act_starts_no_run(tmp_path, strategy, cause):
    with pytest.raises(InputError, match=cause):
        train(tiny.job(strategies={"mine": strategy}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("hook", "result", "given"),
    [
        ("weights", torch.ones(4, 1), r"shape \(4,\), not a tensor of shape \(4, 1\)"),
        ("weights", None, "not NoneType"),
        ("margin", torch.ones(4), r"Margin\(angle"),
        ("margin", Margin(cosine=torch.ones(4, 1)), r"shape \(4, 1\)"),
        ("loss_terms", torch.tensor(1.0), "name"),
        ("loss_terms", {"gap": torch.ones(4)}, r"'gap', not a tensor of shape \(4,\)"),
        ("loss_terms", {"gap": 0.5}, "not float"),
    ],
)
def test_a_result_of_the_wrong_shape_is_refused(hook, result, given):
    module = tiny.module(strategies={"mine": own(**{hook: lambda self, step: result})})
    batch = Batches(module.faces, 16)[np.arange(4)]
    with pytest.raises(InputError, match=f"mine: {hook} must return .*{given}"):
        module.losses(network_input(batch.image), batch, 1.0)
