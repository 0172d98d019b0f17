"""A simulated copy of the bench, fed the same commands, and the alarm when the two part."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hil.drivers.standalone import make_driver
from hil.names import Terminal
from hil.runner.rig.wiring import Wiring

_DEFAULT_SHARE = 0.1
_LAG_SHARE = 0.5
_SMALLEST_LIMIT = 1.0
_LONGEST_CATCH_UP = 100


class Twin:
    """Runs two copies. One runs free, and is recorded. The other starts again from the
    measurement at each horizon, so its error is about the last moments and not about drift."""

    def __init__(
        self, bench: Wiring, tick_s: float, seed: int, warn: Callable[[str], None]
    ) -> None:
        profile = bench.profile.twin
        assert profile is not None
        self._bench, self._warn = bench, warn
        actuators = [Terminal(outlet.name) for outlet in bench.outlets]
        self._free, self._short = (
            Wiring(profile, (), actuators, tick_s, lambda p, n, t: make_driver(p, n, t, {}, seed))
            for _ in range(2)
        )
        self.sensors = [i.name for i in bench.inlets if i and i.name in self._free.bound]
        alarm = bench.profile.settings.twin_alarm
        self._horizon = max(round(alarm.horizon_ms * 1e-3 / tick_s), 1)
        self._horizon_ms = alarm.horizon_ms
        self._limits = alarm.limits
        self._watched = [name for name in alarm.limits if name in self._free.bound] or [
            name for name in self.sensors if bench.bound[name].channel == "velocity"
        ]
        self._largest = dict.fromkeys(self._watched, 0.0)
        self._before = dict(self._largest)
        self._strikes = dict.fromkeys(self._watched, 0)
        self._age = 0
        self._driven = False

    def restart(self) -> None:
        self._free.seed_from(self._bench)
        self._short.seed_from(self._bench)
        self._age = 0

    def value(self, sensor: str) -> float:
        return self._free.bound[sensor].value

    def skip(self, ticks: int) -> None:
        if ticks > _LONGEST_CATCH_UP:
            self.restart()
        else:
            for _ in range(ticks):
                self._step()

    def advance(self, armed: bool) -> None:
        if self._age >= self._horizon:
            if armed:
                self._compare()
            self._short.seed_from(self._bench)
            self._age = 0
        for copy in (self._free, self._short):
            if armed:
                for ours, theirs in zip(copy.outlets, self._bench.outlets, strict=True):
                    ours.put(theirs.applied)
                for link in copy.driven:
                    link.driver.write(0.0, *link.out)
            elif self._driven:
                for ours, theirs in zip(copy.outlets, self._bench.outlets, strict=True):
                    ours.link.driver.make_safe(theirs.link.driver.usage.stop)
        self._driven = armed
        self._step()

    def snapshot(self) -> tuple[Any, ...]:
        tallies = dict(self._largest), dict(self._before), dict(self._strikes)
        counts = self._age, self._driven, *tallies
        return self._free.snapshot(), self._short.snapshot(), counts

    def restore(self, snapshot: tuple[Any, ...]) -> None:
        self._free.restore(snapshot[0])
        self._short.restore(snapshot[1])
        self._age, self._driven, *counts = snapshot[2]
        self._largest, self._before, self._strikes = map(dict, counts)

    def _step(self) -> None:
        for copy in (self._free, self._short):
            for driver in copy.simulated.values():
                driver.advance()
        self._age += 1

    def _compare(self) -> None:
        for name in self._watched:
            measured, predicted = self._bench.bound[name].value, self._short.bound[name].value
            largest = self._largest[name] = max(self._largest[name], abs(measured))
            # A speed that changes fast is measured late, which is no change in the bench.
            lag = _LAG_SHARE * abs(measured - self._before[name])
            self._before[name] = measured
            limit = self._limits.get(name, max(_DEFAULT_SHARE * largest, _SMALLEST_LIMIT) + lag)
            apart = abs(measured - predicted) > limit
            self._strikes[name] = self._strikes[name] + 1 if apart else 0
            # One horizon can be off at a sharp step; two in a row are a change in the bench.
            if self._strikes[name] == 2:
                self._warn(
                    f"Twin alarm: {name} is {measured:.4g}, where the twin predicted "
                    f"{predicted:.4g} over {self._horizon_ms:g} ms. "
                    "Check for a jam or a changed load, or fit the twin again with `hil identify`."
                )
