"""What lies between the loop and the supervisor: shared counters, and frames on a socket pair."""

from __future__ import annotations

import mmap
import os
import pickle
import struct
import tempfile
from collections.abc import Iterator
from typing import Any

# Each counter has one writer. They are 32 bits wide, so that no board reads half of one.
LOOP_BEAT, SUPERVISOR_BEAT, BELL, ESTOPS, STOP, PROFILE, CLOSED = range(7)
_BYTES = 64
SILENCE_S = 0.5
"""How long either process may be silent while a real device is bound."""

_HEAD = struct.Struct("<I?")


class Counters:
    """BELL is rung after each command and e-stop, so that a quiet tick makes no system call."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = _nameless_file()
            os.ftruncate(descriptor, _BYTES)
        self.descriptor = descriptor
        self.closed = False
        self.values = memoryview(mmap.mmap(descriptor, _BYTES)).cast("I")

    def bump(self, index: int) -> None:
        self.values[index] = (self.values[index] + 1) & 0xFFFF_FFFF

    def close(self) -> None:
        self.closed = True
        os.close(self.descriptor)


def _nameless_file() -> int:
    # A page that belongs to a disk file can be held up by write-back, and the e-stop with it.
    if hasattr(os, "memfd_create"):
        return os.memfd_create("hil")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return _HEAD.pack(len(body), False) + body


def rows_head(size: int) -> bytes:
    return _HEAD.pack(size, True)


def unframe(buffer: bytearray, most: int | None = None) -> Iterator[Any]:
    """Take whole frames off the front: rows as bytes, and other messages as tuples."""
    while len(buffer) >= _HEAD.size and most != 0:
        size, are_rows = _HEAD.unpack_from(buffer)
        end = _HEAD.size + size
        if len(buffer) < end:
            return
        body = bytes(buffer[_HEAD.size : end])
        del buffer[:end]
        most = None if most is None else most - 1
        yield body if are_rows else pickle.loads(body)
