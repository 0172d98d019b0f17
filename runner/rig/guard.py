"""The guard: the one place where a value may pass to a device, and where it is stopped."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf, isfinite
from typing import Any

from hil.drivers.contract import DeviceFault, DeviceLost
from hil.runner.rig.trips import Report, Trip, make_trips, out_of_range
from hil.runner.rig.wiring import Link, Wiring

DISARMED, ARMED, FAULTED = range(3)
ESTOP = Report("estop", "The e-stop was pressed.", "Clear when it is safe to.")


class Guard:
    """disarmed -> armed -> faulted -> disarmed. The first cause of a fault latches."""

    def __init__(self, wiring: Wiring, tick_s: float, clock: Callable[[], float]) -> None:
        self.state = DISARMED
        self.report: Report | None = None
        self.on_fault: Callable[[Report], None] = lambda report: None
        self.on_button: Callable[[Link], None] = lambda link: None
        """A device's own e-stop input has just been pressed, in whatever state."""
        self.estop_pressed: Callable[[], bool] = lambda: False
        """Asked once more just before each write to a real device."""
        self.ticks = 1
        """Slots since the last tick that ran."""
        self.written_at = 0.0
        """When the last write to real devices ended."""
        self.driving = False
        """True from the start of `drive` to its end."""
        self._tick_s = tick_s
        self.clock = clock
        self._arming: Link | None = None
        self.trips: list[Trip] = []
        self.attach(wiring)

    def attach(self, wiring: Wiring) -> None:
        """Take on a wiring, or a change in the origins or tampers of the present one."""
        self.wiring = wiring
        links = wiring.links.values()
        self._conditioned = [link for link in links if link.origins or link.tampers]
        for link in links:
            own = link in self._conditioned
            link.seen = list(link.driver.values) if own else link.driver.values
            link.views = [link.seen]
        self._inlets = [
            (inlet.link.seen, inlet.index, inlet.scale, inlet.offset, inlet.low, inlet.high, inlet)
            if inlet
            else ([0.0], 0, 1.0, 0.0, 0.0, 0.0, inlet)
            for inlet in wiring.inlets
        ]
        self._ages = _age_limits(wiring)
        self._outlets = wiring.outlets
        for outlet in wiring.outlets:
            outlet.follow_origin()
        self._writers = [
            (wiring.simulated[link.name], link.out) for link in wiring.driven if not link.real
        ]
        self._real = wiring.real
        self.plain = not (wiring.real or self._conditioned)
        """Nothing to do before `samples`."""

    # Reading and checking.

    def read(self, now: float) -> None:
        for link in self.wiring.real_links:
            before = link.trouble
            if link.is_open and (trouble := _read(link, now)):
                self.device_fault(link, trouble)
                if trouble.cause == "estop" and not (before and before.cause == "estop"):
                    self.on_button(link)
        self.update_ages(now)

    def update_ages(self, now: float) -> None:
        for link in self.wiring.real_links:
            link.ages_ms[:] = [(now - stamp) * 1e3 for stamp in link.driver.stamps]

    def condition(self) -> None:
        for link in self._conditioned:
            link.condition()
        if self.state != FAULTED and (stale := self.stale()):
            self.fault(stale[1])

    def samples(self, diagram_tick: int) -> tuple[Any, ...]:
        """The arguments of the diagram's step: its tick, then each sensor's checked value."""
        samples: tuple[Any, ...] = (diagram_tick,)
        for values, index, scale, offset, low, high, inlet in self._inlets:
            value = values[index] * scale + offset
            # Out of range is let be while disarmed, or the shaft could never be brought back.
            if not low <= value <= high and inlet and (self.state == ARMED or not isfinite(value)):
                self.fault(out_of_range(inlet, value))
            samples += (value,)
        return samples

    def check_trips(self) -> None:
        for trip in self.trips:
            if report := trip(self.ticks * self._tick_s):
                self.fault(report)
                return

    def stale(self, only: Link | None = None) -> tuple[Link, Report] | None:
        for link, index, limit_s in self._ages:
            if only not in (None, link):
                continue
            if index is None:
                age_s, channel = min(link.ages_ms) * 1e-3, "every channel"
            else:
                age_s, channel = (
                    link.ages_ms[index] * 1e-3 if link.real else 0.0,
                    link.channels[index],
                )
                age_s += link.lost_s(index) if link.tampers else 0.0
            if not age_s <= limit_s:
                return link, Report(
                    "stale",
                    f"{link.name} is silent: the newest sample of {channel} is "
                    f"{age_s * 1e3:.0f} ms old, and the limit is {limit_s * 1e3:g} ms.",
                    "Check the device's cable and power.",
                )
        return None

    # Limiting and writing.

    def drive(self, *demands: float) -> tuple[float, ...]:
        """Limit and write what the model asks for. Gives what was applied."""
        outlets = self._outlets
        if self.state == ARMED:
            applied: tuple[float, ...] = ()
            for outlet in outlets:
                value = demands[len(applied)]
                if not outlet.low <= value <= outlet.high:
                    # NaN passes min() and max(), so check before limiting.
                    if not isfinite(value):
                        self.fault_in_write(_not_finite(outlet.name, value))
                        break
                    value = outlet.high if value > outlet.high else outlet.low
                if outlet.shaped:
                    value = outlet.shape(value, self.ticks)
                outlet.applied = value
                outlet.out[outlet.slot] = value * outlet.scale + outlet.offset
                applied += (value,)
            else:
                if not self._real:
                    for driver, out in self._writers:
                        driver.take(out)
                    return applied
                self.driving = True
                self._write_enabled()
                self.driving = False
        return tuple([outlet.applied for outlet in outlets])

    def rest(self, now: float) -> None:
        """In place of `drive` while not armed: feed what holds or waits, and poll the rest."""
        self._write_enabled()
        for link in self.wiring.real_links:
            if link.is_open and not link.enabled and link is not self._arming:
                try:
                    link.driver.rest(now)
                except Exception as error:
                    self.device_fault(link, as_fault(error))

    def _write_enabled(self) -> None:
        for link in self.wiring.driven:
            if not link.enabled:
                continue
            now = self.clock()
            if link.real and self.estop_pressed():
                self.fault(ESTOP)
            elif now - link.written_at > link.longest_away_s:
                # Some timeouts do not latch: a write now would start a stopped motor again.
                self.fault(_away(link, now - link.written_at))
            else:
                try:
                    link.driver.write(now, *link.out)
                    link.written_at = now
                except Exception as error:
                    self.device_fault(link, as_fault(error))
        self.written_at = self.clock()
        for link in self.wiring.real_links:
            # A stall may also have come between the look at the clock and the write.
            if link.enabled and self.written_at - link.written_at > link.longest_away_s:
                self.fault(_away(link, self.written_at - link.written_at))

    # The state machine.

    def enable(self) -> Iterator[None]:
        """Enable each device at an output that changes nothing. Stop resuming it on a fault."""
        try:
            for link in self.wiring.driven:
                if self._refuse_arming():
                    return
                if link.enabled:
                    continue
                self._arming = link
                try:
                    yield from link.driver.arm()
                except Exception as error:
                    self.device_fault(link, as_fault(error))
                    return
                self._put_neutral(link, keep_speed=True)
                link.enabled, link.written_at = True, self.clock()
            self._refuse_arming()
        finally:
            self._arming = None

    def arm(self) -> None:
        """After `enable`: let the model's outputs through, ramping in from where things are."""
        assert self.state == DISARMED and all(link.enabled for link in self.wiring.driven)
        for link in self.wiring.driven:
            self._put_neutral(link, keep_speed=True)
        for outlet in self._outlets:
            outlet.ramp_from, outlet.ramp_done = outlet.applied, 0
        self.resume()

    def resume(self) -> None:
        """Be armed with no ramp. Only for a wiring that is all simulated, or from `arm`."""
        for link in self.wiring.driven:
            link.enabled = True
        self.trips = make_trips(self.wiring)
        self.state = ARMED

    def disarm(self, may_hold: bool = True) -> None:
        holding = {
            outlet.link
            for outlet in self._outlets
            if outlet.holds and outlet.link.enabled and may_hold
        }
        if self.state == ARMED:
            self.state = DISARMED
            for link in holding:
                self._put_neutral(link, keep_speed=False)
        self.trips = []
        for link in self.wiring.links.values():
            if link not in holding:
                self.make_safe(link)

    def fault(self, report: Report) -> None:
        if self.state != FAULTED:
            self.state, self.report = FAULTED, report
            self.disarm(may_hold=False)
            self.on_fault(report)

    def clear(self) -> None:
        if self.state == FAULTED:
            self.state, self.report = DISARMED, None

    def device_fault(self, link: Link, fault: DeviceFault) -> None:
        self.fault(Report(fault.cause, f"{link.name}: {fault.what}", fault.check))
        if isinstance(fault, DeviceLost):
            self.close(link)

    def make_safe(self, link: Link) -> None:
        was_enabled, link.enabled = link.enabled, False
        link.out[:] = [0.0] * len(link.out)
        for outlet in self._outlets:
            if outlet.link is link:
                outlet.parked = outlet.applied if was_enabled else outlet.parked
                outlet.applied = 0.0
        # One broken driver must not keep the others from stopping.
        with suppress(Exception):
            link.driver.make_safe(link.driver.usage.stop)

    def close(self, link: Link) -> None:
        self.make_safe(link)
        link.is_open = False
        with suppress(Exception):
            link.driver.close()

    def snapshot(self) -> tuple[Any, ...]:
        return self.state, self.report, [copy.copy(trip) for trip in self.trips]

    def restore(self, snapshot: tuple[Any, ...]) -> None:
        self.state, self.report, trips = snapshot
        fresh = make_trips(self.wiring) if trips else []
        for trip, counted in zip(fresh, trips, strict=True):
            vars(trip).update({k: v for k, v in vars(counted).items() if isinstance(v, float)})
        self.trips = fresh

    def fault_in_write(self, report: Report) -> None:
        self.driving = True
        self.fault(report)
        self.driving = False

    def _put_neutral(self, link: Link, keep_speed: bool) -> None:
        for outlet in self._outlets:
            if outlet.link is link:
                outlet.put_neutral(keep_speed)

    def _refuse_arming(self) -> bool:
        self.condition()
        for inlet in self.wiring.inlets:
            if inlet and not inlet.low <= inlet.value <= inlet.high:
                self.fault(out_of_range(inlet, inlet.value))
        for outlet in self._outlets:
            here = outlet.neutral(keep_speed=False)
            measured = outlet.channel == "target_position" and "position" in outlet.link.channels
            if measured and not outlet.low <= here <= outlet.high:
                self.fault(
                    Report(
                        "range",
                        f"the shaft is at {here:.6g}, outside the limits of {outlet.name}, so "
                        "arming would make it jump.",
                        "Move it back by hand, or widen min and max.",
                    )
                )
        for trip in make_trips(self.wiring):
            if report := trip(0.0):
                self.fault(report)
        return self.state == FAULTED


