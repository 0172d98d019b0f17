"""An ODrive axis that is calibrated, with its watchdog enabled."""

from __future__ import annotations

import math
import struct

from hil.drivers.can.codecs import odrive as codec
from hil.drivers.can.emulators.node import EmulatedNode
from hil.drivers.can.frames import REMOTE
from hil.drivers.can.odrive import HEARTBEAT_S, ODriveConfig

_OVERHEATED = {"0.5": 0x40000, "0.6": 0x2000}
_ESTOP = {"0.5": 0x4000, "0.6": 0x02000000}
_INVALID_STATE, _NOT_CALIBRATED = 0x1, 14


class ODriveEmulator(EmulatedNode[ODriveConfig]):
    calibrated = True

    def boot(self) -> None:
        self._state, self._errors, self._result = codec.IDLE, 0, 0
        self._control, self._input_mode = codec.POSITION_CONTROL, codec.PASSTHROUGH
        self._inputs = {
            codec.INPUT_POSITION: 0.0,
            codec.INPUT_VELOCITY: 0.0,
            codec.INPUT_TORQUE: 0.0,
        }
        self._fed_at = -math.inf

    def hear(self, ident: int, data: bytes) -> None:
        if (ident & ~REMOTE) >> 5 != self.config.node_id:
            return
        # Any frame feeds it, even a request for a reading.
        self._fed_at = self.now
        command, data = ident & 0x1F, data.ljust(8, b"\0")
        if ident & REMOTE:
            self._report(command)
        elif command in self._inputs:
            self._inputs[command] = struct.unpack_from("<f", data)[0]
        elif command == codec.SET_MODE:
            self._control, self._input_mode = struct.unpack_from("<II", data)
        elif command == codec.SET_STATE:
            self._enter(struct.unpack_from("<I", data)[0])
        elif command == codec.CLEAR_ERRORS:
            self._errors = self._result = 0
        elif command == codec.ESTOP:
            self._errors |= _ESTOP[self.config.firmware]
        self._apply()

    def step(self) -> None:
        # It runs out in idle as well.
        if self.now - self._fed_at > self.timeout_s and math.isfinite(self.timeout_s):
            self._errors |= codec.WATCHDOG[self.config.firmware]
        self._apply()
        if self.every(HEARTBEAT_S, "heartbeat"):
            self._report(codec.HEARTBEAT)
        if self.every(self.config.feedback_s(), "estimates"):
            self._report(codec.ESTIMATES)

    def _enter(self, state: int) -> None:
        if state != codec.CLOSED_LOOP:
            self._state = codec.IDLE
        elif self.calibrated:
            self._state = state
            self._inputs[codec.INPUT_POSITION] = self.shaft.position / math.tau
        elif self.config.firmware == "0.5":
            self._errors |= _INVALID_STATE
        else:
            self._result = _NOT_CALIBRATED

    def _apply(self) -> None:
        if self.broken:
            self._errors |= _OVERHEATED[self.config.firmware]
        if self._errors:
            self._state = codec.IDLE
        if self._state != codec.CLOSED_LOOP:
            self.shaft.stop(self.name)
        elif self._input_mode == codec.PASSTHROUGH:
            channel, command, scale = {
                codec.TORQUE_CONTROL: ("torque", codec.INPUT_TORQUE, 1.0),
                codec.VELOCITY_CONTROL: ("target_velocity", codec.INPUT_VELOCITY, math.tau),
            }.get(self._control, ("target_position", codec.INPUT_POSITION, math.tau))
            self.shaft.drive(self.name, channel, self._inputs[command] * scale)

    def _report(self, command: int) -> None:
        shaft = self.shaft
        if command == codec.HEARTBEAT:
            # "Trajectory done" is set, in the place that each family has for it.
            tail = (0, 0, 0x80) if self.config.firmware == "0.5" else (self._result, 1, 0)
            data = struct.pack("<I4B", self._errors, self._state, *tail)
        elif command == codec.ESTIMATES:
            data = struct.pack("<ff", shaft.position / math.tau, shaft.velocity / math.tau)
        elif command == codec.IQ:
            data = struct.pack("<ff", shaft.motor.current, shaft.current)
        else:
            return
        self.send(codec.ident(self.config.node_id, command), data)
