"""One scenario over a grid of parameters, candidate motors and seeded tolerances."""

from hil.runner.sweep.running import Result, sweep

__all__ = ["Result", "sweep"]
