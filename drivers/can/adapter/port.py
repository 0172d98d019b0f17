"""One open python-can bus, with its interfaces' many ways to fail reduced to a few."""

from __future__ import annotations

import errno
import re
import socket
import time
from contextlib import suppress
from typing import Any

import can
import serial

from hil.drivers.can.adapter.slcan import SlcanFilter
from hil.drivers.can.frames import BITRATE_SWITCH, EXTENDED, FD, ID_MASK, REMOTE, Frame
from hil.errors import suggest

WAIT_S = 0.02
_STATE_PERIOD_S = 0.1
_GONE = (errno.ENODEV, errno.ENETDOWN, errno.ENXIO, errno.EIO, errno.EBADF, errno.EPIPE)
_BUS_OFF = re.compile(r"bus[-_ ]?off", re.IGNORECASE)
# From linux/can/error.h: classes of error in the identifier, and the controller's in data[1].
_ERROR_CONTROLLER, _ERROR_BUS_OFF = 0x04, 0x40
_CONTROLLER_STATES = {0x30: "passive", 0x0C: "warning", 0x40: "active"}


class PortLost(Exception):
    """Its arguments are those of a DeviceLost."""


class Port:
    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self.error_frames = 0
        self._name = name
        self._garbage = 0
        self._state: str | None = None
        self._state_due = 0.0
        self._interface = arguments["interface"]
        self._bus: Any = self._open(arguments)
        self._slcan: SlcanFilter | None = None
        if self._interface == "slcan":
            self._slcan = SlcanFilter(self._bus.serialPortOrig, WAIT_S, WAIT_S)
            self._bus.serialPortOrig = self._slcan
        elif self._interface == "socketcan":
            # Frames in the kernel cannot be recalled. Its smallest buffer holds a handful.
            self._bus.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 0)

    @property
    def state(self) -> str | None:
        return self._slcan.state if self._slcan else self._state

    @property
    def garbage(self) -> int:
        return self._garbage + (self._slcan.garbage if self._slcan else 0)

    @property
    def has_room(self) -> bool:
        return self._slcan is None or self._slcan.has_room

    @property
    def may_send(self) -> bool:
        return self._slcan is None or self._slcan.has_room or self._slcan.may_probe

    @property
    def refusing(self) -> bool:
        return self._slcan is not None and self._slcan.refusing

    def send(self, frame: Frame) -> bool:
        """False if the interface has no room for it."""
        ident, data = frame
        message = can.Message(
            arbitration_id=ident & ID_MASK,
            is_extended_id=bool(ident & EXTENDED),
            is_remote_frame=bool(ident & REMOTE),
            is_fd=bool(ident & FD),
            bitrate_switch=bool(ident & BITRATE_SWITCH),
            dlc=len(data),
            data=data,
        )
        try:
            self._bus.send(message, WAIT_S)
        except Exception as error:
            self._raise_if_lost(error)
            if ident & FD and getattr(error, "error_code", None) == errno.EINVAL:
                raise PortLost(
                    "no_can_fd",
                    f"CAN bus {self._name} does not carry CAN FD.",
                    "Use a CAN FD adapter, and set its link up with `fd on`.",
                ) from None
            return False
        return True

    def receive(self) -> Frame | None:
        """Waits a moment. Garbage is counted, and reception goes on."""
        message = None
        try:
            message = self._bus.recv(WAIT_S)
        except Exception as error:
            self._raise_if_lost(error)
            self._garbage += 1
            time.sleep(0.001)
        if message is not None and message.is_error_frame:
            self._note_error(message)
            message = None
        self._check_state()
        if message is None or message.is_remote_frame:
            return None
        ident = message.arbitration_id & ID_MASK | (EXTENDED if message.is_extended_id else 0)
        return ident, bytes(message.data[:64])

    def purge(self) -> None:
        """Drop what the interface has queued, where it can."""
        with suppress(Exception):
            if self._slcan:
                self._slcan.reset_output_buffer()
                # slcan has no command to empty the adapter's queue, but closing resets its chip.
                self._bus.close()
                self._bus.open()
            else:
                self._bus.flush_tx_buffer()

    def close(self) -> None:
        with suppress(Exception):
            self._bus.shutdown()
        if self._slcan:
            # On an unplugged port, shutdown raises before it gets this far.
            with suppress(Exception):
                self._slcan.close()

    def _open(self, arguments: dict[str, Any]) -> Any:
        if self._interface not in can.VALID_INTERFACES:
            raise PortLost(
                "no_adapter",
                f'python-can has no interface "{self._interface}".',
                suggest(self._interface, sorted(can.VALID_INTERFACES), "Interfaces"),
            )
        if self._interface == "slcan":
            # Its default of 2 s would also hold up the supervisor's stop.
            arguments = {"sleep_after_open": 0} | arguments
        try:
            return can.Bus(**arguments)
        except Exception as error:
            raise PortLost(
                "no_adapter",
                f"CAN bus {self._name} does not open: {_reason(error)}.",
                self._remedy(),
            ) from None

    def _remedy(self) -> str:
        if self._interface == "socketcan":
            return (
                "See that `ip link` lists it, then: "
                f"sudo ip link set {self._name} up type can bitrate RATE."
            )
        return "Check the adapter's cable, the profile's bus, and your right to use the device."

    def _note_error(self, message: can.Message) -> None:
        self.error_frames += 1
        if not self._interface.startswith("socketcan"):
            return
        if message.arbitration_id & _ERROR_BUS_OFF:
            self._state = "off"
        elif message.arbitration_id & _ERROR_CONTROLLER and len(message.data) > 1:
            states = (name for bits, name in _CONTROLLER_STATES.items() if message.data[1] & bits)
            self._state = next(states, self._state)

    def _check_state(self) -> None:
        if (now := time.monotonic()) > self._state_due:
            self._state_due = now + _STATE_PERIOD_S
            # ACTIVE proves nothing: it is what an interface says when it does not know.
            with suppress(Exception):
                if self._bus.state is can.BusState.ERROR:
                    self._state = "off"
        if self.state == "off":
            raise self._bus_off()

    def _bus_off(self) -> PortLost:
        restart = f" Then: sudo ip link set {self._name} type can restart."
        return PortLost(
            "bus_off",
            f"The adapter on CAN bus {self._name} has gone bus-off after too many errors.",
            "Look for a wrong bit rate, swapped or shorted wires, or a missing terminator."
            + (restart if self._interface == "socketcan" else ""),
        )

    def _raise_if_lost(self, error: Exception) -> None:
        if _BUS_OFF.search(str(error)):
            raise self._bus_off() from None
        cause = error.__cause__ or error
        if isinstance(cause, serial.SerialTimeoutException | BlockingIOError):
            return
        # The port of an slcan adapter fails with OSError, SerialException or termios.error.
        if (
            (self._slcan and isinstance(error, can.CanOperationError))
            or isinstance(cause, serial.SerialException | ConnectionError)
            or getattr(cause, "errno", getattr(cause, "error_code", None)) in _GONE
        ):
            raise PortLost(
                "adapter_lost", f"CAN bus {self._name} is gone: {_reason(error)}.", self._remedy()
            ) from None


def _reason(error: Exception) -> str:
    return str(error.__cause__ or error).rstrip(".") or type(error).__name__
