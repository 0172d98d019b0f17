"""Blocks that delay, slow or coarsen a scalar."""

from __future__ import annotations

from typing import Any

import numpy as np
from bdsim.components import SampledBlock

from hil.blocks.base import Latch, finite, joining, positive, tunable, whole


class Delay(SampledBlock):  # type: ignore[misc]
    """The input of `samples` periods ago, and `x0` until then. One sample is bdsim's ZOH."""

    nin = 1
    nout = 1

    def __init__(self, clock: Any, samples: int = 1, x0: float = 0.0, **blockargs: Any) -> None:
        arguments = joining(self, clock, blockargs)
        line = [finite("x0", x0)] * whole("samples", samples, 1, 100_000)
        super().__init__(clock, x0=line, **arguments)
        self.samples = len(line)
        self.add_param("samples", when="never")

    def output(self, t: float, u: list[Any], x: Any) -> list[float]:
        return [float(x[0])]

    def next(self, t: float, u: list[Any], x: Any) -> Any:
        return np.append(x[1:], u[0])


class RateLimiter(Latch):
    """Follows its input at no more than `rate` units a second, or `falling` on the way down."""

    nin = 1

    def __init__(
        self,
        clock: Any,
        rate: float = 1.0,
        falling: float | None = None,
        x0: float = 0.0,
        **blockargs: Any,
    ) -> None:
        joining(self, clock, blockargs)
        super().__init__(clock, [finite("x0", x0)], clock.time(1), **blockargs)
        tunable(self, "rate", rate, positive)
        tunable(self, "falling", falling, lambda name, v: v if v is None else positive(name, v))

    def sample(self, u: list[Any], x: Any) -> list[float]:
        lowest = x[0] - (self.falling or self.rate) * self.T
        return [np.clip(u[0], lowest, x[0] + self.rate * self.T)]


class Quantiser(Latch):
    """Its input, sampled and rounded to the nearest multiple of `interval`. Halves round up."""

    nin = 1

    def __init__(self, clock: Any, interval: float = 1.0, **blockargs: Any) -> None:
        super().__init__(clock, [0.0], 0.0, **blockargs)
        tunable(self, "interval", interval, positive)

    def sample(self, u: list[Any], x: Any) -> list[float]:
        return [(u[0] / self.interval + 0.5) // 1.0 * self.interval]
