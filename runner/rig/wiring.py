"""A profile's devices, bound to one model's sensors and actuators."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from hil.device import MOTOR_WRITES
from hil.drivers.contract import DeviceFault, Driver, SimulatedDriver
from hil.errors import InputError, suggest
from hil.names import Terminal
from hil.profile import Device, Profile
from hil.profile.loading import check_usage
from hil.profile.schema import ActuatorBinding, SensorBinding
from hil.runner.rig.tamper import Tamper

MakeDriver = Callable[[Profile, str, float], Driver[Any]]

DEFAULT_RAMP_MS = 200.0
# Every finite value is within these, and neither NaN nor an infinity is.
_LARGEST = 1.7e308


class Link:
    """One device in a run."""

    def __init__(self, name: str, device: Device, driver: Driver[Any]) -> None:
        self.name = name
        self.device = device
        self.driver = driver
        self.real = device.real
        self.resources = set(driver.config.resources())
        self.channels = list(driver.config.reads())
        self.timeout_s: float | None = driver.config.timeout_s() if self.real else None
        # A watchdog that counts only a heartbeat's rising edges runs out a tick early, and no
        # device's clock or link is exact. So the loop gives up a little before the device does.
        self.longest_away_s = 0.9 * (self.timeout_s or math.inf) - driver.usage.tick_s
        self.seen = driver.values
        """The samples as the guard and the model see them: zeroed, and tampered with."""
        self.views = [self.seen]
        """`seen`; and beside it the true samples, where a real device's are tampered with."""
        self.ages_ms = [0.0] * len(self.channels) if self.real else []
        self.origins: dict[int, float] = {}
        self.tampers: list[tuple[int, Tamper, Callable[[float], float]]] = []
        self.out = [0.0] * len(driver.usage.writes)
        self.outside_load = 0.0
        self.is_open = False
        self.enabled = False
        """Whether the device is being driven, and so must be written to each tick."""
        self.written_at = 0.0
        self.trouble: DeviceFault | None = None
        """What the last read raised."""

    def condition(self) -> None:
        seen = self.seen
        seen[:] = self.driver.values
        for index, origin in self.origins.items():
            seen[index] -= origin
        self.views[1:] = [list(seen)] if self.real and self.tampers else []
        for index, _, change in self.tampers:
            seen[index] = change(seen[index])

    def lost_s(self, index: int) -> float:
        """For how long an injected dropout has withheld this channel."""
        return max((tamper.lost_s for at, tamper, _ in self.tampers if at == index), default=0.0)


class Inlet:
    """A sensor's binding."""

    def __init__(self, name: str, binding: SensorBinding, link: Link) -> None:
        self.name = name
        self.link = link
        self.channel = binding.port
        self.index = link.channels.index(binding.port)
        self.scale, self.offset = binding.scale, binding.offset
        self.low = -_LARGEST if binding.min is None else binding.min
        self.high = _LARGEST if binding.max is None else binding.max
        self.limited = binding.min is not None or binding.max is not None
        default_s = link.driver.config.max_age_s() if link.real else math.inf
        self.max_age_s: float = binding.max_age_ms * 1e-3 if binding.max_age_ms else default_s

    @property
    def value(self) -> float:
        return self.link.seen[self.index] * self.scale + self.offset


