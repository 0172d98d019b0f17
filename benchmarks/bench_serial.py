"""What the serial drivers cost a tick, and whether serial.motor holds 2 kHz."""

import json
import subprocess
import sys
import time
from statistics import median

import pytest

from hil.drivers.emulation.process import Emulation
from hil.drivers.registry import load_profile
from hil.drivers.standalone import finish, make_driver, opened
from support.emulated import SPEED_LOOP

TICK_S = 0.001


def timed(call):
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e6


@pytest.mark.parametrize("name", ["serial", "serial_lines"])
def test_cost_per_tick(name):
    with (
        Emulation(load_profile(name)) as emulation,
        opened(make_driver(emulation.profile, "motor", TICK_S, {})) as driver,
    ):

        def tick():
            now = time.monotonic()
            driver.read(now)
            driver.write(now, 6.0)

        finish(driver.arm(), driver)
        costs_us = sorted(time.sleep(TICK_S) or timed(tick) for _ in range(3000))
        driver.make_safe("coast")
        close_us = timed(driver.close)
        steps, done, steps_us = driver.open(), [], []
        while not done:
            steps_us.append(timed(lambda: next(steps, done) is done and done.append(True)))
            time.sleep(TICK_S)
    print(
        f"\n{name}: read and write {median(costs_us):.0f} us (p99 {costs_us[-30]:.0f}), "
        f"{median(costs_us) / 1e6 / TICK_S:.1%} of a 1 kHz tick; close {close_us:.0f} us; "
        f"open {len(steps_us)} ticks, the longest step {max(steps_us):.0f} us"
    )
    assert median(costs_us) < 0.25 * TICK_S * 1e6


def test_2_khz_through_the_emulator(tmp_path):
    model = SPEED_LOOP.read_text()
    assert "clock(1000" in model
    (tmp_path / "fast.py").write_text(model.replace("clock(1000", "clock(2000"))
    hil = [sys.executable, "-P", "-m", "hil.runner"]
    options = ["--profile", "serial", "--emulate", "--arm", "--duration", "10", "--bundle", "run"]
    subprocess.run([*hil, "run", "fast.py", *options], cwd=tmp_path, check=True)
    inspected = subprocess.check_output([*hil, "inspect", "run", "--json"], cwd=tmp_path)
    timing = json.loads(inspected)["timing"]
    missed = timing["missed_ticks"] / 20_000
    print(
        f"\nserial.motor at 2 kHz: {missed:.3%} of slots missed; "
        f"a whole tick {timing['execution_us']['p50']:.0f} us "
        f"(p99 {timing['execution_us']['p99']:.0f})"
    )
    assert timing["period_us"] == pytest.approx(500)
    assert missed < 0.005
