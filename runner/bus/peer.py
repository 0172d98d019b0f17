"""One client as the server sees it: a queue of its own, so that it holds up nobody."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter, deque
from typing import Literal

from aiohttp import WSCloseCode, web

from hil.runner.bus import limits

_Kind = Literal["message", "delta", "ping", "pong", "close"]
_DELTAS_QUEUED = 4


class Peer:
    def __init__(
        self, origin: str, socket: web.WebSocketResponse, transport: asyncio.Transport, now: float
    ) -> None:
        self.origin = origin
        self.heard_at = now
        self.present = True
        """False while it answers no ping."""
        self.knows_status = True
        self._socket = socket
        self._transport = transport
        self._queue: deque[tuple[_Kind, str]] = deque()
        self._queued = Counter[_Kind]()
        self._backlog = 0
        self._wake = asyncio.Event()
        self._allowance = float(limits.COMMAND_BURST)
        self._allowance_at = now
        self.writer = asyncio.create_task(self._write())

    @property
    def takes_deltas(self) -> bool:
        return self._queued["delta"] < _DELTAS_QUEUED

    def send(self, text: str, kind: _Kind = "message") -> None:
        if self.writer.done():
            return
        if self._backlog > limits.BACKLOG_BYTES:
            self.cut_off()
            return
        self._queue.append((kind, text))
        self._queued[kind] += 1
        self._backlog += len(text)
        self._wake.set()

    def ping(self) -> None:
        if not self._queued["ping"]:
            self.send("", "ping")

    def pong(self, payload: bytes) -> None:
        if not self._queued["pong"]:
            self.send(payload.hex(), "pong")

    def finish(self) -> None:
        """Close once all that is queued has gone out."""
        self.send("", "close")

    def cut_off(self) -> None:
        self.writer.cancel()
        self._transport.abort()

    def may_command(self, now: float) -> bool:
        earned = (now - self._allowance_at) * limits.COMMANDS_PER_S
        self._allowance = min(self._allowance + earned, limits.COMMAND_BURST)
        self._allowance_at = now
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    async def _write(self) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                await self._wake.wait()
                self._wake.clear()
                while self._queue:
                    kind, text = self._queue.popleft()
                    self._queued[kind] -= 1
                    self._backlog -= len(text)
                    if kind == "close":
                        await self._socket.close(code=WSCloseCode.OK)
                        return
                    if kind == "ping":
                        await self._socket.ping()
                    elif kind == "pong":
                        await self._socket.pong(bytes.fromhex(text))
                    else:
                        await self._socket.send_str(text)
