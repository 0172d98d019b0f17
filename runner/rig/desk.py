"""Applying commands at a tick's boundary, and answering and recording each one."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from hil.commands import Command, Fault, Override, Release, SwapProfile, Switch, as_message
from hil.errors import InputError
from hil.runner.rig.guard import ARMED
from hil.runner.rig.handlers import HANDLERS
from hil.runner.rig.inbox import NEEDS_TURN, Inbox, Order
from hil.runner.rig.procedures import Procedure

if TYPE_CHECKING:
    from hil.runner.rig.rig import Rig

_DOING = {"arm": "arming", "clear": "reconnecting", "swap_profile": "swapping"}


class Desk:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.inbox = Inbox(rig.setup.scenario, rig.engine.tick)
        self.closed = False
        """While a scrub runs past ticks again."""
        self.interrupted = False
        """A fault has come since the last look."""
        self.overruled = False
        """Someone has stopped the run, so the scenario may no longer start it again."""
        self._running: tuple[Order, Procedure] | None = None

    @property
    def busy(self) -> str | None:
        return _DOING[self._running[0].command.type] if self._running else None

    def work(self, scenario_tick: int) -> None:
        if self.closed:
            return
        self.inbox.release_planned(scenario_tick)
        self._notice_fault()
        already = self._running
        # The queue comes first, so that a stop in it does not wait for an arming to finish.
        for order in self.inbox.take(lambda: self._running is not None):
            self._start(order)
            self._notice_fault()
        if self._running and self._running is already:
            self._resume()

    def interrupt(self, why: str, types: Collection[str], queued_too: bool = False) -> None:
        """Refuse the commands of these types that are under way or waiting their turn."""
        if self._running and self._running[0].command.type in types:
            self._abort(why)
        for order in self.inbox.withdraw(lambda order: order.command.type in types, queued_too):
            self.refuse(order, f"{order.command.type} was dropped: {why}.")

    def overrule(self, why: str) -> None:
        self.overruled = True
        self.interrupt(why, ("arm", "clear"), queued_too=True)

    def abandon(self, why: str) -> None:
        self.interrupt(why, HANDLERS, queued_too=True)

    def operator_left(self, origin: str, last: bool) -> None:
        rig = self._rig
        for order in self.inbox.withdraw(
            lambda order: order.origin == origin and isinstance(order.command, Override | Fault),
            True,
        ):
            self.refuse(order, "its client has gone.")
        for name, tamper in rig.tampering.active.items():
            if tamper.origin == origin:
                rig.submit(Release(signal=name), "run")
        if last and rig.guard.wiring.profile.settings.require_operator:
            if rig.guard.state == ARMED:
                rig.warn("The last operator has gone, and the profile asks for one.")
            rig.submit(Switch(type="disarm"), "run")

    def refuse(self, order: Order, why: str) -> None:
        message = as_message(order.command)
        self._rig.emit("refused", f"{_text(order.command)}: {why}", order.origin, command=message)
        if order.reply:
            order.reply({"type": "error", "message": why})

    def _notice_fault(self) -> None:
        if self.interrupted:
            self.interrupted = False
            report = self._rig.guard.report
            why = report.what.rstrip(".") if report else "a fault came first"
            self.interrupt(why, ("arm", "clear"))

    def _start(self, order: Order) -> None:
        if self._running and order.command.type in NEEDS_TURN:
            self.refuse(order, f"the run is {self.busy}, and too many commands are waiting.")
            return
        if order.origin != "scenario":
            self.overruled |= order.command.type in ("estop", "disarm")
        elif self.overruled and order.command.type in ("arm", "clear"):
            self.refuse(order, "the run was stopped from outside, which a scenario cannot undo.")
            return
        place = self._rig.k, self._rig.branch
        try:
            procedure = HANDLERS[order.command.type](self._rig, order.command, order.origin)
        except InputError as error:
            self.refuse(order, str(error))
            return
        if procedure is None:
            self._done(order, place)
        else:
            self._running = order, procedure
            self._rig.touch()
            self._resume()

    def _resume(self) -> None:
        assert self._running
        order, procedure = self._running
        try:
            next(procedure)
        except StopIteration:
            self._running = None
            self._done(order, (self._rig.k, self._rig.branch))
        except InputError as error:
            self._running = None
            self._rig.touch()
            self.refuse(order, str(error))

    def _abort(self, why: str) -> None:
        assert self._running
        (order, procedure), self._running = self._running, None
        procedure.close()
        self._rig.touch()
        self.refuse(order, f"{order.command.type} was given up: {why}.")

    def _done(self, order: Order, place: tuple[int, int]) -> None:
        rig, command = self._rig, order.command
        k, branch = place
        fields = {"tick": k, "t": k * rig.engine.tick, "branch": branch}
        rig.emit("command", _text(command), order.origin, command=as_message(command), **fields)
        if isinstance(command, SwapProfile):
            rig.emit("swap", f"Now on {command.name}", order.origin, profile=command.name)
        rig.touch()
        if order.reply:
            order.reply({"type": "ack", "tick": k})


def _text(command: Command) -> str:
    fields = as_message(command)
    named = [
        fields.pop(key) for key in ("type", "name", "signal", "target", "kind") if key in fields
    ]
    return " ".join([*named, *(f"{key}={value}" for key, value in fields.items())])
