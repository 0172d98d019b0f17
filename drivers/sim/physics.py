"""A brushed DC motor behind a drive, stepped exactly while its inputs are held."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from hil.device import MOTOR_READS, MOTOR_WRITES, DeviceConfig, Stop, Usage

# Friction, the current limit and the drive's own loops are looked at this often.
_LONGEST_SUBSTEP_S = 250e-6
# Wider than any motor, and narrow enough that no product of them overflows.
_Constant = Annotated[float, Field(ge=1e-12, le=1e9)]


class MotorConfig(DeviceConfig):
    simulated: ClassVar[bool] = True
    units: ClassVar[Mapping[str, str]] = {
        "resistance": "ohm",
        "inductance": "H",
        "torque_constant": "N m/A",
        "inertia": "kg m²",
        "damping": "N m s/rad",
        "friction": "N m",
        "load_inertia": "kg m²",
        "supply_voltage": "V",
        "current_limit": "A",
    }

    resistance: _Constant
    """Of the winding, in ohms."""
    inductance: float = Field(0.0, ge=0, le=1e9)
    """Of the winding, in H. At 0 the current follows the voltage at once."""
    torque_constant: _Constant
    """In N m/A, which is also the back-EMF constant in V s/rad. Before the gearbox."""
    inertia: _Constant
    """In kg m². Before the gearbox."""
    damping: float = Field(0.0, ge=0, le=1e9)
    """Viscous friction, in N m s/rad. Before the gearbox."""
    friction: float = Field(0.0, ge=0, le=1e9)
    """Coulomb friction, in N m. Before the gearbox."""
    gear_ratio: _Constant = 1.0
    """Motor turns per output turn. All channels are at the output shaft."""
    load_inertia: float = Field(0.0, ge=0, le=1e9)
    """In kg m², at the output shaft."""
    supply_voltage: _Constant | None = None
    """The most that the drive can apply, in V. The `duty` channel needs it."""
    current_limit: _Constant | None = None
    """The drive's limit, in A."""
    counts_per_rev: _Constant | None = None
    """Encoder counts per output turn. Position is then quantised, and velocity estimated."""
    noise: dict[Literal["position", "velocity", "current"], _Constant] = {}
    """The standard deviation of Gaussian noise on each channel, seeded by `--seed`."""
    delay_ms: float = Field(0.0, ge=0, le=1e4)
    """From a command to its effect, rounded to whole ticks."""
    drive_bandwidth_hz: float = Field(20.0, gt=0, le=200)
    """Of the drive's own speed loop, behind `target_velocity` and `target_position`."""

    def reads(self) -> Mapping[str, str]:
        return MOTOR_READS

    def writes(self) -> Mapping[str, str]:
        return MOTOR_WRITES | {"load_torque": "N m"}

    def stops(self) -> tuple[Stop, ...]:
        return ("coast", "brake")

    def refusal(self, usage: Usage) -> str | None:
        if "duty" in usage.writes and self.supply_voltage is None:
            return "the duty channel needs to know the supply.\nAdd supply_voltage."
        return None