class Outlet:
    """An actuator's binding, and what it last applied."""

    def __init__(self, name: str, binding: ActuatorBinding, link: Link, tick_s: float) -> None:
        self.name = name
        self.link = link
        self.channel = binding.port
        self.out = link.out
        self.slot = link.driver.usage.writes.index(binding.port)
        self.scale = binding.scale
        self.offset = self._own_offset = binding.offset
        self.low = -_LARGEST if binding.min is None else binding.min
        self.high = _LARGEST if binding.max is None else binding.max
        self.holds = binding.safe == "hold"
        self.slew_per_tick = binding.slew * tick_s if binding.slew else math.inf
        ramp_ms = binding.ramp_ms
        if ramp_ms is None:
            ramp_ms = DEFAULT_RAMP_MS if link.real and binding.port in MOTOR_WRITES else 0.0
        self.ramp_ticks = ramp_ms * 1e-3 / tick_s
        self.shaped = bool(binding.slew or ramp_ms)
        self.applied = self.parked = 0.0
        """`parked` is what was applied when the drive was last taken away."""
        self.ramp_from = 0.0
        self.ramp_done = self.ramp_ticks
        """Ticks of the ramp that are behind it."""

    def neutral(self, keep_speed: bool) -> float:
        """The command that changes nothing, in the model's units and not yet limited."""
        follows = {"target_position": "position", "target_velocity": "velocity"}.get(self.channel)
        if follows == "position" and follows not in self.link.channels:
            return self.applied if self.link.enabled else self.parked
        level = 0.0
        if follows in self.link.channels and (keep_speed or follows == "position"):
            level = self.link.driver.values[self.link.channels.index(follows)]
        return (level - self.offset) / self.scale

    def follow_origin(self) -> None:
        """A position target counts from the same zero as the position that is read."""
        if self.channel == "target_position" and "position" in self.link.channels:
            origin = self.link.origins.get(self.link.channels.index("position"), 0.0)
            self.offset = self._own_offset + origin

    def put(self, value: float) -> None:
        self.applied = value = min(max(value, self.low), self.high)
        self.out[self.slot] = value * self.scale + self.offset

    def put_neutral(self, keep_speed: bool) -> None:
        """Limits that leave out zero must not turn "no drive" into a drive."""
        level = self.neutral(keep_speed)
        self.put(level if math.isfinite(level) else self.applied)
        still = self.neutral(keep_speed=False)
        if self.channel != "target_position" and abs(level - still) < abs(self.applied - still):
            self.applied = level
            self.out[self.slot] = level * self.scale + self.offset

    def shape(self, value: float, ticks: int) -> float:
        """The ramp and the slew, on a value that is within the limits, as the result then is."""
        if self.ramp_done < self.ramp_ticks:
            # Counted in ticks that ran, so that a stall does not turn the ramp into a step.
            self.ramp_done += 1
            share = min(self.ramp_done / self.ramp_ticks, 1.0)
            value = self.ramp_from + share * (value - self.ramp_from)
        step = self.slew_per_tick * ticks
        value = min(max(value, self.applied - step), self.applied + step)
        return min(max(value, self.low), self.high)


