"""The loop's end of one CAN bus. After `prepare`, nothing here waits."""

from __future__ import annotations

import itertools
import os
import select
import socket
import subprocess
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from hil.drivers.can import messages
from hil.drivers.can.config import BusConfig
from hil.drivers.can.frames import Frame, name_ids
from hil.drivers.can.messages import COMMAND, DOORBELL, PIPE_BYTES, RECORD, STOP, STREAM
from hil.drivers.child import end_child, start_child
from hil.drivers.contract import DeviceFault, DeviceLost

Handler = Callable[[bytes, float], None]
"""Takes a frame's data and its time of arrival."""

_OPEN_S = 10.0
_START_S = 60.0


class Member(NamedTuple):
    """A device, as the bus sees it."""

    name: str
    make: str
    bus: BusConfig
    handlers: Mapping[int, Handler]
    idents: frozenset[int]
    """All that it sends or obeys, which no device of another make may use."""


def need(*libraries: str) -> None:
    for library in libraries:
        if find_spec(library) is None:
            raise DeviceFault(
                "missing_library",
                f'The Python package "{library}" is not installed.',
                'Run pip install ".[can]" in the clone of bdsim-hil.',
            )


class Link:
    """Shared by the devices on one bus. The first to join opens it, the last to leave closes it."""

    clock = staticmethod(time.monotonic)
    sleep = staticmethod(time.sleep)

    def __init__(self, name: str) -> None:
        self.name = name
        self.polled = 0.0
        self.lost: tuple[str, str, str] | None = None
        """The arguments of the DeviceLost that every member must raise."""
        self.blocked_since: float | None = None
        """Since when frames have waited to be sent."""
        self.refused = False
        """The interface says that its transmit queue is full."""
        self.writers: set[int] = set()
        """The members that stream in every tick, from their arming to their stop."""
        self._held: dict[int, tuple[Any, ...]] = {}
        self._members: dict[int, Member] = {}
        self._handlers: dict[int, tuple[Handler, ...]] = {}
        self._users: set[int] = set()
        self._numbers = itertools.count(1)
        self._session = 0
        self._opened = False
        self._answers: dict[int, Any] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection | None = None
        self._socket = self._pipe = -1
        self._unsent = b""
        self._received = bytearray()

    def new_owner(self) -> int:
        return next(self._numbers)

    def prepare(self, owner: int, interface: str, modules: Sequence[str]) -> None:
        """Start the adapter process, and wait until it has imported what it will need."""
        need("can")
        self._users.add(owner)
        self._start()
        for _ in self.ask("import", interface, modules, within_s=_START_S):
            select.select([self._pipe], [], [], 0.1)

    def release(self, owner: int) -> None:
        self._users.discard(owner)
        if not self._users and (process := self._process):
            self._post(("exit",))
            end_child(process)
            self._forget_process()

    def join(self, owner: int, member: Member, stop: Sequence[Frame]) -> Iterator[None]:
        """`stop` is the first that the bus gets from this member."""
        self._members.pop(owner, None)
        for other in self._members.values():
            _check_neighbours(member, other)
        if self.lost or not self._members:
            self._start()
            self._session = next(self._numbers)
            self.lost, self.blocked_since, self.refused, self._opened = None, None, False, False
            self._post(("open", self._session, member.bus.arguments()))
        self._members[owner] = member
        self._route()
        self.stop(owner, stop)
        patience_s = _OPEN_S + float(member.bus.arguments().get("sleep_after_open", 0))
        deadline = self.clock() + patience_s
        while not self._opened:
            yield
            if self.check() > deadline and not self._opened:
                self.lost = (
                    "no_adapter",
                    f"CAN bus {self.name} did not open in {patience_s:g} s.",
                    "Plug the adapter in again.",
                )

    def leave(self, owner: int) -> None:
        if self._members.pop(owner, None):
            self._route()
            if not self._members:
                self._post(("close",))
                self._session, self.lost, self.blocked_since = 0, None, None

    def stream(self, owner: int, expires: float, frames: Sequence[Frame]) -> None:
        """Send frames that are of no use after `expires`, or once newer ones exist.

        Those of all `writers` go together, since waking the adapter process is most of the cost.
        """
        held, writers = self._held, self.writers
        held[owner] = STREAM, owner, frames, expires
        if owner not in writers or len(held) >= len(writers):
            self._send_held()

    def command(self, owner: int, frames: Sequence[Frame]) -> None:
        """Send each of these, in order."""
        self._post((COMMAND, owner, frames))

    def stop(self, owner: int, frames: Sequence[Frame]) -> None:
        """Drop all that the owner has queued, end its job, and send these ahead of the rest."""
        self.writers.discard(owner)
        self._held.pop(owner, None)
        self._post((STOP, owner, frames))

    def ask(self, what: str, *arguments: Any, within_s: float) -> Generator[None, None, Any]:
        """Have the adapter process do something, and give its answer."""
        number = next(self._numbers)
        self._post((what, number, *arguments))
        deadline = self.clock() + within_s
        while number not in self._answers:
            yield
            if self.check() > deadline and number not in self._answers:
                raise DeviceLost(
                    "adapter_lost",
                    f"The process that serves CAN bus {self.name} does not answer.",
                    "Check the load on the computer.",
                )
        return self._answers.pop(number)

    def check(self) -> float:
        """Poll, and raise if the bus is lost. Gives the time."""
        now = self.clock()
        self.poll(now)
        if self.lost:
            raise DeviceLost(*self.lost)
        return now

    def poll(self, now: float) -> None:
        """Hand all that has arrived to its handlers."""
        self.polled = now
        if self._unsent:
            self._flush()
        if self._held:
            self._send_held()
        handlers = self._handlers
        for stamp, ident, data in self._records():
            for handler in handlers.get(ident, ()):
                handler(data, stamp)
            if ident == DOORBELL:
                self._read_messages()

    def _records(self) -> Iterable[tuple[Any, ...]]:
        if self._pipe < 0:
            return ()
        try:
            records = os.read(self._pipe, PIPE_BYTES)
        except BlockingIOError:
            return ()
        if not records:
            self._process_ended()
        return RECORD.iter_unpack(records)

    def _read_messages(self) -> None:
        with suppress(OSError):
            self._received += os.read(self._socket, 1 << 20)
        for message in messages.unpack(self._received):
            self._take(*message)

    def _take(self, what: str, number: int, *values: Any) -> None:
        if what == "answer":
            self._answers[number] = values[0]
        elif number != self._session:
            return
        elif what == "opened":
            self._opened = True
        elif what == "blocked":
            self.blocked_since, self.refused = values
        else:
            self.lost = self.lost or values

    def _route(self) -> None:
        self._handlers = {}
        for member in self._members.values():
            for ident, handler in member.handlers.items():
                self._handlers[ident] = (*self._handlers.get(ident, ()), handler)
        self._post(("watch", frozenset(self._handlers)))

    def _send_held(self) -> None:
        if not self._unsent:
            self._post(*self._held.values())
        self._held.clear()

    def _post(self, *batch: tuple[Any, ...]) -> None:
        self._unsent += messages.pack(batch)
        self._flush()

    def _flush(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._socket, self._unsent) :]
        except BlockingIOError:
            # Hundreds of messages wait, so the process is stuck, and may not recover in order.
            self.lost = self.lost or (
                "adapter_lost",
                f"The process that serves CAN bus {self.name} has fallen far behind.",
                "Check the load on the computer.",
            )
        except OSError:
            self._process_ended()

    def _start(self) -> None:
        if self._process:
            return
        self._pipe, theirs = os.pipe()
        os.set_blocking(self._pipe, False)
        ends = [self._pipe, theirs]
        self._process, self._connection = start_child(
            "hil.drivers.can.adapter", *map(str, ends), self.name, inherit=ends
        )
        os.close(theirs)
        self._socket = self._connection.fileno()
        os.set_blocking(self._socket, False)
        with socket.socket(fileno=os.dup(self._socket)) as ours:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)

    def _process_ended(self) -> None:
        self._forget_process()
        self.lost = self.lost or (
            "adapter_lost",
            f"The process that serves CAN bus {self.name} has ended.",
            "Any message of its own is above. Clear the fault to start it again.",
        )

    def _forget_process(self) -> None:
        if self._process and self._connection:
            self._process.poll()
            self._connection.close()
            os.close(self._pipe)
        self._process = self._connection = None
        self._socket = self._pipe = -1
        self._unsent = b""
        self._received.clear()


def _check_neighbours(member: Member, other: Member) -> None:
    if member.bus.arguments() != other.bus.arguments():
        raise DeviceFault(
            "bus_mismatch",
            f"{other.name} and {member.name} give different settings for {member.bus.name}.",
            "Give both the same bus.",
        )
    if member.make != other.make and (both := member.idents & other.idents):
        raise DeviceFault(
            "id_clash",
            f"{other.name} and {member.name} both use the CAN id {name_ids(both)}.",
            "Give one of them another node id, on the device and in the profile.",
        )
