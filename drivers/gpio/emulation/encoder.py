"""An encoder on the emulated shaft, as the records that the kernel would queue."""

from __future__ import annotations

import math

from hil.drivers.emulation.bench import Bench
from hil.drivers.emulation.shaft import Shaft
from hil.drivers.gpio.emulation.header import Header, PinEmulator
from hil.drivers.gpio.encoder import EncoderConfig
from hil.drivers.gpio.quadrature import EDGE, EV_REL, STEP
from hil.drivers.gpio.virtual import RING_RECORDS, Ring


class Disc:
    def __init__(self, config: EncoderConfig, header: Header, shaft: Shaft) -> None:
        self._config, self._shaft = config, shaft
        size = STEP.size if config.decoder == "kernel" else EDGE.size
        self._ring = Ring(header.folder / f"events{config.a_pin}", size, create=True)
        self._per_rad = (-1 if config.reverse else 1) * config.counts_per_rev / math.tau
        self._angle, self._time_s = 0.5, math.nan
        self.number = 0
        """Of the last edge, as the kernel counts them."""

    def poll(self, now: float) -> None:
        before, since = self._angle, now if math.isnan(self._time_s) else self._time_s
        self._angle, self._time_s = self._shaft.position * self._per_rad + 0.5, now
        start, end = math.floor(before), math.floor(self._angle)
        forward = end > start
        # Mark n lies between the counts n - 1 and n.
        marks = range(start + 1, end + 1) if forward else range(start, end, -1)
        self.number += max(len(marks) - RING_RECORDS, 0)
        marks = marks[-RING_RECORDS:]
        if self._config.decoder == "kernel":
            self._ring.append(STEP.pack(EV_REL, 0, 1 if forward else -1) * len(marks), now)
            return
        records = []
        for mark in marks:
            at = since + (now - since) * (mark - before) / (self._angle - before)
            pin = self._config.a_pin if mark % 2 else self._config.b_pin
            rising = (mark % 4 in (1, 2)) == forward
            self.number += 1
            records.append(EDGE.pack(int(at * 1e9), 2 - rising, pin, self.number & 0xFFFFFFFF))
        self._ring.append(b"".join(records), now)


class EncoderEmulator(PinEmulator[EncoderConfig]):
    def __init__(self, name: str, config: EncoderConfig, bench: Bench) -> None:
        super().__init__(name, config, bench)
        self.disc = Disc(config, self.header, self.shaft)

    def poll(self, now: float) -> None:
        self.disc.poll(now)
