"""ODrive's CANSimple: little-endian, in turns, turns/s, N m and A."""

from __future__ import annotations

import struct
from typing import NamedTuple

from hil.drivers.can.frames import REMOTE, Frame

HEARTBEAT, ESTOP, SET_STATE, ESTIMATES, SET_MODE = 0x01, 0x02, 0x07, 0x09, 0x0B
INPUT_POSITION, INPUT_VELOCITY, INPUT_TORQUE, IQ, CLEAR_ERRORS = 0x0C, 0x0D, 0x0E, 0x14, 0x18
IDLE, CLOSED_LOOP = 1, 8
TORQUE_CONTROL, VELOCITY_CONTROL, POSITION_CONTROL = 1, 2, 3
PASSTHROUGH = 1

TWO_FLOATS = struct.Struct("<ff")
"""Position and velocity in ESTIMATES; set point and measurement in IQ."""

WATCHDOG = {"0.5": 0x800, "0.6": 0x01000000}
ERRORS = {
    "0.5": {
        0x1: "INVALID_STATE",
        0x40: "MOTOR_FAILED",
        0x80: "SENSORLESS_ESTIMATOR_FAILED",
        0x100: "ENCODER_FAILED",
        0x200: "CONTROLLER_FAILED",
        0x800: "WATCHDOG_TIMER_EXPIRED",
        0x1000: "MIN_ENDSTOP_PRESSED",
        0x2000: "MAX_ENDSTOP_PRESSED",
        0x4000: "ESTOP_REQUESTED",
        0x20000: "HOMING_WITHOUT_ENDSTOP",
        0x40000: "OVER_TEMP",
        0x80000: "UNKNOWN_POSITION",
    },
    "0.6": {
        0x1: "INITIALIZING",
        0x2: "SYSTEM_LEVEL",
        0x4: "TIMING_ERROR",
        0x8: "MISSING_ESTIMATE",
        0x10: "BAD_CONFIG",
        0x20: "DRV_FAULT",
        0x40: "MISSING_INPUT",
        0x100: "DC_BUS_OVER_VOLTAGE",
        0x200: "DC_BUS_UNDER_VOLTAGE",
        0x400: "DC_BUS_OVER_CURRENT",
        0x800: "DC_BUS_OVER_REGEN_CURRENT",
        0x1000: "CURRENT_LIMIT_VIOLATION",
        0x2000: "MOTOR_OVER_TEMP",
        0x4000: "INVERTER_OVER_TEMP",
        0x8000: "VELOCITY_LIMIT_VIOLATION",
        0x10000: "POSITION_LIMIT_VIOLATION",
        0x01000000: "WATCHDOG_TIMER_EXPIRED",
        0x02000000: "ESTOP_REQUESTED",
        0x04000000: "SPINOUT_DETECTED",
        0x08000000: "BRAKE_RESISTOR_DISARMED",
        0x10000000: "THERMISTOR_DISCONNECTED",
        0x40000000: "CALIBRATION_ERROR",
    },
}
_REFUSALS = {2: "CANCELLED", 3: "DISARMED", 13: "INVALID_STATE", 14: "NOT_CALIBRATED"}


class Heartbeat(NamedTuple):
    errors: int
    state: int
    detail: str
    """In 0.5, the parts that have an error of their own; in 0.6, why a request failed."""


def heartbeat(data: bytes, firmware: str) -> Heartbeat:
    errors, state = struct.unpack_from("<IB", data)
    if firmware == "0.5":
        flags = zip(("motor", "encoder", "controller"), data[5:8], strict=False)
        detail = ", ".join(f"{part} error" for part, flag in flags if flag & 1)
    else:
        result = data[5] if len(data) > 5 else 0
        detail = _REFUSALS.get(result, f"procedure result {result}") if result > 1 else ""
    return Heartbeat(errors, state, detail)


def name_errors(errors: int, firmware: str) -> list[str]:
    bits = [1 << place for place in range(32) if errors >> place & 1]
    return [ERRORS[firmware].get(bit, f"unknown error 0x{bit:X}") for bit in bits]


def ident(node: int, command: int) -> int:
    return node << 5 | command


def set_state(node: int, state: int) -> Frame:
    return ident(node, SET_STATE), struct.pack("<I4x", state)


def set_mode(node: int, control: int) -> Frame:
    return ident(node, SET_MODE), struct.pack("<II", control, PASSTHROUGH)


def input_position(node: int, turns: float, velocity: float = 0.0, torque: float = 0.0) -> Frame:
    data = struct.pack("<fhh", turns, round(velocity * 1000), round(torque * 1000))
    return node << 5 | INPUT_POSITION, data


def input_velocity(node: int, turns_per_s: float, torque: float = 0.0) -> Frame:
    return node << 5 | INPUT_VELOCITY, TWO_FLOATS.pack(turns_per_s, torque)


def input_torque(node: int, torque: float) -> Frame:
    return node << 5 | INPUT_TORQUE, TWO_FLOATS.pack(torque, 0.0)


def clear_errors(node: int, firmware: str) -> Frame:
    return ident(node, CLEAR_ERRORS), b"" if firmware == "0.5" else b"\0"


def request(node: int, command: int) -> Frame:
    return ident(node, command) | REMOTE, bytes(8)
