"""The helper process: it samples at the worker's rate, and ends when its parent has gone."""

from __future__ import annotations

import mmap
import os
import select
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from hil.drivers.contract import DeviceFault, DeviceLost, Finding
from hil.drivers.offload.slot import Slot
from hil.drivers.offload.worker import Worker


class Service:
    def __init__(self, parent: Connection, memory: mmap.mmap) -> None:
        self._parent = parent
        self._worker: Worker = parent.recv()
        self._samples = Slot(memory, 0, 3 + len(self._worker.values))
        self._orders = Slot(memory, 1, len(self._worker.orders))
        self._session = 0
        self._open = self._told = False

    def run(self) -> None:
        try:
            self._worker.prepare()
        except DeviceFault as fault:
            self._parent.send((0, fault))
            return
        self._parent.send((0, "ready"))
        due = moved = 0.0
        try:
            while True:
                wait_s = max(due - time.monotonic(), 0.0) if self._open else None
                if select.select([self._parent], [], [], wait_s)[0]:
                    self._obey(*self._parent.recv())
                    continue
                now = time.monotonic()
                due = max(due + self._worker.period_s, now + self._worker.period_s / 4)
                self._sample(now)
                if now > moved + 1:
                    moved = now
                    _leave_the_loops_core()
        finally:
            self._close()

    def _obey(self, request: str, session: int) -> None:
        self._session = session
        try:
            if request == "open":
                self._close()
                self._told = False
                self._worker.open()
                self._open = True
            elif request == "close":
                self._close()
            elif request == "clear":
                self._told = False
            elif request == "diagnose":
                self._parent.send((session, self._diagnose()))
        except DeviceFault as fault:
            self._close()
            self._tell(fault)

    def _diagnose(self) -> list[Finding]:
        try:
            return self._worker.diagnose() if self._open else []
        except DeviceFault as fault:
            return [Finding("fail", fault.cause, fault.what, fault.check)]
        except OSError as error:
            return [Finding("fail", "answer", f"{error}.", "Check the wiring.")]

    def _sample(self, start: float) -> None:
        worker = self._worker
        self._take_orders()
        try:
            stamp = worker.sample()
        except DeviceLost as fault:
            self._close()
            self._told = False
            self._tell(fault)
        except DeviceFault as fault:
            self._tell(fault)
        else:
            if stamp is not None:
                self._samples.put(self._session, stamp, time.monotonic() - start, *worker.values)

    def _take_orders(self) -> None:
        if self._worker.orders:
            self._worker.orders = self._orders.get() or self._worker.orders

    def _tell(self, fault: DeviceFault) -> None:
        if not self._told:
            self._told = True
            self._parent.send((self._session, fault))

    def _close(self) -> None:
        self._open = False
        self._take_orders()
        self._worker.close()


def _leave_the_loops_core() -> None:
    with suppress(AttributeError, OSError):
        if len(taken := os.sched_getaffinity(os.getppid())) == 1:
            os.sched_setaffinity(0, set(range(os.cpu_count() or 1)) - taken)


def main() -> None:
    # A service manager signals the whole family at once; the parent decides when this one ends.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError), Connection(int(sys.argv[1])) as parent:
        Service(parent, mmap.mmap(int(sys.argv[2]), 0)).run()


main()
