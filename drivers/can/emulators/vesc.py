"""A VESC with status messages 1, 4 and 5 turned on."""

from __future__ import annotations

import binascii
import math
import struct

from hil.drivers.can.codecs import vesc as codec
from hil.drivers.can.emulators.node import EmulatedNode
from hil.drivers.can.frames import EXTENDED, unwrap_32
from hil.drivers.can.vesc import VescConfig

_BROADCAST = 255
_LEAST_ERPM = 900
_OVER_TEMP_FET = 5
_SETTINGS_BYTES = 300


class VescEmulator(EmulatedNode[VescConfig]):
    def boot(self) -> None:
        self._fed_at = -math.inf
        self._origin = self.shaft.position
        self._supply = self.shaft.config.supply_voltage or 24.0

    def hear(self, ident: int, data: bytes) -> None:
        if ident >> 16 != EXTENDED >> 16 or ident & 0xFF not in (self.config.node_id, _BROADCAST):
            return
        command = ident >> 8 & 0xFF
        if command in codec.SCALES and len(data) >= 4:
            # The timeout does not latch: this drives again, however late it comes.
            self._fed_at = self.now
            self._apply(command, struct.unpack_from(">i", data)[0] / codec.SCALES[command])
        elif command == codec.SHORT_BUFFER and data[1:2] == b"\0":
            self._answer(data[0], data[2:])

    def step(self) -> None:
        if self.broken or self._timed_out():
            self.shaft.stop(self.name)
        if not self.every(self.config.feedback_s(), "status"):
            return
        shaft, pairs = self.shaft, self.config.pole_pairs
        turns = (shaft.position - self._origin) / math.tau * pairs
        erpm = round(shaft.velocity * pairs * 60 / math.tau)
        current = max(-32767, min(32767, round(shaft.current * 10)))
        steps = math.floor(turns * codec.STEPS_PER_ELECTRICAL_TURN)
        for command, data in {
            codec.STATUS_1: struct.pack(">ihh", unwrap_32(erpm, 0), current, 0),
            codec.STATUS_4: struct.pack(">hhhh", 350, 300, 0, 0),
            codec.STATUS_5: struct.pack(">ihh", unwrap_32(steps, 0), round(self._supply * 10), 0),
        }.items():
            self.send(codec.ident(self.config.node_id, command), data)

    def _timed_out(self) -> bool:
        return self.now - self._fed_at > self.timeout_s

    def _apply(self, command: int, value: float) -> None:
        shaft, name = self.shaft, self.name
        if self.broken or (command == codec.SET_CURRENT and value == 0):
            shaft.stop(name)
        elif command == codec.SET_BRAKE_CURRENT:
            shaft.stop(name, "brake")
        elif command == codec.SET_DUTY:
            shaft.drive(name, "voltage", max(-0.95, min(0.95, value)) * self._supply)
        elif command == codec.SET_CURRENT:
            shaft.drive(name, "target_current", value)
        elif abs(value) < _LEAST_ERPM:
            shaft.stop(name)
        else:
            shaft.drive(name, "target_velocity", value / self.config.pole_pairs * math.tau / 60)

    def _answer(self, host: int, packet: bytes) -> None:
        node = self.config.node_id
        values = {
            codec.GET_FAULT: self.broken * _OVER_TEMP_FET,
            codec.GET_TIMED_OUT: self._timed_out(),
        }
        if packet in values:
            self.send(
                codec.ident(host, codec.SHORT_BUFFER), bytes([node, 1, *packet, values[packet]])
            )
        elif packet == codec.GET_SETTINGS:
            timeout_ms = round(self.timeout_s * 1e3) if math.isfinite(self.timeout_s) else 0
            settings = (packet + struct.pack(">4xBI", node, timeout_ms)).ljust(
                _SETTINGS_BYTES, b"\1"
            )
            offset = 0
            while offset < len(settings):
                command, size = (
                    (codec.FILL_BUFFER, 1) if offset < 256 else (codec.FILL_BUFFER_LONG, 2)
                )
                piece = settings[offset : offset + 8 - size]
                self.send(codec.ident(host, command), offset.to_bytes(size) + piece)
                offset += len(piece)
            ending = struct.pack(">BBHH", node, 1, len(settings), binascii.crc_hqx(settings, 0))
            self.send(codec.ident(host, codec.PROCESS_BUFFER), ending)
