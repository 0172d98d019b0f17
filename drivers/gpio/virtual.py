"""The emulated back end: pins in memory that the emulator owns, so they outlive any driver."""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
from pathlib import Path

from hil.drivers.contract import DeviceFault
from hil.drivers.gpio.chip import Events, Line, Pull
from hil.drivers.gpio.config import PIN_COUNT

FLOATING = -1.0
RING_RECORDS = 1 << 16
EDGE_SIZE, STEP_SIZE = 48, 24


def _mapped(path: Path, size: int) -> mmap.mmap:
    """With a size the file is made, and without one it must exist."""
    with path.open("w+b" if size else "r+b") as file:
        if size:
            file.truncate(size)
        return mmap.mmap(file.fileno(), 0)


class PinTable:
    """For each pin, what the Pi puts on it, how often that rose, and what the outside forces."""

    def __init__(self, folder: Path, create: bool = False) -> None:
        cells = memoryview(_mapped(folder / "pins", create * 3 * 8 * PIN_COUNT)).cast("d")
        self.levels = cells[:PIN_COUNT]
        self.rises = cells[PIN_COUNT : 2 * PIN_COUNT]
        self.outside = cells[2 * PIN_COUNT :]


class Ring:
    """Records as the kernel would queue them. A reader that falls behind loses the oldest."""

    _HEAD = 16

    def __init__(self, path: Path, record_size: int, create: bool = False) -> None:
        self._size = record_size * RING_RECORDS
        self._memory = _mapped(path, create * (self._HEAD + self._size))
        self._head = memoryview(self._memory)[: self._HEAD].cast("d")
        self._taken = int(self._head[0])

    def append(self, records: bytes, now: float) -> None:
        written = int(self._head[0])
        while records:
            at = written % self._size
            part, records = records[: self._size - at], records[self._size - at :]
            self._memory[self._HEAD + at : self._HEAD + at + len(part)] = part
            written += len(part)
        self._head[0] = written
        self._head[1] = now

    def read(self) -> tuple[bytes, float]:
        as_of = self._head[1]
        written = int(self._head[0])
        start = max(self._taken, written - self._size // 2)
        self._taken = written
        at, length = self._HEAD + start % self._size, written - start
        records = self._memory[at : at + length]
        return records + self._memory[self._HEAD : self._HEAD + length - len(records)], as_of


class _Claim:
    """Held until it is closed or its process dies, as a kernel's line is."""

    def __init__(self, folder: Path, *pins: int) -> None:
        self._files: list[int] = []
        try:
            for pin in pins:
                self._files.append(os.open(folder / f"claim{pin}", os.O_CREAT | os.O_RDWR, 0o600))
                fcntl.flock(self._files[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY)) from None

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop())


class _Line(_Claim):
    def __init__(self, folder: Path, pin: int, level: float) -> None:
        self._table, self._pin = PinTable(folder), pin
        super().__init__(folder, pin)
        self.set(level)

    def get(self) -> bool:
        forced = self._table.outside[self._pin]
        return bool(self._table.levels[self._pin] if forced == FLOATING else forced)

    def set(self, level: float) -> None:
        table, pin = self._table, self._pin
        table.rises[pin] += level > table.levels[pin]
        table.levels[pin] = float(level)

    def close(self) -> None:
        super().close()
        # gpiozero's objects refer to each other, so the mapping would wait for a collection.
        del self._table


class _Events(_Claim):
    def __init__(self, folder: Path, pins: tuple[int, int], record_size: int) -> None:
        self._ring = Ring(folder / f"events{pins[0]}", record_size)
        super().__init__(folder, *pins)

    def read(self) -> tuple[bytes, float]:
        return self._ring.read()


class VirtualChip:
    def __init__(self, folder: Path) -> None:
        if not (folder / "pins").is_file():
            raise DeviceFault(
                "no_gpio", f"There are no emulated pins in {folder}.", "Start `hil emulate` again."
            )
        self._folder = folder
        self.name = "emulated pins"
        self.pwm_folder = folder / "pwm"

    def output(self, pin: int, level: bool) -> Line:
        return _Line(self._folder, pin, level)

    def input(self, pin: int, pull: Pull) -> Line:
        return _Line(self._folder, pin, pull == "up")

    def software_pwm(self, pin: int, frequency_hz: float) -> Line:
        return _Line(self._folder, pin, 0.0)

    def edges(self, a_pin: int, b_pin: int, pull: Pull) -> Events:
        return _Events(self._folder, (a_pin, b_pin), EDGE_SIZE)

    def kernel_steps(self, a_pin: int, b_pin: int) -> Events:
        return _Events(self._folder, (a_pin, b_pin), STEP_SIZE)
