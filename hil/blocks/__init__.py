"""The blocks that bench work needs and bdsim lacks. Each takes its clock first."""

from hil.blocks.excitation import PRBS, Chirp
from hil.blocks.selector import Selector
from hil.blocks.shaping import Delay, Quantiser, RateLimiter
from hil.blocks.terminals import Actuator, Armed, Sensor

__all__ = [
    "PRBS",
    "Actuator",
    "Armed",
    "Chirp",
    "Delay",
    "Quantiser",
    "RateLimiter",
    "Selector",
    "Sensor",
]
