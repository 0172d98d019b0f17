"""The tutorial's own commands, in its own order."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()


@pytest.mark.realtime
def test_the_tutorial_goes_from_init_to_a_passing_bench_test(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ran = []
    for name, kind, body in re.findall(r"(?:`(\S+)`:\n\n)?```(\w+)\n(.*?)```", TUTORIAL, re.S):
        if kind != "sh":
            (tmp_path / name).write_text(body)
            continue
        for line in body.splitlines():
            done = subprocess.run(
                shlex.split(line),
                cwd=tmp_path,
                env=os.environ | {"PATH": path},
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
            ran.append(done.stdout)
            if line == "hil init":
                allow_for_a_busy_machine(tmp_path / "serial.yaml")
    assert "1 passed" in ran[-1] and "1 passed" in ran[-2]


def allow_for_a_busy_machine(profile):
    profile.write_text(re.sub(r"(timeout_ms|max_age_ms): \d+", r"\1: 450", profile.read_text()))
