"""What a row holds: its head, the diagram's signals, channels and twins, then the raw samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase

from hil.bundle import ROW_HEAD
from hil.engine import Engine
from hil.names import Signal
from hil.runner.rig.twin import Twin
from hil.runner.rig.wiring import Wiring


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


class Columns:
    def __init__(
        self,
        engine: Engine,
        wirings: Mapping[str, Wiring],
        twins: Mapping[str, Twin],
        patterns: Sequence[str],
    ) -> None:
        self._engine, self._wirings, self._twins = engine, wirings, twins
        self.channels = {
            name: Signal(name, unit)
            for wiring in wirings.values()
            for name, unit in wiring.channel_units().items()
            if name not in engine.signals
        }
        self._probed = [s for n, s in self.channels.items() if any(matches(n, p) for p in patterns)]
        units = {terminal.name: terminal.unit for terminal in engine.sensors}
        self._simulated = list(dict.fromkeys(n for twin in twins.values() for n in twin.sensors))
        self.twins = engine.twins | {name: f"twin.{name}" for name in self._simulated}
        self.signals = [
            *engine.recorded,
            *self._probed,
            *(Signal(f"twin.{name}", units[name]) for name in self._simulated),
            *(Signal(f"residual.{name}", units[name]) for name in self.twins),
        ]
        self.slices: dict[str, slice] = {}
        """Where each signal is in a row."""
        end = len(ROW_HEAD)
        for signal in self.signals:
            self.slices[signal.name] = slice(end, end := end + signal.size)
        self.raw: list[str] = []
        self.raw_starts: dict[str, int] = {}
        """Where each profile's raw columns start, among the raw ones."""
        for name, wiring in wirings.items():
            prefix = f"{name}/" if self.raw_starts else ""
            self.raw_starts[name] = len(self.raw)
            self.raw += [prefix + column for column in wiring.raw_names()]
        self.width = end + len(self.raw)
        self.sources = {
            name: (self._derived(wiring), self._raw_lists(wiring))
            for name, wiring in wirings.items()
        }
        """Under each profile, where the rest of a row comes from."""

    def _derived(self, wiring: Wiring) -> list[Callable[[list[float]], float]]:
        """For each signal after the diagram's, what gives its value from the row so far."""
        found = [_ignoring_row(wiring.probe(signal.name)) for signal in self._probed]
        twin = self._twins.get(wiring.name)
        for name in self._simulated:
            found.append(_twin_value(twin if twin and name in twin.sensors else None, name))
        for name, shadow in self.twins.items():
            found.append(_difference(self.slices[name].start, self.slices[shadow].start))
        return found

    def _raw_lists(self, wiring: Wiring) -> list[list[float]]:
        before = self.raw_starts[wiring.name]
        after = len(self.raw) - before - len(wiring.raw_names())
        parts = [[math.nan] * before, *wiring.raw_lists(), [math.nan] * after]
        return [part for part in parts if part]

    def without_model(self, samples: Sequence[float], applied: Sequence[float]) -> list[float]:
        """The diagram's columns on a tick when it failed: sensors and actuators alone."""
        engine = self._engine
        values = [math.nan] * sum(signal.size for signal in engine.recorded)
        known = zip((*engine.sensors, *engine.actuators), (*samples, *applied), strict=True)
        for terminal, value in known:
            values[self.slices[terminal.name].start - len(ROW_HEAD)] = value
        return values


def _ignoring_row(probe: Callable[[], float]) -> Callable[[list[float]], float]:
    return lambda row: probe()


def _twin_value(twin: Twin | None, sensor: str) -> Callable[[list[float]], float]:
    return lambda row: twin.value(sensor) if twin else math.nan


def _difference(first: int, second: int) -> Callable[[list[float]], float]:
    return lambda row: row[first] - row[second]
