from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from datamodules.errors import InputError
from datamodules.faces import Benchmark
from datamodules.holdout import split_people
from mitigate.models.loading import load_encoder
from mitigate.scoring.embed import EmbedSettings, embed
from mitigate.strategies.centring import even_centre
from mitigate.training.run import train
from tests import tiny


def crowds(offsets, people, seed):
    """Two faces a person, round each group's offset."""
    generator = torch.Generator().manual_seed(seed)
    person = torch.arange(people).repeat(2)
    size = offsets.shape[1]
    return [
        (
            offset
            + torch.randn(people, size, generator=generator)[person]
            + 0.3 * torch.randn(2 * people, size, generator=generator),
            person,
        )
        for offset in offsets
    ]


def fmr_ratio(groups, centre, fmr=0.01):
    scores = []
    for embeddings, person in groups:
        unit = functional.normalize(embeddings - centre).numpy()
        scores.append((unit @ unit.T)[(person[:, None] < person).numpy()])
    threshold = np.quantile(np.concatenate(scores), 1 - fmr)
    rates = [np.mean(one >= threshold) for one in scores]
    return max(rates) / max(min(rates), 1e-9)


@settings(max_examples=4, phases=[Phase.generate])
@given(st.integers(2, 5), st.integers(0, 1000))
def test_the_centre_evens_the_fmr_of_new_people_in_any_number_of_groups(count, seed):
    # Unequal, so that the mean of the groups' means is not the answer.
    offsets = torch.eye(count, 32) * torch.linspace(2, 5, count)[:, None]
    old, new = crowds(offsets, 300, seed), crowds(offsets, 400, seed + 1)
    centre = even_centre(old, 0.01)
    assert fmr_ratio(old, centre) < 1.2
    assert fmr_ratio(new, 0) > 10
    assert fmr_ratio(new, centre) < 2
    assert count == 2 or fmr_ratio(new, offsets.mean(0)) > 3


def test_the_centre_does_not_run_off_where_groups_differ_only_in_spread():
    wide, (narrow, person) = crowds(torch.zeros(2, 32), 200, 0)
    narrow[:, 12:] = 0
    assert even_centre([wide, (narrow, person)], 0.01).norm() < 0.25 * narrow.norm(dim=1).mean()


def test_the_penalty_is_the_squared_correlation_between_dimensions():
    module = tiny.module(("recommended", {"decorrelation": 1}))
    embeddings = torch.randn(12, 16, generator=torch.manual_seed(0)) * torch.arange(1, 17)
    step = tiny.step_of(module, embeddings - embeddings.mean(0), torch.arange(12))
    found = module.strategies["recommended"].loss_terms(step)["decorrelation"]
    squares = np.corrcoef(embeddings.T) ** 2
    assert found.item() == pytest.approx((squares.sum() - 16) / 16, rel=1e-5)


@pytest.mark.parametrize("others", [(), ("fine_tune",)])
def test_the_saved_model_is_the_trained_one_moved_to_the_centre(others, tmp_path, no_final_audit):
    def embedded(recentre):
        job = tiny.job(("recommended", {"recentre": recentre}), *others, trainer={"precision": 32})
        faces = split_people(job.faces, job.holdout).train
        encoder = load_encoder(train(job, tmp_path / str(recentre)).path)
        return embed(encoder, Benchmark(faces), EmbedSettings(16, torch.device("cpu")))

    plain, moved = embedded(False), embedded(True)
    group, person = (
        torch.tensor(plain.attributes["group"].codes),
        torch.tensor(plain.identity.codes),
    )
    centre = even_centre(
        [(plain.embeddings[group == g], person[group == g]) for g in range(4)], 0.01
    )
    assert centre.norm() > 0.1
    torch.testing.assert_close(moved.embeddings, plain.embeddings - centre, atol=0.02, rtol=0)


def test_small_groups_are_named_and_too_many_of_them_refused():
    notes = tiny.module(("recommended", {"fewest_people": 5})).notes
    assert notes == ["D has too few people to count in placing the centre."]
    with pytest.raises(InputError, match="two groups with 10 or more"):
        tiny.module(("recommended", {"fewest_people": 10}))


@pytest.mark.parametrize(("others", "trainer"), [((), {"max_steps": 3}), (("rl_rbn",), {})])
def test_one_centre_is_placed_at_the_end(others, trainer, tmp_path, monkeypatch, no_final_audit):
    fit = Mock(wraps=even_centre)
    monkeypatch.setattr("mitigate.strategies.recommended.even_centre", fit)
    folder = train(tiny.job("recommended", *others, trainer=trainer), tmp_path)
    assert fit.call_count == 1
    assert tiny.weights(folder)["encoder.centre"].any()
