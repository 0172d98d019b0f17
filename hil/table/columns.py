"""A table's columns, found by name or number and turned into numbers when they are asked for."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hil.errors import InputError, suggest
from hil.table import cells

SECONDS_PER = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0}

_TIME_UNITS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "[uµμ]s|[uµμ]secs?|micros|microseconds?",
    "ns": "ns|nsecs?|nanos|nanoseconds?",
    "min": "min|minutes?",
}
_TIME_NAME = re.compile(
    "(?:t|time|time ?stamp|elapsed(?:[ _]?time)?|zeit|temps|tempo|tiempo|tijd)"
    f"(?:[ _/.,-]*(?:in )?(?:{'|'.join(_TIME_UNITS.values())}))?"
)


def _time_unit(word: str) -> str | None:
    word = word.strip().lower()
    return next((unit for unit, forms in _TIME_UNITS.items() if re.fullmatch(forms, word)), None)


@dataclass
class Table:
    path: Path
    headings: list[str]
    """As in the header; all empty where there is none."""
    units: list[str]
    rows: list[list[str]]
    lines: list[int]
    notes: list[str]
    """What was left out, in words for the user."""

    @property
    def names(self) -> list[str]:
        return [cells.name_and_unit(heading)[0] for heading in self.headings]

    def label(self, column: int) -> str:
        return self.names[column] or f"column {column + 1}"

    def listing(self) -> str:
        if not any(self.headings):
            return f"It has no header, so name its columns by number, 1 to {len(self.headings)}."
        return f"Its columns: {', '.join(f'{i} {name}' for i, name in enumerate(self.names, 1))}."

    def find(self, wanted: str) -> int:
        """The index of a column that is given by name, or by number from 1."""
        wanted = wanted.strip()
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self.headings):
            return int(wanted) - 1
        for flags, known in itertools.product((0, re.IGNORECASE), (self.headings, self.names)):
            same = re.compile(re.escape(wanted), flags).fullmatch
            found = [i for i, name in enumerate(known) if name and same(name)]
            if len(found) == 1:
                return found[0]
            if found:
                numbers = " and ".join(str(i + 1) for i in found)
                raise InputError(
                    f'{self.path}: columns {numbers} are each named "{wanted}". Give its number.'
                )
        named = any(self.headings) and not wanted.isdecimal()
        remedy = suggest(wanted, filter(None, self.names), "Columns") if named else self.listing()
        raise InputError(f'{self.path} has no column "{wanted}". {remedy}')

    def time_columns(self) -> list[int]:
        """The columns whose names say that they hold the time."""
        found = []
        for column, name in enumerate(self.names):
            alone = len(name) > 1 and name.lower() != "min" and _time_unit(name.removesuffix("()"))
            if alone or _TIME_NAME.fullmatch(name.lower()):
                found.append(column)
        # Beside "t" or "time", a capital T is a torque or a temperature.
        return [column for column in found if self.names[column] != "T"] or found

    def time_unit(self, column: int) -> str | None:
        """The key of SECONDS_PER that the file gives for this column, if it gives one."""
        if cells.clock_seconds(self.rows[0][column]) is not None:
            return "s"
        if self.units[column]:
            return _time_unit(self.units[column])
        name = self.names[column].removesuffix("()")
        return _time_unit(re.split(r"[ _/.,-]+|(?<=[a-z])(?=[A-Z])", name)[-1])

    def times(self, column: int) -> NDArray[np.float64]:
        """As `numbers`; times of day and dates become seconds since the first row."""
        stamps = [cells.clock_seconds(row[column]) for row in self.rows]
        if stamps[0] is None:
            return self.numbers(column)
        if None in stamps:
            raise self.error(stamps.index(None), column, "is not a time. Mend or delete the line.")
        return np.asarray(np.round(np.array(stamps, float) - stamps[0], 6))

    def numbers(self, column: int, *, gaps: bool = False) -> NDArray[np.float64]:
        """Every cell must be a finite number; with `gaps`, an empty one gives NaN."""
        texts = [row[column] for row in self.rows]
        mark = self._decimal_mark(column, texts)
        values = np.full(len(texts), math.nan)
        for row, text in enumerate(texts):
            if gaps and not text:
                continue
            try:
                values[row] = value = cells.to_number(text, mark)
            except ValueError:
                value = math.nan
            if not math.isfinite(value):
                raise self.error(row, column, "is not a finite number. Mend or delete the line.")
        return values

    def error(self, row: int, column: int, cause: str) -> InputError:
        text = self.rows[row][column]
        cell = f'"{text}"' if text else "an empty cell"
        return InputError(f"{self.path}:{self.lines[row]}: {self.label(column)}: {cell} {cause}")

    def _decimal_mark(self, column: int, texts: list[str]) -> str:
        marks = cells.decimal_marks(texts)
        if len(marks) > 1:
            first, second = marks.values()
            cause = f'and "{first}" have different decimal marks. Use one mark throughout.'
            raise self.error(texts.index(second), column, cause)
        if marks:
            return next(iter(marks))
        doubtful = next((i for i, text in enumerate(texts) if cells.reads_either_way(text)), None)
        if doubtful is None:
            return "."
        mark = "," if "," in texts[doubtful] else "."
        elsewhere = cells.decimal_marks(itertools.chain.from_iterable(self.rows))
        if list(elsewhere) == [mark] or (mark == "." and not elsewhere):
            return mark
        raise self.error(
            doubtful,
            column,
            f'could have "{mark}" as a decimal mark or between thousands. '
            "Save the file with decimal points, and nothing between thousands.",
        )
