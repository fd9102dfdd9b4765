"""Every block of the README and of docs/ is run, and whatever they point at exists.

A page is followed from top to bottom in one folder, which starts with the files of `examples`.
Any path will do for a data set. `reader` lists what cannot run here.
"""

import gc
import pkgutil
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from mitigate.commands.main import VERBS
from tests.docs import examples, pages
from tests.docs.reader import Reader, check_only, compose

every_page = pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return {
        groups: examples.data_sets(tmp_path_factory.mktemp("data"), groups)
        for groups in (examples.RACES, examples.GENDERS)
    }


@pytest.fixture(scope="module")
def blank_figures(no_run_report):
    """Rendering takes most of a tiny command's time, and tests/report covers it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mitigate.report.figures._encode", lambda *_, **__: b"figure")
        patch.setattr("mitigate.report.audit.audit_section", lambda *_: "")
        yield


@pytest.fixture(scope="module")
def files(tmp_path_factory, data, blank_figures):
    folder = tmp_path_factory.mktemp("files")
    examples.write_files(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Reader(data).run(examples.MADE)
    examples.keep_model(folder)
    return folder


@pytest.fixture
def follow(data, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    # --config-dir adds to the path, and another page may use the same names for its modules.
    monkeypatch.setattr(sys, "path", list(sys.path))

    def follow(page):
        reader = Reader(data)
        for block in pages.blocks(page):
            try:
                reader.follow(block)
            except BaseException as error:
                error.add_note(f"In the block at {page.name}:{block.line}")
                raise
        assert not reader.unused, "no command uses these files"
        return reader.names

    # A sweep collects garbage before each job, which would walk all that the suite has imported.
    gc.freeze()
    yield follow
    gc.unfreeze()
    for file in tmp_path.rglob("*.py"):
        sys.modules.pop(file.stem, None)


def check_exported_file(names):
    """The page only defines `embed`, and shows the metadata."""
    size = names["about"]["image_size"]
    faces = np.random.default_rng(0).integers(0, 256, (3, size, size, 3), dtype=np.uint8)
    assert np.linalg.norm(names["embed"](faces), axis=1) == pytest.approx(1, abs=1e-5)
    assert names["embed"](faces[:, :, ::-1]) == pytest.approx(names["embed"](faces), abs=1e-5)
    assert names["shown_json"].keys() == names["about"].keys()


@every_page
def test_the_blocks_run(page, follow):
    names = follow(page)
    if page.name == "export.md":
        check_exported_file(names)


@every_page
def test_links_lead_to_files_and_headings(page):
    for link in pages.links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in pages.anchors(target), link


@every_page
def test_commands_files_and_functions_in_the_text_exist(page):
    for span in pages.spans(page):
        if command := re.search(rf"\bmitigate ((?:{'|'.join(VERBS)}) .*)", span):
            compose([word for word in next(pages.commands(command[1])) if "…" not in word])
        elif span.startswith(("make ", "pip install ")):
            check_only(next(pages.commands(span)))
        elif re.fullmatch(r"(mitigate|datamodules)(\.\w+)+", span):
            pkgutil.resolve_name(span)
        elif span.startswith("python -m benchmarks."):
            pkgutil.resolve_name(span.split()[2])
        elif path := re.match(
            r"(?:python )?((?:benchmarks|conf|datamodules|mitigate|tests)/\S*)", span
        ):
            assert any(pages.ROOT.glob(re.sub(r"[A-Z]{2,}|<\w+>", "*", path[1]))), span


@pytest.mark.parametrize(
    ("language", "text", "cause"),
    [
        ("sh", "mitigate audit scores=absent.csv", "absent.csv"),
        ("sh", "mitigate train backbone.width=wide", "width"),
        ("sh", "mitigate train -m strategy=cifp strategy.cifp.strength=1,-1,2", "strength=-1"),
        ("sh", "mitigate train -m hydra/launcher=slurm hydra.launcher.queue=gpu", "queue"),
        ("sh", "sbatch job.sh", "cannot run"),
        ("sh", "make everything", "everything"),
        ("python", "from mitigate.auditing import absent", "absent"),
        ("yaml", "seed: 1", "in which file"),
        ("yaml", "# mine/strategy/forgotten.yaml\nforgotten: {}", "no command uses"),
    ],
)
def test_a_broken_block_fails(follow, capsys, language, text, cause):
    Path("page.md").write_text(f"```{language}\n{text}\n```\n")
    with pytest.raises((AssertionError, ImportError)) as failure:
        follow(Path("page.md"))
    assert cause in (capsys.readouterr().err or str(failure.value))
    assert not any(Path("runs").glob("*/run.json"))