class DcMotor:
    """The state is at the output shaft. `mode` is a motor channel, "coast" or "brake"."""

    def __init__(self, config: MotorConfig, step_s: float) -> None:
        self.current = self.velocity = self.position = 0.0
        self.mode = "coast"
        self.command = self.load_torque = self.integral = 0.0
        self._step_s = step_s
        self.configure(config)

    def configure(self, config: MotorConfig) -> None:
        ratio = config.gear_ratio
        self._r = config.resistance
        self._l = config.inductance if config.inductance >= 1e-12 else 0.0
        self._k = config.torque_constant * ratio
        self._j = config.inertia * ratio**2 + config.load_inertia
        self._b = config.damping * ratio**2
        self._friction = config.friction * ratio
        self._supply = config.supply_voltage or math.inf
        self._limit = config.current_limit or math.inf
        self._bandwidth = math.tau * config.drive_bandwidth_hz
        self._linear_volts = -1.0 if config.friction or config.current_limit else self._supply
        self._substeps = math.ceil(self._step_s / _LONGEST_SUBSTEP_S - 1e-9)
        self._substep_s = self._step_s / self._substeps
        self._whole = self._by_voltage(self._step_s)
        self._part = self._by_voltage(self._substep_s)
        self._spin = _hold([[-self._b / self._j, 0], [1, 0]], [[1 / self._j], [0]], self._substep_s)
        self._stuck = math.exp(-self._r * self._substep_s / self._l) if self._l else 0.0

    def step(self) -> None:
        if self.mode == "voltage" and abs(self.command) <= self._linear_volts:
            self._apply_voltage(self._whole, self.command, self.load_torque)
        else:
            for _ in range(self._substeps):
                self._substep()

    def _by_voltage(self, step_s: float) -> tuple[float, ...]:
        """Rows for current, velocity and turn; columns for current, velocity, volts and load."""
        r, k, j, b, inductance = self._r, self._k, self._j, self._b, self._l
        if inductance:
            a = [[-r / inductance, -k / inductance, 0.0], [k / j, -b / j, 0.0], [0.0, 1.0, 0.0]]
            rows = _hold(a, [[1 / inductance, 0], [0, -1 / j], [0, 0]], step_s)
            return tuple(row[column] for row in rows for column in (0, 1, 3, 4))
        a = [[-(b + k * k / r) / j, 0.0], [1.0, 0.0]]
        speed, turn = _hold(a, [[k / r / j, -1 / j], [0, 0]], step_s)
        current = (0.0, -k * speed[0] / r, (1 - k * speed[2]) / r, -k * speed[3] / r)
        return (*current, 0.0, speed[0], *speed[2:], 0.0, turn[0], *turn[2:])

    def _apply_voltage(self, matrix: tuple[float, ...], volts: float, load: float) -> None:
        ii, iw, iv, il, wi, ww, wv, wl, pi, pw, pv, pl = matrix
        i, w = self.current, self.velocity
        self.current = ii * i + iw * w + iv * volts + il * load
        self.velocity = wi * i + ww * w + wv * volts + wl * load
        self.position += pi * i + pw * w + pv * volts + pl * load

    def _apply_current(self, amperes: float, load: float) -> None:
        speed, turn = self._spin
        torque = self._k * amperes - load
        self.position += turn[0] * self.velocity + turn[2] * torque
        self.velocity = speed[0] * self.velocity + speed[2] * torque
        self.current = amperes

    def _substep(self) -> None:
        mode, limit = self.mode, self._limit
        volts: float | None = None
        if mode in ("voltage", "duty", "brake"):
            volts = 0.0 if mode == "brake" else self.command
            volts = _clip(volts * self._supply if mode == "duty" else volts, self._supply)
        else:
            self.current = 0.0 if mode == "coast" else self._regulate()
        start = self.velocity, self.position
        push = self._k * self.current - self.load_torque
        if self._friction and self.velocity == 0 and abs(push) <= self._friction:
            if volts is not None:
                settled = volts / self._r
                self.current = _clip(settled + (self.current - settled) * self._stuck, limit)
            return
        direction = math.copysign(1.0, self.velocity or push)
        load = self.load_torque + direction * self._friction
        if volts is None:
            self._apply_current(self.current, load)
        else:
            self._apply_voltage(self._part, volts, load)
            if abs(self.current) > limit:
                self.velocity, self.position = start
                self._apply_current(_clip(self.current, limit), load)
        if self._friction and self.velocity * direction < 0:
            self.velocity = 0.0

    def _regulate(self) -> float:
        """The current that the drive's own loops ask for, as far as the supply allows."""
        mode, bandwidth = self.mode, self._bandwidth
        error = 0.0
        if mode == "target_current":
            wanted = self.command
        elif mode == "torque":
            wanted = self.command / self._k
        else:
            speed = self.command
            if mode == "target_position":
                speed = (self.command - self.position) * bandwidth / 5
            error = (speed - self.velocity) * self._j * bandwidth / self._k
            wanted = error + self.integral
        back = self._k * self.velocity
        reachable = min(
            max(wanted, (-self._supply - back) / self._r), (self._supply - back) / self._r
        )
        amperes = _clip(reachable, self._limit)
        if amperes == wanted or error * wanted < 0:
            self.integral += error * bandwidth / 4 * self._substep_s
        return amperes


def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


def _hold(a: list[list[float]], b: list[list[float]], step_s: float) -> list[list[float]]:
    """[Ad Bd] of x' = A x + B u, with u held."""
    # The supervisor reads this module for the keys alone, and does without scipy.
    import numpy as np
    from scipy.linalg import expm

    top = np.hstack([a, b])
    square = np.vstack([top, np.zeros((len(b[0]), top.shape[1]))])
    rows: list[list[float]] = expm(square * step_s)[: len(a)].tolist()
    return rows
