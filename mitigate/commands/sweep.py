"""`mitigate train -m`: many jobs, through Hydra's sweepers and launchers."""

import argparse
import logging
import os
import shlex
import signal
import sys
import time
from pathlib import Path
from unittest.mock import patch

import hydra
from omegaconf import DictConfig

from datamodules.errors import InputError
from mitigate.commands.config import CONFIG_MODULE, config_errors, plain_settings, refuse_unread
from mitigate.commands.train import run_in_sweep
from mitigate.commands.words import quote
from mitigate.messages import show_messages
from mitigate.training.preemption import Preempted

log = logging.getLogger(__name__)

REQUEUE_PATIENCE_SECONDS = 300


class JobFailed(Exception):
    """Hydra holds this back until the sweep's other jobs have run."""


def run(overrides: list[str], out: Path) -> None:
    """Each job gets its run folder in `out`; Hydra's own files go to `out/.sweeps`."""
    from mitigate.training.processes import outside_launcher

    if outside_launcher() is not None:
        raise InputError(
            "start a sweep by itself, not under torchrun or srun: trainer.devices and "
            "hydra/launcher=slurm start each job's processes."
        )
    records = out / ".sweeps" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    import_path = list(sys.path)

    @hydra.main(f"pkg://{CONFIG_MODULE}", "train", version_base="1.3")
    def job(config: DictConfig) -> float | list[float]:
        # A launcher may run this in a new process, on another machine.
        sys.path += [entry for entry in import_path if entry not in sys.path]
        show_messages()
        try:
            with config_errors("train", overrides):
                refuse_unread("train", config, overrides)
                settings = plain_settings(config)
            return run_in_sweep(settings, out)
        except Preempted as stop:
            _hand_over_to_submitit(stop.signal_number)
            raise
        except Exception as error:
            users_fault = isinstance(error, InputError | OSError)
            log.error("This job failed: %s", error, exc_info=not users_fault)
            raise JobFailed(str(error)) from None

    ours = [f"hydra.sweep.dir={quote(str(records))}"]
    ours += ["hydra/job_logging=none", "hydra/hydra_logging=none"]
    for announcer in ("hydra", "hydra_plugins"):
        logging.getLogger(announcer).setLevel(logging.INFO)
    # Hydra's public entry point reads the command line, and exits unless told to raise.
    with (
        patch.object(sys, "argv", ["mitigate", "--multirun", *ours, *overrides]),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        # Hydra 1.3 gives argparse an object as a help text, which Python 3.14 refuses.
        patch.object(argparse.ArgumentParser, "_check_help"),
        config_errors("train", overrides),
    ):
        try:
            job()
        except JobFailed as error:
            raise InputError(
                f"some jobs failed, and the same command retries only those. The first: {error}"
            ) from error
        except RuntimeError as error:
            if not (type(error).__module__.startswith("submitit") or '"srun"' in str(error)):
                raise
            raise InputError(
                f"the launcher lost a job or could not queue it: {str(error).splitlines()[0]} "
                f"Its logs are in {records}. Run the same command once the other jobs have ended."
            ) from error
    print(f"\nFor the table: mitigate compare {shlex.quote(f'runs={out}')}")


def _hand_over_to_submitit(signal_number: int) -> None:
    """With the checkpoint written, give submitit the signal on which it requeues and exits.

    It ignores the SIGTERM that may come first, and requeues from the first rank only. A process
    that exited meanwhile would end the job, so the others wait for their end.
    """
    if "SUBMITIT_EXECUTOR" in os.environ and callable(signal.getsignal(signal_number)):
        signal.raise_signal(signal_number)
        time.sleep(REQUEUE_PATIENCE_SECONDS)
