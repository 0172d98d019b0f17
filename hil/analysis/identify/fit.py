"""Finds the motor whose free-running simulation comes closest to a record."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from hil.analysis.identify.model import Motor, Response
from hil.analysis.identify.record import Record
from hil.analysis.identify.uncertainty import correlation_length, fit_percent, standard_errors
from hil.bundle.reader import Floats
from hil.errors import InputError

ALWAYS_FITTED = ("gain", "time_constant_s", "delay_s", "initial_speed")

_FEWEST_SAMPLES = 20
_MOST_SAMPLES = 40_000
_LARGEST_RELATIVE_ERROR = 0.5
# The likelihood-ratio statistic that a further term must reach: about three standard errors.
_EVIDENCE = 10.0


class NotEnoughExcitation(InputError):
    def __init__(self, record: Record, cause: str, remedy: str = "") -> None:
        remedy = remedy or "Record steps in the input, each held until the speed has settled."
        super().__init__(
            f"{record.source}: not enough excitation to fit a motor: {cause}.\n{remedy}"
        )


@dataclass(frozen=True)
class Fit:
    motor: Motor
    errors: dict[str, float]
    """The standard error of each parameter that was fitted."""
    simulated: Floats
    fit_percent: float
    held_out_fit_percent: float
    notes: list[str]


@dataclass(frozen=True)
class _Solution:
    motor: Motor
    free: tuple[str, ...]
    residuals: Floats
    errors: dict[str, float]

    @property
    def cost(self) -> float:
        return float(self.residuals @ self.residuals)


class _Problem:
    """Least squares on one record, or on the samples of it that `used` marks."""

    def __init__(self, record: Record, lag: int, used: NDArray[np.bool_] | None = None) -> None:
        """With a `lag`, angles are compared by how far they turn in that many samples."""
        self.record, self._lag = record, lag
        self._used = slice(None) if used is None else used[lag:] & used[: len(used) - lag]
        self._response = Response(record.t, record.input.values)
        self.measured = self._compared(record.output.values)
        self.span_s, self.step_s = float(np.ptp(record.t)), record.step_s
        self._spread = float(np.ptp(self.measured)) or 1.0
        self.flat_cost = float(self.measured.var()) * len(self.measured) / self._spread**2
        self.speeds = record.output.values
        if record.position:
            reach = max(1, len(record.t) // 200)
            turned = self.speeds[reach:] - self.speeds[:-reach]
            self.speeds = turned / (record.t[reach:] - record.t[:-reach])
        self.top_input = float(abs(record.input.values).max())
        self.top_speed = float(abs(self.speeds).max())

    def _compared(self, values: Floats) -> Floats:
        if self._lag:
            return (values[self._lag :] - values[: -self._lag])[self._used]
        values = values[self._used]
        return values - values.mean() if self.record.position else values

    def predicted(self, motor: Motor) -> Floats:
        return self._compared(self._response(motor, self.record.position))

    def search(self, delays: Sequence[float], offset: bool) -> Motor:
        """The best start on a grid of delays and time constants, given which the rest is linear."""
        found = []
        for tau, delay in itertools.product(np.geomspace(self.step_s, self.span_s, 12), delays):
            units = [Motor(1, tau, delay), Motor(0, tau, delay, 1), Motor(0, tau, delay, 0, 1)]
            basis = np.column_stack([self.predicted(motor) for motor in units[: 2 + offset]])
            weights = np.linalg.lstsq(basis, self.measured, rcond=None)[0]
            gain, *rest = weights.tolist()
            cost = float(np.square(basis @ weights - self.measured).sum())
            found.append((cost, Motor(gain, float(tau), delay, *rest)))
        return min(found, key=lambda entry: entry[0])[1]

    def solve(self, start: Motor, free: tuple[str, ...]) -> _Solution:
        # Each parameter's usual size, and its bounds.
        ranges = {
            "gain": (abs(start.gain) or 1.0, -math.inf, math.inf),
            "time_constant_s": (start.time_constant_s, self.step_s / 20, 20 * self.span_s),
            "delay_s": (start.time_constant_s, 0, self.span_s / 4),
            "initial_speed": (self.top_speed, -math.inf, math.inf),
            "offset": (self.top_speed, -math.inf, math.inf),
            "friction": (self.top_input, 0, self.top_input),
            "dead_band": (self.top_input, 0, self.top_input),
        }
        scale, low, high = np.array([ranges[name] for name in free]).T

        def motor_at(x: Floats) -> Motor:
            return replace(start, **dict(zip(free, (x * scale).tolist(), strict=True)))

        found = least_squares(
            lambda x: (self.predicted(motor_at(x)) - self.measured) / self._spread,
            np.clip([getattr(start, name) for name in free], low, high) / scale,
            bounds=(low / scale, high / scale),
            ftol=1e-6,
            max_nfev=30,
        )
        errors = standard_errors(found.jac, found.fun) * scale
        return _Solution(
            motor_at(found.x), free, found.fun, dict(zip(free, errors.tolist(), strict=True))
        )

    def solve_linear(self, offset: bool) -> _Solution:
        free = ALWAYS_FITTED + ("offset",) * offset
        delays = np.geomspace(self.span_s / 500, self.span_s / 8, 7).tolist()
        short = self.solve(self.search([self.step_s / 2], offset), free)
        long = self.solve(self.search(delays, offset), free)
        # A periodic input fits as well half a period later, so a much longer delay must earn it.
        apart = long.motor.delay_s - short.motor.delay_s > short.motor.time_constant_s
        apart |= long.motor.gain * short.motor.gain < 0
        return long if long.cost + apart * 0.02 * self.flat_cost < short.cost else short

    def solve_with(self, linear: Motor, terms: tuple[str, ...]) -> _Solution:
        """Refit with just these of offset, friction and dead band."""
        base = replace(linear, offset=linear.offset if "offset" in terms else 0.0)
        losses = [term for term in terms if term != "offset"]
        starts = [
            replace(
                base,
                gain=base.gain / (1 - share * len(losses)),
                **dict.fromkeys(losses, share * self.top_input),
            )
            for share in (0.01, 0.05, 0.15, 0.3)
        ]
        start = min(starts, key=lambda m: float(np.square(self.predicted(m) - self.measured).sum()))
        return self.solve(start, ALWAYS_FITTED + terms)


def fit_motor(whole: Record) -> Fit:
    notes = _check_excitation(whole)
    record = _liveliest_part(whole)
    if record is not whole:
        notes.append(
            f"The parameters come from {record.t[0]:g} to {record.t[-1]:g} s, where the input "
            "moves most. The fit is scored on the whole record."
        )
    varied = bool(np.ptp(record.input.values))
    # An angle sums every small error of the model. Fitting how far it turns keeps those local.
    lag = max(1, len(record.t) // 50) if record.position else 0
    problem = _Problem(record, lag)
    linear = problem.solve_linear(offset=varied)
    best = _simplest(problem, linear) if varied else linear
    _check_determined(problem, best)
    motor = best.motor
    if record.position:
        # Where the model is true, the angle itself pins the parameters down better still.
        closer = _Problem(record, 0).solve(motor, best.free).motor
        before, after = (
            fit_percent(problem.measured, problem.predicted(m)) for m in (motor, closer)
        )
        motor = closer if after > before - 0.1 else motor
    if record is not whole:
        motor = replace(motor, initial_speed=_initial_speed(whole, motor))
    simulated = _simulate(whole, motor)
    score = fit_percent(whole.output.values, simulated)
    return Fit(motor, best.errors, simulated, score, _held_out(record, lag, best), notes)


def _simulate(record: Record, motor: Motor) -> Floats:
    simulated = Response(record.t, record.input.values)(motor, record.position)
    return simulated + (record.output.values - simulated).mean() if record.position else simulated


def _initial_speed(record: Record, motor: Motor) -> float:
    opening = _Problem(record.part(slice(_MOST_SAMPLES // 10)), 0)
    return (
        opening.solve(motor, ("initial_speed",)).motor.initial_speed if opening.top_speed else 0.0
    )


def _liveliest_part(record: Record) -> Record:
    if len(record.t) <= _MOST_SAMPLES:
        return record
    firsts = range(0, len(record.t) - _MOST_SAMPLES + 1, _MOST_SAMPLES // 8)
    parts = [
        slice(first, first + _MOST_SAMPLES) for first in [*firsts, len(record.t) - _MOST_SAMPLES]
    ]
    return record.part(max(parts, key=lambda part: float(record.input.values[part].var())))


def _simplest(problem: _Problem, linear: _Solution) -> _Solution:
    """Keep offset, friction and dead band each only where the data show it."""
    u = problem.record.input.values
    terms = ["offset"]
    # Both act as a plain offset for as long as the motor runs one way.
    if problem.speeds.min() < 0.05 * problem.top_speed > -problem.speeds.max():
        terms.append("friction")
    # With one size of input, a dead band is only a lower gain.
    if (
        u.min() < 0.3 * problem.top_input > -u.max()
        and np.ptp(abs(u[u != 0])) > 0.1 * problem.top_input
    ):
        terms.append("dead_band")
    best = problem.solve_with(linear.motor, ())
    for count in range(1, len(terms) + 1):
        tried = [
            linear if chosen == ("offset",) else problem.solve_with(linear.motor, chosen)
            for chosen in itertools.combinations(terms, count)
        ]
        rival = min(tried, key=lambda solution: solution.cost)
        # A motor that never stops again shows no difference; friction is the likelier of the two.
        as_friction = tuple(name.replace("dead_band", "friction") for name in rival.free)
        for other in tried:
            if other.free == as_friction and _evidence(other.cost, rival) < _EVIDENCE:
                rival = other
        if _evidence(best.cost, rival) > _EVIDENCE * (len(rival.free) - len(best.free)):
            best = rival
        elif count > 1 or correlation_length(best.residuals) < 2:
            break
    return best


def _evidence(simpler_cost: float, richer: _Solution) -> float:
    """The likelihood-ratio statistic, counting correlated residuals as fewer samples."""
    count = len(richer.residuals)
    # Differences below a ten-thousandth of the range are rounding, not evidence.
    floor = count * 1e-8
    independent = count / correlation_length(richer.residuals)
    return independent * math.log((simpler_cost + floor) / (richer.cost + floor))


def _held_out(record: Record, lag: int, best: _Solution) -> float:
    """Fit afresh on three quarters of the record, and score on the rest.

    The quarter is spread in stretches over the record: its end alone would often hold nothing but
    a steady speed, and one long stretch might take the only step.
    """
    count, free = len(record.t), best.free
    stretch = max(best.motor.time_constant_s / record.step_s, count / 100, 2 * lag)
    held = np.arange(count) // max(min(stretch, count // 20), 1 + lag) % 4 == 2
    training = _Problem(record, lag, ~held)
    solution = training.solve_linear(offset=free != ALWAYS_FITTED)
    if free != solution.free:
        solution = training.solve_with(solution.motor, free[len(ALWAYS_FITTED) :])
    testing = _Problem(record, lag, held)
    return fit_percent(testing.measured, testing.predicted(solution.motor))


def _check_excitation(record: Record) -> list[str]:
    u, y = record.input.values, record.output.values
    if len(u) < _FEWEST_SAMPLES:
        raise NotEnoughExcitation(
            record, f"there are {len(u)} samples, of {_FEWEST_SAMPLES} needed"
        )
    constant = NotEnoughExcitation(record, f'the input, "{record.input.name}", never changes')
    if not np.ptp(u[:-1]) and not (u[0] and np.ptp(y)):
        raise constant
    if not np.ptp(y):
        remedy = "Check the column and the sensor. If the motor stood still, drive it harder."
        raise NotEnoughExcitation(
            record, f'the output, "{record.output.name}", never changes', remedy
        )
    if np.ptp(u):
        return []
    speeds = _Problem(record, 0).speeds
    if abs(speeds[0]) > 0.25 * abs(np.median(speeds)):
        raise constant
    return ["The input is constant, and was taken as a step from rest. Friction lowers the gain."]


def _check_determined(problem: _Problem, best: _Solution) -> None:
    record, tau = problem.record, best.motor.time_constant_s
    flat = problem.flat_cost
    if best.cost > 0.2 * flat and _evidence(flat, best) < 3 * _EVIDENCE:
        cause = f'"{record.output.name}" does not follow "{record.input.name}" above its noise'
        remedy = (
            "Check the columns, or record larger steps. If the output is an angle, add --position."
        )
        raise NotEnoughExcitation(record, cause, remedy)
    if tau > problem.span_s:
        remedy = "Record for longer." + " If the output is an angle, add --position." * (
            not record.position
        )
        raise NotEnoughExcitation(record, "the speed does not settle within the record", remedy)
    if tau < problem.step_s / 4:
        cause = f"the speed settles within one sample, {problem.step_s:g} s"
        raise NotEnoughExcitation(record, cause, "Sample faster, and check the columns.")
    for name, words in (("gain", "gain"), ("time_constant_s", "time constant")):
        if not best.errors[name] < _LARGEST_RELATIVE_ERROR * abs(getattr(best.motor, name)):
            cause = f"the {words} is uncertain by more than {_LARGEST_RELATIVE_ERROR:.0%}"
            raise NotEnoughExcitation(record, cause)
