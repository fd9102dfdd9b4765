"""Everything that a training run is made from, and the part of it that decides the result."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from datamodules.faces import Benchmark, Faces
from datamodules.fingerprint import fingerprint
from datamodules.holdout import Holdout
from mitigate.calibrators.base import Calibrator
from mitigate.configurable import Configurable
from mitigate.explain.settings import ExplainSettings
from mitigate.fairness.settings import AuditSettings
from mitigate.models.encoder import EncoderSpec
from mitigate.models.heads import ArcFace, Head
from mitigate.models.loading import checkpoint_file
from mitigate.strategies.base import Strategy
from mitigate.training.settings import Recipe, Runtime

TRAINER_FLAGS_WITHOUT_EFFECT = {
    "accelerator",
    "detect_anomaly",
    "devices",
    "enable_progress_bar",
    "log_every_n_steps",
    "num_nodes",
    "profiler",
}


@dataclass(frozen=True, kw_only=True)
class Job:
    """`weights` starts the encoder from a run or a file. `config` is stored for people to read."""

    faces: Faces
    backbone: EncoderSpec
    pretrained: bool = False
    weights: Path | None = None
    head: Head = field(default_factory=ArcFace)
    strategies: Mapping[str, Strategy] = field(default_factory=dict)
    recipe: Recipe = field(default_factory=Recipe)
    holdout: Holdout = field(default_factory=Holdout)
    benchmarks: Mapping[str, Benchmark] = field(default_factory=dict)
    calibrators: Mapping[str, Calibrator] = field(default_factory=dict)
    audit: AuditSettings = field(default_factory=AuditSettings)
    damv: ExplainSettings | None = field(default_factory=ExplainSettings)
    runtime: Runtime = field(default_factory=Runtime)
    config: Mapping[str, Any] | None = None

    def identity(self) -> dict[str, Any]:
        """Plain data that is equal for two jobs only if they are the same experiment."""
        recipe = asdict(self.recipe)
        for flag in TRAINER_FLAGS_WITHOUT_EFFECT:
            recipe["trainer"].pop(flag, None)
        identity = recipe | {
            "data": fingerprint(self.faces),
            "benchmark": {name: fingerprint(data) for name, data in self.benchmarks.items()},
            "holdout": asdict(self.holdout),
            "backbone": asdict(self.backbone) | {"pretrained": self.pretrained},
            "weights": self.weights and _digest(checkpoint_file(self.weights).read_bytes()),
            "head": _describe(self.head),
            "strategy": {
                name: _describe(strategy) | {"source": _source_digest(type(strategy))}
                for name, strategy in self.strategies.items()
            },
            "calibrator": {name: _describe(method) for name, method in self.calibrators.items()},
            "audit": asdict(self.audit),
            "damv": self.damv and asdict(self.damv),
        }
        return json.loads(json.dumps(identity, default=str))


def folder_name(identity: Mapping[str, Any]) -> str:
    digest = _digest(json.dumps(identity, sort_keys=True).encode())
    return f"{method_name(identity)}-seed{identity['seed']}-{digest}"


def method_name(identity: Mapping[str, Any]) -> str:
    return "+".join(sorted(identity["strategy"])) or "none"


def _describe(component: Configurable) -> dict[str, Any]:
    return {"class": type(component).__name__, **component.settings()}


def _source_digest(strategy: type) -> str:
    """Of the files of the class and its bases, up to the interface."""
    lineage = [cls for cls in strategy.__mro__ if issubclass(cls, Strategy) and cls is not Strategy]
    try:
        sources = [Path(inspect.getfile(cls)).read_text("utf-8") for cls in lineage]
    except OSError, TypeError:
        # A class that was typed into a notebook has no file.
        codes = [f.__code__ for c in lineage for f in vars(c).values() if inspect.isfunction(f)]
        sources = [_bytecode(code) for code in codes]
    return _digest("".join(sources).encode())


def _bytecode(code: Any) -> str:
    if not inspect.iscode(code):
        return repr(code)
    return repr((code.co_code, code.co_names, [_bytecode(value) for value in code.co_consts]))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
