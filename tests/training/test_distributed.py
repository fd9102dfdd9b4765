"""Two real processes against one, on the CPU over loopback."""

from functools import partial

import numpy as np
import pytest
import torch

from datamodules.datamodule import BatchStream, Position
from datamodules.sampling import Sampler
from datamodules.synthetic import synthetic_benchmark
from mitigate.distributed import gather_objects, rank
from mitigate.explain.run import embed_and_explain
from mitigate.explain.settings import ExplainSettings
from mitigate.scoring.embed import EmbedSettings
from mitigate.training import run
from mitigate.training.monitoring import Monitoring
from mitigate.training.processes import run_on_devices
from tests import tiny
from tests.training.gradients import loss_and_gradients

CPU = torch.device("cpu")
GLOBAL = [name for name in tiny.STRATEGIES if not tiny.case(name).get("rank_local")]


def evaluate(faces):
    """Five batches, the last one short; or one batch, which leaves a rank with nothing."""
    benchmark = synthetic_benchmark(20, 3, 2, image_size=16)
    settings = EmbedSettings(16, CPU, batch_size=faces)
    explain = ExplainSettings(permutations=99)
    embedded, explanation = embed_and_explain(tiny.module().encoder, benchmark, settings, explain)
    scalars = {key: torch.tensor(value) for key, value in explanation.scalars().items()}
    return scalars | {"embeddings": embedded.embeddings}


def drift_between_ranks(name, parent):
    """The whole job. Batch-norm statistics aside, both ranks must end with the same state."""
    ended, job = [], tiny.job(name, trainer={"devices": 2, "limit_train_batches": 4})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "run_on_devices", lambda work, *_: work(CPU))
        patch.setattr(run, "finish_run", lambda _, module, *__: ended.append(module))
        patch.setattr(Monitoring, "_draw_curves", lambda *_, **__: None)
        run.train(job, parent / name)
    first, second = gather_objects(ended[0].state_dict())
    return [key for key in first if "running_" not in key and not first[key].equal(second[key])]


def measure_all(file, device):
    results = {name: loss_and_gradients(name) for name in GLOBAL}
    results["drift"] = {name: drift_between_ranks(name, file.parent) for name in tiny.STRATEGIES}
    results |= {faces: evaluate(faces) for faces in (50, 500)}
    if rank() == 0:
        torch.save(results, file)


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    file = tmp_path_factory.mktemp("ranks") / "results.pt"
    run_on_devices(partial(measure_all, file), [CPU, CPU], nodes=1)
    return torch.load(file)


@pytest.mark.parametrize("name", GLOBAL)
def test_two_processes_give_the_loss_and_gradients_of_one(two_processes, name):
    torch.testing.assert_close(two_processes[name], loss_and_gradients(name), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", tiny.STRATEGIES)
def test_a_job_on_two_processes_keeps_them_in_step(two_processes, name):
    assert two_processes["drift"][name] == []


@pytest.mark.parametrize("faces", [50, 500])
def test_evaluation_does_not_depend_on_the_number_of_processes(two_processes, faces):
    assert len(two_processes[faces]["embeddings"]) == 240
    torch.testing.assert_close(two_processes[faces], evaluate(faces), equal_nan=True)


def test_ranks_slice_one_global_stream():
    def indices(rank, ranks, done=0):
        faces = tiny.faces()
        rows, position = np.arange(len(faces)), Position(batch=done)
        stream = BatchStream(faces, rows, Sampler(1), position, 12, 16, (0,), list, 0, rank, ranks)
        return torch.stack([batch.index for batch in stream])

    assert torch.equal(torch.cat([indices(rank, 3) for rank in range(3)], dim=1), indices(0, 1))
    assert torch.equal(indices(1, 2, done=5), indices(0, 1)[5:, 6:])
