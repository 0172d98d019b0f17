"""One conversation with a board: what it has answered, and when its samples were taken."""

from __future__ import annotations

import math

from hil.drivers.serial import protocol
from hil.drivers.serial.port import Port

_REMEMBERED = 4096
_MOST_UNANSWERED = 256
# A ceramic resonator is good to 0.5%.
_CLOCK_ERROR = 0.01


class Session:
    def __init__(self, port: Port, token: int) -> None:
        self.token = token
        self.parser = protocol.Parser()
        self.sequence = 0
        """Of the last command sent. Only the wire's copy wraps."""
        self.answered = 0
        """The sequence number of the last command that the board has heard."""
        self.blocked = False
        """The port has refused a frame."""
        self.seen_us = 0
        """The board's clock in the newest sample."""
        self.board_s = 0.0
        """The same, unwrapped."""
        self.stamp = 0.0
        """The earliest time on our clock at which the newest sample can have been taken."""
        self.round_trip_s: float | None = None
        """As the loop sees it, which includes the wait for the next read."""
        self._port = port
        self._sent_at = [-math.inf] * _REMEMBERED
        self._waiting_since = math.inf
        self._board_us = 0
        self._cut = True

    def send(self, now: float, kind: int, *body: int) -> None:
        self.sequence = sequence = self.sequence + 1
        self._sent_at[sequence % _REMEMBERED] = now
        if self._waiting_since > now:
            self._waiting_since = now
        if (sequence - self.answered) % _MOST_UNANSWERED == 0:
            self.purge()
        frame = protocol.encode(kind, self.token, sequence, *body)
        # A zero ends whatever part of a frame the board may be left with.
        self._cut = not self._port.write(b"\0" + frame if self._cut else frame)
        self.blocked |= self._cut

    def purge(self) -> None:
        self._port.purge()
        self._cut = True

    def note(self, sample: protocol.Sample, now: float) -> None:
        """Take in a sample of this session."""
        elapsed_us = (sample.time_us - self.seen_us) & 0xFFFFFFFF
        self.seen_us = sample.time_us
        self._board_us += elapsed_us
        self.board_s = self._board_us / 1e6
        stamp = self.stamp + elapsed_us * (1 - _CLOCK_ERROR) / 1e6 if self.stamp else 0.0
        behind = (self.sequence - sample.sequence) & 0xFFFF
        if behind < _REMEMBERED and self.sequence - behind > self.answered:
            self.answered = self.sequence - behind
            sent_at = self._sent_at[self.answered % _REMEMBERED]
            stamp = max(stamp, sent_at)
            following = self._sent_at[(self.answered + 1) % _REMEMBERED]
            self._waiting_since = following if behind else math.inf
            before = self.round_trip_s or now - sent_at
            self.round_trip_s = before + (now - sent_at - before) / 16
        self.stamp = min(stamp, now)

    def silence_s(self, now: float) -> float:
        """How long the oldest unanswered command has waited."""
        return now - self._waiting_since

    def forgive(self) -> None:
        """Start the wait for an answer afresh."""
        self._waiting_since = math.inf
        self.blocked = False
