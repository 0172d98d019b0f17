"""A CiA 402 drive with the objects of the profile's EDS file."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator

from hil.drivers.can.canopen_setup import dictionary
from hil.drivers.can.cia402 import Cia402Config
from hil.drivers.can.codecs import cia402 as codec
from hil.drivers.can.emulators.node import EmulatedNode
from hil.drivers.can.frames import unwrap_32

_NOT_VALID = 1 << 31
_PRE_OPERATIONAL = 127
_NMT_STATES = {codec.START: codec.OPERATIONAL, codec.PRE_OPERATIONAL: _PRE_OPERATIONAL, 2: 4}
_STATUSWORDS = {
    codec.DISABLED: 0x0250,
    codec.READY: 0x0231,
    codec.SWITCHED_ON: 0x0233,
    codec.ENABLED: 0x1237,
    codec.FAULT: 0x0218,
}
_OVERHEATED = 0x4310
_BAD_COMMAND, _READ_ONLY, _NO_OBJECT = 0x05040001, 0x06010002, 0x06020000
_NOT_MAPPABLE, _WRONG_LENGTH, _WRONG_STATE = 0x06040041, 0x06070010, 0x08000022


class Cia402Emulator(EmulatedNode[Cia402Config]):
    """It has expedited SDO only, and PDOs only on SYNC."""

    def boot(self) -> None:
        self._objects = dictionary(self.config.eds, self.config.node_id)
        self._written: dict[tuple[int, int], int] = {}
        self._nmt = 0
        self._state, self._error = codec.DISABLED, 0
        self._word = 0
        self._beat_at = math.inf
        self._latched: dict[int, bytes] = {}

    def hear(self, ident: int, data: bytes) -> None:
        node = self.config.node_id
        if ident == codec.NMT and len(data) == 2 and data[1] in (0, node) and self._nmt:
            self._nmt = _NMT_STATES.get(data[0], self._nmt)
        elif ident == codec.SDO_REQUEST + node and len(data) == 8 and data[0] != 0x80:
            self.send(codec.SDO_ANSWER + node, self._serve(data))
        elif ident == codec.HEARTBEAT + (self._get(codec.HEARTBEAT_CONSUMER, 1) >> 16):
            # Until the first heartbeat, nothing is watched.
            self._beat_at = self.now
        elif self._nmt == codec.OPERATIONAL and ident == codec.SYNC:
            self._sync()
        elif self._nmt == codec.OPERATIONAL:
            self._latched.update((pdo, data) for pdo, cob in self._pdos(0x1400) if cob == ident)

    def step(self) -> None:
        node = self.config.node_id
        if not self._nmt:
            self.send(codec.HEARTBEAT + node, b"\0")
            self._nmt = _PRE_OPERATIONAL
        allowed_ms = self._get(codec.HEARTBEAT_CONSUMER, 1) & 0xFFFF
        if allowed_ms and (self.now - self._beat_at) * 1e3 > allowed_ms:
            self._beat_at, self._nmt = math.inf, _PRE_OPERATIONAL
            if codec.ABORT_OPTION not in self._objects or self._get(codec.ABORT_OPTION):
                self._state, self._error = codec.FAULT, codec.HEARTBEAT_LOST
            self._emergency(codec.HEARTBEAT_LOST)
        if self.broken and self._error != _OVERHEATED:
            self._state, self._error = codec.FAULT, _OVERHEATED
            self._emergency(_OVERHEATED)
        period_ms = self._get(codec.HEARTBEAT_PRODUCER)
        if period_ms and self.every(period_ms / 1e3, "heartbeat"):
            self.send(codec.HEARTBEAT + node, bytes([self._nmt]))
        self._apply()

    def _emergency(self, code: int) -> None:
        self.send(codec.EMERGENCY + self.config.node_id, struct.pack("<HB5x", code, bool(code)))

    def _apply(self) -> None:
        scales = {
            codec.TARGET_TORQUE: self._get(codec.RATED_TORQUE) / 1e6,
            codec.TARGET_VELOCITY: self.config.rad_s_per_unit(),
            codec.TARGET_POSITION: math.tau / self.config.counts_per_rev,
        }
        for channel, (mode, index) in codec.MODES.items():
            if self._state == codec.ENABLED and self._get(codec.MODE) == mode:
                self.shaft.drive(self.name, channel, self._get(index) * scales[index])
                return
        self.shaft.stop(self.name)

    def _control(self, word: int) -> None:
        rising, self._word = word & ~self._word, word
        if self._state == codec.FAULT:
            if rising & codec.FAULT_RESET and not self.broken:
                self._state, self._error = codec.DISABLED, 0
                self._emergency(0)
        elif word & 0x06 != 0x06:
            self._state = codec.DISABLED
        elif not word & 0x01:
            self._state = codec.READY
        elif self._state != codec.DISABLED:
            self._state = codec.ENABLED if word & 0x08 else codec.SWITCHED_ON

    def _sync(self) -> None:
        latched, self._latched = self._latched, {}
        for pdo, data in latched.items():
            for index, sub, size in self._mapping(pdo):
                self._set(index, sub, data[:size])
                data = data[size:]
        self._apply()
        for pdo, cob in self._pdos(0x1800):
            if self._get(pdo, 2) == 1:
                self.send(cob, b"".join(self._bytes(*entry) for entry in self._mapping(pdo)))

    def _pdos(self, first: int) -> Iterator[tuple[int, int]]:
        for pdo in range(first, first + 4):
            if pdo in self._objects and not (cob := self._get(pdo, 1)) & _NOT_VALID:
                yield pdo, cob & 0x7FF

    def _mapping(self, pdo: int) -> Iterator[tuple[int, int, int]]:
        for place in range(self._get(pdo + 0x200)):
            entry = self._get(pdo + 0x200, place + 1)
            yield entry >> 16, entry >> 8 & 0xFF, (entry & 0xFF) // 8

    def _serve(self, request: bytes) -> bytes:
        command, index, sub = struct.unpack_from("<BHB", request)
        variable = self._objects.get_variable(index, sub)
        size = len(variable) // 8 if variable is not None else 0
        if variable is None:
            refusal = _NO_OBJECT
        elif command == 0x40 and size <= 4:
            data = self._bytes(index, sub, size)
            return struct.pack("<BHB4s", 0x43 | (4 - size) << 2, index, sub, data)
        elif command & 0xF3 != 0x23:
            refusal = _BAD_COMMAND
        elif not variable.writable:
            refusal = _READ_ONLY
        elif 4 - (command >> 2 & 3) != size:
            refusal = _WRONG_LENGTH
        elif not (refusal := self._mapping_refusal(index, sub, request[4:])):
            self._set(index, sub, request[4 : 4 + size])
            return struct.pack("<BHB4x", 0x60, index, sub)
        return struct.pack("<BHBI", 0x80, index, sub, refusal)

    def _mapping_refusal(self, index: int, sub: int, data: bytes) -> int:
        if index >> 8 not in (0x16, 0x1A):
            return 0
        if not self._get(index - 0x200, 1) & _NOT_VALID or (sub and self._get(index)):
            return _WRONG_STATE
        mapped = self._objects.get_variable(int.from_bytes(data[2:], "little"), data[1])
        return _NOT_MAPPABLE if sub and (mapped is None or not mapped.pdo_mappable) else 0

    def _set(self, index: int, sub: int, data: bytes) -> None:
        signed = 2 <= self._objects.get_variable(index, sub).data_type <= 4
        value = self._written[index, sub] = int.from_bytes(data, "little", signed=signed)
        if index == codec.CONTROLWORD:
            self._control(value)
        elif index == codec.HEARTBEAT_CONSUMER:
            self._beat_at = math.inf

    def _bytes(self, index: int, sub: int, size: int) -> bytes:
        return (self._get(index, sub) % (1 << 8 * size)).to_bytes(size, "little")

    def _get(self, index: int, sub: int = 0) -> int:
        shaft, config = self.shaft, self.config
        match index:
            case codec.STATUSWORD:
                return _STATUSWORDS[self._state]
            case codec.ERROR_CODE:
                return self._error
            case codec.MODE_DISPLAY:
                return self._get(codec.MODE)
            case codec.POSITION:
                return unwrap_32(math.floor(shaft.position / math.tau * config.counts_per_rev), 0)
            case codec.VELOCITY:
                return round(shaft.velocity / config.rad_s_per_unit())
            case codec.CURRENT:
                thousandths = round(shaft.current * 1e6 / self._get(codec.RATED_CURRENT))
                return max(-32767, min(32767, thousandths))
            case codec.RATED_TORQUE if config.rated_torque:
                return round(config.rated_torque * 1e3)
        if (index, sub) in self._written:
            return self._written[index, sub]
        variable = self._objects.get_variable(index, sub)
        default = variable.default if variable is not None else None
        # A maker's file leaves the motor's own figures at 0.
        rated = {codec.RATED_TORQUE: 1000, codec.RATED_CURRENT: 10_000}.get(index, 0)
        return default if isinstance(default, int) and default else rated
