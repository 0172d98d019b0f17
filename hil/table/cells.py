"""What one cell says: a number, a time of day, a name with its unit."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, datetime

_NUMBER = re.compile(
    r"[+\-−]?(?:\d+(?:[.,'\u2019 \xa0\u202f]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?"
)
_EITHER_WAY = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")
_TO_PYTHON = {
    ".": str.maketrans("−", "-", ",'\u2019 \xa0\u202f"),
    ",": str.maketrans("−,", "-.", ".'\u2019 \xa0\u202f"),
}
_TIME_OF_DAY = re.compile(r"(\d+):(\d\d):(\d\d(?:[.,]\d+)?)")
_NAME_AND_UNIT = re.compile(r"(.+?)\s*[(\[]\s*(?![\d, ]+[)\]])([^()\[\]]+?)\s*[)\]]")
_ONE_UNIT = (
    r"(?:[kmuµμn]?(?:s|secs?|v|a|w|m|g|n|hz|nm|n[.·*-]m|rad)|(?:milli|micro)?(?:seconds?|volts?|"
    r"amps?|amperes?)|min|rpm|rps|rev|deg|degrees?|radians?|°c?|counts?|ticks?|pulses?|steps?|"
    r"pwm|percent|units?|%|-|1)"
)
_UNIT = re.compile(rf"[(\[].*[)\]]|{_ONE_UNIT}(?:/{_ONE_UNIT}(?:\^?2|²)?)?", re.IGNORECASE)


def is_number(cell: str) -> bool:
    # A comma at the end is a separator left over from splitting on the wrong thing.
    return _NUMBER.fullmatch(cell) is not None and not cell.endswith(",")


def reads_either_way(cell: str) -> bool:
    """1,234 and 1.234 are each about one, or about a thousand."""
    return _EITHER_WAY.fullmatch(cell) is not None


def decimal_marks(cells: Iterable[str]) -> dict[str, str]:
    """Each decimal mark that the cells prove to be in use, with the first cell that does."""
    proofs: dict[str, str] = {}
    for cell in cells:
        mark, other = (".", ",") if cell.rfind(".") > cell.rfind(",") else (",", ".")
        if cell.count(mark) > 1:
            mark = other
        elif mark not in cell:
            continue
        if mark not in proofs and is_number(cell) and not reads_either_way(cell):
            proofs[mark] = cell
    return proofs


def to_number(cell: str, mark: str) -> float:
    """Raises ValueError for anything but a number."""
    if not is_number(cell):
        raise ValueError(cell)
    return float(cell.translate(_TO_PYTHON[mark]))


def clock_seconds(cell: str) -> float | None:
    """Seconds for 12:00:01.25 or 2024-05-01T12:00:01.25; None for anything else."""
    if found := _TIME_OF_DAY.fullmatch(cell):
        return int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3].replace(",", "."))
    if ":" not in cell:
        return None
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def is_unit(cell: str) -> bool:
    return _UNIT.fullmatch(cell) is not None


def name_and_unit(heading: str) -> tuple[str, str]:
    """Split "speed (rad/s)". The index in "block[1]" is no unit."""
    found = _NAME_AND_UNIT.fullmatch(heading)
    return (found[1], found[2]) if found else (heading, "")
