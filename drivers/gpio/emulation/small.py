"""The things on one pin."""

from __future__ import annotations

import math

from hil.drivers.gpio.digital import DigitalOutputConfig, EStopConfig, InputConfig
from hil.drivers.gpio.emulation.header import GatedEmulator, PinEmulator
from hil.drivers.gpio.servo import ServoConfig
from hil.drivers.gpio.virtual import FLOATING


class InputEmulator(PinEmulator[InputConfig]):
    """A cam on the shaft, which works the switch from a quarter to three quarters of each turn."""

    def poll(self, now: float) -> None:
        active = math.cos(self.shaft.position) < 0
        self.header.pins.outside[self.config.pin] = float(active != self.config.active_low)


class ButtonEmulator(PinEmulator[EStopConfig]):
    mishaps = ("press", "cut")
    _closed = True

    def poll(self, now: float) -> None:
        self.header.pins.outside[self.config.pin] = 0.0 if self._closed else FLOATING

    def inject(self, mishap: str, value: float) -> None:
        self._closed = mishap == "mend"


class LampEmulator(GatedEmulator[DigitalOutputConfig]):
    def poll(self, now: float) -> None:
        pin, pins = self.config.pin, self.header.pins
        # An active-low board pulls its own input up until the Pi first drives it.
        idle = self.config.active_low and not pins.rises[pin] and pin > 8
        on = self.gate_open(now) and not idle and bool(pins.levels[pin]) != self.config.active_low
        self.shaft.report(self.name, on, float(on), "level")


class ServoEmulator(GatedEmulator[ServoConfig]):
    def poll(self, now: float) -> None:
        config = self.config
        pulse_us = 1e6 * self.mean(config.pin) / config.pwm_hz
        if self.gate_open(now) and pulse_us:
            share = (pulse_us - config.min_pulse_us) / (config.max_pulse_us - config.min_pulse_us)
            self.shaft.drive(self.name, "target_position", (share - 0.5) * config.travel)
        else:
            self.shaft.stop(self.name)
