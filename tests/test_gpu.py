"""What only a GPU can show. The CPU is the reference."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from datamodules.synthetic import synthetic_benchmark
from mitigate.calibration.fitted import fit
from mitigate.explain.run import embed_and_explain
from mitigate.explain.settings import ExplainSettings
from mitigate.fairness.scalars import audit_scalars
from mitigate.fairness.settings import AuditSettings
from mitigate.hardware import default_device
from mitigate.scoring.audit import audit_embeddings
from mitigate.scoring.embed import EmbedSettings
from mitigate.training.preemption import Preempted
from mitigate.training.run import train
from mitigate.training.settings import Runtime
from tests import tiny
from tests.calibrators.people import NAMES, biased_faces, calibrator, same_group_pairs
from tests.training.gradients import loss_and_gradients

GPU, CPU = default_device(), torch.device("cpu")
pytestmark = [
    pytest.mark.skipif(GPU == CPU, reason="there is no GPU"),
    pytest.mark.usefixtures("no_final_audit"),
]
each_strategy = pytest.mark.parametrize("name", tiny.STRATEGIES)


def job(name, **flags):
    return tiny.job(name, trainer={"accelerator": GPU.type, "gradient_clip_val": 1, **flags})


def last_loss(folder):
    row = folder.outcome()["last_epoch"]
    return sum(row[key] for key in row.keys() - {"train/learning_rate"} if key.startswith("train/"))


def moved(faces):
    return replace(faces, embeddings=faces.embeddings.to(GPU))


@each_strategy
def test_a_step_has_the_loss_and_gradients_of_the_cpu(name):
    expected = loss_and_gradients(name)
    if not torch.get_rng_state().equal(torch.manual_seed(0).get_state()):
        pytest.skip("this step draws random numbers, which differ between devices")
    found = loss_and_gradients(name, GPU)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-7, check_device=False)


@each_strategy
def test_each_fast_path_ends_near_the_loss_of_float32(name, tmp_path):
    expected = last_loss(train(job(name, precision=32), tmp_path / "32"))
    ways = {
        "float16": job(name, precision="16-mixed"),
        "default": job(name),
        "compiled": replace(job(name), runtime=Runtime(compile=True)),
    }
    for way, one in ways.items():
        assert last_loss(train(one, tmp_path / way)) == pytest.approx(expected, rel=0.25), way


@pytest.fixture
def determinism_undone():
    """Lightning switches it on for the whole process, and so for every later test."""
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("name", ["cifp", "adversarial", "tcp"])
def test_a_deterministic_run_resumes_exactly(name, tmp_path, monkeypatch, determinism_undone):
    described = job(name, deterministic=True)
    with monkeypatch.context() as patch:
        tiny.interrupt_at(patch, 0, 1, 3)
        with pytest.raises(Preempted):
            train(described, tmp_path / "broken")
    resumed, unbroken = (train(described, tmp_path / way) for way in ("broken", "unbroken"))
    assert tiny.same(tiny.weights(resumed, ""), tiny.weights(unbroken, ""))


@pytest.mark.parametrize("method", ["fast", "exact"])
def test_embeddings_and_maps_are_those_of_the_cpu(method):
    def evaluate(device):
        encoder = tiny.module().encoder.to(device)
        embedded, explanation = embed_and_explain(
            encoder, benchmark, EmbedSettings(16, device), settings
        )
        return embedded.embeddings.cpu(), explanation.scalars()["damv/D"]

    benchmark = synthetic_benchmark(20, 3, 2, image_size=16)
    settings = ExplainSettings(method=method, permutations=19, float32=True)
    torch.testing.assert_close(evaluate(GPU), evaluate(CPU), rtol=1e-2, atol=1e-5)


def test_an_audit_is_that_of_the_cpu():
    faces, settings = biased_faces(0), AuditSettings(fmr=(0.01,), draws=200)
    found, expected = (audit_scalars(audit_embeddings(x, settings)) for x in (moved(faces), faces))
    assert found == pytest.approx(expected, rel=1e-4, nan_ok=True)


@pytest.mark.parametrize("name", [n for n in NAMES if not calibrator(n).needs.several_models])
def test_a_calibrator_scores_as_on_the_cpu(name):
    def scores(faces):
        return fitted.scorer(faces).pairs(*sides.to(faces.embeddings.device)).cpu()

    fitted, faces = fit(calibrator(name), moved(biased_faces(0))), biased_faces(1)
    pairs = same_group_pairs(faces, 500)
    sides = torch.tensor(np.stack([pairs.first, pairs.second]))
    found = scores(moved(faces))
    torch.testing.assert_close(found, scores(faces), rtol=1e-3, atol=1e-3)
    assert found[pairs.genuine].mean() > found[~pairs.genuine].mean()
