"""`mitigate explain`: a model and faces to `maps.npz`, the paper's figure and `report.html`."""

from dataclasses import fields
from pathlib import Path

from datamodules.errors import InputError
from mitigate.commands.config import Settings, build_all
from mitigate.commands.output import check_folder, claim_folder, default_name

DEFAULT_PARENT = Path("explanations")
MAPS_FILE = "maps.npz"
OWN_FILES = (MAPS_FILE, "damv.png", "report.html")
RUNTIME_KEYS = ("out", "device", "batch_size", "workers")


def run(settings: Settings) -> None:
    if not isinstance(settings["model"], str) or isinstance(settings["out"], list):
        raise InputError("model and out take one path each.")
    if not settings["benchmark"]:
        raise InputError("a model needs faces: add, say, benchmark=rfw benchmark.rfw.root=DIR.")
    subject = Path(settings["model"]).resolve().name
    decisive = {key: value for key, value in settings.items() if key not in RUNTIME_KEYS}
    folder = Path(settings["out"] or DEFAULT_PARENT / default_name(subject, decisive))
    check_folder(folder, "explain", OWN_FILES)
    # A wrong path is answered before the seconds that torch takes to import.
    benchmarks = build_all(settings["benchmark"], "benchmark")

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
    claim_folder(folder, "explain", OWN_FILES, settings)
    sections = []
    for name, benchmark in benchmarks.items():
        explanation = explain(encoder, benchmark.faces, embedding, chosen)
        own = folder / name if len(benchmarks) > 1 else folder
        explanation.save(own / MAPS_FILE)
        save_png(damv_paper_figure(explanation), own / "damv.png")
        drawn = (own / "damv.png").read_bytes()
        sections.append(damv_section({0: explanation}, f"{subject}: {name}", drawn))
        print_explanation(explanation, f"{subject}: {name}")
    write_page(folder / "report.html", "Where the model looks", sections)
    print(f"\nReport: {folder / 'report.html'}")
