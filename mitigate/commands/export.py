"""`mitigate export`: a model, and perhaps a calibrator, to `model.onnx`."""

import hashlib
from pathlib import Path

from datamodules.errors import InputError
from datamodules.files import atomic_file, one_path
from mitigate.commands import inputs
from mitigate.commands.config import Settings, build_all
from mitigate.commands.output import check_folder, claim_folder, default_name

DEFAULT_PARENT = Path("exports")
MODEL_FILE = "model.onnx"


def run(settings: Settings) -> None:
    model, folder = one_path(settings["model"]), one_path(settings["out"] or DEFAULT_PARENT)
    if folder.suffix.lower() == ".onnx":
        raise InputError(f"out takes a folder, in which {MODEL_FILE} is written.")
    if len(settings["benchmark"]) > 1:
        raise InputError("give one benchmark: its faces serve only to check the file.")
    check_folder(folder, "export", [MODEL_FILE] if settings["out"] else ())
    benchmarks = build_all(settings["benchmark"], "benchmark")
    faces = next((one.faces for one in benchmarks.values()), None)
    # A wrong setting is answered before the seconds that torch takes to import.
    from mitigate.exporting import export_onnx
    from mitigate.models.sources import open_model

    calibration = inputs.calibration(settings)
    exported = export_onnx(open_model(model, settings["image_size"]).encoder, calibration, faces)
    if not settings["out"]:
        folder /= default_name(model.resolve().name, hashlib.sha256(exported.content).hexdigest())
    claim_folder(folder, "export", [MODEL_FILE], settings)
    with atomic_file(folder / MODEL_FILE) as file:
        file.write(exported.content)
    size, pixels = exported.metadata.image_size, exported.metadata.pixels
    mirror = (
        f"It adds each face's mirror image, then applies {calibration.name}."
        if calibration
        else "For an audit's figures, add the embedding of each face's mirror image."
    )
    print(
        f"Input: aligned faces, (batch, 3, {size}, {size}), {pixels}.\n"
        f"Output: embeddings, to compare by their cosine. {mirror}\n"
        f"Under onnxruntime they differ from PyTorch's by {exported.error:.1e} of their length.\n"
        f"\nModel: {folder / MODEL_FILE}"
    )
