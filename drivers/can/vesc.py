"""A VESC. It has no enabled state: any set point drives, also after its timeout has run out."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from hil.device import MOTOR_READS, MOTOR_WRITES, Stop, Usage
from hil.drivers.can.codecs import vesc as codec
from hil.drivers.can.config import CanConfig
from hil.drivers.can.frames import EXTENDED, Frame, unwrap_32
from hil.drivers.can.link import Handler
from hil.drivers.can.node import CanNode
from hil.drivers.contract import DeviceFault, Finding

if TYPE_CHECKING:
    from hil.drivers.emulation.bench import Emulator

_COMMANDS = {
    "duty": codec.SET_DUTY,
    "target_current": codec.SET_CURRENT,
    "torque": codec.SET_CURRENT,
    "target_velocity": codec.SET_RPM,
}
_STATUS_OF = {"position": 5, "velocity": 1, "current": 1, "supply_voltage": 5, "temperature": 4}
_FAULT_PERIOD_S = 0.05
_REPLY_S = 0.5


class VescConfig(CanConfig):
    make: ClassVar[str] = "VESC"

    node_id: int = Field(ge=0, le=254)
    """The VESC ID, from App Settings in VESC Tool."""
    pole_pairs: PositiveInt
    """Half the number of the motor's poles."""
    timeout_ms: PositiveInt
    """The timeout that is set on the drive, under App Settings. It comes as 1000."""
    feedback_ms: PositiveFloat = 20
    """How often the drive is set to send its status messages."""
    torque_constant: PositiveFloat | None = None
    """In N m/A. The `torque` channel needs it."""
    brake_current: PositiveFloat | None = None
    """In A. With it, the drive can stop by `brake`."""
    host_id: int = Field(254, ge=0, le=254)
    """An ID that no VESC on the bus has, for the drive to send its answers to."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if self.host_id == self.node_id:
            raise ValueError(f"host_id is {self.host_id} too.\nSet it to an ID that is free.")
        return self

    def reads(self) -> Mapping[str, str]:
        return MOTOR_READS | {"supply_voltage": "V", "temperature": "°C"}

    def writes(self) -> Mapping[str, str]:
        return {channel: MOTOR_WRITES[channel] for channel in _COMMANDS}

    def stops(self) -> tuple[Stop, ...]:
        return ("coast", "brake") if self.brake_current else ("coast",)

    def timeout_s(self) -> float:
        return self.timeout_ms / 1e3

    def feedback_s(self) -> float:
        return self.feedback_ms / 1e3

    def refusal(self, usage: Usage) -> str | None:
        if "torque" in usage.writes and self.torque_constant is None:
            return "a VESC takes a current, not a torque.\nAdd torque_constant, in N m/A."
        return super().refusal(usage)

    def traffic(self, usage: Usage) -> Iterable[tuple[Frame, float]]:
        full = EXTENDED, bytes(8)
        yield from [(full, self.feedback_s())] * len({1, *map(_STATUS_OF.get, usage.reads)})
        yield from [(full, max(_FAULT_PERIOD_S, usage.tick_s))] * 2
        if usage.writes:
            yield (EXTENDED, bytes(4)), usage.tick_s


class Vesc(CanNode[VescConfig]):
    """A VESC motor controller: duty, current or speed."""

    Config = VescConfig
    _timeout_remedy = "In VESC Tool, set App Settings > General > Timeout, and timeout_ms to match."

    def __init__(self, config: VescConfig, usage: Usage, shared: dict[Any, Any]) -> None:
        super().__init__(config, usage, shared)
        self._erpm_per_rad_s = config.pole_pairs * 60 / math.tau
        self._rad_per_step = math.tau / (codec.STEPS_PER_ELECTRICAL_TURN * config.pole_pairs)
        self._command = _COMMANDS[self._channel or "duty"]
        self._scale = {
            "torque": 1 / (config.torque_constant or 1),
            "target_velocity": self._erpm_per_rad_s,
        }.get(self._channel or "", 1.0)
        self._steps = 0
        self._fault_due = 0.0
        self._buffer = bytearray(1024)
        self._answers: dict[bytes, bytes] = {}
        self._read_back_ms: int | None = None
        # The pieces of a long answer do not say whom they are from, so drives are asked in turn.
        self._talking: set[int] = shared.setdefault(("vesc", config.bus.name), set())

    @classmethod
    def emulator(cls) -> type[Emulator[Any]]:
        from hil.drivers.can.emulators.vesc import VescEmulator

        return VescEmulator

    def rest(self, now: float) -> None:
        if now >= self._fault_due:
            self.link.stream(self._owner, now + self._timeout_s, [self._fault_question(now)])

    def _handlers(self) -> Mapping[int, Handler]:
        node, host = self.config.node_id, self.config.host_id
        return {
            codec.ident(node, codec.STATUS_1): self._on_status_1,
            codec.ident(node, codec.STATUS_4): self._on_status_4,
            codec.ident(node, codec.STATUS_5): self._on_status_5,
            codec.ident(host, codec.SHORT_BUFFER): self._on_short_answer,
            codec.ident(host, codec.FILL_BUFFER): lambda d, _: codec.fill(self._buffer, d, 1),
            codec.ident(host, codec.FILL_BUFFER_LONG): lambda d, _: codec.fill(self._buffer, d, 2),
            codec.ident(host, codec.PROCESS_BUFFER): self._on_long_answer,
        }

    def _idents(self) -> Iterable[int]:
        return (codec.ident(self.config.node_id, command) for command in range(64))

    def _stop_frames(self, stop: Stop) -> Sequence[Frame]:
        node, brake = self.config.node_id, self.config.brake_current
        if stop == "brake" and brake:
            return [codec.set_point(node, codec.SET_BRAKE_CURRENT, brake)]
        return [codec.set_point(node, codec.SET_CURRENT, 0)]

    def _start(self) -> Iterator[None]:
        self._steps = 0
        yield from self._first_answer(lambda: any(self.stamps))
        if not (yield from self._until(lambda: not self._unsampled())):
            channel = self._unsampled()[0]
            raise DeviceFault(
                "no_feedback",
                f"{self._title} does not send Status {_STATUS_OF[channel]}, which has {channel}.",
                "Turn it on in VESC Tool, under App Settings > General > CAN Messages.",
            )
        if self._channel:
            yield from self._until(lambda: not self._talking, 8 * _REPLY_S)
            self._talking.add(self._owner)
            try:
                settings = yield from self._inquire(codec.GET_SETTINGS)
            finally:
                self._talking.discard(self._owner)
            self._read_back_ms = codec.timeout_ms(settings or b"", self.config.node_id)

    def _enable(self) -> Iterator[None]:
        if (finding := self._timeout_finding()).level == "fail":
            raise DeviceFault("no_timeout", finding.message, finding.remedy)
        if self._fault_code():
            yield from self._inquire(codec.GET_FAULT)
        if self._fault_code():
            raise DeviceFault(*self._error())

    def _set_point(self, now: float, values: Sequence[float]) -> Sequence[Frame]:
        frame = codec.set_point(self.config.node_id, self._command, values[0] * self._scale)
        return (frame,) if now < self._fault_due else (frame, self._fault_question(now))

    def _timed_out(self) -> Generator[None, None, bool | None]:
        answer = yield from self._inquire(codec.GET_TIMED_OUT)
        return bool(answer[5] & 1) if answer and len(answer) > 5 else None

    def _timeout_finding(self) -> Finding:
        name, found, stated = self.usage.name, self._read_back_ms, self.config.timeout_ms
        if found is None:
            return super()._timeout_finding()
        if found == stated:
            return Finding("ok", name, f"The timeout of {found} ms was read back.")
        has = f"a timeout of {found} ms" if found else "its timeout turned off"
        message = f"{self._title} has {has}, and the profile says {stated} ms."
        return Finding("fail", name, message, self._timeout_remedy)

    def _inquire(self, packet: bytes) -> Generator[None, None, bytes | None]:
        self._answers.pop(packet, None)
        self.link.command(self._owner, [self._question(packet)])
        yield from self._until(lambda: packet in self._answers, _REPLY_S)
        return self._answers.get(packet)

    def _question(self, packet: bytes) -> Frame:
        return codec.question(self.config.node_id, self.config.host_id, packet)

    def _fault_question(self, now: float) -> Frame:
        """No status message has the fault code."""
        self._fault_due = now + _FAULT_PERIOD_S
        return self._question(codec.GET_FAULT)

    def _fault_code(self) -> int:
        return int.from_bytes(self._answers.get(codec.GET_FAULT, b"")[5:])

    def _error(self) -> tuple[str, str, str]:
        return (
            "drive_error",
            f"{self._title} reports {codec.name_fault(self._fault_code())}.",
            "The command `faults` in VESC Tool's terminal tells more.",
        )

    def _on_status_1(self, data: bytes, stamp: float) -> None:
        if len(data) == 8:
            erpm, self.values[2], _ = codec.status_1(data)
            self.values[1] = erpm / self._erpm_per_rad_s
            self.stamps[1] = self.stamps[2] = self._quiet_since = stamp

    def _on_status_4(self, data: bytes, stamp: float) -> None:
        if len(data) == 8:
            self.values[4] = codec.status_4(data)[0]
            self.stamps[4] = self._quiet_since = stamp

    def _on_status_5(self, data: bytes, stamp: float) -> None:
        if len(data) >= 6:
            steps, self.values[3] = codec.status_5(data)
            self._steps = unwrap_32(steps, self._steps)
            self.values[0] = self._steps * self._rad_per_step
            self.stamps[0] = self.stamps[3] = self._quiet_since = stamp

    def _on_short_answer(self, data: bytes, stamp: float) -> None:
        question = data[2:7]
        if question in (codec.GET_FAULT, codec.GET_TIMED_OUT) and data[0] == self.config.node_id:
            self._answers[question] = data[2:]
            if self._fault_code() and stamp > self._forgiven_until:
                self._trip(*self._error())

    def _on_long_answer(self, data: bytes, stamp: float) -> None:
        ours = len(data) >= 6 and data[0] == self.config.node_id
        if ours and (packet := codec.long_answer(self._buffer, data)):
            self._answers[packet[:1]] = packet
