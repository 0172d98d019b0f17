"""Reads the file behind `--inputs`: for each signal, the values that it takes and from when."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from hil.errors import InputError, suggest
from hil.table import SECONDS_PER, read_table, read_text

Value = float | list[float]
Points = list[tuple[float, Value]]

_REMARKS = ("comment", "note", "remark")
_SHAPE = '{"setpoint": 100, "load": [{"t": 0, "value": 0}, {"t": 1.5, "value": 0.01}]}'


def load_inputs(path: Path) -> dict[str, Points]:
    """Points are (seconds, value), sorted by time. A constant is one point at t = 0."""
    text = read_text(path)
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    inputs = _from_json(path, text) if is_json else _from_table(path)
    if not inputs:
        raise InputError(f"{path} names no signal, so it would change nothing.")
    return {name: _in_order(f"{path}: {name}", points) for name, points in inputs.items()}


def _in_order(place: str, points: Points) -> Points:
    values: dict[float, Value] = {}
    for t, value in points:
        if t < 0:
            raise InputError(f"{place}: t = {t:g} is before the start. Times count from 0.")
        if values.setdefault(t, value) != value:
            raise InputError(
                f"{place}: t = {t:g} has two values, {values[t]} and {value}. "
                "Each value holds until the next, so a step needs only the new one."
            )
    if len({len(value) if isinstance(value, list) else 1 for value in values.values()}) > 1:
        raise InputError(f"{place}: the values differ in length. Give each as many numbers.")
    return sorted(values.items())


def _from_table(path: Path) -> dict[str, Points]:
    table = read_table(path, strict=True)
    clocks = table.time_columns()
    if len(clocks) != 1:
        listing = table.listing() if any(table.headings) else "It has no header."
        raise InputError(
            f'{path} needs a header with one time column, "t", and a signal\'s name over each '
            f"other column. {listing}"
        )
    (clock,) = clocks
    unit = table.time_unit(clock)
    if unit is None and table.units[clock]:
        raise InputError(f'{path}: "{table.units[clock]}" is no unit of time. Use s, ms or us.')
    # Dividing keeps 9 ms at exactly 0.009 s.
    times = table.times(clock) / (1 / SECONDS_PER[unit or "s"])
    inputs: dict[str, Points] = {}
    for column, name in enumerate(table.names):
        if column == clock or name.lower().removesuffix("s") in _REMARKS:
            continue
        values = table.numbers(column, gaps=True).tolist()
        points: Points = [
            p for p in zip(times.tolist(), values, strict=True) if not math.isnan(p[1])
        ]
        if name in inputs:
            raise InputError(f'{path}: two columns are named "{name}". Delete or rename one.')
        if points and not name:
            raise InputError(f"{path}: column {column + 1} has no name. Name it, or delete it.")
        if name and not points:
            raise InputError(f'{path}: column "{name}" has no values. Fill it in, or delete it.')
        if points:
            inputs[name] = points
    return inputs


def _from_json(path: Path, text: str) -> dict[str, Points]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise InputError(f'{path}: "{key}" is given twice. Keep one.')
            found[key] = value
        return found

    try:
        document = json.loads(text, object_pairs_hook=unique, parse_int=float)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: this is not JSON: {error.msg}, at column {error.colno}. "
            "JSON allows no comments, and no comma after the last item."
        ) from None
    if not isinstance(document, dict):
        raise InputError(f"{path} must map signals to values, like {_SHAPE}")
    return {name: _points(f"{path}: {name}", entry) for name, entry in document.items()}


def _points(place: str, entry: Any) -> Points:
    if isinstance(entry, dict):
        entry = [entry]
    if not (isinstance(entry, list) and any(isinstance(item, dict | list) for item in entry)):
        return [(0.0, _value(place, entry))]
    return [_point(f"{place}: point {number}", item) for number, item in enumerate(entry, 1)]


def _point(place: str, item: Any) -> tuple[float, Value]:
    keys = ("t", "value")
    for key in item if isinstance(item, dict) else ():
        if key not in keys:
            raise InputError(f'{place}: unknown key "{key}". {suggest(key, keys, "Keys")}')
    if not isinstance(item, dict) or len(item) != len(keys):
        raise InputError(f'{place} needs "t" and "value", like {{"t": 1.5, "value": 100}}.')
    return _number(f"{place}: t", item["t"]), _value(f"{place}: value", item["value"])


def _value(place: str, entry: Any) -> Value:
    if isinstance(entry, list) and entry:
        return [_number(place, item) for item in entry]
    return _number(place, entry)


def _number(place: str, entry: Any) -> float:
    if isinstance(entry, float | bool) and math.isfinite(entry):
        return float(entry)
    remedy = " Write a number without quotes." if isinstance(entry, str) else ""
    raise InputError(f"{place}: {json.dumps(entry)} is not a finite number.{remedy}")
