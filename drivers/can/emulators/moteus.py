"""A calibrated moteus with its settings as they come, but for its position limits."""

from __future__ import annotations

import math

from hil.drivers.can.codecs import moteus as codec
from hil.drivers.can.emulators.node import EmulatedNode
from hil.drivers.can.frames import EXTENDED, FD, ID_MASK
from hil.drivers.can.moteus import MoteusConfig

_DEFAULT_TIMEOUT_S = 0.1
_OVER_TEMPERATURE = 38


class MoteusEmulator(EmulatedNode[MoteusConfig]):
    """It takes set points only as floats, and gives motion only as floats."""

    def boot(self) -> None:
        self._mode, self._fault = codec.STOPPED, 0
        self._command: dict[int, float] = {}
        self._expires = math.inf

    def hear(self, ident: int, data: bytes) -> None:
        if not ident & FD or (ident & ID_MASK) >> 16 or ident & 0xFF != self.config.node_id:
            return
        written: dict[int, float] = {}
        reply = b""
        for kind, size, registers, values in codec.subframes(data):
            if kind == codec.WRITE:
                written.update(zip(registers, values, strict=True))
            elif kind == codec.READ:
                reply += codec.header(codec.REPLY, size, registers.start, len(registers))
                reply += codec.pack_values(size, [self._value(at, size) for at in registers])
        if codec.MODE in written:
            self._obey(written)
        if ident & codec.REPLY_WANTED and reply:
            answer = self.config.node_id << 8 | ident >> 8 & 0x7F
            self.send(answer | FD | (EXTENDED if answer > 0x7FF else 0), codec.padded(reply))

    def step(self) -> None:
        if self.broken and self._mode != codec.STOPPED:
            self._mode, self._fault = codec.FAULTED, _OVER_TEMPERATURE
        if self._mode == codec.POSITION_MODE and self.now > self._expires:
            self._mode = codec.TIMED_OUT
        self._apply()

    def _obey(self, written: dict[int, float]) -> None:
        mode = int(written[codec.MODE])
        if mode == codec.STOPPED:
            self._fault = 0
        elif self._mode in (codec.FAULTED, codec.TIMED_OUT):
            return
        self._mode, self._command = mode, written
        # 0 stands for the default, and NaN for no timeout at all.
        self._expires = self.now + (written.get(codec.SET_TIMEOUT) or _DEFAULT_TIMEOUT_S)
        self.step()

    def _apply(self) -> None:
        shaft, name, command = self.shaft, self.name, self._command
        turns = command.get(codec.SET_POSITION, 0.0)
        if self._mode == codec.TIMED_OUT:
            shaft.drive(name, "target_velocity", 0.0)
        elif self._mode != codec.POSITION_MODE:
            shaft.stop(name, "brake" if self._mode == codec.BRAKE else "coast")
        elif not (command.get(codec.KP_SCALE, 1.0) or command.get(codec.KD_SCALE, 1.0)):
            shaft.drive(name, "torque", command.get(codec.SET_TORQUE, 0.0))
        elif math.isnan(turns):
            shaft.drive(name, "target_velocity", command.get(codec.SET_VELOCITY, 0.0) * math.tau)
        else:
            shaft.drive(name, "target_position", turns * math.tau)

    def _value(self, register: int, size: int) -> float:
        shaft, motor = self.shaft, self.shaft.config
        values = {codec.MODE: self._mode, codec.TEMPERATURE: 35.0, codec.FAULT: self._fault}
        volts = motor.supply_voltage or 24.0
        if size != codec.FLOAT:
            return (values | {codec.VOLTAGE: min(127.0, volts * 2)}).get(register, 0.0)
        values |= {
            codec.POSITION: shaft.position / math.tau,
            codec.VELOCITY: shaft.velocity / math.tau,
            codec.TORQUE: shaft.current * motor.torque_constant * motor.gear_ratio,
            codec.CURRENT: shaft.current,
            codec.VOLTAGE: volts,
        }
        return values.get(register, 0.0)
