"""The newest few numbers from one process to another, with no queue and no lock."""

from __future__ import annotations

import mmap
import struct
import zlib

SIZE = 512
_CHECK = 4


class Slot:
    """One writer, one reader. A checksum tells the reader that it caught a write half done."""

    def __init__(self, memory: mmap.mmap, index: int, count: int) -> None:
        self._memory = memory
        self._layout = struct.Struct(f"{count}d")
        self._start = index * SIZE
        self._end = self._start + self._layout.size + _CHECK

    def put(self, *numbers: float) -> None:
        body = self._layout.pack(*numbers)
        self._memory[self._start : self._end] = body + zlib.crc32(body).to_bytes(_CHECK)

    def get(self) -> tuple[float, ...] | None:
        record = self._memory[self._start : self._end]
        if zlib.crc32(record[:-_CHECK]) != int.from_bytes(record[-_CHECK:]):
            return None
        return self._layout.unpack_from(record)
