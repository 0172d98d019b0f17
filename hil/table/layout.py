"""Finds the table in a text file: its separator, its header, its first and last rows."""

from __future__ import annotations

import csv
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from hil.errors import InputError
from hil.table import cells
from hil.table.columns import Table
from hil.table.text import read_text

_SEPARATORS = "\t;|, "
_COMMENT = re.compile(r"\s*(?:#+(?![A-Z/0]+[!?]|N/A)|//+|%+|```)\s*")
_SERIAL_MONITOR_STAMP = re.compile(r"^\d\d:\d\d:\d\d[.:]\d{3} -> ", re.MULTILINE)
_LABELLED = re.compile(r"\s*>?([^\W\d][\w /()\[\]]*?)\s*[:=]\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)[,;]?")
_SPACED_CELL = re.compile(r'"([^"]*)"|([^ \t]+(?: +[(\[][^()\[\]]*[)\]])?)')
_SAMPLE_LINES = 400


class _Line(NamedTuple):
    number: int
    text: str
    comment: bool


def read_table(path: Path, *, strict: bool = False) -> Table:
    """Read a table of numbers.

    A log may have lines of text among its rows and a last line that was cut off: these are left
    out, and named in `notes`. With `strict` they are errors, as befits a file typed by hand.
    """
    text = _SERIAL_MONITOR_STAMP.sub("", read_text(path))
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        comment = _COMMENT.match(line)
        if line.strip(' \t\xa0;,"'):
            lines.append(_Line(number, line[comment.end() :] if comment else line, bool(comment)))
    lines = _without_labels(lines)
    separator = _separator(path, _sample(lines))
    shape = _Shape(_sample(lines), separator)
    first = shape.first_row(lines)
    headings, units = _header(path, lines[:first], shape)
    table = Table(path, headings, units, [], [], [])
    body = [line for line in lines[first:] if not line.comment]
    if not strict and shape.is_cut_off(body, ends_in_newline=text.endswith("\n")):
        table.notes.append(f"Line {body.pop().number} is cut off, and was left out.")
    _fill(table, body, shape, strict)
    return table


def _split(text: str, separator: str) -> list[str]:
    if separator == " ":
        return [quoted or bare for quoted, bare in _SPACED_CELL.findall(text)]
    if '"' in text and len(text) < csv.field_size_limit():
        parts = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    else:
        parts = text.split(separator)
    return [part.strip() for part in parts]


def _used(row: list[str]) -> int:
    """The length of a row without the empty cells at its end."""
    length = len(row)
    while length and not row[length - 1]:
        length -= 1
    return length


