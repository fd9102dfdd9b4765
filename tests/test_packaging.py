import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests import tiny

ROOT = Path(__file__).parents[1]
INSTALLED_AS = {"conf": "mitigate/conf", "datamodules": "datamodules", "mitigate": "mitigate"}


def test_a_wheel_holds_every_source_file_and_trains_outside_the_checkout(tmp_path):
    source, installed, empty = (tmp_path / name for name in ("source", "installed", "empty"))
    for folder in INSTALLED_AS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    expected = {
        f"{place}/{file.relative_to(source / folder).as_posix()}"
        for folder, place in INSTALLED_AS.items()
        for file in (source / folder).rglob("*.*")
    }
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*build, "--wheel-dir", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert expected <= set(wheel.namelist())
        wheel.extractall(installed)

    empty.mkdir()
    command = [sys.executable, "-m", "mitigate", "train", *tiny.OVERRIDES, "out=run"]
    subprocess.run(command, cwd=empty, env=os.environ | {"PYTHONPATH": str(installed)}, check=True)
    assert (empty / "run" / "report.html").is_file()
