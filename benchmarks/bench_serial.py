"""What the serial drivers cost a tick."""

import time
from statistics import median

import pytest

from hil.drivers.emulation.process import Emulation
from hil.drivers.registry import load_profile
from hil.drivers.standalone import finish, make_driver, opened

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
