"""The calls behind `mitigate audit`.

torch is imported only by those that need it: it takes longer than a whole audit of scores.
"""

# Without it, `inspect.signature` would look up the names that only type checkers import.
from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from datamodules.errors import InputError
from datamodules.faces import Benchmark
from mitigate.fairness.attributes import choose_groups
from mitigate.fairness.audit import audit_scores
from mitigate.fairness.schema import Audit
from mitigate.fairness.settings import AuditSettings
from mitigate.inputs.scores import Paths, read_matchers

if TYPE_CHECKING:
    import torch

    from mitigate.calibration.fitted import Fitted
    from mitigate.scoring.embed import EmbedSettings


def audit_score_files(
    paths: Paths,
    settings: AuditSettings,
    columns: Mapping[str, str] | None = None,
    calibration: Fitted | None = None,
) -> dict[str, Audit]:
    """One audit for each column of scores. Only BFW's table has several."""
    if calibration is not None:
        from mitigate.calibration.audit import audit_calibrated_scores

        return audit_calibrated_scores(calibration, paths, settings, columns)
    matchers = read_matchers(paths, settings.attributes or list(settings.bins), columns)
    return {name: audit_scores(pairs, settings) for name, pairs in matchers.items()}


def audit_embedding_file(
    path: str | Path,
    settings: AuditSettings,
    columns: Mapping[str, str] | None = None,
    device: torch.device | str = "cpu",
    calibration: Fitted | None = None,
) -> Audit:
    from mitigate.calibration.audit import audit_calibrated
    from mitigate.inputs.embeddings import read_embeddings
    from mitigate.scoring.audit import audit_embeddings

    extra = calibration.attributes if calibration and settings.attributes else ()
    faces = read_embeddings(path, [*settings.attributes, *extra], columns)
    faces = replace(faces, embeddings=faces.embeddings.to(device))
    if calibration is None:
        return audit_embeddings(faces, settings)
    return audit_calibrated(calibration, faces, settings)


def audit_model(
    encoder: torch.nn.Module,
    benchmarks: Mapping[str, Benchmark],
    settings: AuditSettings,
    embedding: EmbedSettings,
    calibration: Fitted | None = None,
) -> dict[str, Audit]:
    """One audit for each benchmark, and a second where the encoder can be told the groups.

    The encoder is moved to `embedding.device`.
    """
    from mitigate.calibration.audit import audit_calibrated
    from mitigate.models.onnx_encoder import OnnxEncoder
    from mitigate.scoring.audit import audit_embeddings
    from mitigate.scoring.true_groups import readings

    # A mistyped attribute must not come to light only after an hour of embedding.
    for benchmark in benchmarks.values():
        choose_groups(benchmark.faces.attributes, settings)
    encoder.to(embedding.device)
    audit: Callable[..., Audit] = audit_embeddings
    if calibration is not None:
        # A map may move embeddings too little for the signature to notice it.
        if calibration.check_model and getattr(encoder, "calibrator", None) == calibration.name:
            raise InputError(
                f"this model already holds {calibration.name}: leave calibration out. If it was "
                "fitted again on this model's output, add check_model=false."
            )
        calibration = calibration.checked_against(encoder, embedding)
        for benchmark in benchmarks.values():
            calibration.labels(benchmark.faces.attributes)
        audit = partial(audit_calibrated, calibration)
    audits = {}
    for name, benchmark in benchmarks.items():
        read = readings(encoder, benchmark, embedding)
        for key, reading in zip((name, f"{name}_true_groups"), read, strict=False):
            audits[key] = audit(reading.faces, settings)
            audits[key]["notes"] += reading.notes
        if isinstance(encoder, OnnxEncoder):
            audits[name]["notes"] += encoder.notes()
    return audits
