"""Making the devices safe in place of a loop that no longer can."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from hil.drivers.contract import Driver
from hil.drivers.standalone import POLL_S, make_driver
from hil.profile import Profile

_PATIENCE_S = 6.0
_ANY_TICK_S = 0.01


class Rescue:
    """Its drivers are imported and prepared before the run, so that using them touches no disk."""

    def __init__(self, profiles: Sequence[Profile]) -> None:
        shared: dict[Any, Any] = {}
        self.real = [profile.real for profile in profiles]
        self._drivers = [
            [
                make_driver(profile, name, _ANY_TICK_S, shared)
                for name, device in profile.devices.items()
                if device.real and profile.usage(name, _ANY_TICK_S).writes
            ]
            for profile in profiles
        ]

    def __enter__(self) -> Self:
        for drivers in self._drivers:
            for driver in drivers:
                # The loop fails in the same way, and says why.
                with suppress(Exception):
                    driver.prepare()
        return self

    def __exit__(self, *_: object) -> None:
        for drivers in self._drivers:
            for driver in drivers:
                driver.release()

    def make_safe(self, profile: int) -> list[str]:
        """All at once, so that a slow device holds up no other. Gives what went wrong."""
        problems: list[str] = []
        pending = [_stop(driver, problems) for driver in self._drivers[profile]]
        while pending := [steps for steps in pending if next(steps, False)]:
            time.sleep(POLL_S)
        return problems


def _stop(driver: Driver[Any], problems: list[str]) -> Iterator[bool]:
    deadline = time.monotonic() + _PATIENCE_S
    try:
        try:
            for _ in driver.open():
                if time.monotonic() > deadline:
                    raise TimeoutError("it does not answer.")
                yield True
        finally:
            driver.make_safe(driver.usage.stop)
            driver.close()
    except Exception as error:
        left = (
            "Nothing else stops it: cut its power."
            if driver.config.timeout_s() is None
            else "Its own timeout stops it."
        )
        problems.append(f"{driver.usage.name} could not be reached: {error} {left}")
