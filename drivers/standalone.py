"""Using a profile's devices outside the loop, where it is fine to wait."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hil.drivers.contract import Driver
from hil.drivers.registry import driver_class
from hil.profile import Profile

POLL_S = 0.001


def make_driver(
    profile: Profile, name: str, tick_s: float, shared: dict[Any, Any], seed: int = 0
) -> Driver[Any]:
    device = profile.devices[name]
    return driver_class(device.driver)(device.config, profile.usage(name, tick_s, seed), shared)


def finish(steps: Iterator[None], reading: Driver[Any] | None = None) -> None:
    """Run `open` or `arm` to its end. `arm` needs the driver to be read between its steps."""
    for _ in steps:
        time.sleep(POLL_S)
        if reading:
            reading.read(time.monotonic())


@contextmanager
def opened(driver: Driver[Any]) -> Iterator[Driver[Any]]:
    """The driver, open; and safe and closed afterwards, whatever happens."""
    try:
        driver.prepare()
        finish(driver.open())
        yield driver
    finally:
        driver.make_safe(driver.usage.stop)
        driver.close()
        driver.release()
