"""The entry point: the only place where an error becomes a message and an exit code."""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from datamodules.errors import InputError
from mitigate.messages import show_messages
from mitigate.training.preemption import Preempted

VERBS = {
    "train": "train a face model with bias mitigation; with no settings, a one-minute demo",
    "audit": "measure whether scores, embeddings or a model treat groups alike",
    "calibrate": "find which correction helps a frozen model, out of fold, and save it",
    "explain": "map where a model attends differently between groups (D-AM-V)",
    "compare": "tabulate a sweep: each method against the baseline, over people and seeds",
    "export": "write a model as ONNX, with an embedding calibrator folded in if you give one",
    "inspect": "check data sets before a job is queued",
}


def main(arguments: Sequence[str] | None = None) -> int:
    options, unknown = _parser().parse_known_intermixed_args(arguments)
    if unknown:
        _parser().error(f"{unknown[0]} is no option. Write settings as key=value, without dashes.")
    if arguments is None:
        _collect_less()
    show_messages()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A group's name must not end a command on a terminal that cannot show it.
        sys.stdout.reconfigure(errors="replace")
    try:
        _run(options)
    except (InputError, OSError) as error:
        print(f"mitigate {options.verb}: {error}", file=sys.stderr)
        return 1
    except Preempted as stop:
        print(f"mitigate {options.verb}: {stop}", file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 130
    return 0


def _collect_less() -> None:
    """Walking the libraries' objects, as they load and at exit, is a third of a short command.

    Young garbage, such as a step's tensors, is collected as often as before.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mitigate",
        description="Measure and reduce demographic bias in face recognition.",
        epilog="verbs:\n" + "\n".join(f"  {verb:11}{text}" for verb, text in VERBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    parser.add_argument("verb", nargs="?", choices=VERBS)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="Hydra overrides")
    parser.add_argument("-h", "--help", action="store_true", help="after a verb: its settings")
    parser.add_argument("-m", "--multirun", action="store_true", help="train: sweep, as seed=0,1")
    parser.add_argument("--config-dir", type=Path, help="a folder of your own configs and code")
    parser.add_argument("--version", action="version", version=version("mitigate"))
    return parser


def _run(options: argparse.Namespace) -> None:
    if options.verb is None:
        _parser().print_help()
        return
    from mitigate.commands import config, own_files, words

    overrides = config.prepare_overrides(
        options.verb, options.overrides, options.config_dir, options.multirun
    )
    if options.help:
        print(config.describe(options.verb, VERBS[options.verb], overrides))
        return
    if options.multirun:
        if options.verb != "train":
            raise InputError("only `train` runs sweeps.")
        out = [word.removeprefix("out=") for word in options.overrides if word.startswith("out=")]
        parent = words.path(out[-1] if out else "runs")
        import_module("mitigate.commands.sweep").run(overrides, parent)
        return
    settings = config.compose_settings(options.verb, overrides)
    if any(word.startswith("sweep=") and word != "sweep=null" for word in overrides):
        raise InputError("sweep= describes many jobs: add -m.")
    if options.config_dir and settings.get("model"):
        with config.config_errors(options.verb):
            own_files.import_strategies(options.config_dir)
    import_module(f"mitigate.commands.{options.verb}").run(settings)
