"""A serial port on which no call waits, and the keys that find it."""

from __future__ import annotations

import fcntl
import json
import os
import socket
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from hil.device import DeviceConfig
from hil.drivers.child import end_child, start_child
from hil.drivers.contract import DeviceFault, DeviceLost

BITS_PER_BYTE = 10
_PATIENCE_S = 20.0
_CHUNK = 4096
_MOST_CHUNKS = 32


def _quoted(value: Any) -> Any:
    # Turning the number back into text would lose its leading zeros, or read 12E4 as 120000.
    if isinstance(value, int | float):
        raise ValueError("this reads as a number, but it is a name.\nPut it in quotes.")
    return value


Name = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$"), BeforeValidator(_quoted)]


class PortConfig(DeviceConfig):
    port: Name | None = None
    """The port's path, such as /dev/ttyACM0, or a name under /dev/serial/by-id."""
    usb_serial: Name | None = None
    """The USB serial number. It finds the port wherever it is plugged in, or checks `port`."""
    baud: int = Field(1_000_000, ge=9600, le=12_000_000)
    """Bits per second, the same as in the firmware."""
    boot_ms: float = Field(4000, gt=0)
    """How long to wait for a first answer. Many boards restart when their port is opened."""

    @model_validator(mode="after")
    def _findable(self) -> Self:
        if self.port is None and self.usb_serial is None:
            raise ValueError("there is no port.\nAdd port (such as /dev/ttyACM0) or usb_serial.")
        return self

    @property
    def link(self) -> str:
        return f"{self.port or f'the USB port {self.usb_serial}'} at {self.baud} baud"

    def resources(self) -> tuple[str, ...]:
        by_path = (os.path.realpath(self.port),) if self.port else ()
        return by_path or (f"the USB port {self.usb_serial}",)


class Port:
    """pyserial sets the port up, in a helper process; its own read and write can spin or wait."""

    def __init__(self, config: PortConfig) -> None:
        self.path = config.port or ""
        self._config = config
        self._file: FileIO | None = None
        self._opener: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._requests = 0

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def fileno(self) -> int:
        assert self._file is not None
        return self._file.fileno()

    def prepare(self) -> None:
        if self._opener is None:
            link = self._start_opener()
            link.settimeout(_PATIENCE_S)
            with suppress(OSError):
                link.recv(1)
            link.setblocking(False)

    def open(self) -> Iterator[None]:
        self.close()
        if self._opener is None or self._opener[0].poll() is not None:
            self.release()
            self._start_opener().setblocking(False)
        self._requests += 1
        keys = {key: getattr(self._config, key) for key in ("port", "usb_serial", "baud")}
        self._ask(keys | {"number": self._requests})
        deadline = time.monotonic() + _PATIENCE_S
        while not self._take_answer():
            if time.monotonic() > deadline:
                what = f"Opening {self._config.link} does not finish."
                raise DeviceFault("no_port", what, "Unplug the device, and plug it in again.")
            yield

    def read(self) -> bytes:
        """All that has arrived."""
        if self._file is None:
            raise self._lost()
        data = b""
        try:
            for _ in range(_MOST_CHUNKS):
                if not self._has_input() or (chunk := self._file.read(_CHUNK)) is None:
                    break
                if not chunk:
                    raise self._lost()
                data += chunk
        except OSError:
            raise self._lost() from None
        return data

    def write(self, data: bytes) -> bool:
        """Whether the port took all of it. It never raises: `read` reports a port that is gone."""
        try:
            return self._file is not None and self._file.write(data) == len(data)
        except OSError:
            return False

    def queued(self) -> int:
        """How many bytes have been written and have not left yet."""
        try:
            return self._count(termios.TIOCOUTQ)
        except OSError:
            return 0

    def purge(self) -> None:
        """Drop what has been written and has not left yet."""
        if self._file is not None:
            with suppress(termios.error):
                termios.tcflush(self._file, termios.TCOFLUSH)

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
            self._file = None
        self._ask(None)

    def release(self) -> None:
        self.close()
        if self._opener is not None:
            process, link = self._opener
            self._opener = None
            link.close()
            end_child(process)

    def _count(self, request: int) -> int:
        count = fcntl.ioctl(self._file, request, bytes(4)) if self._file else b""
        return int.from_bytes(count, sys.byteorder)

    def _has_input(self) -> bool:
        # Reading or polling an empty tty waits for the kernel's worker to pass on what is under
        # way. That worker has no priority, so on a busy machine the wait is milliseconds long.
        return self._count(termios.FIONREAD) > 0

    def _lost(self) -> DeviceLost:
        return DeviceLost(
            "unplugged",
            f"The serial port {self.path} has gone.",
            "Check the USB cable and the board's power; a motor's noise can also drop the link.",
        )

    def _start_opener(self) -> socket.socket:
        process, connection = start_child("hil.drivers.serial.opener")
        with connection:
            link = socket.socket(fileno=os.dup(connection.fileno()))
        self._opener = process, link
        return link

    def _ask(self, request: object) -> None:
        if self._opener is not None:
            with suppress(OSError):
                self._opener[1].send(json.dumps(request).encode() + b"\n")

    def _take_answer(self) -> bool:
        assert self._opener is not None
        try:
            text, lent, _, _ = socket.recv_fds(self._opener[1], 1 << 16, 1)
        except BlockingIOError:
            return False
        except OSError:
            text, lent = b"", []
        if not text:
            what = "The process that opens the serial port has ended."
            raise DeviceFault("no_port", what, "Try again; its own message, if any, is above.")
        # A read ends with the answer that carries a descriptor. Earlier ones were given up on.
        answer = json.loads(text.splitlines()[-1] or "{}")
        if answer.get("number") != self._requests:
            for descriptor in lent:
                os.close(descriptor)
            return False
        if "fault" in answer:
            raise DeviceFault(*answer["fault"])
        os.set_inheritable(lent[0], False)
        self.path, self._file = answer["path"], FileIO(lent[0], "r+")
        return True
