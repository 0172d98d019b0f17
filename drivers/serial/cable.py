"""A pty that behaves like a USB serial cable, and the emulators that sit at its far end."""

from __future__ import annotations

import math
import os
import random
import tty
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from hil.drivers.emulation.bench import Bench, Emulator
from hil.drivers.serial.port import BITS_PER_BYTE, PortConfig

C = TypeVar("C", bound=PortConfig)

# Taking no more than this at a time leaves a backlog where it really is: in the host's queue.
_CHUNK = 32
_BANNER = b"\xf8\x00\x80boot v1.2\r\n\x14\x10"


class Cable:
    """Bytes take their time at the baud rate. `link` is the port, and outlives a replug."""

    def __init__(self, link: Path, baud: int, latency_s: float) -> None:
        self.link = link
        self.mishaps: set[str] = set()
        self._byte_s = BITS_PER_BYTE / baud
        self._latency_s = latency_s
        self._random = random.Random(0)
        self._file: FileIO | None = None
        self._incoming = b""
        self._arrives_at = self._sending_until = -math.inf
        self._outgoing: deque[tuple[float, bytes]] = deque()
        self.plug()

    def plug(self) -> None:
        if self._file is None:
            # With the host's end closed a read of ours would fail, so that is held open too.
            ours, self._hosts = os.openpty()
            tty.setraw(self._hosts)
            os.set_blocking(ours, False)
            self._file = FileIO(ours, "r+")
            self.link.unlink(missing_ok=True)
            self.link.symlink_to(os.ttyname(self._hosts))

    def unplug(self) -> None:
        if self._file is not None:
            self.link.unlink(missing_ok=True)
            self._file.close()
            os.close(self._hosts)
            self._file, self._incoming = None, b""
            self._outgoing.clear()

    def descriptors(self) -> tuple[int, ...]:
        if self._file is None or self._incoming or "full" in self.mishaps:
            return ()
        return (self._file.fileno(),)

    def receive(self, now: float) -> bytes:
        """What has come all the way from the host."""
        arrived = b""
        if self._file is None or "full" in self.mishaps:
            return arrived
        while now >= self._arrives_at:
            start = self._arrives_at if len(self._incoming) == _CHUNK else now
            arrived += self._incoming
            self._incoming = b""
            while more := self._file.read(_CHUNK - len(self._incoming)):
                self._incoming += more
            if not self._incoming:
                break
            self._arrives_at = start + len(self._incoming) * self._byte_s
        return b"" if "silent" in self.mishaps else arrived

    def has_room(self, now: float) -> bool:
        return self._sending_until - now < _CHUNK * self._byte_s

    def send(self, now: float, data: bytes) -> None:
        self._sending_until = max(now, self._sending_until) + len(data) * self._byte_s
        if "noise" in self.mishaps:
            data = self._random.randbytes(len(data))
        if "silent" not in self.mishaps and "mute" not in self.mishaps:
            self._outgoing.append((self._sending_until + self._latency_s, data))

    def deliver(self, now: float) -> float | None:
        """Hand the host what is due. Gives the time of the next arrival, at either end."""
        outgoing = self._outgoing
        while outgoing and outgoing[0][0] <= now:
            data = outgoing.popleft()[1]
            if self._file is not None:
                # A host that does not read loses bytes, as it would from a UART.
                with suppress(OSError):
                    self._file.write(data)
        due = outgoing[0][0] if outgoing else None
        if self._incoming and "full" not in self.mishaps:
            return min(due or math.inf, self._arrives_at)
        return due


class CabledEmulator(Emulator[C]):
    """A board with a supply of its own. `reset` takes its bootloader's seconds as the value."""

    mishaps: ClassVar[tuple[str, ...]] = ("unplug", "silent", "mute", "full", "noise", "reset")
    boot_s = 0.05

    def __init__(self, name: str, config: C, bench: Bench) -> None:
        super().__init__(name, config, bench)
        self.cable = Cable(bench.folder / f"tty-{name}", config.baud, bench.latency_s)
        self._reset_for_s: float | None = 0.0
        self._runs_from = math.inf

    def restart(self, at: float) -> None:
        """Put the outputs off and forget everything. The firmware will start at the time `at`."""
        raise NotImplementedError

    def run(self, now: float, received: bytes) -> None:
        """One pass of the firmware's main loop."""
        raise NotImplementedError

    def endpoint(self) -> dict[str, Any]:
        unpinned = {"usb_serial": None} if self.config.usb_serial else {}
        return {"port": str(self.cable.link)} | unpinned

    def descriptors(self) -> Iterable[int]:
        return self.cable.descriptors()

    def poll(self, now: float) -> float | None:
        if self._reset_for_s is not None:
            self._runs_from = now + self._reset_for_s
            self.restart(self._runs_from)
            if self._reset_for_s:
                self.cable.send(now, _BANNER)
            self._reset_for_s = None
        received = self.cable.receive(now)
        if now >= self._runs_from:
            self.run(now, received)
        return self.cable.deliver(now)

    def inject(self, mishap: str, value: float) -> None:
        if mishap == "reset":
            self._reset_for_s = value or self.boot_s
        elif mishap == "unplug":
            self.cable.unplug()
        elif mishap == "mend":
            self.cable.mishaps.clear()
            self.cable.plug()
        else:
            self.cable.mishaps.add(mishap)

    def close(self) -> None:
        self.cable.unplug()
