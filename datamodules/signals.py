"""The signals with which schedulers announce the end of a job."""

import signal

# SLURM sends TERM, Lightning's convention is USR1 and submitit's is USR2. Windows has only TERM.
STOP_SIGNALS = tuple(
    member for member in signal.Signals if member.name in ("SIGTERM", "SIGUSR1", "SIGUSR2")
)
