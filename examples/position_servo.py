"""A position servo at 1 kHz: PI on the error, damped by the measured speed.

hil run position_servo.py --profile sim --set setpoint.value=3.14
"""

from bdsim import BlockDiagram

import hil


def build(bd: BlockDiagram) -> None:
    clock = bd.clock(1000, "Hz")
    setpoint = bd.CONSTANT(1.0, name="setpoint")
    position = hil.Sensor(clock, name="position", unit="rad")
    # The integrator runs only near the setpoint, so a long move does not wind it up.
    pid = bd.PID_S(clock, P=6.0, I=15.0, I_band=0.5, name="pid")
    # Differentiating the position, and not the error, keeps a setpoint step from kicking.
    damping = bd.DERIV_S(clock, gain=0.22, name="damping")
    demand = bd.SUM("+-", name="demand")
    voltage = hil.Actuator(clock, name="voltage", unit="V")

    bd.connect(position, pid[0], damping)
    bd.connect(setpoint, pid[1])
    bd.connect(pid, demand[0])
    bd.connect(damping, demand[1])
    bd.connect(demand, voltage)
