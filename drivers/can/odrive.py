"""An ODrive axis.

Any frame to an axis may feed its watchdog, so outside `write` it is never asked for anything: the
samples are those that it sends by itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from hil.device import MOTOR_READS, MOTOR_WRITES, Stop, Usage
from hil.drivers.can.codecs import odrive as codec
from hil.drivers.can.config import CanConfig
from hil.drivers.can.frames import Frame
from hil.drivers.can.link import Handler
from hil.drivers.can.node import CanNode
from hil.drivers.contract import DeviceFault

if TYPE_CHECKING:
    from hil.drivers.emulation.bench import Emulator

HEARTBEAT_S = 0.1
_MODES: dict[str, tuple[int, Callable[[int, float], Frame], float]] = {
    "torque": (codec.TORQUE_CONTROL, codec.input_torque, 1.0),
    "target_velocity": (codec.VELOCITY_CONTROL, codec.input_velocity, 1 / math.tau),
    "target_position": (codec.POSITION_CONTROL, codec.input_position, 1 / math.tau),
}
_NOT_HEARD = codec.Heartbeat(0, 0, "")


def _family(version: Any) -> str:
    return ".".join(str(version).split(".")[:2])


class ODriveConfig(CanConfig):
    make: ClassVar[str] = "ODrive"

    node_id: int = Field(ge=0, le=62)
    """The axis's `config.can.node_id`."""
    firmware: Annotated[Literal["0.5", "0.6"], BeforeValidator(_family)]
    """The firmware family, 0.5 or 0.6. Their error codes differ."""
    timeout_ms: PositiveFloat
    """The watchdog that you have set and enabled on the drive. It is off as the drive comes."""
    feedback_ms: PositiveFloat = 10
    """How often the drive is set to send its encoder estimates."""

    def reads(self) -> Mapping[str, str]:
        return MOTOR_READS

    def writes(self) -> Mapping[str, str]:
        return {channel: MOTOR_WRITES[channel] for channel in _MODES}

    def timeout_s(self) -> float:
        return self.timeout_ms / 1e3

    def feedback_s(self) -> float:
        return self.feedback_ms / 1e3

    def traffic(self, usage: Usage) -> Iterable[tuple[Frame, float]]:
        full = 0, bytes(8)
        yield from [(full, HEARTBEAT_S), (full, self.feedback_s())]
        if usage.writes:
            yield full, usage.tick_s
        if "current" in usage.reads:
            period_s = max(self.feedback_s(), usage.tick_s)
            yield from [(codec.request(0, codec.IQ), period_s), (full, period_s)]


