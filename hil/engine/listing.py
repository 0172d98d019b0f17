"""Generated source text, with the block behind each line."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType
from typing import Any

from hil.engine.emit import Emitter
from hil.engine.faults import Blame
from hil.engine.network import Node, Port

# Python's compiler recurses over a chain of additions.
_TERMS_PER_SUM = 50


def tap_variable(port: Port) -> str:
    return f"{(port.node.ahead_of or port.node).ident}_tap{port.number}"


@functools.lru_cache(maxsize=16)
def _compiled(text: str) -> CodeType:
    return compile(text, "<diagram>", "exec")


class Listing:
    """The functions of one variant of the program: the plain one, or the one with taps."""

    def __init__(self, tappable: bool) -> None:
        self.tappable = tappable
        self._blame = Blame()
        self._blame_name = "blame_tapped" if tappable else "blame"
        self._lines: list[str] = []
        self._depth = 0
        self._function = ""

    @property
    def text(self) -> str:
        return "\n".join(self._lines).rstrip() + "\n"

    def add(self, lines: str | Iterable[str], author: Node | None = None) -> None:
        for line in [lines] if isinstance(lines, str) else lines:
            self._lines.append("    " * self._depth + line if line else "")
            self._blame.authors.append(author)

    @contextmanager
    def under(self, heading: str) -> Iterator[None]:
        """Indent what follows below `heading`, if there is one."""
        if not heading:
            yield
            return
        self.add(heading)
        self._depth += 1
        start = len(self._lines)
        yield
        if len(self._lines) == start:
            self.add("pass")
        self._depth -= 1

    @contextmanager
    def function(self, name: str, arguments: Sequence[str], sets: Iterable[str]) -> Iterator[None]:
        self._function = name
        self._blame.results[name] = []
        with self.under(f"def {name}({', '.join(arguments)}):"):
            names = list(dict.fromkeys(sets))
            self.add(f"global {', '.join(names[i : i + 4])}" for i in range(0, len(names), 4))
            yield
        self.add(["", ""])

    @contextmanager
    def blaming(self) -> Iterator[None]:
        with self.under("try:"):
            yield
        with self.under("except Exception:"):
            self.add(f"raise {self._blame_name}.error()")

    def computed(self, node: Node, names: Iterable[str]) -> None:
        """Note that the lines so far have given these variables their values."""
        self._blame.results[self._function].append((len(self._lines), node, tuple(names)))

    def outputs(self, emitter: Emitter, lines: list[str] | None = None) -> None:
        node = emitter.node
        self.add(emitter.output() if lines is None else lines, node)
        if self.tappable and not emitter.drives:
            for number, wire in enumerate(node.wires):
                if wire.kind != "object":
                    tap = tap_variable(Port(node, number))
                    with self.under(f"if {tap} is not None:"):
                        self.add(wire.unpack(f"{tap}({wire.packed})"), node)
        self.computed(node, (name for wire in node.wires for name in wire.names))

    def check(self, terms: Sequence[str]) -> None:
        """One test for all of `terms`: their sum less itself is 0 only if each is finite."""
        for i in range(0, len(terms), _TERMS_PER_SUM):
            self.add(f"total = {' + '.join(terms[i : i + _TERMS_PER_SUM])}")
            self.add(f"if total - total: {self._blame_name}.check()")

    def load(self, store: dict[str, Any]) -> dict[str, Any]:
        """The functions, by name, with `store` as their globals."""
        functions: dict[str, Any] = {}
        store[self._blame_name] = self._blame
        exec(_compiled(self.text), store, functions)
        return functions
