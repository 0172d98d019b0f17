"""The motor behind an emulator, and what can be done to it by hand."""

from __future__ import annotations

import math
import random
from collections.abc import Callable

from hil.drivers.sim.physics import DcMotor, MotorConfig

STEP_S = 100e-6
MISHAPS = ("frozen", "reversed", "jam", "turn", "load")

Log = Callable[[dict[str, object]], None]


class Shaft:
    """A DC motor that follows the clock. Emulators drive it, and read what a sensor would."""

    def __init__(self, config: MotorConfig, log: Log) -> None:
        self.config = config
        self.motor = DcMotor(config, STEP_S)
        self._log = log
        self._logged: dict[str, tuple[bool, float, str]] = {}
        self._random = random.Random(0)
        self._now = self._stepped_to = math.nan
        self._sign = 1.0
        """Of the feedback: -1 when reversed, 0 when frozen."""
        self._origin = 0.0
        self._jammed = False

    def advance(self, now: float) -> None:
        self._now = now
        if math.isnan(self._stepped_to):
            self._stepped_to = now
        motor = self.motor
        while self._stepped_to + STEP_S <= now:
            self._stepped_to += STEP_S
            position = motor.position
            motor.step()
            if self._jammed:
                motor.position, motor.velocity = position, 0.0

    def drive(self, device: str, channel: str, value: float) -> None:
        """Power the motor: `channel` is "voltage", or a target for the drive's own loop, in SI."""
        self.motor.mode, self.motor.command = channel, value
        self.report(device, True, value, channel)

    def stop(self, device: str, how: str = "coast") -> None:
        """Take the drive away: "coast" or "brake"."""
        self.motor.mode, self.motor.integral = how, 0.0
        self.report(device, False, 0.0, how)

    def report(self, device: str, enabled: bool, output: float, mode: str) -> None:
        """Log a change of output. An output that turns no motor calls this by itself."""
        if self._logged.get(device) != (enabled, output, mode):
            self._logged[device] = enabled, output, mode
            self._log(
                {"t": self._now, "device": device, "enabled": enabled, "output": output}
                | {"mode": mode}
            )

    @property
    def position(self) -> float:
        return self._origin + self._sign * (self._angle() + self._noise("position"))

    @property
    def velocity(self) -> float:
        return self._sign * (self.motor.velocity + self._noise("velocity"))

    @property
    def current(self) -> float:
        return self.motor.current + self._noise("current")

    def inject(self, mishap: str, value: float) -> None:
        """One of MISHAPS, or "mend". `turn` moves the shaft by `value`; `load` is a torque."""
        if mishap == "frozen":
            self._set_sign(0.0)
        elif mishap == "reversed":
            self._set_sign(-1.0)
        elif mishap == "jam":
            self._jammed = True
        elif mishap == "turn":
            self.motor.position += value
        elif mishap == "load":
            self.motor.load_torque = value
        else:
            self._set_sign(1.0)
            self._jammed = False
            self.motor.load_torque = 0.0

    def _angle(self) -> float:
        # Between steps the shaft moves on; without this the speed estimate would jitter.
        ahead = self.motor.velocity * (self._now - self._stepped_to) if self._now > 0 else 0.0
        return self.motor.position + ahead

    def _set_sign(self, sign: float) -> None:
        """An encoder's count goes on from where it is."""
        self._origin += (self._sign - sign) * self._angle()
        self._sign = sign

    def _noise(self, channel: str) -> float:
        spread = next((s for name, s in self.config.noise.items() if name == channel), 0.0)
        return self._random.gauss(0.0, spread) if spread else 0.0
