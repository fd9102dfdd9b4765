"""Time mitigate beside its peers, print a table and write it as JSON.

Set ARCFACE_TORCH to insightface's recognition/arcface_torch folder for the rows that need it.
"""

import argparse
import json
import os
import platform
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

import torch
from rich.console import Console
from rich.table import Table

from benchmarks.arcface_torch import PeerMissingError
from benchmarks.cases import cells, measure
from benchmarks.timing import DEVICE, in_own_process

FORMAT = 1
# Each is a module here, whose `rows()` checks that both sides agree and then times them.
CASES = [
    "training",
    "head",
    "overhead",
    "embedding",
    "loading",
    "all_pairs",
    "bootstrap",
    "faircal",
    "score_cam",
    "verbs",
]
ON_REQUEST = ["step_cost", "scale"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default {CASES}; also {ON_REQUEST}")
    parser.add_argument("--out", type=Path, default=Path("bench.json"))
    options = parser.parse_args()
    if unknown := set(options.cases) - {*CASES, *ON_REQUEST}:
        parser.error(f"no case is called {unknown.pop()}")
    result = {"format": FORMAT, "machine": machine(), "rows": [], "not_measured": {}}
    table = Table("Work", "Ours", "Peer", "Theirs", "Ratio", "Target", "Note", box=None)
    failed = []
    for case in options.cases or CASES:
        try:
            # Training changes how a process allocates, which must not reach the next case's peer.
            for row in in_own_process(measure, case):
                table.add_row(*cells(row))
                result["rows"].append({"case": case} | asdict(row))
        except Exception as error:
            # One case's fault must not cost the later ones, on a machine that is hard to get.
            if not isinstance(error, PeerMissingError):
                traceback.print_exc()
                failed.append(case)
            table.add_row(case, *[""] * 5, f"not measured: {error!r}")
            result["not_measured"][case] = repr(error)
        options.out.write_text(json.dumps(result, indent=1))
    Console(markup=False).print(result["machine"], table)
    if failed:
        sys.exit(f"These cases failed: {', '.join(failed)}.")


def machine() -> str:
    processor = torch.cpu.get_capabilities()["cpu_name"]
    gpu = f", {torch.cuda.get_device_name()}" if DEVICE.type == "cuda" else ""
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    return f"{processor}, {os.process_cpu_count()} cores{gpu}, {versions}"


if __name__ == "__main__":
    main()
