"""A line of text with numbers in it, such as "pos={position} vel={velocity:.2f}". No I/O."""

from __future__ import annotations

import math
import re
import string
from collections.abc import Iterable

LONGEST_LINE = 512
SKIPPED = "_"

# Arduino's print writes "ovf" for a float that is too large for it.
_NUMBER = r"[-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+|(?i:nan|inf|ovf))"


class Template:
    """Reads and writes one kind of line. In reading, spaces around words and numbers are free."""

    def __init__(self, text: str) -> None:
        try:
            parts = list(string.Formatter().parse(text))
        except ValueError:
            raise ValueError(
                f'the braces in "{text}" do not pair up.\nWrite {{{{ or }}}} for a brace itself.'
            ) from None
        self.channels: list[str] = []
        self._whole: list[bool] = []
        pattern = self._format = ""
        after_number = False
        for literal, name, spec, conversion in parts:
            words = re.findall(r"\w+|\S", literal)
            pattern += "".join(rf"\s*+{re.escape(word)}" for word in words)
            self._format += literal.replace("{", "{{").replace("}", "}}")
            after_number &= not words
            if name is None:
                continue
            if after_number and not literal:
                raise ValueError(f'two numbers touch in "{text}".\nPut their separator between.')
            pattern += r"\s++" if after_number else r"\s*+"
            pattern += self._add_field(name, spec or ".3f", conversion)
            after_number = True
        self._pattern = re.compile(rf"{pattern}\s*+".encode())

    def _add_field(self, name: str, spec: str, conversion: str | None) -> str:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(
                f"{{{name}}} does not name a channel.\n"
                "Write a name such as {velocity}, or {_} for a number to skip."
            )
        if conversion or not re.fullmatch(r"\+?\d{0,2}(d|\.\df)", spec):
            raise ValueError(
                f"{name} has an unknown format.\nWrite {{{name}:.2f}}, or {{{name}:d}} to round."
            )
        if name == SKIPPED:
            self._format += "0"
            return _NUMBER
        if name in self.channels:
            raise ValueError(f"{{{name}}} is there twice.\nGive each number its own name.")
        self.channels.append(name)
        self._whole.append(spec.endswith("d"))
        self._format += f"{{:{spec}}}"
        return f"({_NUMBER})"

    def parse(self, line: bytes) -> list[float] | None:
        """A number for each of `channels`, or None where the line is of another kind."""
        if len(line) > LONGEST_LINE or not (match := self._pattern.fullmatch(line)):
            return None
        return [math.inf if text[-1:] in b"fF" else float(text) for text in match.groups()]

    def fill(self, numbers: Iterable[float]) -> str:
        pairs = zip(numbers, self._whole, strict=True)
        return self._format.format(*(round(number) if whole else number for number, whole in pairs))


class LineSplitter:
    """Whole lines from a stream that may be cut anywhere, ended by LF, CR or both."""

    NEWEST = 4096
    """Of a backlog only this many bytes are looked at, which bounds the work of one tick."""

    def __init__(self, mid_line: bool = True) -> None:
        self._partial = b""
        # The tail of "1234,5" is a well-formed line, and a wrong one.
        self._mid_line = mid_line

    def feed(self, data: bytes) -> list[bytes]:
        text = self._partial + data
        if len(text) > self.NEWEST:
            text, self._mid_line = text[-self.NEWEST :], True
        lines = text.replace(b"\r", b"\n").split(b"\n")
        self._partial = lines.pop()
        if lines and self._mid_line:
            del lines[0]
            self._mid_line = False
        return [line for line in lines if line]