class Wiring:
    def __init__(
        self,
        profile: Profile,
        sensors: Sequence[Terminal],
        actuators: Sequence[Terminal],
        tick_s: float,
        make_driver: MakeDriver,
        given: Collection[str] = (),
        others: Sequence[Wiring] = (),
    ) -> None:
        """A sensor in `given` needs no binding. A real device that `others` have too is shared."""
        _check_bound(profile, "sensors", [t.name for t in sensors if t.name not in given])
        _check_bound(profile, "actuators", [t.name for t in actuators])
        self.offered = profile
        driven = {t.name: profile.settings.actuators[t.name] for t in actuators}
        self.profile = profile = profile.with_settings(actuators=driven)
        self.name = profile.name
        self.real = profile.real
        self.loads = check_usage(profile, tick_s)
        self.links = {
            name: _reuse(Link(name, device, make_driver(profile, name, tick_s)), others)
            for name, device in profile.devices.items()
        }
        self.bound = {
            name: Inlet(name, binding, self.links[binding.device])
            for name, binding in profile.settings.sensors.items()
        }
        """Every sensor of the profile, whether or not the model has it."""
        self.inlets = [self.bound.get(t.name) for t in sensors]
        self.outlets = [
            Outlet(name, binding, self.links[binding.device], tick_s)
            for name, binding in driven.items()
        ]
        self.real_links = [link for link in self.links.values() if link.real]
        self.driven = [link for link in self.links.values() if link.out]
        self.simulated: dict[str, SimulatedDriver[Any]] = {
            name: link.driver
            for name, link in self.links.items()
            if isinstance(link.driver, SimulatedDriver)
        }
        for link in self.driven:
            if link.timeout_s is not None and link.timeout_s < 3 * tick_s:
                raise profile.document.error(
                    ("devices", link.name),
                    f"its timeout of {link.timeout_s * 1e3:g} ms is less than three ticks of "
                    f"{tick_s * 1e3:g} ms.\nRaise the timeout, or shorten the tick with --tick.",
                )

    def raw_names(self) -> list[str]:
        names = []
        for link in self.links.values():
            channels = [f"{link.name}.{channel}" for channel in link.channels]
            names += channels + [f"{name}:age_ms" for name in channels if link.real]
        return names

    def raw_lists(self) -> list[list[float]]:
        """The lists that hold the values of `raw_names`."""
        pairs = [(link.driver.values, link.ages_ms) for link in self.links.values()]
        return [part for pair in pairs for part in pair if part]

    def channel_units(self) -> dict[str, str]:
        """The channels that are signals: those read, those driven, and a simulated load."""
        units: dict[str, str] = {}
        for name, link in self.links.items():
            config = link.driver.config
            units |= {f"{name}.{channel}": unit for channel, unit in config.reads().items()}
            for channel, unit in config.writes().items():
                if channel in link.driver.usage.writes or self.is_load(f"{name}.{channel}"):
                    units[f"{name}.{channel}"] = unit
        return units

    def is_load(self, signal: str) -> bool:
        device, _, channel = signal.partition(".")
        driver = self.simulated.get(device)
        return channel == "load_torque" and bool(driver and channel in driver.config.writes())

    def probe(self, signal: str) -> Callable[[], float]:
        """What gives the present value of a channel; NaN where this profile has no such."""
        if signal not in self.channel_units():
            return lambda: math.nan
        device, _, channel = signal.partition(".")
        link = self.links[device]
        if channel in link.channels:
            index = link.channels.index(channel)
            return lambda: link.seen[index]
        writes = link.driver.usage.writes
        slots = [writes.index(channel)] if channel in writes else []
        load = self.is_load(signal)
        return lambda: sum((link.out[slot] for slot in slots), link.outside_load if load else 0.0)

    def seed_from(self, source: Wiring) -> None:
        """Start the simulated devices from what another wiring last measured."""
        for name, driver in self.simulated.items():
            other = source.links.get(self.profile.counterpart(name, source.profile) or "")
            measured = dict(zip(other.channels, other.driver.values, strict=True)) if other else {}
            for sensor, inlet in self.bound.items():
                if inlet.link.name == name and (theirs := source.bound.get(sensor)):
                    link, index = theirs.link, theirs.index
                    level = link.driver.values[index] - link.origins.get(index, 0.0)
                    level = level * theirs.scale + theirs.offset
                    measured[inlet.channel] = (level - inlet.offset) / inlet.scale
            self.links[name].origins.clear()
            driver.seed({key: value for key, value in measured.items() if math.isfinite(value)})

    def snapshot(self) -> tuple[Any, ...]:
        return (
            [driver.snapshot() for driver in self.simulated.values()],
            [
                (link.enabled, link.outside_load, list(link.out), dict(link.origins))
                for link in self.links.values()
            ],
            [(o.applied, o.parked, o.ramp_from, o.ramp_done) for o in self.outlets],
        )

    def restore(self, snapshot: tuple[Any, ...]) -> None:
        drivers, links, outlets = snapshot
        for driver, state in zip(self.simulated.values(), drivers, strict=True):
            driver.restore(state)
        for link, state in zip(self.links.values(), links, strict=True):
            link.enabled, link.outside_load, link.out[:], origins = state
            link.origins = dict(origins)
        for outlet, state in zip(self.outlets, outlets, strict=True):
            outlet.applied, outlet.parked, outlet.ramp_from, outlet.ramp_done = state

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "devices": [
                {
                    "name": link.name,
                    "driver": link.device.driver,
                    "real": link.real,
                    "emulated": link.device.emulated,
                    "unprotected": link.real and bool(link.out) and link.timeout_s is None,
                    "reads": dict(link.driver.config.reads()),
                    "writes": dict(link.driver.config.writes()),
                }
                for link in self.links.values()
            ],
        }


def _reuse(link: Link, others: Sequence[Wiring]) -> Link:
    for other in others:
        same = other.links.get(link.name)
        alike = same and (same.device, same.driver.usage) == (link.device, link.driver.usage)
        if same and alike and link.real:
            return same
    return link


def _check_bound(profile: Profile, section: str, names: Sequence[str]) -> None:
    bindings = getattr(profile.settings, section)
    for name in names:
        if name in bindings:
            continue
        what = f'the model\'s {section[:-1]} "{name}" is not bound to a channel.'
        if profile.document.data is None:
            raise InputError(
                f"--profile: {what}\nGive one that binds it; sim is a simulated motor."
            )
        remedy = f"Add `{name}: {{channel: DEVICE.CHANNEL}}`. {suggest(name, bindings, 'Bound')}"
        raise profile.document.error((section,), f"{what}\n{remedy}")