class ODrive(CanNode[ODriveConfig]):
    """An ODrive axis over CANSimple, firmware 0.5 or 0.6."""

    Config = ODriveConfig
    _timeout_remedy = (
        "In odrivetool, set the axis's config.watchdog_timeout to timeout_ms, in seconds, "
        "set config.enable_watchdog, and save the configuration."
    )

    def __init__(self, config: ODriveConfig, usage: Usage, shared: dict[Any, Any]) -> None:
        super().__init__(config, usage, shared)
        self._node = config.node_id
        self._control, self._encode, self._scale = _MODES[self._channel or "torque"]
        self._watchdog = codec.WATCHDOG[config.firmware]
        self._beat = _NOT_HEARD
        self._beats = 0
        self._enabling = False
        self._wants_current = "current" in usage.reads
        self._current_heard = self._current_due = 0.0

    @classmethod
    def emulator(cls) -> type[Emulator[Any]]:
        from hil.drivers.can.emulators.odrive import ODriveEmulator

        return ODriveEmulator

    def make_safe(self, stop: Stop) -> None:
        if self._driving or self._enabling:
            self._beat = _NOT_HEARD
        self._enabling = False
        super().make_safe(stop)

    def _handlers(self) -> Mapping[int, Handler]:
        return {
            codec.ident(self._node, codec.HEARTBEAT): self._on_heartbeat,
            codec.ident(self._node, codec.ESTIMATES): self._on_estimates,
            codec.ident(self._node, codec.IQ): self._on_current,
        }

    def _idents(self) -> Iterable[int]:
        return (codec.ident(self._node, command) for command in range(1, 32))

    def _stop_frames(self, stop: Stop) -> Sequence[Frame]:
        return [codec.set_state(self._node, codec.IDLE)]

    def _start(self) -> Iterator[None]:
        self._beat, self._enabling = _NOT_HEARD, False
        yield from self._first_answer(lambda: self._beat is not _NOT_HEARD)
        if not (yield from self._until(lambda: self.stamps[0])):
            setting = "encoder_rate_ms" if self.config.firmware == "0.5" else "encoder_msg_rate_ms"
            raise DeviceFault(
                "no_feedback",
                f"{self._title} sends no encoder estimates.",
                f"Set the axis's config.can.{setting}. It needs firmware 0.5.4 or later.",
            )

    def _enable(self) -> Iterator[None]:
        # Otherwise a heartbeat from before the last stop could pass for the answer.
        if not (yield from self._until(lambda: self._beat.state == codec.IDLE)):
            raise DeviceFault(
                "not_idle",
                f"{self._title} does not report that it is idle.",
                "See that its heartbeat is on, and that nothing else commands it.",
            )
        if self._beat.errors & ~self._watchdog and self.link.clock() > self._forgiven_until:
            raise DeviceFault(*self._error())
        node, beats = self._node, self._beats
        zero = self._encode(node, self._zero_output()[0] * self._scale)
        self._enabling = True
        self._forget_error()
        self.link.command(
            self._owner,
            [codec.set_mode(node, self._control), zero, codec.set_state(node, codec.CLOSED_LOOP)],
        )

        def enabled() -> bool:
            return self._beat.state == codec.CLOSED_LOOP and not self._beat.errors

        yield from self._until(
            lambda: enabled() or self._beats > beats + 8,
            each_step=lambda now: self.write(now, *self._zero_output()),
        )
        if self._beat.errors & ~(self._watchdog | 1):
            # Bit 0 is the refusal itself in 0.5, and the drive's start-up in 0.6.
            raise DeviceFault(*self._error())
        if not enabled():
            raise DeviceFault(
                "not_enabled",
                f"{self._title} does not enter closed-loop control: {self._symptoms()}.",
                "Calibrate the axis, and look at dump_errors() in odrivetool.",
            )
        self._enabling = False

    def _set_point(self, now: float, values: Sequence[float]) -> Sequence[Frame]:
        frame = self._encode(self._node, values[0] * self._scale)
        if self._wants_current and now >= self._current_due:
            self._current_due = now + self.config.feedback_s()
            return frame, codec.request(self._node, codec.IQ)
        return (frame,)

    def _forget_error(self) -> None:
        self.link.command(self._owner, [codec.clear_errors(self._node, self.config.firmware)])

    def _timed_out(self) -> Generator[None, None, bool | None]:
        beats = self._beats
        if not (yield from self._until(lambda: self._beats > beats)):
            return None
        return self._beat.state == codec.IDLE and bool(self._beat.errors & self._watchdog)

    def _on_estimates(self, data: bytes, stamp: float) -> None:
        if len(data) == 8:
            turns, turns_per_s = codec.TWO_FLOATS.unpack(data)
            values, stamps = self.values, self.stamps
            values[0], values[1] = turns * math.tau, turns_per_s * math.tau
            stamps[0] = stamps[1] = self._quiet_since = stamp
            if not self._driving and stamp - self._current_heard > 2 * self.config.feedback_s():
                # An idle axis is not asked, and its bridge is off.
                values[2], stamps[2] = 0.0, stamp

    def _on_current(self, data: bytes, stamp: float) -> None:
        if len(data) == 8:
            self.values[2] = codec.TWO_FLOATS.unpack(data)[1]
            self.stamps[2] = self._current_heard = stamp

    def _on_heartbeat(self, data: bytes, stamp: float) -> None:
        if len(data) < 5:
            return
        beat = self._beat = codec.heartbeat(data, self.config.firmware)
        self._beats += 1
        if self._driving:
            if beat.errors or beat.state != codec.CLOSED_LOOP:
                self._trip(*self._error())
        elif not self._enabling:
            if beat.state == codec.CLOSED_LOOP and self._channel:
                # The stop was lost, or the drive has started up in closed loop.
                self.link.stop(self._owner, self._stop_frames("coast"))
            # The watchdog also runs out on an idle axis, since nothing feeds it.
            if beat.errors & ~self._watchdog and stamp > self._forgiven_until:
                self._trip(*self._error())

    def _error(self) -> tuple[str, str, str]:
        if self._beat.errors == self._watchdog:
            return (
                "watchdog",
                f"{self._title} has stopped: WATCHDOG_TIMER_EXPIRED.",
                "Its set points did not arrive in time. Check the bus, and the run's overruns.",
            )
        if not (self._beat.errors or self._beat.detail):
            return (
                "drive_disabled",
                f"{self._title} has left closed-loop control with no error.",
                "It may have restarted: check its supply, and that nothing else commands it.",
            )
        return (
            "drive_error",
            f"{self._title} reports {self._symptoms()}.",
            "dump_errors() in odrivetool tells more. "
            f"The names are those of firmware {self.config.firmware}, as the profile says.",
        )

    def _symptoms(self) -> str:
        beat = self._beat
        names = [*codec.name_errors(beat.errors, self.config.firmware), beat.detail]
        return ", ".join(filter(None, names)) or f"state {beat.state}"
