"""Where a diagram meets the devices and the guard."""

from __future__ import annotations

from typing import Any

import numpy as np
from bdsim.components import SampledBlock

from hil.blocks.base import ClockedSource, joining


class Sensor(ClockedSource):
    """A measurement, which a profile binds to a channel by this block's name.

    Under plain `BDSim.run` there is no device, and it gives 0.
    """

    def __init__(self, clock: Any, name: str | None = None, unit: str = "", **blockargs: Any):
        super().__init__(clock, name=name, **blockargs)
        self.unit = str(unit)

    def output(self, t: float, u: list[Any], x: Any) -> list[float]:
        return [0.0]


class Actuator(SampledBlock):  # type: ignore[misc]
    """A demand, which a profile binds to a channel by this block's name.

    Its output, which need not be connected, holds the value that was last applied.
    """

    nin = 1
    nout = 1

    def __init__(self, clock: Any, name: str | None = None, unit: str = "", **blockargs: Any):
        arguments = joining(self, clock, blockargs)
        super().__init__(clock, x0=0.0, name=name, **arguments)
        self.unit = str(unit)

    def output(self, t: float, u: list[Any], x: Any) -> list[float]:
        return [float(x[0])]

    def next(self, t: float, u: list[Any], x: Any) -> Any:
        return np.array(u[0], dtype=float).reshape(1)


class Armed(ClockedSource):
    """1.0 while the run is armed, else 0.0. Under plain `BDSim.run` it gives 1.0."""

    def output(self, t: float, u: list[Any], x: Any) -> list[float]:
        return [1.0]
