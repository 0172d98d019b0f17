"""From a fit in the record's units to the constants of a DC motor in SI."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from hil.analysis.identify.fit import Fit
from hil.analysis.identify.model import Response
from hil.analysis.identify.record import Column, Record, binding
from hil.analysis.identify.uncertainty import fit_percent, standard_errors

_VOLTS = {"V": 1.0, "mV": 1e-3}
_AMPERES = {"A": 1.0, "mA": 1e-3}
_RAD_PER_S = {
    "rad/s": 1.0,
    "rpm": math.tau / 60,
    "rev/min": math.tau / 60,
    "1/min": math.tau / 60,
    "rps": math.tau,
    "rev/s": math.tau,
    "deg/s": math.tau / 360,
    "°/s": math.tau / 360,
}
_LARGEST_RELATIVE_ERROR = 0.1


@dataclass(frozen=True)
class Scales:
    """What one unit of each of the record's columns is in SI. None: a unit that is not SI."""

    volts: float | None
    rad_per_s: float | None
    amperes: float | None


@dataclass(frozen=True)
class Constants:
    """At the output shaft. `errors` is empty where the record cannot tell them apart."""

    resistance: float
    torque_constant: float
    inertia: float
    damping: float
    errors: dict[str, float]


def scales_of(record: Record) -> Scales:
    """A column that names no unit is taken to be in SI."""

    def scale(column: Column, unit: str, known: dict[str, float]) -> float | None:
        keys = binding(record.profile, column.name)
        if keys["port"] in ("velocity", "position", "current"):
            return 1 / float(keys.get("scale", 1))
        if keys["port"]:
            supply = record.profile["devices"][keys["device"]].get("supply_voltage")
            volts = {"voltage": 1, "duty": supply}.get(keys["port"])
            return float(volts * keys.get("scale", 1)) if volts else None
        spellings = {name.lower(): size for name, size in known.items()}
        return spellings.get(unit.lower()) if unit else 1.0

    return Scales(
        scale(record.input, record.input.unit, _VOLTS),
        scale(record.output, record.speed_unit, _RAD_PER_S),
        scale(record.current, record.current.unit, _AMPERES) if record.current else None,
    )


def constants_of(record: Record, fit: Fit) -> tuple[Constants, str]:
    """The constants, and a note on them. Speed alone fixes only the gain and time constant."""
    scales, tau = scales_of(record), fit.motor.time_constant_s
    gain = abs(fit.motor.gain * (scales.rad_per_s or 1) / (scales.volts or 1))
    equivalent = Constants(1.0, 1 / gain, tau / gain**2, 0.0, {})
    unknown = "Resistance, torque constant and inertia cannot be told apart"
    if record.current is None:
        return equivalent, f"{unknown} without the current (--current)."
    if not (scales.volts and scales.rad_per_s and scales.amperes):
        return (
            equivalent,
            f"{unknown}: the columns' units are not those of volts, speed and current.",
        )
    circuit = _circuit(record, fit)
    if circuit is None:
        return equivalent, f'{unknown}: "{record.current.name}" does not follow (V - k ω) / R.'
    (per_input, per_speed), (input_error, speed_error) = circuit
    resistance = abs(scales.volts / (per_input * scales.amperes))
    # The back-EMF cannot exceed the applied voltage, which would take negative damping.
    k = min(abs(per_speed * scales.amperes / scales.rad_per_s) * resistance, 1 / gain)
    inertia = tau * k / (gain * resistance)
    gain_error = fit.errors["gain"] / fit.motor.gain
    errors = {
        "resistance": resistance * input_error,
        "torque_constant": k * math.hypot(input_error, speed_error, gain_error),
        "inertia": inertia
        * math.hypot(speed_error, gain_error, fit.errors["time_constant_s"] / tau),
    }
    constants = Constants(resistance, k, inertia, max(k * (1 / gain - k) / resistance, 0), errors)
    stated = record.profile or all(c.unit for c in (record.input, record.output, record.current))
    return constants, "" if stated else "Columns without a unit were taken as V, rad/s and A."


def _circuit(record: Record, fit: Fit) -> tuple[list[float], list[float]] | None:
    """Current per unit of input and of speed, with their relative errors."""
    assert record.current is not None
    t, u, motor, step = record.t, record.input.values, fit.motor, record.step_s
    response = Response(t, u)
    # Block means hide the electrical transient and the exact timing of the current's samples.
    block = int(np.clip(motor.time_constant_s / 2 / step, 1, len(t) // 10))
    count = len(t) // block
    found = []
    # The current has a delay of its own: it does not pass through the speed's filter.
    for delay in np.linspace(1e-6 * step, motor.delay_s + 2 * step, 12).tolist():
        held = u[(np.searchsorted(t, t - delay, "right") - 1).clip(0)]
        speed = response(replace(motor, delay_s=delay))
        table = np.column_stack(
            [motor.effective(held), speed, np.ones(len(t)), record.current.values]
        )
        means = table[: count * block].reshape(count, block, 4).mean(axis=1)
        basis, current = means[:, : 3 if np.ptp(u) else 2], means[:, 3]
        weights = np.linalg.lstsq(basis, current, rcond=None)[0]
        errors = standard_errors(basis, basis @ weights - current)
        found.append((fit_percent(current, basis @ weights), weights[:2], errors[:2]))
    score, weights, errors = max(found, key=lambda entry: entry[0])
    opposes = weights[0] * weights[1] * motor.gain < 0
    if not (score > 70 and opposes and (errors < _LARGEST_RELATIVE_ERROR * abs(weights)).all()):
        return None
    return weights.tolist(), (errors / abs(weights)).tolist()
