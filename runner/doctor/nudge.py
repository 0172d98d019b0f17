"""The direction of the feedback, from the smallest push that shows it."""

from __future__ import annotations

import math

from hil.device import MOTOR_WRITES
from hil.drivers.contract import Finding
from hil.profile import Profile
from hil.profile.schema import ActuatorBinding, SensorBinding
from hil.runner.doctor.session import Session

SHARE_OF_LIMIT = 0.25
RAMP_S = 0.6
ENOUGH_RAD = 0.2
_LEAST_RAD = 0.02
_REST_S = 0.1
_SUBJECT = "direction"


def _feedback(profile: Profile, motor: str) -> dict[str, SensorBinding]:
    """The sensors on a motor's shaft: those that `trips` names, its own, or the only ones."""
    settings = profile.settings
    motion = {n: b for n, b in settings.sensors.items() if b.port in ("position", "velocity")}
    motion = {n: b for n, b in motion.items() if profile.devices[b.device].real}
    devices = {binding.device for binding in motion.values()}
    motors = {b.device for b in settings.actuators.values() if b.port in MOTOR_WRITES}
    source = settings.trips[motor].feedback if motor in settings.trips else None
    if source is None:
        source = devices.pop() if len(devices) == len(motors) == 1 else motor
    return {name: binding for name, binding in motion.items() if binding.device == source}


class _Travel:
    """How far each sensor says that the shaft has turned, before its binding's scale."""

    def __init__(self, session: Session, sensors: dict[str, SensorBinding]) -> None:
        self._session, self._sensors = session, sensors
        self._start = self._samples()
        self._time_s = session.tick()
        self.turned = dict.fromkeys(sensors, 0.0)

    def follow(self, now: float) -> float:
        for name, value in self._samples().items():
            if self._sensors[name].port == "position":
                self.turned[name] = value - self._start[name]
            else:
                self.turned[name] += value * (now - self._time_s)
        self._time_s = now
        return max(map(abs, self.turned.values()))

    def _samples(self) -> dict[str, float]:
        read = self._session.value
        return {name: read(b.device, b.port) or 0.0 for name, b in self._sensors.items()}


def _push(session: Session, binding: ActuatorBinding, neutral: float) -> float:
    """The signed push in the actuator's units, towards the side that has more room."""
    assert binding.min is not None and binding.max is not None
    up, down = binding.max - neutral, binding.min - neutral
    if up < 0 or down > 0:
        return 0.0
    push = SHARE_OF_LIMIT * (up if up >= -down else down)
    if binding.port == "target_position":
        return math.copysign(min(abs(push), 1.5 * ENOUGH_RAD / abs(binding.scale)), push)
    if binding.slew:
        return math.copysign(min(abs(push), binding.slew * RAMP_S), push)
    return push


def _near_a_limit(session: Session, motor: str, source: str) -> bool:
    settings = session.profile.settings
    if (position := session.value(source, "position")) is None:
        return False
    trips = settings.trips.get(motor)
    spans = [(*trips.travel, 1.0, 0.0)] if trips and trips.travel else []
    for b in settings.sensors.values():
        if b.channel == f"{source}.position":
            low, high = -math.inf if b.min is None else b.min, math.inf if b.max is None else b.max
            spans.append((low, high, b.scale, b.offset))
    return any(
        not low <= (position + side * 2 * ENOUGH_RAD) * scale + offset <= high
        for low, high, scale, offset in spans
        for side in (-1, 1)
    )


def nudge(session: Session, actuator: str) -> list[Finding]:
    """Raises DeviceFault, with the motor safe."""
    binding = session.profile.settings.actuators[actuator]
    motor = binding.device
    sensors = _feedback(session.profile, motor)
    values = session.still(motor)
    if not sensors or values is None:
        remedy = f"Bind its position or velocity, or name its sensor as trips.{motor}.feedback."
        return [Finding("note", _SUBJECT, f"Not nudged: nothing measures {motor}.", remedy)]
    slot = session.drivers[motor].usage.writes.index(binding.port)
    rest = values[slot]
    push = _push(session, binding, (rest - binding.offset) / binding.scale)
    if not push:
        what = f"Not nudged: the limits of {actuator} leave no room around standstill."
        return [Finding("warn", _SUBJECT, what, "Check its min, max and offset.")]
    if _near_a_limit(session, motor, next(iter(sensors.values())).device):
        what = f"Not nudged: the shaft is within {2 * ENOUGH_RAD:g} rad of the end of its travel."
        return [Finding("warn", _SUBJECT, what, "Move it to the middle by hand.")]
    if _drift(session, sensors) > _LEAST_RAD:
        what = "Not nudged: the shaft is already turning, or its sensor is noisy."
        return [Finding("fail", _SUBJECT, what, "Let it come to rest, and try again.")]

    with session.armed(motor) as driver:
        travel = _Travel(session, sensors)
        start = now = session.tick()
        share = 0.0
        while now - start < RAMP_S and travel.follow(now) < ENOUGH_RAD:
            # By ticks that ran, so that a stall cannot turn the ramp into a step.
            share = min(share + 1.5 * session.tick_s / RAMP_S, 1.0)
            values[slot] = rest + share * push * binding.scale
            driver.write(now, *values)
            now = session.tick()
    pushed = f"{actuator} went {'up' if push > 0 else 'down'} by {abs(share * push):.3g}"
    return [
        _judge(name, sensors[name], turned, math.copysign(1, push), pushed)
        for name, turned in travel.turned.items()
    ]


def _drift(session: Session, sensors: dict[str, SensorBinding]) -> float:
    travel = _Travel(session, sensors)
    start = now = session.tick()
    while now - start < _REST_S:
        travel.follow(now := session.tick())
    return travel.follow(now)


def _judge(name: str, sensor: SensorBinding, turned: float, sign: float, pushed: str) -> Finding:
    if not abs(turned) >= _LEAST_RAD:
        remedy = "Check the motor's supply, the sensor's wires, and that the shaft is free."
        return Finding("fail", _SUBJECT, f"{pushed}, and {name} did not move.", remedy)
    if turned * sensor.scale * sign > 0:
        return Finding("ok", _SUBJECT, f"{pushed}, and {name} followed ({turned:.2g} rad).")
    return Finding(
        "fail",
        _SUBJECT,
        f"{pushed}, and {name} went the other way: the feedback is reversed, and a closed loop "
        "would run away.",
        f"Swap the encoder's A and B, or set sensors.{name}.scale to {-sensor.scale:g}.",
    )
