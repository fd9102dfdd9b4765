import csv
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from mitigate.commands.main import main
from mitigate.comparison.compare import compare_runs
from mitigate.report.comparison_csv import comparison_csv
from mitigate.report.comparison_figure import pareto_figure
from mitigate.report.comparison_latex import comparison_latex, escape
from tests.sweeps import identity, write_method, write_run

AWKWARD = ("=$10k_{a}&b%|#", "[red]<b>~^\\é\x1b")
EVEN = {"fmr": (0.0105, 0.01)}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    root = tmp_path_factory.mktemp("Données (1)")
    write_method(root, groups=AWKWARD)
    levelled = EVEN | {"own_fnmr": (0.5, 0.42), "accuracy": 0.84}
    write_method(root, "group_margin", rates=levelled, groups=AWKWARD, seconds=150.0)
    write_method(root, "*once", seeds=[0], rates={"fmr": (0.03, 0.007)}, groups=AWKWARD)
    write_run(root / "cut<i>", identity(["cifp"]), finished=False)
    return root


def test_every_format_tells_the_same_story(sweep, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert main(["compare", f"runs={sweep}", f"out={tmp_path}"]) == 0
    terminal = capsys.readouterr().out
    page, markdown, latex = (
        (tmp_path / f"comparison.{kind}").read_text() for kind in ("html", "md", "tex")
    )
    for text in (terminal, page, markdown, latex):
        assert "0.400" in text
        assert "better" in text
        assert "2.50 min" in text
        assert "seed noise is unknown" in " ".join(text.split())
    assert re.search(r"levels down, as the FNMR of \[red\].* \+4\.0 ", " ".join(terminal.split()))
    assert re.search(r"Seeds +Training +Pareto front +Levels down", terminal)
    assert "[red]<b>" in terminal
    assert "\x1b" not in terminal
    assert (
        max(len(line) for line in terminal.splitlines() if str(tmp_path.parent) not in line) <= 80
    )
    assert all("cut" in text for text in (terminal, page, markdown))
    assert not re.search(r"(?<!\\)<[bi]>", page + markdown)
    for table in re.findall(r"(?:^\|.*\n)+", markdown, re.MULTILINE):
        assert len({len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines()}) == 1
    assert (tmp_path / "pareto.png").read_bytes().startswith(b"\x89PNG")


def test_the_csv_holds_full_figures_and_no_formula(sweep):
    lines = list(csv.DictReader(comparison_csv(compare_runs([sweep])).splitlines()))
    (line,) = (x for x in lines if (x["method"], x["figure"]) == ("group_margin", "fmr_ratio"))
    assert float(line["low"]) < float(line["mean"]) == pytest.approx(1.05, rel=2e-3)
    assert float(line["change"]) == pytest.approx(0.4, rel=2e-3)
    assert (line["change_kind"], line["verdict"]) == ("factor", "better")
    assert (line["levelling"], line["seeds"], line["baseline"]) == ("levels down", "3", "none")
    assert {line["group"] for line in lines} == {"", f"'{AWKWARD[0]}", AWKWARD[1]}


def test_the_plot_shows_the_means_and_joins_the_front(sweep):
    *points, front = pareto_figure(compare_runs([sweep]).sections[0]).axes[0].lines
    found = [point.get_xydata()[0] for point in points]
    np.testing.assert_allclose(found, [[21 / 8, 86], [30 / 7, 86], [1.05, 84]], rtol=2e-3)
    np.testing.assert_allclose(front.get_xydata()[:2], [[1.05, 84], [21 / 8, 86]], rtol=2e-3)


def test_latex_keeps_names_as_text():
    assert escape("a_b & 5%\n\\input{x}") == r"a\_b \& 5\% \textbackslash{}input\{x\}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(sweep, tmp_path):
    (tmp_path / "paper.tex").write_text(
        "\\documentclass{article}\\usepackage{booktabs,graphicx}\\begin{document}\n"
        f"{comparison_latex(compare_runs([sweep]))}\\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout


def test_a_lone_run_without_figures_still_gets_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run", identity(["cifp"]), {"fmr": np.nan})
    assert main(["compare", "runs=run"]) == 0
    (page,) = tmp_path.glob("comparisons/run-*/comparison.html")
    assert "No plot" in page.read_text()
    assert "cifp is the only method" in page.read_text()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("runs=nowhere", "not a folder"),
        ("baseline=cifp", "Choose from: *once; group_margin; none"),
        ("set=bfw", "Choose from: rfw, val"),
        ("attribute=age", "rfw has: gender"),
        ("fmr=1e-5", "fmr=[0.01]"),
        ("fmr=low", "fmr='low'"),
        ("disparity=accuracy", "garbe"),
    ],
)
def test_a_wrong_setting_names_the_choices(sweep, capsys, word, message):
    assert main(["compare", f"runs={sweep}", word]) == 1
    assert message in capsys.readouterr().err


def test_torch_is_not_imported():
    code = "import sys, mitigate.commands.main, mitigate.commands.compare; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "torch" not in modules
