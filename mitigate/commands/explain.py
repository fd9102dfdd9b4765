"""`mitigate explain`: a model and faces to `maps.npz`, the paper's figure and `report.html`."""

import hashlib
import json
import re
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryFile

from datamodules.errors import InputError
from mitigate.commands.config import Settings, build_all

DEFAULT_PARENT = Path("explanations")
MAPS_FILE = "maps.npz"
RUNTIME_KEYS = ("out", "device", "batch_size", "workers")


def run(settings: Settings) -> None:
    if not isinstance(settings["model"], str) or isinstance(settings["out"], list):
        raise InputError("model and out take one path each.")
    if not settings["benchmark"]:
        raise InputError("a model needs faces: add, say, benchmark=rfw benchmark.rfw.root=DIR.")
    subject = Path(settings["model"]).resolve().name
    folder = Path(settings["out"] or DEFAULT_PARENT / _folder_name(subject, settings))
    _require_own(folder)
    # A wrong path is answered before the seconds that torch takes to import.
    benchmarks = build_all(settings["benchmark"])

    from mitigate.explain.layers import find_layer
    from mitigate.explain.run import explain
    from mitigate.explain.sampling import resolve_groups
    from mitigate.explain.settings import ExplainSettings
    from mitigate.models.sources import embed_settings, open_model
    from mitigate.report.damv import damv_paper_figure, damv_section
    from mitigate.report.damv_text import print_explanation
    from mitigate.report.figures import save_png
    from mitigate.report.page import write_page

    chosen = ExplainSettings(**{key.name: settings[key.name] for key in fields(ExplainSettings)})
    for benchmark in benchmarks.values():
        resolve_groups(benchmark.faces, chosen)
    encoder, image_size = open_model(settings["model"], settings["image_size"])
    embedding = embed_settings(settings, image_size)
    find_layer(encoder.to(embedding.device), chosen.layer, embedding)
    # A folder that cannot be written shows now, not after the work.
    folder.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=folder).close()
    sections = []
    for name, benchmark in benchmarks.items():
        explanation = explain(encoder, benchmark.faces, embedding, chosen)
        own = folder / name if len(benchmarks) > 1 else folder
        explanation.save(own / MAPS_FILE)
        save_png(damv_paper_figure(explanation), own / "damv.png")
        sections.append(damv_section({0: explanation}, f"{subject}: {name}"))
        print_explanation(explanation, f"{subject}: {name}")
    write_page(folder / "report.html", "Where the model looks", sections)
    print(f"\nReport: {folder / 'report.html'}")


def _require_own(folder: Path) -> None:
    explained = (folder / MAPS_FILE).exists() or any(folder.glob(f"*/{MAPS_FILE}"))
    if (folder / "report.html").exists() and not explained:
        raise InputError(f"{folder} holds another command's report. Choose another with out=DIR.")


def _folder_name(subject: str, settings: Settings) -> str:
    decisive = {key: value for key, value in settings.items() if key not in RUNTIME_KEYS}
    digest = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:10]
    return "-".join([*re.findall(r"\w+", subject), ""])[:48] + digest
