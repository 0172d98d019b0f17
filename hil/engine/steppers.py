"""One step of each method of integration.

A stepper takes `(f, t, h, x, dx, peak)` and gives `(x, dx, peak, error)` at `t + h`. `peak` is
each state's largest size so far, by which the error is judged; an error up to 1 is acceptable.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hil.engine.exponential import expm
from hil.engine.wire import listed

Vector = tuple[float, ...]
Derivative = Callable[..., Vector]
Step = tuple[Vector, Vector, Vector, float]
Stepper = Callable[[Derivative, float, float, Vector, Vector, Vector], Step]

ABSOLUTE_TOLERANCE = 1e-13
EXPLICIT_TOLERANCE = 2e-8
# Its estimate is of a second-order error, and far above that of the result.
STIFF_TOLERANCE = 1e-5

# The Dormand-Prince 5(4) tableau.
_STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1.0, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1.0, (35 / 384, 0.0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
_ERROR = (71 / 57600, 0.0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


@functools.lru_cache(maxsize=64)
def explicit(size: int) -> Stepper:
    """Dormand-Prince, written out for `size` states."""

    def each(stem: str) -> str:
        return f"({listed(f'{stem}{i}' for i in range(size))})"

    def increment(weights: Sequence[float], i: int) -> str:
        return f"h * ({' + '.join(f'{w!r} * k{j}_{i}' for j, w in enumerate(weights) if w)})"

    lines = [f"{each('x')} = x", f"{each('k0_')} = dx", f"{each('p')} = peak", "worst = 0.0"]
    for stage, (when, weights) in enumerate(_STAGES, 1):
        lines += [f"y{i} = x{i} + {increment(weights, i)}" for i in range(size)]
        lines += [f"{each(f'k{stage}_')} = dx = f(t + {when!r} * h, {each('y')[1:]}"]
    for i in range(size):
        allowed = f"{ABSOLUTE_TOLERANCE!r} + {EXPLICIT_TOLERANCE!r} * p{i}"
        lines += [
            f"if abs(y{i}) > p{i}: p{i} = abs(y{i})",
            f"error = abs({increment(_ERROR, i)}) / ({allowed})",
            "if not error <= worst: worst = error if error == error else 1e300",
        ]
    lines.append(f"return {each('y')}, dx, {each('p')}, worst")
    space: dict[str, Stepper] = {}
    exec("\n    ".join(["def step(f, t, h, x, dx, peak):", *lines]), space)
    return space["step"]


def jacobian(f: Derivative, t: float, x: Vector, dx: Vector, peak: Vector) -> Any:
    nudges = [
        1.5e-8 * max(abs(value), largest, 1e-6) for value, largest in zip(x, peak, strict=True)
    ]
    moved = [f(t, *x[:i], x[i] + nudge, *x[i + 1 :]) for i, nudge in enumerate(nudges)]
    return (np.array(moved) - dx).T / nudges


def fastest_rate(f: Derivative, t: float, x: Vector, dx: Vector, peak: Vector) -> float:
    """The size of the largest eigenvalue, in 1/s."""
    with np.errstate(all="ignore"):
        slopes = jacobian(f, t, x, dx, peak)
    if not (x and np.isfinite(slopes).all()):
        return 0.0
    return float(np.abs(np.linalg.eigvals(slopes)).max())


def _phi_sum(scaled: Any, columns: Sequence[Any]) -> Any:
    """The sum of phi_k(scaled) @ columns[-k], from one exponential of a larger matrix."""
    size, extra = len(scaled), len(columns)
    augmented = np.eye(size + extra, k=1)
    augmented[:size, :size] = scaled
    augmented[:size, size:] = np.transpose(columns)
    return expm(augmented)[:size, -1]


def stiff(f: Derivative, t: float, h: float, x: Vector, dx: Vector, peak: Vector) -> Step:
    """Exponential Rosenbrock 3(2). It is exact for the linear part, however fast that is."""
    with np.errstate(all="ignore"):
        slopes, rate = jacobian(f, t, x, dx, peak), np.array(dx)
        nudge = 1e-4 * h
        drift = (f(t + nudge, *x) - rate) / nudge
        scaled = h * slopes
        move = _phi_sum(scaled, [h * h * drift, h * rate])
        remainder = f(t + h, *(x + move).tolist()) - rate - slopes @ move - h * drift
        correction = _phi_sum(scaled, [2 * h * remainder, 0 * rate, 0 * rate])
        y = x + move + correction
        peaks = np.maximum(peak, np.abs(y))
        error = np.max(np.abs(correction) / (ABSOLUTE_TOLERANCE + STIFF_TOLERANCE * peaks))
    end = tuple(y.tolist())
    return end, f(t + h, *end), tuple(peaks.tolist()), float(error) if error == error else 1e300


def transition(system: Any, h: float) -> Any:
    """`M` such that `x(t + h) = M @ (x, u)`, where `dx = system @ (x, u)` and `u` is held."""
    states, columns = system.shape
    augmented = np.zeros((columns, columns))
    augmented[:states] = system * h
    with np.errstate(all="ignore"):
        return expm(augmented)[:states]
