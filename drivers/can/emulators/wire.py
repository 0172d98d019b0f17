"""An slcan adapter on a pty, and the bus behind it."""

from __future__ import annotations

import os
import random
import tty
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hil.drivers.can.frames import EXTENDED, FD, FD_LENGTHS, ID_MASK, REMOTE, Frame

MISHAPS = ("unplug", "full", "noise", "bus_off", "no_ack")

_KINDS = {"t": 0, "r": REMOTE, "d": FD, "b": FD}


class Wire:
    def __init__(self, path: Path, latency_s: float) -> None:
        self.path = path
        self.nodes: list[Callable[[int, bytes], None]] = []
        self.master: int | None = None
        self._slave = -1
        self._latency_s = latency_s
        self._mishap: str | None = None
        self._open = False
        self._now = 0.0
        self._partial = b""
        self._to_host: deque[tuple[float, bytes]] = deque()
        self._random = random.Random(0)
        self._plug_in()

    @property
    def reading(self) -> bool:
        return self.master is not None and self._mishap != "full"

    def poll(self, now: float) -> None:
        """Pass what the host has sent to the nodes."""
        self._now = now
        if self.master is not None and self.reading:
            with suppress(BlockingIOError):
                *lines, self._partial = (self._partial + os.read(self.master, 65536)).split(b"\r")
                for line in lines:
                    self._answer(self._obey(line.decode("latin-1")))

    def transmit(self, frame: Frame) -> None:
        """A frame from a node."""
        if self._open and self._mishap not in ("bus_off", "no_ack"):
            ident, data = frame
            letter = "b" if ident & FD else "t"
            digits = 8 if ident & EXTENDED else 3
            head = f"{letter.upper() if ident & EXTENDED else letter}{ident & ID_MASK:0{digits}X}"
            self._answer(f"{head}{FD_LENGTHS.index(len(data)):X}{data.hex().upper()}\r".encode())

    def flush(self) -> None:
        """Hand the host what is due. What it has no room for is lost."""
        due = []
        while self._to_host and self._to_host[0][0] <= self._now:
            due.append(self._to_host.popleft()[1])
        if due and self.master is not None:
            with suppress(BlockingIOError):
                os.write(self.master, b"".join(due))

    def inject(self, mishap: str) -> None:
        self._mishap = None if mishap == "mend" else mishap
        if mishap == "unplug":
            self.close()
        elif mishap == "bus_off":
            self._answer(b"sb256256\r")
        elif mishap == "mend" and self.master is None:
            self._plug_in()

    def close(self) -> None:
        if self.master is not None:
            self.path.unlink()
            os.close(self.master)
            os.close(self._slave)
            self.master, self._open, self._partial = None, False, b""

    def _plug_in(self) -> None:
        # The slave stays open here, or the master would fail whenever the host closes its own.
        self.master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self.master, False)
        self.path.symlink_to(os.ttyname(self._slave))

    def _answer(self, text: bytes) -> None:
        if self._mishap == "noise":
            text = self._random.randbytes(len(text)) + b"\r"
        self._to_host.append((self._now + self._latency_s, text))

    def _obey(self, line: str) -> bytes:
        letter = line[:1]
        if letter in ("O", "C"):
            was_open, self._open = self._open, letter == "O"
            if self._open and self._mishap == "bus_off":
                return b"sb256256\r"
            return b"\a" if was_open == self._open else b"\r"
        if letter.lower() not in _KINDS:
            return b"\r" if letter in ("", "S", "s", "Y") else b"\a"
        if not self._open or self._mishap in ("bus_off", "no_ack"):
            return b"\a"
        digits = 8 if letter.isupper() else 3
        try:
            ident = int(line[1 : 1 + digits], 16) | (EXTENDED if letter.isupper() else 0)
            length, data = FD_LENGTHS[int(line[1 + digits], 16)], bytes.fromhex(line[2 + digits :])
        except (ValueError, IndexError):
            return b"\a"
        if len(data) != (0 if letter in "rR" else length):
            return b"\a"
        for hear in self.nodes:
            hear(ident | _KINDS[letter.lower()], data)
        return b"Z\r" if letter.isupper() else b"z\r"
