"""A profile's open devices, ticked by hand."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hil.drivers.contract import DeviceFault, Driver
from hil.profile import Profile


class Session:
    def __init__(self, profile: Profile, tick_s: float) -> None:
        self.profile = profile
        self.tick_s = tick_s
        self.drivers: dict[str, Driver[Any]] = {}
        self._armed: str | None = None

    def tick(self) -> float:
        """Read every device, so that an e-stop button or a stale sensor stops any test."""
        time.sleep(self.tick_s)
        now = time.monotonic()
        for name in self.drivers:
            self.read(name, now)
        return now

    def read(self, name: str, now: float) -> None:
        driver = self.drivers[name]
        driver.read(now)
        if name != self._armed:
            driver.rest(now)
        channels = list(driver.config.reads())
        for binding in self.profile.settings.sensors.values():
            if binding.device == name:
                age_s = now - driver.stamps[channels.index(binding.port)]
                limit_ms = binding.max_age_ms or driver.config.max_age_s() * 1e3
                if age_s * 1e3 > limit_ms:
                    raise DeviceFault(
                        "stale",
                        f"{binding.channel} has had no sample for over {limit_ms:g} ms.",
                        "Check the link, and that the device sends this channel.",
                    )

    def settle(self) -> None:
        """Forget what a pause in the reading has led to. A fault that is real comes back."""
        for _ in range(10):
            for name, driver in self.drivers.items():
                try:
                    self.read(name, time.monotonic())
                except DeviceFault:
                    driver.clear()
            time.sleep(self.tick_s)

    def value(self, device: str, channel: str) -> float | None:
        driver = self.drivers[device]
        return dict(zip(driver.config.reads(), driver.values, strict=True)).get(channel)

    def still(self, device: str) -> list[float] | None:
        """The outputs that move nothing. None for a position target with no position to keep."""
        writes = self.drivers[device].usage.writes
        position = self.value(device, "position")
        if "target_position" in writes and position is None:
            return None
        return [position or 0.0 if name == "target_position" else 0.0 for name in writes]

    @contextmanager
    def armed(self, name: str) -> Iterator[Driver[Any]]:
        driver = self.drivers[name]
        self.tick()
        self._armed = name
        try:
            for _ in driver.arm():
                self.tick()
            yield driver
        finally:
            driver.make_safe(driver.usage.stop)
            self._armed = None
