"""The kernel's hardware PWM, through sysfs. It keeps running when its program dies.

python-periphery sleeps while it waits for an export, and opens a file for each write.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hil.drivers.contract import DeviceFault, Finding
from hil.drivers.gpio.chip import Chip, pin_fault

# The header's PWM block on a Pi 4 and a Pi 5, and its channel for each pin. The number of the
# pwmchip changes between kernels, and a Pi 5 has another that runs its fan.
CHANNELS = {
    "fe20c000.pwm": {12: 0, 13: 1, 18: 0, 19: 1},
    "1f00098000.pwm": {12: 0, 13: 1, 18: 2, 19: 3},
}
_EXPORT_PATIENCE_S = 3.0


def overlay_for(pins: Sequence[int]) -> str:
    function = {12: 4, 13: 4, 18: 2, 19: 2}
    if len(pins) == 1:
        return f"dtoverlay=pwm,pin={pins[0]},func={function[pins[0]]}"
    first, second = sorted(pins, key=lambda pin: pin % 2)
    return (
        f"dtoverlay=pwm-2chan,pin={first},func={function[first]},"
        f"pin2={second},func2={function[second]}"
    )


def _put(path: Path, value: object) -> None:
    file = os.open(path, os.O_WRONLY)
    try:
        os.write(file, f"{value}\n".encode())
    finally:
        os.close(file)


def first_line(path: Path) -> str:
    return path.read_text().partition("\n")[0]


class HardwarePwm:
    def __init__(self, pins: Sequence[int], frequency_hz: float) -> None:
        self._pins = pins
        self._period_ns = round(1e9 / frequency_hz)
        self._files: list[int] = []
        self._duties_ns: list[int] = []
        self._folders: list[Path] = []

    def prepare(self) -> None:
        import fcntl

        self._fcntl = fcntl

    def silence(self, chip: Chip) -> None:
        """Zero the channels that an earlier program left running. Never raises."""
        with suppress(DeviceFault):
            for folder, _ in self._channels(chip):
                with suppress(OSError):
                    _put(folder / "duty_cycle", 0)

    def open(self, chip: Chip) -> Iterator[None]:
        channels = self._channels(chip)
        self._folders = [folder for folder, _ in channels]
        try:
            for folder, number in channels:
                if not folder.is_dir():
                    _put(folder.parent / "export", number)
                yield from self._await_access(folder)
                self._start(folder)
        except BlockingIOError:
            raise DeviceFault(
                "pin_busy",
                f"The PWM channel {folder} is in use.",
                "End the other program. On a Pi 4, GPIO 12 and 18 share a channel, "
                "as do 13 and 19.",
            ) from None
        except OSError as error:
            raise pin_fault(str(folder), error) from None

    def set(self, duties: Sequence[float], until: float) -> None:
        for index, file in enumerate(self._files):
            duty_ns = round(duties[index] * self._period_ns)
            if duty_ns != self._duties_ns[index]:
                os.pwrite(file, b"%d\n" % duty_ns, 0)
                self._duties_ns[index] = duty_ns

    def check(self, now: float) -> None:
        pass

    def close(self) -> None:
        """The channels stay enabled, since a disabled one may rest at either level."""
        self._duties_ns.clear()
        while self._files:
            os.close(self._files.pop())

    def release(self) -> None:
        pass

    def diagnose(self, emulated: bool) -> list[Finding]:
        where = ", ".join(f"{folder.parent.name}/{folder.name}" for folder in self._folders)
        found = [Finding("ok", "pwm", f"Hardware, {1e9 / self._period_ns:g} Hz, on {where}.")]
        if emulated or not (tool := shutil.which("pinctrl")):
            return found
        for pin in self._pins:
            said = subprocess.run([tool, "get", str(pin)], capture_output=True, text=True)
            if said.returncode == 0 and "PWM" not in said.stdout:
                what = f"GPIO{pin} is not connected to the PWM block: {said.stdout.strip()}"
                found.append(Finding("fail", "overlay", what, self._remedy()))
        return found

    def _remedy(self) -> str:
        return f"Add `{overlay_for(self._pins)}` to /boot/firmware/config.txt, and reboot."

    def _channels(self, chip: Chip) -> list[tuple[Path, int]]:
        for block in chip.pwm_folder.glob("pwmchip*"):
            if table := CHANNELS.get((block / "device").resolve().name):
                return [(block / f"pwm{table[pin]}", table[pin]) for pin in self._pins]
        raise DeviceFault("no_overlay", "The header's hardware PWM is not on.", self._remedy())

    def _await_access(self, folder: Path) -> Iterator[None]:
        """udev hands the new files to the gpio group a moment after the export."""
        deadline = time.monotonic() + _EXPORT_PATIENCE_S
        names = ("duty_cycle", "period", "polarity", "enable")
        while time.monotonic() < deadline:
            if all(os.access(folder / name, os.W_OK) for name in names):
                return
            yield

    def _start(self, folder: Path) -> None:
        self._files.append(os.open(folder / "duty_cycle", os.O_WRONLY))
        self._duties_ns.append(0)
        self._fcntl.flock(self._files[-1], self._fcntl.LOCK_EX | self._fcntl.LOCK_NB)
        # The kernel refuses a duty above the period, and any setting while the period is 0.
        if first_line(folder / "period") != "0":
            _put(folder / "duty_cycle", 0)
        _put(folder / "period", self._period_ns)
        if first_line(folder / "polarity") != "normal":
            _put(folder / "enable", 0)
            _put(folder / "polarity", "normal")
        _put(folder / "enable", 1)
