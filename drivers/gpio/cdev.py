"""The kernel's GPIO character device (uAPI v2, Linux 5.10 and later).

lgpio starts threads when it is imported, and python-periphery queues 16 edges for each line on its
own, so that their order is lost. Hence these few calls.
"""

from __future__ import annotations

import errno
import fcntl
import os
import struct
import time
from contextlib import suppress
from pathlib import Path

from hil.drivers.contract import DeviceFault
from hil.drivers.gpio.chip import Events, Line, Pull, pin_fault

HEADER_LABELS = ("pinctrl-bcm2711", "pinctrl-rp1")

_CHIP_INFO, _GET_LINE, _GET_VALUES, _SET_VALUES = 0x8044B401, 0xC250B407, 0xC010B40E, 0xC010B40F
_INPUT, _OUTPUT, _BOTH_EDGES = 1 << 2, 1 << 3, 3 << 4
_BIAS = {"up": 1 << 8, "down": 1 << 9, "floating": 1 << 10}
_OUTPUT_VALUES = 2
_LONGEST_QUEUE = 1024
# offsets, consumer, flags, attribute count, the first attribute, line count, queue length, fd
_REQUEST = struct.Struct("=64I32sQI20xI4xQQ216xII20xi")
_LOW, _HIGH = struct.pack("=QQ", 0, 1), struct.pack("=QQ", 1, 1)


class _Line:
    def __init__(self, file: int) -> None:
        self._file = file

    def get(self) -> bool:
        return fcntl.ioctl(self._file, _GET_VALUES, _LOW) != _LOW

    def set(self, level: float) -> None:
        fcntl.ioctl(self._file, _SET_VALUES, _HIGH if level else _LOW)

    def close(self) -> None:
        os.close(self._file)


class _Events:
    def __init__(self, file: int) -> None:
        self._file = file
        os.set_blocking(file, False)

    def read(self) -> tuple[bytes, float]:
        now = time.monotonic()
        try:
            return os.read(self._file, 48 * _LONGEST_QUEUE), now
        except BlockingIOError:
            return b"", now

    def close(self) -> None:
        os.close(self._file)


class _SoftwarePwm:
    """lgpio is called directly, since gpiozero would cut the duty to whole percent."""

    def __init__(self, chip: int, pin: int, frequency_hz: float) -> None:
        import lgpio

        self._lgpio, self._pin, self._frequency_hz = lgpio, pin, frequency_hz
        self._duty = 0.0
        self._handle = None
        try:
            self._handle = lgpio.gpiochip_open(chip)
            lgpio.gpio_claim_output(self._handle, pin, 0)
        except lgpio.error as error:
            if self._handle is not None:
                lgpio.gpiochip_close(self._handle)
            raise OSError(errno.EBUSY if "busy" in str(error) else errno.EIO, str(error)) from None

    def get(self) -> bool:
        return self._duty > 0

    def set(self, level: float) -> None:
        if level == self._duty:
            return
        lgpio, handle, pin = self._lgpio, self._handle, self._pin
        try:
            if 0 < level < 1:
                lgpio.tx_pwm(handle, pin, self._frequency_hz, 100 * level)
            else:
                if lgpio.tx_busy(handle, pin, lgpio.TX_PWM):
                    lgpio.tx_pwm(handle, pin, 0, 0)
                lgpio.gpio_write(handle, pin, int(level))
        except lgpio.error as error:
            raise OSError(errno.EIO, str(error)) from None
        self._duty = level

    def close(self) -> None:
        self._lgpio.gpiochip_close(self._handle)


class KernelChip:
    pwm_folder = Path("/sys/class/pwm")

    def __init__(self, path: Path, label: str) -> None:
        self._path = path
        self.name = f"{path} ({label})"

    def output(self, pin: int, level: bool) -> Line:
        return _Line(self._request([pin], _OUTPUT, level))

    def input(self, pin: int, pull: Pull) -> Line:
        return _Line(self._request([pin], _INPUT | _BIAS[pull]))

    def software_pwm(self, pin: int, frequency_hz: float) -> Line:
        return _SoftwarePwm(int(self._path.name.removeprefix("gpiochip")), pin, frequency_hz)

    def edges(self, a_pin: int, b_pin: int, pull: Pull) -> Events:
        return _Events(self._request([a_pin, b_pin], _INPUT | _BOTH_EDGES | _BIAS[pull]))

    def kernel_steps(self, a_pin: int, b_pin: int) -> Events:
        for name in Path("/sys/class/input").glob("event*/device/name"):
            if name.read_text().strip() == f"rotary@{a_pin:x}":
                try:
                    return _Events(os.open(f"/dev/input/{name.parts[-3]}", os.O_RDONLY))
                except PermissionError:
                    raise DeviceFault(
                        "no_permission",
                        f"There is no permission to read /dev/input/{name.parts[-3]}.",
                        "Run `sudo usermod -aG input $USER`, and log in again.",
                    ) from None
        raise DeviceFault(
            "no_overlay",
            f"The kernel has no decoder on GPIO{a_pin}.",
            f"Add `dtoverlay=rotary-encoder,pin_a={a_pin},pin_b={b_pin},relative_axis=1,"
            "steps-per-period=4` to /boot/firmware/config.txt, and reboot.",
        )

    def _request(self, pins: list[int], flags: int, level: bool | None = None) -> int:
        offsets = pins + [0] * (64 - len(pins))
        attribute = (0, 0, 0, 0) if level is None else (1, _OUTPUT_VALUES, level, 1)
        queue = _LONGEST_QUEUE if flags & _BOTH_EDGES else 0
        request = bytearray(_REQUEST.pack(*offsets, b"hil", flags, *attribute, len(pins), queue, 0))
        with self._path.open("rb", buffering=0) as chip:
            fcntl.ioctl(chip, _GET_LINE, request)
        return int(_REQUEST.unpack(request)[-1])


def find_chip(label: str | None, folder: Path = Path("/dev")) -> KernelChip:
    """By label, since the number of the header's chip has changed between kernels."""
    wanted = HEADER_LABELS if label is None else (label,)
    seen = []
    refused = None
    for path in sorted(folder.glob("gpiochip*")):
        try:
            with path.open("rb", buffering=0) as chip, suppress(OSError):
                info = fcntl.ioctl(chip, _CHIP_INFO, bytes(68))
                seen.append(info[32:64].partition(b"\0")[0].decode())
                if seen[-1] in wanted:
                    return KernelChip(path.resolve(), seen[-1])
        except OSError as error:
            refused = pin_fault(str(path), error)
    raise refused or DeviceFault(
        "no_gpio",
        f"There is no GPIO chip labelled {' or '.join(wanted)} "
        f"(found: {', '.join(seen) or 'none'}).",
        "Run this on a Raspberry Pi 4 or 5, name the label with `chip`, or add --emulate.",
    )
