"""The real guard and engine, ticked inside the test's own process."""

import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import hil.examples
from hil.bundle import STATES
from hil.commands import parse_command
from hil.drivers.emulation.process import Emulation
from hil.drivers.registry import load_profile
from hil.model import load_model
from hil.profile import Profile
from hil.runner.rig import Rig, Setup

EXAMPLES = Path(hil.examples.__file__).parent
SPEED_LOOP = EXAMPLES / "speed_loop.py"


class Ticker:
    """Ticks a rig: against the wall clock while something real is bound, else at once."""

    def __init__(self, rig, emulation=None, clock=None):
        self.rig, self.emulation, self.clock = rig, emulation, clock
        self.rows = []
        self._start = None

    def tick(self, count=1):
        rig, tick_s = self.rig, self.rig.engine.tick
        for _ in range(count):
            if self.clock:
                now = self.clock.advance(tick_s)
            elif rig.guard.wiring.real:
                if self._start is None:
                    self._start = time.monotonic() - rig.k * tick_s
                time.sleep(max(self._start + rig.k * tick_s - time.monotonic(), 0))
                now = time.monotonic()
                rig.skip(max(int((now - self._start) / tick_s) - rig.k, 0))
            else:
                self._start, now = None, time.monotonic()
            self.rows.append(rig.tick(now))
        return self

    def until(self, condition, what="the condition", most_s=30.0, allow_fault=False):
        last = self.rig.k + most_s / self.rig.engine.tick
        while not (self.rows and condition()):
            assert allow_fault or self.rig.fault is None, self.rig.fault
            assert self.rig.k < last, f"gave up waiting for {what}"
            self.tick()

    def until_near(self, signal, target, tolerance, ticks=100):
        """Until the last `ticks` rows are all within the tolerance."""
        self.until(
            lambda: (
                len(self.rows) >= ticks
                and all(abs(value - target) <= tolerance for value in self.trace(signal, ticks))
            ),
            f"{signal} to reach {target}",
        )

    def send(self, type, origin="test", **fields):
        """Tick until the command is answered, and give the answer."""
        answers = []
        self.rig.submit(parse_command({"type": type, **fields}), origin, answers.append)
        self.until(lambda: answers, f"the answer to {type}", allow_fault=True)
        return answers[0]

    def do(self, type, **fields):
        answer = self.send(type, **fields)
        assert answer["type"] == "ack", answer
        return answer["tick"]

    def trace(self, signal, last=0):
        column = self.rig.columns.slices[signal].start
        return [row[column] for row in self.rows[-last:]]

    def __getitem__(self, signal):
        return self.trace(signal, 1)[0]

    @property
    def state(self):
        return STATES[self.rig.guard.state]

    @property
    def cause(self):
        return self.rig.guard.report and self.rig.guard.report.cause


@contextmanager
def ticking(model, *profiles, **setup):
    """A Ticker, with real devices emulated. A profile is a Profile, a path or a shipped name."""
    with ExitStack() as stack:
        emulation, loaded = None, []
        for profile in profiles:
            profile = profile if isinstance(profile, Profile) else load_profile(profile)
            if profile.real:
                emulation = stack.enter_context(Emulation(profile))
                profile = emulation.profile
            loaded.append(profile)
        rig = Rig(load_model(model), Setup(tuple(loaded) or (Profile(),), **setup))
        stack.callback(rig.release)
        stack.callback(rig.close)
        rig.open()
        yield Ticker(rig, emulation)
