"""A bounded trail of snapshots, from which any recent tick can be reached again."""

from __future__ import annotations

from collections import deque
from typing import Generic, TypeVar

from hil.errors import InputError

S = TypeVar("S")

_SPACING_S = 0.25
_MOST = 4000


class History(Generic[S]):
    """One is kept after every command too, so no command lies between two neighbours."""

    def __init__(self, span_s: float, tick_s: float) -> None:
        self._tick_s = tick_s
        self._span = round(span_s / tick_s)
        self.spacing = max(round(_SPACING_S / tick_s), 1)
        self._kept: deque[tuple[int, S]] = deque(maxlen=_MOST)

    @property
    def oldest(self) -> int | None:
        return self._kept[0][0] if self._kept else None

    def keep(self, k: int, snapshot: S) -> None:
        """`snapshot` is the state just before tick `k`."""
        self.forget_after(k - 1)
        self._kept.append((k, snapshot))
        while len(self._kept) > 1 and self._kept[1][0] <= k - self._span:
            self._kept.popleft()

    def forget_after(self, k: int) -> None:
        while self._kept and self._kept[-1][0] > k:
            self._kept.pop()

    def rewind(self, k: int, present: int) -> S:
        """The last snapshot at or before tick `k`. Those after it are forgotten."""
        if self.oldest is None:
            raise InputError("this run keeps no history to scrub through.")
        if not self.oldest <= k <= present:
            raise InputError(
                f"the history runs from {self.oldest * self._tick_s:g} s to "
                f"{present * self._tick_s:g} s, so it cannot go to {k * self._tick_s:g} s."
            )
        self.forget_after(k)
        return self._kept[-1][1]
