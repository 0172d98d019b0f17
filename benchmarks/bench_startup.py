"""How long a user waits: for the first tick, for `hil --help` and for `hil inspect`."""

import re
import subprocess
import sys
import time
from statistics import median

import pytest

from hil.bundle import open_bundle
from support.emulated import SPEED_LOOP
from support.running import HIL, running
from support.targets import at_most

ROUNDS = 5


def seconds_of(command):
    start = time.monotonic()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def import_s():
    """Until the import has returned; the interpreter's exit is no part of it."""
    code = "import bdsim, time; print(time.monotonic())"
    start = time.monotonic()
    return float(subprocess.check_output([sys.executable, "-P", "-c", code]).split()[-1]) - start


def first_tick_s(folder):
    """Until the first row is in the bundle, which is a little after the first tick."""
    start = time.monotonic()
    with running(folder, SPEED_LOOP, "--profile", "sim") as run:
        rows = run.folder / "rows.f64"
        while not (rows.exists() and rows.stat().st_size):
            assert run.process.poll() is None, run.output
            time.sleep(0.002)
        return time.monotonic() - start


def test_first_tick_comes_soon_after_importing_bdsim(tmp_path):
    rounds = [(first_tick_s(tmp_path / str(i)), import_s()) for i in range(ROUNDS)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    what = f"First tick ({ours:.2f} s) after `import bdsim` ({theirs:.2f} s)"
    at_most((what, ours - theirs, 0.7, "{:.2f} s"))


@pytest.mark.parametrize("name", ["--help", "inspect"])
def test_command_is_quick_and_does_without_bdsim(name, tmp_path):
    arguments = [name]
    if name == "inspect":
        with running(tmp_path, SPEED_LOOP, "--profile", "sim", "--fast", "--duration", 10) as run:
            assert run.finish() == 0, run.output
        assert len(open_bundle(run.folder)) == 10_001
        arguments.append(run.folder)
    traced = [HIL[0], "-X", "importtime", *HIL[1:], *arguments]
    imports = subprocess.run(traced, check=True, capture_output=True, text=True).stderr
    packages = set(re.findall(r"\| +(\w+)", imports))
    assert "typer" in packages and not packages & {"bdsim", "scipy", "matplotlib"}
    took_s = median(seconds_of([*HIL, *arguments]) for _ in range(ROUNDS))
    at_most((f"hil {name}", took_s, 0.5, "{:.2f} s"))
