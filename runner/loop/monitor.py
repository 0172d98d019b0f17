"""Counting late ticks and missed slots, and warning or tripping on them."""

from __future__ import annotations

from hil.runner.rig.guard import ARMED
from hil.runner.rig.rig import Rig
from hil.runner.rig.trips import Report

_WARN_EVERY_S = 5.0


class Monitor:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.overruns = self.missed = 0
        self.streak = 0
        """Late or missed slots in a row. The loop zeroes it after a tick that was on time."""
        self._told = (0, 0)
        self._quiet_until = 0.0

    def count(self, overruns: int, missed: int) -> None:
        self.overruns += overruns
        self.missed += missed
        self.streak += overruns + missed
        guard = self._rig.guard
        timing = guard.wiring.profile.settings.timing
        if timing.overrun == "trip" and self.streak >= timing.trip_after and guard.state == ARMED:
            guard.fault(
                Report(
                    "overrun",
                    f"{self.streak} slots in a row were late or missed.",
                    "`hil plan` gives the cost of a tick, and `hil doctor` checks the host.",
                )
            )

    def warn(self, now: float) -> None:
        """Again and again while it goes on, since one early warning is soon off the screen."""
        if now >= self._quiet_until and self._told != (self.overruns, self.missed):
            self._told = self.overruns, self.missed
            self._quiet_until = now + _WARN_EVERY_S
            self._rig.warn(f"Late so far: overruns {self.overruns}, missed slots {self.missed}.")
