"""One process per device: started here, or by torchrun or srun.

Lightning's own launcher replays the command line in each child, which repeats a whole sweep.
"""

import logging
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from multiprocessing.queues import SimpleQueue

import torch
import torch.distributed as dist
from lightning_fabric.plugins.environments.lightning import find_free_network_port
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from torch.multiprocessing.spawn import ProcessException, start_processes

from datamodules.errors import InputError
from mitigate.messages import show_messages
from mitigate.training.preemption import Preempted, StopRequest

Work = Callable[[torch.device], None]

# The others wait while the first rank checks images, audits and draws. NCCL allows ten minutes.
PATIENCE = timedelta(hours=1)


def outside_launcher() -> ClusterEnvironment | None:
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    # A batch script that calls no srun has the job's variables, but no step.
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        try:
            return SLURMEnvironment(auto_requeue=False)
        except RuntimeError as error:
            raise InputError("start srun with --ntasks-per-node, one task a device.") from error
    return None


def run_on_devices(work: Work, local_devices: list[torch.device], nodes: int) -> None:
    """Call `work` in each of this node's processes, inside their process group."""
    launcher, devices = outside_launcher(), len(local_devices)
    if launcher is not None:
        if launcher.world_size() != devices * nodes:
            raise InputError(
                f"{launcher.world_size()} processes were started, but trainer.devices={devices} "
                f"and trainer.num_nodes={nodes}: start one process per device."
            )
        address = f"{launcher.main_address}:{launcher.main_port}"
        device = local_devices[launcher.local_rank()]
        _join_group(work, address, launcher.global_rank(), devices * nodes, device)
    elif devices * nodes == 1:
        work(local_devices[0])
    else:
        _spawn(work, local_devices, nodes)


def speaks_for_the_job() -> bool:
    launcher = outside_launcher()
    return launcher is None or launcher.global_rank() == 0


def cluster_environment() -> ClusterEnvironment:
    return outside_launcher() or LightningEnvironment()


def _join_group(work: Work, address: str, rank: int, ranks: int, device: torch.device) -> None:
    if cuda := device.type == "cuda":
        torch.cuda.set_device(device)
    if rank:
        show_messages(logging.ERROR)
    dist.init_process_group(
        "nccl" if cuda else "gloo",
        f"tcp://{address}",
        timeout=PATIENCE,
        rank=rank,
        world_size=ranks,
    )
    work(device)
    # Not after an error: that would wait for ranks that are blocked in a collective.
    dist.destroy_process_group()


def _spawn(work: Work, devices: list[torch.device], nodes: int) -> None:
    if nodes == 1:
        address, node = f"127.0.0.1:{find_free_network_port()}", 0
    elif {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= os.environ.keys():
        address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
        node = int(os.environ["NODE_RANK"])
    else:
        raise InputError(
            "trainer.num_nodes above 1 needs srun or torchrun, or MASTER_ADDR, MASTER_PORT and "
            "NODE_RANK set on each node."
        )
    errors = torch.multiprocessing.get_context("spawn").SimpleQueue()
    level = logging.getLogger("mitigate").getEffectiveLevel()
    threads = max(torch.get_num_threads() // len(devices), 1)
    # Plain pickling gives each rank its own tensors; multiprocessing's would share them.
    arguments = (pickle.dumps(work), address, node, devices, nodes, threads, level, errors)
    children = start_processes(_child, arguments, len(devices), join=False)

    def pass_on(signal_number: int) -> None:
        for pid in children.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal_number)

    stop = StopRequest(pass_on)
    with stop.listening():
        try:
            while not children.join(grace_period=5):
                pass
        except ProcessException:
            if not errors.empty():
                raise errors.get() from None
            if stop.signal_number:
                raise Preempted(stop.signal_number) from None
            raise
        finally:
            for process in children.processes:
                process.kill()


def _child(
    local_rank: int,
    work: bytes,
    address: str,
    node: int,
    devices: list[torch.device],
    nodes: int,
    threads: int,
    level: int,
    errors: SimpleQueue[BaseException],
) -> None:
    # These tell Lightning that the processes exist already.
    os.environ.update(LOCAL_RANK=str(local_rank), NODE_RANK=str(node))
    torch.set_num_threads(threads)
    show_messages(level)
    rank, ranks = node * len(devices) + local_rank, nodes * len(devices)
    try:
        _join_group(pickle.loads(work), address, rank, ranks, devices[local_rank])
    except (InputError, OSError, Preempted) as error:
        errors.put(error)
        sys.exit(1)
