"""A pendulum whose motor is too weak to lift it: swing it up, then balance it.

The plant is part of the diagram, so it needs no profile. Change `mode.choice` while it runs.

    hil run pendulum.py
"""

import math

from bdsim import BlockDiagram

import hil

INERTIA = 0.009  # kg m², 100 g at 30 cm
WEIGHT_TORQUE = 0.294  # N m, when level
FRICTION = 0.0005  # N m s
MOTOR_TORQUE = 0.1  # N m


def acceleration(angle: float, rate: float, torque: float) -> float:
    return (WEIGHT_TORQUE * math.sin(angle) - FRICTION * rate + torque) / INERTIA


def from_upright(angle: float) -> float:
    return math.remainder(angle, math.tau)


def pump_energy(tilt: float, rate: float) -> float:
    """Push along the motion until the pendulum has the energy to coast to the top."""
    missing = WEIGHT_TORQUE * (1 - math.cos(tilt)) - INERTIA * rate**2 / 2
    return 2.0 * missing * math.copysign(1.0, rate)


def hold_upright(tilt: float, rate: float) -> float:
    return -1.2 * tilt - 0.15 * rate


def whichever_suits(tilt: float, swing_up: float, balance: float) -> float:
    return balance if abs(tilt) < 0.3 else swing_up


def build(bd: BlockDiagram) -> None:
    clock = bd.clock(500, "Hz")

    dynamics = bd.FUNCTION(acceleration, nin=3, name="acceleration")
    rate = bd.INTEGRATOR(x0=0.0, name="rate")
    angle = bd.INTEGRATOR(x0=math.pi, name="angle")
    tilt = bd.FUNCTION(from_upright, name="tilt")

    swing_up = bd.FUNCTION(pump_energy, nin=2, name="swing_up")
    balance = bd.FUNCTION(hold_upright, nin=2, name="balance")
    auto = bd.FUNCTION(whichever_suits, nin=3, name="auto")
    mode = hil.Selector(clock, ["auto", "swing_up", "balance", "off"], blend=0.05, name="mode")
    limit = bd.CLIP(-MOTOR_TORQUE, MOTOR_TORQUE, name="limit")
    torque = bd.ZOH(clock, name="torque")

    bd.connect(dynamics, rate)
    bd.connect(rate, angle, dynamics[1], swing_up[1], balance[1])
    bd.connect(angle, tilt, dynamics[0])
    bd.connect(tilt, swing_up[0], balance[0], auto[0])
    bd.connect(auto, mode[0])
    bd.connect(swing_up, mode[1], auto[1])
    bd.connect(balance, mode[2], auto[2])
    bd.connect(bd.CONSTANT(0.0), mode[3])
    bd.connect(mode, limit)
    bd.connect(limit, torque)
    bd.connect(torque, dynamics[2])
