"""Motion and current that fault an armed run. Each trip is looked at once a tick."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Protocol

from hil.device import MOTOR_WRITES
from hil.profile.schema import Overcurrent, Runaway, Stall, Trips
from hil.runner.rig.wiring import Inlet, Link, Outlet, Wiring


@dataclass(frozen=True)
class Report:
    """Why a run faulted: a short code, what was seen, and what to check."""

    cause: str
    what: str
    check: str
    tick: int = 0

    def message(self, tick_s: float) -> str:
        when = f"tick {self.tick}, t = {self.tick * tick_s:.6g} s"
        return f"{self.cause}: {self.what} ({when}) {self.check}"


class Trip(Protocol):
    """What it counts is held in plain numbers, so a shallow copy is a snapshot."""

    def __call__(self, elapsed_s: float) -> Report | None: ...


def out_of_range(inlet: Inlet, value: float) -> Report:
    if not math.isfinite(value):
        return Report("not_finite", f"the sensor {inlet.name} reads {value}.", "Check the device.")
    side = (
        f"above its max of {inlet.high:g}"
        if value > inlet.high
        else f"below its min of {inlet.low:g}"
    )
    return Report(
        "range",
        f"the sensor {inlet.name} reads {value:.6g}, {side}.",
        "Check the setpoint, the gains and the sensor's scale.",
    )


class _Range:
    """A sensor's limits, where the model does not read it or reads a tampered value."""

    def __init__(self, inlet: Inlet) -> None:
        self.inlet = inlet

    def __call__(self, elapsed_s: float) -> Report | None:
        inlet = self.inlet
        value = inlet.link.views[-1][inlet.index] * inlet.scale + inlet.offset
        return None if inlet.low <= value <= inlet.high else out_of_range(inlet, value)


class _Bounds:
    def __init__(self, cause: str, link: Link, channel: str, low: float, high: float) -> None:
        self.cause, self.link, self.channel, self.low, self.high = cause, link, channel, low, high
        self.index = link.channels.index(channel)

    def __call__(self, elapsed_s: float) -> Report | None:
        for values in self.link.views:
            if not self.low <= (value := values[self.index]) <= self.high:
                break
        else:
            return None
        return Report(
            self.cause,
            f"{self.link.name}.{self.channel} is {value:.6g}, "
            f"outside {self.low:g} to {self.high:g}.",
            "Check the setpoint and the gains."
            + (" Move the shaft back by hand, or zero it." if self.cause == "travel" else ""),
        )


class _Current:
    """Time above the limit counts up and time below it down, so noise neither trips nor hides."""

    def __init__(self, link: Link, settings: Overcurrent) -> None:
        self.link, self.settings = link, settings
        self.index = link.channels.index("current")
        self.above_s = 0.0

    def __call__(self, elapsed_s: float) -> Report | None:
        amperes = max([values[self.index] for values in self.link.views], key=abs)
        limit = self.settings.limit
        if abs(amperes) <= limit:
            self.above_s = max(self.above_s - elapsed_s, 0.0)
            return None
        self.above_s += elapsed_s
        if self.above_s * 1e3 < self.settings.for_ms:
            return None
        return Report(
            "overcurrent",
            f"{self.link.name}.current is {amperes:.3g} A, and has been above {limit:g} A for "
            f"{self.above_s * 1e3:.0f} ms.",
            "Check for a jam, too large a load, or a short.",
        )


