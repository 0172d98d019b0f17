"""Plays a bundle to the bus as if it were running."""

from __future__ import annotations

import asyncio
import itertools
import signal
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from hil.bundle import ROW_HEAD, STATES, Bundle
from hil.commands import Command, Scrub, SetRate
from hil.errors import InputError
from hil.runner.bus.server import Bus
from hil.runner.feed import Listener, Reply, Status

_PERIOD_S = 0.01
_LEAD_IN_S = 10.0
_ROWS_AT_ONCE = 100_000
_BRANCH, _STATE, _OVERRUN, _MISSED = map(ROW_HEAD.index, ("branch", "state", "overrun", "missed"))
_PER_BRANCH = 1 << 40


class Player:
    """A `Feed` that takes the playback commands, and refuses all others.

    It starts paused, so that nothing has gone by when the page opens.
    """

    def __init__(self, bundle: Bundle) -> None:
        if not len(bundle):
            raise InputError(f"{bundle.path} has no rows, so there is nothing to play.")
        self._bundle = bundle
        self._ticks = bundle.ticks
        span = {"start_s": float(bundle.t.min()), "end_s": float(bundle.t.max())}
        self.manifest = bundle.manifest | {"recording": span, "taps": [], "paced": True}
        self._branch_starts = np.flatnonzero(np.diff(bundle.branch, prepend=-1))
        self._events = self._place_events()
        self._listener: Listener | None = None
        self._next_row = self._next_event = self._branch = 0
        self._furthest_row = 0
        self._owed_ticks = 0.0
        self.status = self._first_status(paused=True, rate=1.0)

    def subscribe(self, listener: Listener) -> None:
        self._listener = listener
        self._play_to(1)

    def client_left(self, origin: str, last: bool) -> None:
        """A recording holds nothing for a client."""

    def submit(self, command: Command, origin: str, reply: Reply) -> None:
        if isinstance(command, Scrub):
            self._jump_to(self._row_at(command.t))
        elif isinstance(command, SetRate):
            self.status["rate"] = command.rate
        elif command.type in ("pause", "resume", "step"):
            self.status["paused"] = command.type != "resume"
            if command.type == "step":
                self._play_to(self._next_row + 1)
            elif command.type == "resume" and self._next_row == len(self._ticks):
                self._jump_to(0)
        else:
            reply({"type": "error", "message": "this is a recording, so it can only be played."})
            return
        self._show_status()
        reply({"type": "ack", "tick": int(self._ticks[self._next_row - 1])})

    def advance(self, wall_s: float) -> None:
        if self.status["paused"]:
            return
        self._owed_ticks += wall_s * self.status["rate"] / self._bundle.tick_s
        most = min(int(self._owed_ticks), _ROWS_AT_ONCE)
        # A missed slot has no row, and still takes its time.
        steps = np.diff(self._ticks[self._next_row - 1 : self._next_row + most]).clip(min=1)
        count = int(np.searchsorted(steps.cumsum(), self._owed_ticks, side="right"))
        self._owed_ticks = 0 if count == _ROWS_AT_ONCE else self._owed_ticks - steps[:count].sum()
        self._play_to(self._next_row + count)
        if self._next_row == len(self._ticks):
            self.status["paused"] = True
            self._show_status()

    def _place_events(self) -> list[tuple[int, dict[str, Any]]]:
        """Each event with its row. A tick alone is ambiguous once the run has been scrubbed."""
        keys = self._bundle.branch * _PER_BRANCH + self._ticks
        events = self._bundle.events
        places = [event.get("branch", 0) * _PER_BRANCH + event.get("tick", 0) for event in events]
        rows = np.searchsorted(keys, places).clip(max=len(keys) - 1)
        return list(zip(rows.tolist(), events, strict=True))

    def _first_status(self, paused: bool, rate: float) -> Status:
        manifest = self._bundle.manifest
        return {
            "state": STATES[0],
            "fault": None,
            "profile": (manifest.get("profiles") or [{"name": ""}])[0]["name"],
            "busy": None,
            "paused": paused,
            "rate": rate,
            "parameters": [entry | {"mutable": False} for entry in manifest.get("parameters", ())],
            "variants": {},
            "tampered": {},
        }

    def _row_at(self, t: float) -> int:
        """The row of a time, on the last branch that had begun by then."""
        tick = round(t / self._bundle.tick_s)
        bounds = [*map(int, self._branch_starts), len(self._ticks)]
        for start, stop in reversed(list(itertools.pairwise(bounds))):
            if self._ticks[start] <= tick:
                return start + int(np.searchsorted(self._ticks[start:stop], tick, "right")) - 1
        return 0

    def _jump_to(self, row: int) -> None:
        """Start a little early, so that the plots show what led up to the row."""
        lead_in = min(round(_LEAD_IN_S / self._bundle.tick_s), _ROWS_AT_ONCE)
        self._branch += 1
        self._owed_ticks = 0
        self.status = self._first_status(self.status["paused"], self.status["rate"])
        self._next_row, self._next_event = max(0, row - lead_in), 0
        self._play_to(row + 1, announce=False)

    def _play_to(self, stop: int, announce: bool = True) -> None:
        assert self._listener is not None
        stop = min(stop, len(self._ticks))
        changed = False
        for rows in self._bundle.chunks(start=self._next_row, stop=stop):
            rows[:, _BRANCH] += self._branch
            # The bus keeps totals, which must not grow when a stretch is played again.
            rows[: max(0, self._furthest_row - self._next_row), [_OVERRUN, _MISSED]] = 0
            self._next_row += len(rows)
            self._furthest_row = max(self._furthest_row, self._next_row)
            self._listener.on_rows(rows)
            state = STATES[int(rows[-1, _STATE])]
            changed |= state != self.status["state"]
            self.status["state"] = state
        while self._next_event < len(self._events) and self._events[self._next_event][0] < stop:
            event = self._events[self._next_event][1]
            self._next_event += 1
            self._apply(event)
            changed = True
            # The bus would take an "end" for its own.
            if announce and event["kind"] != "end":
                self._listener.on_event(event)
        if changed:
            self._show_status()

    def _apply(self, event: dict[str, Any]) -> None:
        if event["kind"] == "fault":
            self.status["fault"] = self.status["fault"] or event.get("cause")
        elif event["kind"] == "state" and event.get("state") != "faulted":
            self.status["fault"] = None
        elif event["kind"] == "swap":
            self.status["profile"] = event.get("profile", "")
        elif event["kind"] == "params":
            for entry in self.status["parameters"]:
                entry["value"] = event.get("values", {}).get(entry["name"], entry["value"])

    def _show_status(self) -> None:
        assert self._listener is not None
        self._listener.on_status(self.status)


async def play(
    bundle: Bundle, listen: str | None, token: str | None, on_ready: Callable[[str], None]
) -> None:
    """Serve a bundle until SIGINT or SIGTERM."""
    player = Player(bundle)
    bus = Bus(listen, token, announce=False)
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    try:
        await bus.start(player)
        on_ready(bus.url)
        before = time.monotonic()
        while not stopped.is_set():
            await asyncio.sleep(_PERIOD_S)
            now = time.monotonic()
            player.advance(now - before)
            before = now
    finally:
        await bus.close()
