"""The one queue through which commands enter a run."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hil.commands import Command
from hil.scenario import Scenario, first_tick_from

NEVER = 1 << 62
"""A tick that does not come. An int, since the tick compares it with ints."""
PER_TICK = 8
MOST_WAITING = 32
NEEDS_TURN = frozenset({"arm", "clear", "swap_profile", "zero"})


@dataclass(frozen=True)
class Order:
    command: Command
    origin: str
    reply: Callable[[dict[str, Any]], None] | None = None


class Inbox:
    def __init__(self, scenario: Scenario | None, tick_s: float) -> None:
        steps = sorted(scenario.steps, key=lambda step: step.at) if scenario else []
        self._planned = deque((first_tick_from(s.at, tick_s), s.command) for s in steps)
        self.queue: deque[Order] = deque()
        self.waiting: deque[Order] = deque()
        """Those that need their turn, behind an arming, a swap or a reconnection."""
        self.per_tick = PER_TICK

    @property
    def next_tick(self) -> int:
        """When there is next something to take."""
        if self.queue or self.waiting:
            return 0
        return self._planned[0][0] if self._planned else NEVER

    def clear(self) -> None:
        for orders in (self._planned, self.queue, self.waiting):
            orders.clear()

    def release_planned(self, k: int) -> None:
        while self._planned and self._planned[0][0] <= k:
            self.queue.append(Order(self._planned.popleft()[1], "scenario"))

    def take(self, busy: Callable[[], bool]) -> Iterator[Order]:
        """A bounded number of orders. One that must wait holds up none that need not."""
        for _ in range(self.per_tick):
            if self.waiting and not busy():
                yield self.waiting.popleft()
            elif not self.queue:
                return
            elif (
                self.queue[0].command.type in NEEDS_TURN
                and busy()
                and len(self.waiting) < MOST_WAITING
            ):
                self.waiting.append(self.queue.popleft())
            else:
                yield self.queue.popleft()

    def withdraw(self, unwanted: Callable[[Order], bool], queued_too: bool) -> list[Order]:
        found: deque[Order] = deque()
        for orders in (self.waiting, self.queue) if queued_too else (self.waiting,):
            given = list(orders)
            orders.clear()
            for order in given:
                (found if unwanted(order) else orders).append(order)
        return list(found)
