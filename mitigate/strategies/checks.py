"""Mistakes in writing a strategy that would otherwise train something else without a word."""

import inspect
from difflib import get_close_matches
from numbers import Real
from typing import Any

from torch import Tensor

from datamodules.errors import InputError
from mitigate.models.heads import Margin
from mitigate.strategies.base import Step, Strategy

HOOKS = [
    name
    for name, value in vars(Strategy).items()
    if not name.startswith("_") and (inspect.isfunction(value) or name == "needs")
]


def check_hooks(name: str, strategy: object) -> None:
    """A misspelt hook is never called, so the run would be the baseline under another name."""
    kind = type(strategy)
    if not isinstance(strategy, Strategy):
        raise InputError(f"{name}: {kind.__name__} must be a subclass of Strategy.")
    unused = [hook for hook in HOOKS if getattr(kind, hook) is getattr(Strategy, hook)]
    for own in sorted({*dir(kind)} - {*dir(Strategy), *strategy.settings()}):
        if own[0] != "_" and (meant := get_close_matches(own, unused, 1, cutoff=0.85)):
            raise InputError(
                f"{name}: {kind.__name__}.{own} is no hook. Did you mean {meant[0]}? If it is a "
                f"helper, call it _{own}."
            )
    if unused == HOOKS:
        raise InputError(
            f"{name}: {kind.__name__} would do nothing, since it has none of the hooks "
            f"{', '.join(HOOKS)}."
        )


def margin_of(name: str, strategy: Strategy, step: Step) -> Margin:
    margin = strategy.margin(step)
    if not isinstance(margin, Margin):
        raise _misfit(f"{name}: margin", "Margin(angle=…) or Margin(cosine=…)", margin)
    for part in (margin.angle, margin.cosine):
        _check_per_face(f"{name}: margin", part, step)
    return margin


def weights_of(name: str, strategy: Strategy, step: Step) -> Tensor | float:
    weights = strategy.weights(step)
    _check_per_face(f"{name}: weights", weights, step)
    return weights


def terms_of(name: str, strategy: Strategy, step: Step) -> dict[str, Tensor]:
    terms = strategy.loss_terms(step)
    if not isinstance(terms, dict):
        raise _misfit(f"{name}: loss_terms", '{"name": tensor}', terms)
    for key, term in terms.items():
        if not isinstance(term, Tensor) or term.ndim:
            raise _misfit(f"{name}: loss_terms", f"a tensor of shape () as '{key}'", term)
    return {f"{name}/{key}": term for key, term in terms.items()}


def _check_per_face(hook: str, value: Any, step: Step) -> None:
    """A column would broadcast against the losses, and give every face the mean weight."""
    shape = tuple(step.target.shape)
    fits = isinstance(value, Tensor) and value.shape in ((), (1,), shape)
    if not (fits or isinstance(value, Real)):
        raise _misfit(hook, f"a number, or one for each face in a tensor of shape {shape}", value)


def _misfit(hook: str, wanted: str, value: Any) -> InputError:
    given = type(value).__name__
    if isinstance(value, Tensor):
        given = f"a tensor of shape {tuple(value.shape)}"
    return InputError(f"{hook} must return {wanted}, not {given}.")
