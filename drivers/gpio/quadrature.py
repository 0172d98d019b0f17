"""Counts from the kernel's records of an encoder. No I/O."""

from __future__ import annotations

import struct
from typing import NamedTuple

from hil.drivers.contract import DeviceFault

EDGE = struct.Struct("=QIII28x")
"""gpio_v2_line_event: nanoseconds, 1 for rising or 2 for falling, the pin, a running number."""
STEP = struct.Struct("=16xHHi")
"""input_event on a 64-bit system: type, code, value."""
EV_SYN, EV_REL, EV_ABS, SYN_DROPPED = 0, 2, 3, 3


class Progress(NamedTuple):
    moved: int
    lost: bool
    last_s: float | None = None
    """When the last edge came."""


class EdgeDecoder:
    """Four counts a cycle, upwards when A leads."""

    def __init__(self, a_pin: int) -> None:
        self._a_pin = a_pin
        self._levels: list[int | None] = [None, None]
        self._number: int | None = None
        self._line = False
        self.edges = 0

    def take(self, records: bytes) -> Progress:
        levels, expected = self._levels, self._number
        moved, lost, time_ns = 0, False, 0
        for time_ns, kind, pin, number in EDGE.iter_unpack(records):  # noqa: B007
            lost |= expected is not None and number != expected
            expected = (number + 1) & 0xFFFFFFFF
            line, level = pin != self._a_pin, kind & 1
            before, other = levels[line], levels[not line]
            levels[line] = level
            if before == level:
                # Two rises in a row mean a missed edge. If the other line has stood still, that
                # was a spike, and nothing moved; if not, the direction is anyone's guess.
                lost |= line != self._line
                continue
            self._line = line
            if other is None:
                continue
            step = 1 if (level != other) != line else -1
            # Until both lines have had an edge, one level is unknown. The first edge of the
            # second line settles it, and the edge before it went the same way.
            moved += step if before is not None else 2 * step
        self._number = expected
        self.edges += len(records) // EDGE.size
        return Progress(moved, lost, time_ns * 1e-9 or None)


class StepDecoder:
    def __init__(self) -> None:
        self.edges = 0

    def take(self, records: bytes) -> Progress:
        moved, lost = 0, False
        for kind, code, value in STEP.iter_unpack(records):
            if kind == EV_REL:
                moved += value
                self.edges += abs(value)
            elif kind == EV_ABS:
                raise DeviceFault(
                    "no_overlay",
                    "The kernel's decoder counts on an absolute axis.",
                    "Add relative_axis=1,steps-per-period=4 to its dtoverlay line, and reboot.",
                )
            elif (kind, code) == (EV_SYN, SYN_DROPPED):
                lost = True
        return Progress(moved, lost)
