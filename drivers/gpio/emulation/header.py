"""An emulated Pi 5's header: its pins, its sysfs PWM tree, and the outside watchdog."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from hil.drivers.emulation.bench import Bench, Emulator
from hil.drivers.gpio.config import PIN_COUNT, OutputConfig, PinsConfig, PwmConfig
from hil.drivers.gpio.virtual import FLOATING, PinTable

C = TypeVar("C", bound=PinsConfig)
D = TypeVar("D", bound=OutputConfig)

_CHANNEL_OF_PIN = {12: 0, 13: 1, 18: 2, 19: 3}
_NEW_CHANNEL = {"period": "0", "duty_cycle": "0", "enable": "0", "polarity": "normal"}


class Header:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()
        self.pins = PinTable(folder, create=True)
        for pin in range(PIN_COUNT):
            self.pins.levels[pin] = float(pin <= 8)
            self.pins.outside[pin] = FLOATING
        for block, device in (("pwmchip0", "1f0009c000.pwm"), ("pwmchip2", "1f00098000.pwm")):
            (folder / device).mkdir()
            (folder / "pwm" / block).mkdir(parents=True)
            (folder / "pwm" / block / "device").symlink_to(folder / device)
            (folder / "pwm" / block / "export").touch()
        self._block = folder / "pwm" / "pwmchip2"
        self._export = os.open(self._block / "export", os.O_RDONLY)
        self._channels: dict[int, list[int]] = {}

    def pulse_ns(self, pin: int) -> tuple[int, int]:
        """The time high and the period that the pin's PWM channel puts out."""
        if (files := self._channels.get(_CHANNEL_OF_PIN[pin])) is None:
            self._serve_export()
            return 0, 1
        period, duty, enable, polarity = (os.pread(file, 32, 0).split(b"\n")[0] for file in files)
        if enable != b"1" or not int(period):
            return 0, 1
        high = min(int(duty), int(period))
        return high if polarity == b"normal" else int(period) - high, int(period)

    def close(self) -> None:
        for files in (*self._channels.values(), [self._export]):
            for file in files:
                with suppress(OSError):
                    os.close(file)
        self._channels, self._export = {}, -1

    def _serve_export(self) -> None:
        asked = os.pread(self._export, 8, 0)
        if asked and (channel := int(asked)) not in self._channels:
            draft = self._block / "new"
            draft.mkdir()
            for name, value in _NEW_CHANNEL.items():
                (draft / name).write_text(value + "\n")
            self._channels[channel] = [os.open(draft / name, os.O_RDONLY) for name in _NEW_CHANNEL]
            draft.rename(self._block / f"pwm{channel}")


class PinEmulator(Emulator[C]):
    def __init__(self, name: str, config: C, bench: Bench) -> None:
        super().__init__(name, config, bench)
        self.header = bench.shared(Header, lambda: Header(bench.folder / "gpio"))

    def endpoint(self) -> dict[str, Any]:
        return {"backend": "emulated", "chip": str(self.header.folder)}

    def close(self) -> None:
        self.header.close()


class GatedEmulator(PinEmulator[D]):
    """Behind a monostable that each rising edge of the heartbeat triggers again."""

    def __init__(self, name: str, config: D, bench: Bench) -> None:
        super().__init__(name, config, bench)
        self._rises = 0.0
        self._open_until = -math.inf

    def gate_open(self, now: float) -> bool:
        config, pins = self.config, self.header.pins
        if config.heartbeat_pin is None:
            return True
        if (rises := pins.rises[config.heartbeat_pin]) != self._rises:
            self._rises, self._open_until = rises, now + config.timeout_ms / 1000
        if config.watchdog_pin is not None:
            pins.outside[config.watchdog_pin] = float(now < self._open_until)
        return now < self._open_until

    def mean(self, pin: int | None) -> float:
        """The share of the time for which a pin is high. An input with no pin is tied high."""
        if pin is None:
            return 1.0
        config = self.config
        if isinstance(config, PwmConfig) and config.pwm == "hardware" and pin in config.pwm_pins():
            high, period = self.header.pulse_ns(pin)
            return high / period
        return self.header.pins.levels[pin]