class _Motion:
    """The drive's effort and the shaft's mean speed, in windows long enough to drown noise."""

    def __init__(self, wiring: Wiring, outlet: Outlet, feedback: Link, settings: Stall) -> None:
        self.outlet, self.feedback, self.settings = outlet, feedback, settings
        used = feedback.driver.usage.reads
        self.position = feedback.channels.index("position") if "position" in used else None
        self.velocity = feedback.channels.index("velocity") if "velocity" in used else None
        targeted = outlet.channel in ("target_velocity", "target_position")
        reach = max(abs(outlet.low), abs(outlet.high))
        if reach > 1e300:
            raise wiring.profile.document.error(
                ("actuators", outlet.name),
                "the stall and runaway trips need this actuator's limits.\nAdd min and max.",
            )
        self.threshold = max((settings.effort or (0.1 if targeted else 0.5)) * reach, 1e-12)
        # A binding's negative scale is how a profile says that the wiring is reversed.
        bound = {i.channel: i.scale for i in wiring.bound.values() if i.link is feedback}
        read = {i.channel for i in wiring.inlets if i and i.link is feedback}
        self.channels = [name for name in ("velocity", "position") if name in used]
        scales = [bound[name] for name in self.channels if name in bound] or [outlet.scale]
        self.signs = [math.copysign(1.0, bound.get(name, scales[0])) for name in self.channels]
        self.judged = [name in read or read.isdisjoint(self.channels) for name in self.channels]
        self.direction = 0.0
        self.restart()

    def restart(self) -> None:
        self.span_s = self.turned = 0.0
        self.start = 0.0 if self.position is None else self.feedback.seen[self.position]

    def driven(self, elapsed_s: float) -> bool:
        """Whether the drive has pushed hard, and the same way, all through the window."""
        effort = self.outlet.applied
        if self.outlet.channel != "target_velocity":
            effort -= self.outlet.neutral(keep_speed=False)
        direction = math.copysign(1.0, effort) if abs(effort) >= self.threshold else 0.0
        if not direction or direction != self.direction:
            self.direction = direction
            self.restart()
            return False
        self.span_s += elapsed_s
        if self.velocity is not None:
            self.turned += self.feedback.seen[self.velocity] * elapsed_s
        return True

    def speeds(self) -> list[float]:
        """The window's mean speed by each channel there is, velocity first."""
        turns = [] if self.velocity is None else [self.turned]
        if self.position is not None:
            turns.append(self.feedback.seen[self.position] - self.start)
        return [sign * turn / self.span_s for sign, turn in zip(self.signs, turns, strict=True)]


class _Stall(_Motion):
    still_s = 0.0

    def __call__(self, elapsed_s: float) -> Report | None:
        if not self.driven(elapsed_s):
            self.still_s = 0.0
            return None
        if self.span_s * 1e3 < self.settings.for_ms / 2 - 1e-6:
            return None
        still = min(map(abs, self.speeds())) < self.settings.speed
        self.still_s = self.still_s + self.span_s if still else 0.0
        if self.still_s * 1e3 < self.settings.for_ms - 1e-3:
            self.restart()
            return None
        return Report(
            "stall",
            f"{self.outlet.name} is {self.outlet.applied:.4g}, but {self.feedback.name} has not "
            f"moved for {self.still_s * 1e3:.0f} ms.",
            "Check for a jam, the motor's supply, and the encoder's wiring.",
        )


class _Runaway(_Motion):
    """A motor that is being braked also moves against the drive, but it slows down."""

    against_s = 0.0
    before = math.inf

    def __call__(self, elapsed_s: float) -> Report | None:
        if not self.driven(elapsed_s):
            self.against_s, self.before = 0.0, math.inf
            return None
        if self.span_s * 1e3 < self.settings.for_ms / 3 - 1e-6:
            return None
        speeds = itertools.compress(self.speeds(), self.judged)
        backwards = max(-self.direction * speed for speed in speeds)
        growing = backwards > self.settings.speed and backwards >= 0.995 * self.before
        self.against_s = self.against_s + self.span_s if growing else 0.0
        self.before = backwards
        self.restart()
        if self.against_s * 1e3 < self.settings.for_ms - 1e-3:
            return None
        return Report(
            "runaway",
            f"{self.outlet.name} is {self.outlet.applied:.4g}, but {self.feedback.name} turns the "
            f"other way at {backwards:.4g} rad/s and does not slow.",
            "The feedback is probably reversed: swap the encoder's A and B, or give each "
            "of its sensors scale: -1. `hil doctor --nudge` checks the direction.",
        )


def make_trips(wiring: Wiring) -> list[Trip]:
    """The profile's trips, with nothing yet counted against them."""
    trips: list[Trip] = [
        _Range(inlet)
        for inlet in wiring.bound.values()
        if inlet.limited and (inlet.link.real or inlet not in wiring.inlets)
    ]
    for name, link in wiring.links.items():
        asked = wiring.profile.settings.trips.get(name, _NONE)
        feedback = wiring.links[asked.feedback or name]
        if asked.travel:
            trips.append(_Bounds("travel", feedback, "position", *asked.travel))
        if top := asked.overspeed:
            trips.append(_Bounds("overspeed", feedback, "velocity", -top, top))
        if asked.current:
            trips.append(_Current(link, asked.current))
        measured = {"position", "velocity"} & set(feedback.driver.usage.reads)
        for outlet in wiring.outlets:
            if outlet.link is link and outlet.channel in MOTOR_WRITES and measured:
                by_default = _DEFAULTS if link.real else _NONE
                for key, kind in (("stall", _Stall), ("runaway", _Runaway)):
                    source = asked if key in asked.model_fields_set else by_default
                    if settings := getattr(source, key):
                        trips.append(kind(wiring, outlet, feedback, settings))
    return trips


_NONE = Trips()
_DEFAULTS = Trips(stall=Stall(), runaway=Runaway())