def _read(link: Link, now: float) -> DeviceFault | None:
    try:
        link.driver.read(now)
        link.trouble = None
    except Exception as error:
        link.trouble = as_fault(error)
    return link.trouble


def as_fault(error: Exception) -> DeviceFault:
    if isinstance(error, DeviceFault):
        return error.with_traceback(None)
    return DeviceLost(
        "driver",
        f"its driver raised {type(error).__name__}: {error}.",
        "This is a defect in the driver; report it to its authors.",
    )


def _age_limits(wiring: Wiring) -> list[tuple[Link, int | None, float]]:
    """Each channel that must be fresh. A device with none bound must still be heard from."""
    limits: dict[tuple[Link, int | None], float] = {}
    for inlet in wiring.bound.values():
        key = inlet.link, inlet.index
        limits[key] = min(limits.get(key, inf), inlet.max_age_s)
    for link in wiring.real_links:
        used: list[int | None] = [link.channels.index(name) for name in link.driver.usage.reads]
        for index in used or ([None] if link.channels else []):
            limits.setdefault((link, index), link.driver.config.max_age_s())
    return [(link, index, limit) for (link, index), limit in limits.items() if limit < inf]


def _not_finite(actuator: str, value: float) -> Report:
    return Report(
        "not_finite",
        f"the model gave {value} to the actuator {actuator}.",
        "Look for a division by zero or an unstable block.",
    )


def _away(link: Link, away_s: float) -> Report:
    return Report(
        "away",
        f"the loop was away for {away_s * 1e3:.0f} ms, so {link.name} may have timed out.",
        "Look for a block that waits, or for load on the machine; `hil doctor` checks the host.",
    )
