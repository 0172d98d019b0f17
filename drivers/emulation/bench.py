"""An emulator for each real device of a profile, on one clock."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from hil.device import MOTOR_WRITES, DeviceConfig
from hil.drivers.emulation.shaft import MISHAPS, Log, Shaft
from hil.drivers.registry import driver_class, load_profile
from hil.drivers.sim.physics import MotorConfig
from hil.errors import InputError, suggest
from hil.profile import Profile

C = TypeVar("C", bound=DeviceConfig)
T = TypeVar("T")


class Emulator(Generic[C]):
    """The far end of one real device. It never blocks, and takes the time only from `poll`."""

    mishaps: ClassVar[tuple[str, ...]] = ()
    """What `inject` can do, beside "mend". Where they apply, use these words:

    unplug (the port closes), silent (nothing passes either way), mute (it hears, but does not
    answer), full (it stops reading), noise (garbage in place of answers), reset (it reboots).
    """

    def __init__(self, name: str, config: C, bench: Bench) -> None:
        self.name = name
        self.config = config
        self.bench = bench
        self.shaft = bench.shaft(name)

    def endpoint(self) -> dict[str, Any]:
        """The keys to change in the profile, so that the real driver finds this emulator."""
        raise NotImplementedError

    def descriptors(self) -> Iterable[int]:
        """Files whose input should bring the next `poll` forward."""
        return ()

    def poll(self, now: float) -> float | None:
        """Catch up with the clock. May give the time by which it wants the next call."""
        raise NotImplementedError

    def inject(self, mishap: str, value: float) -> None:
        """One of `mishaps`; or "mend", which undoes them all."""

    def close(self) -> None:
        pass


class Bench:
    def __init__(self, profile: Profile, folder: Path, log: Log, latency_s: float = 0.0) -> None:
        self.profile = profile
        self.folder = folder
        """For sockets, links to ptys and build products. It is removed afterwards."""
        self.latency_s = latency_s
        """What a USB adapter would add, on the way to the host."""
        self._log = log
        self._shafts: dict[str, Shaft] = {}
        self._shared: dict[Any, Any] = {}
        self.emulators: dict[str, Emulator[Any]] = {}
        for name, device in profile.devices.items():
            if device.real:
                kind = driver_class(device.driver).emulator()
                if kind is None:
                    raise profile.document.error(
                        ("devices", name),
                        f"{device.driver} has no emulator.\nRun it without --emulate.",
                    )
                self.emulators[name] = kind(name, device.config, self)

    def shared(self, key: Any, make: Callable[[], T]) -> T:
        """What several emulators have in common, such as a bus; made by the first to ask."""
        if key not in self._shared:
            self._shared[key] = make()
        found: T = self._shared[key]
        return found

    def shaft(self, device: str) -> Shaft:
        """The motor that a device drives or measures."""
        name, config = self._motor_behind(device)
        if name not in self._shafts:
            self._shafts[name] = Shaft(config, self._log)
        return self._shafts[name]

    def poll(self, now: float) -> float | None:
        for shaft in self._shafts.values():
            shaft.advance(now)
        wishes = [emulator.poll(now) for emulator in self.emulators.values()]
        return min((wish for wish in wishes if wish is not None), default=None)

    def inject(self, device: str, mishap: str, value: float = 0.0) -> None:
        if device not in self.emulators:
            remedy = suggest(device, self.emulators, "Emulated devices")
            raise InputError(f'there is no device "{device}". {remedy}')
        emulator = self.emulators[device]
        known = (*emulator.mishaps, *MISHAPS, "mend")
        if mishap not in known:
            raise InputError(f'{device} has no mishap "{mishap}". {suggest(mishap, known)}')
        if mishap not in emulator.mishaps:
            emulator.shaft.inject(mishap, value)
        if mishap in (*emulator.mishaps, "mend"):
            emulator.inject(mishap, value)

    def close(self) -> None:
        for emulator in self.emulators.values():
            emulator.close()

    def _motor_behind(self, device: str) -> tuple[str, MotorConfig]:
        """The twin's motor with the same bindings or name. A lone sensor is on the first motor."""
        profile, twin = self.profile, self.profile.twin
        if twin and (name := profile.counterpart(device, twin)):
            config = twin.devices[name].config
            if isinstance(config, MotorConfig):
                return name, config
        motors = [
            name
            for name, other in profile.devices.items()
            if other.real and MOTOR_WRITES.keys() & other.config.writes().keys()
        ]
        if motors and device not in motors:
            return self._motor_behind(motors[0])
        default = load_profile("sim").devices["motor"].config
        assert isinstance(default, MotorConfig)
        return f"default {device}", default