def _sample(lines: list[_Line]) -> list[str]:
    texts = [line.text for line in lines if not line.comment]
    return texts[:: max(1, len(texts) // _SAMPLE_LINES)]


def _without_labels(lines: list[_Line]) -> list[_Line]:
    """Turn lines such as "t:1, speed:2.5", which serial plotters read, into a plain table."""

    def labels(text: str) -> tuple[str, ...]:
        if len(text) > 1000 or not re.search("[:=]", text) or _LABELLED.sub("", text).strip():
            return ()
        return tuple(label for label, _ in _LABELLED.findall(text))

    sample = _sample(lines)
    found = Counter(map(labels, sample)).most_common(1)
    if not found or len(found[0][0]) < 2 or found[0][1] < 0.7 * len(sample):
        return lines
    table = [_Line(0, ";".join(found[0][0]), False)]
    for line in lines:
        if labels(line.text) == found[0][0]:
            values = ";".join(value for _, value in _LABELLED.findall(line.text))
            table.append(line._replace(text=values))
        elif len(table) > 1:
            table.append(line)
    return table


def _separator(path: Path, sample: list[str]) -> str:
    def merit(separator: str) -> float:
        rows = [_split(text, separator) for text in sample]
        return sum(
            (sum(map(cells.is_number, row)) / sum(map(bool, row))) ** 2
            for row in rows
            if len(row) > 1 and any(row)
        )

    best = max(_SEPARATORS, key=merit)
    if not merit(best):
        raise InputError(
            f"{path} has no rows of numbers in two or more columns. "
            "Columns may be separated by commas, semicolons, tabs or spaces."
        )
    return best


class _Shape:
    """What a row of data looks like in this file."""

    def __init__(self, sample: list[str], separator: str) -> None:
        self.separator = separator
        rows = [_split(text, separator) for text in sample]
        rows = [row for row in rows if len(row) > 1 and any(map(cells.is_number, row))]
        # Text above the table may hold numbers too, so the later half has the say.
        rows = rows[(len(rows) - 1) // 2 :]
        self.fields = Counter(map(len, rows)).most_common(1)[0][0]
        rows = [row for row in rows if len(row) == self.fields]
        self.width = max(map(_used, rows))
        counts = [sum(cells.is_number(row[i]) for row in rows) for i in range(self.width)]
        self.numeric = [i for i, count in enumerate(counts) if count >= 0.8 * max(counts)]
        self.has_points = any("." in cell for row in rows for cell in row)

    def split(self, line: _Line) -> list[str]:
        return _split(line.text, self.separator)

    def numbers_in(self, row: list[str]) -> int:
        return sum(cells.is_number(row[i]) for i in self.numeric if i < len(row))

    def is_text(self, row: list[str]) -> bool:
        if self.separator == " " and len(row) != self.width:
            return not cells.is_number(row[0]) if row else True
        return not any(map(cells.is_number, row))

    def first_row(self, lines: list[_Line]) -> int:
        data = ((i, self.split(line)) for i, line in enumerate(lines) if not line.comment)
        most, first = 0, 0
        for i, row in data:
            if self.numbers_in(row) > most:
                most, first = self.numbers_in(row), i
            if most == len(self.numeric):
                break
        # Rows with a bad or an empty cell, between the header and the first sound row, are data.
        for above in range(first - 1, -1, -1):
            row = self.split(lines[above])
            if self.is_header(row):
                return above + 1
            if self.is_text(row) and not lines[above].comment:
                break
        return first

    def is_header(self, row: list[str]) -> bool:
        if len(row) < self.width or (self.separator == " " and len(row) > self.width):
            return False
        named = [cell for cell in row if cell and not cells.is_number(cell)]
        # "1" is the unit of a ratio.
        numbers = [cell for cell in row if cells.is_number(cell)]
        return bool(named) and (not numbers or all(map(cells.is_unit, named + numbers)))

    def is_cut_off(self, body: list[_Line], ends_in_newline: bool) -> bool:
        *before, last = (self.split(line) for line in body[-50:])
        before = [row for row in before if not self.is_text(row)]
        if len(before) < 2:
            return False
        if _used(last) < min(map(_used, before)):
            return any(map(cells.is_number, last)) or not ends_in_newline
        if ends_in_newline:
            return False
        # The cut may fall inside the last number, which shows where all have as many decimals.
        decimals = {len(re.split("[.,]", row[-1] + ".")[1]) for row in before}
        shorter = len(re.split("[.,]", last[-1] + ".")[1]) < min(decimals)
        broken = not cells.is_number(last[-1]) and cells.is_number(before[-1][-1])
        return broken or (len(before) > 10 and len(decimals) == 1 and shorter)


def _header(path: Path, above: list[_Line], shape: _Shape) -> tuple[list[str], list[str]]:
    """The headings and the units, from the lines above the first row."""
    rows = [_header_cells(line, shape) for line in above]
    found = [i for i, row in enumerate(rows) if shape.is_header(row)]
    # A comment is the header only where no other line is, as numpy.savetxt writes it.
    found = [i for i in found if not above[i].comment] or found
    if not found:
        if rows and shape.separator == "," and not shape.has_points and len(rows[-1]) > 1:
            raise InputError(
                f"{path}:{above[-1].number}: this header has {len(rows[-1])} names, but the rows "
                f"have {shape.width} cells. With decimal commas, separate the cells by semicolons."
            )
        return [""] * shape.width, [""] * shape.width
    headings, units = rows[found[-1]], []
    if len(found) > 1 and found[-2] == found[-1] - 1:
        upper, lower = rows[found[-2]], list(filter(None, headings))
        named = all(upper[i] for i in shape.numeric)
        if named and sum(map(cells.is_unit, lower)) >= len(lower) / 2:
            headings, units = upper, [unit.strip("()[]- ") for unit in headings]
    width = max(shape.width, _used(headings))
    # An apostrophe is how a spreadsheet, and `hil export`, keep a name from being a formula.
    headings = [re.sub(r"^'(?=[=+\-@])", "", heading) for heading in headings[:width]]
    units += [""] * width
    return headings, [units[i] or cells.name_and_unit(headings[i])[1] for i in range(width)]


def _header_cells(line: _Line, shape: _Shape) -> list[str]:
    row = shape.split(line)
    if shape.separator == " " and len(row) > shape.width:
        return re.split(r" {2,}|\t", line.text.strip())
    return row


def _fill(table: Table, body: list[_Line], shape: _Shape, strict: bool) -> None:
    width = len(table.headings)
    stray = []
    for line in body:
        row = shape.split(line)
        if not strict and shape.is_text(row):
            stray.append(line)
            continue
        # Between spaces there is no telling which cell is the missing one.
        short = len(row) < width and (strict or shape.separator == " ")
        if short or _used(row) > width:
            raise InputError(
                f"{table.path}:{line.number}: this line has {_used(row)} cells, and the table has "
                f"{width} columns. Mend or delete the line."
            )
        table.rows.append(row + [""] * (width - len(row)))
        table.lines.append(line.number)
    if stray:
        more = f", like {len(stray) - 1} more" if len(stray) > 1 else ""
        start = stray[0].text.strip()[:40]
        table.notes.append(f"Line {stray[0].number} ({start!r}) is text, and was left out{more}.")
