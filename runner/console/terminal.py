"""The console for a terminal: full screen, or a line at a time when it is fed from a pipe."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import (
    CompletionsMenu,
    Dimension,
    Float,
    FloatContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    VSplit,
    Window,
)
from prompt_toolkit.widgets import HorizontalLine, TextArea

from hil.errors import InputError
from hil.runner.bus.client import Client
from hil.runner.console import lines, screen
from hil.runner.console.screen import Line

_KEYS = " Ctrl-C: E-STOP   Tab: complete   PgUp/PgDn: scroll   help   Ctrl-D: leave "
_EVENT_LINES = 6
_STOPS = ("estop", "disarm", "stop")


def attach(client: Client) -> bool:
    """Operate a run until it ends or the user leaves. False after a fault or a refusal."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        try:
            return run_lines(client, sys.stdin)
        except (ConnectionError, TimeoutError) as error:
            print(error, file=sys.stderr)
            return False
    Terminal(client).application.run()
    if client.connected:
        print(f"You have left the run, and it goes on, {client.status['state']}.")
        return True
    last = (client.events or [{}])[-1]
    if last.get("kind") != "end":
        print("The connection was lost. The run may still be going on.", file=sys.stderr)
        return False
    fault = client.status["fault"]
    print(screen.printable(f"The run has ended{f' with a fault: {fault}' if fault else '.'}"))
    return not fault


def run_lines(client: Client, source: Iterable[str]) -> bool:
    """Show the run, then send each line. After a refusal only commands that stop it are sent."""
    with contextlib.suppress(TimeoutError):
        client.wait_for(lambda: client.deltas, 0.5)
    shown = screen.heading(client) + screen.signals(client) + screen.parameters(client)
    print(screen.plain(shown), flush=True)
    sound = True
    for line in source:
        line = line.strip().removeprefix("\ufeff")
        if not line or line.startswith("#"):
            continue
        try:
            message = lines.parse_line(line)
            if not sound and message["type"] not in _STOPS:
                raise InputError("not sent, since an earlier line was refused.")
            print(f"{line}: applied at tick {client.send(message.pop('type'), **message)}")
        except InputError as error:
            print(screen.printable(f"{line}: {error}"), file=sys.stderr)
            sound = False
        sys.stdout.flush()
    return sound


class Terminal(Completer):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._answer: list[Line] = []
        self._unconfirmed: dict[str, Any] | None = None
        self._scroll = 0
        self._seq, self._seq_at = 0, time.monotonic()
        prompt = TextArea(
            prompt="> ",
            multiline=False,
            completer=self,
            complete_while_typing=False,
            accept_handler=self._accept,
        )
        body = HSplit(
            [
                _pane(lambda: screen.heading(client, self._lost()), snug=True),
                HorizontalLine(),
                VSplit(
                    [
                        _pane(lambda: self._scrolled(screen.signals(client)), weight=3),
                        _pane(lambda: self._scrolled(screen.parameters(client)), weight=2),
                    ],
                    padding=2,
                ),
                HorizontalLine(),
                _pane(lambda: [*map(screen.event_line, client.events[-_EVENT_LINES:])], snug=True),
                _pane(lambda: self._answer, snug=True, wrap=True),
                prompt,
                _pane(lambda: [[("reverse", _KEYS)]], snug=True),
            ]
        )
        menu = Float(CompletionsMenu(max_height=8), xcursor=True, ycursor=True)
        self.application: Application[None] = Application(
            Layout(FloatContainer(body, [menu]), prompt),
            key_bindings=self._keys(),
            full_screen=True,
            refresh_interval=0.2,
            before_render=self._leave_if_ended,
        )

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        before, _space, word = document.text_before_cursor.rpartition(" ")
        for name in lines.completions(before.split(), self._client.hello, self._client.status):
            if name.lstrip('"').startswith(word.lstrip('"')):
                yield Completion(name, -len(word))

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()

        @keys.add("c-c", eager=True)
        def _estop(event: KeyPressEvent) -> None:
            self._unconfirmed = None
            event.current_buffer.reset()
            self._send({"type": "estop"})

        @keys.add("c-d")
        def _leave(_: KeyPressEvent) -> None:
            self._exit()

        @keys.add("pageup")
        @keys.add("pagedown")
        def _page(event: KeyPressEvent) -> None:
            self._scroll += 8 if event.key_sequence[0].key == "pagedown" else -8
            longest = max(len(self._client.values), len(self._client.params))
            self._scroll = max(0, min(self._scroll, longest - 1))

        return keys

    def _scrolled(self, shown: list[Line]) -> list[Line]:
        return shown[min(self._scroll, max(0, len(shown) - 8)) :]

    def _lost(self) -> bool:
        """Deltas come even while paused, so silence means a dead link."""
        deltas = self._client.deltas
        if deltas and deltas[-1]["seq"] != self._seq:
            self._seq, self._seq_at = deltas[-1]["seq"], time.monotonic()
        silent = time.monotonic() - self._seq_at > 1.5 + 2 / self._client.hello["hz"]
        return silent or not self._client.connected

    def _leave_if_ended(self, _: object) -> None:
        if not self._client.connected:
            self._exit()

    def _exit(self) -> None:
        if self.application.is_running and not self.application.is_done:
            self.application.exit()

    def _accept(self, buffer: Buffer) -> bool:
        line = buffer.text.strip()
        unconfirmed, self._unconfirmed = self._unconfirmed, None
        if unconfirmed and line in ("y", "yes"):
            self._send(unconfirmed)
        elif unconfirmed and line not in _STOPS:
            self._say("", "Not sent.")
        elif line in ("quit", "exit"):
            self._exit()
        elif line in ("help", "?"):
            self._say("", "  |  ".join(lines.usage()))
        elif line:
            self._command(line)
        return False

    def _command(self, line: str) -> None:
        try:
            message = lines.parse_line(line)
        except InputError as error:
            self._say("fg:ansired", str(error))
            return
        if message["type"] in lines.ASK_FIRST:
            self._unconfirmed = message
            self._say("fg:ansiyellow bold", f"{line}: are you sure? Type y, then Enter.")
        else:
            self._send(message)

    def _send(self, message: dict[str, Any]) -> None:
        def answered(answer: Future[int]) -> None:
            if error := answer.exception():
                self._say("fg:ansired", f"{kind}: {error}")
            else:
                self._say("fg:ansigreen", f"{kind}: applied at tick {answer.result()}")

        kind = message.pop("type")
        self._say("", f"{kind}: sent")
        try:
            self._client.submit(kind, **message).add_done_callback(answered)
        except ConnectionError as error:
            self._say(screen.ALARM, f"{kind} was not sent: {error}")

    def _say(self, style: str, text: str) -> None:
        self._answer = [[(style, text)]]
        self.application.invalidate()


def _pane(
    content: Callable[[], list[Line]], snug: bool = False, wrap: bool = False, weight: int = 1
) -> Window:
    def fragments() -> StyleAndTextTuples:
        text: StyleAndTextTuples = []
        for line in content():
            text += [*((style, screen.printable(part)) for style, part in line), ("", "\n")]
        return text[:-1]

    return Window(
        FormattedTextControl(fragments),
        width=Dimension(weight=weight, preferred=0),
        height=None if snug else Dimension(preferred=0),
        dont_extend_height=snug,
        wrap_lines=wrap,
    )
