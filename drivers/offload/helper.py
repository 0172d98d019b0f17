"""The loop's side of a helper process. After `start`, nothing here waits but `diagnose`."""

from __future__ import annotations

import mmap
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from hil.device import DeviceConfig, Usage
from hil.drivers.child import end_child, start_child
from hil.drivers.contract import DeviceFault, DeviceLost, Driver, Finding
from hil.drivers.offload.slot import SIZE, Slot
from hil.drivers.offload.worker import Worker

C = TypeVar("C", bound=DeviceConfig)

_PATIENCE_S = 30.0
# Python starts slowly from a cold SD card.
_START_PATIENCE_S = 150.0


def _unnamed_file() -> int:
    # A page that is backed by a disk can stall its writer while it is written out.
    if hasattr(os, "memfd_create"):
        return os.memfd_create("hil-samples")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Helper:
    def __init__(self, name: str, worker: Worker) -> None:
        self._name = name
        self._worker = worker
        self.process: subprocess.Popen[bytes] | None = None
        self._link: Connection | None = None
        self._fault: DeviceFault | None = None
        self._answer: Any = None
        # Counts the openings, so that news from an earlier one is not taken for this one's.
        self._session = 0
        self._open = False

    def start(self) -> None:
        if self._link is None:
            self._spawn()
            self._await_answer(_START_PATIENCE_S)

    def open(self) -> Iterator[None]:
        if self._link is None or self.ended():
            self._spawn()
        self._session += 1
        self._fault = None
        self._open = True
        self._send("open")
        deadline = time.monotonic() + _PATIENCE_S
        while self.newest() is None:
            self.check()
            if time.monotonic() > deadline:
                self.abandon()
                raise self._lost("gives no sample")
            yield

    def newest(self) -> tuple[float, ...] | None:
        """The stamp, the time that the sample took, and the values."""
        record = self._samples.get() if self._open else None
        return record[1:] if record and record[0] == self._session else None

    def check(self) -> None:
        """Raise the worker's fault, until `clear`."""
        if self._link is not None and self._news.poll(0):
            self._receive(self._link)
        if fault := self._fault:
            # A fresh one, since raising the same again would grow its traceback for ever.
            raise type(fault)(fault.cause, fault.what, fault.check)

    def order(self, *numbers: float) -> None:
        if self.process is not None:
            self._orders.put(*numbers)

    def clear(self) -> None:
        if self._fault and not isinstance(self._fault, DeviceLost):
            self._fault = None
            self._send("clear")

    def close(self) -> None:
        if self._open:
            self._open = False
            self._send("close")

    def diagnose(self) -> list[Finding]:
        self._send("diagnose")
        findings: list[Finding] = self._await_answer()
        return findings

    def ended(self) -> bool:
        return self.process is None or self.process.poll() is not None

    def abandon(self) -> None:
        """Kill a helper that hangs. The next `open` starts another."""
        if self.process is not None:
            self.process.kill()
        self._hang_up()

    def release(self) -> None:
        self._hang_up()
        if self.process is not None:
            end_child(self.process)

    def _spawn(self) -> None:
        self._hang_up()
        self.ended()
        file = _unnamed_file()
        try:
            os.ftruncate(file, 2 * SIZE)
            memory = mmap.mmap(file, 0)
            self._samples = Slot(memory, 0, 3 + len(self._worker.values))
            self._orders = Slot(memory, 1, len(self._worker.orders))
            self.process, self._link = start_child("hil.drivers.offload", str(file), inherit=[file])
        finally:
            os.close(file)
        self._news = select.poll()
        self._news.register(self._link, select.POLLIN)
        self._link.send(self._worker)

    def _send(self, request: str) -> None:
        if self._link is not None:
            with suppress(OSError):
                self._link.send((request, self._session))

    def _receive(self, link: Connection) -> None:
        try:
            session, news = link.recv()
        except (EOFError, OSError):
            self._hang_up()
            self._fault = self._lost("has ended")
            return
        if not isinstance(news, DeviceFault):
            self._answer = news
        elif session in (0, self._session):
            self._fault = news

    def _await_answer(self, patience_s: float = _PATIENCE_S) -> Any:
        self._answer = None
        while self._answer is None:
            if self._link is None or not self._link.poll(patience_s):
                self.abandon()
                raise self._lost("does not answer")
            self.check()
        return self._answer

    def _hang_up(self) -> None:
        if self._link is not None:
            self._link.close()
            self._link = None

    def _lost(self, how: str) -> DeviceLost:
        return DeviceLost(
            "helper_lost",
            f"The helper process of {self._name} {how}.",
            "Look for its message above, and check that the machine has memory left.",
        )


class Offloaded(Driver[C]):
    """A sensor whose worker does all the talking. `read` only copies the newest sample."""

    def __init__(self, config: C, usage: Usage, shared: dict[Any, Any]) -> None:
        super().__init__(config, usage, shared)
        self.helper = Helper(usage.name, self.worker())

    def worker(self) -> Worker:
        raise NotImplementedError

    def prepare(self) -> None:
        self.helper.start()

    def open(self) -> Iterator[None]:
        yield from self.helper.open()
        self._take()

    def read(self, now: float) -> None:
        self._take()
        self.helper.check()

    def clear(self) -> None:
        self.helper.clear()

    def close(self) -> None:
        self.helper.close()

    def release(self) -> None:
        self.helper.release()

    def diagnose(self) -> list[Finding]:
        return self.helper.diagnose()

    def _take(self) -> None:
        if sample := self.helper.newest():
            self.stamps[:] = sample[:1] * len(self.stamps)
            self.round_trip_s = sample[1]
            self.values[:] = sample[2:]
