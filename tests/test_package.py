"""What a wheel carries, and what the light commands import."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ["hil", "drivers", "examples", "firmware_stubs", "profiles", "runner"]
FIXTURES = ROOT / "tests" / "fixtures" / "v1"


def test_the_wheel_holds_every_file_of_the_source(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pyc*", ".*")
        )
    source = {
        path.relative_to(tmp_path).as_posix().removeprefix("hil/")
        for path in tmp_path.rglob("*")
        if path.is_file()
    }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-P", "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist"]
    subprocess.run(build, cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        packed = {name.removeprefix("hil/") for name in wheel.namelist() if "dist-info" not in name}
    assert packed == source


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["inspect", FIXTURES / "bundle"],
        ["export", FIXTURES / "bundle", "out.csv"],
        ["run", FIXTURES / "bundle/model/speed_loop.py", "--profile", "sim", "--duration", 0],
    ],
)
def test_light_commands_and_the_supervisor_do_without_bdsim(tmp_path, arguments):
    command = [sys.executable, "-P", "-X", "importtime", "-m", "hil.runner", *map(str, arguments)]
    done = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not {"bdsim", "scipy", "matplotlib"} & imported
