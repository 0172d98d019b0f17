"""The files of a bundle and the columns of its rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hil.names import Signal

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
ROWS = "rows.f64"
EVENTS = "events.jsonl"

ROW_HEAD = ("tick", "branch", "state", "lateness_us", "execution_us", "overrun", "missed")
STATES = ("disarmed", "armed", "faulted")
DTYPE = "<f8"
VALUE_BYTES = 8


def signals_of(manifest: Mapping[str, Any]) -> list[Signal]:
    return [
        Signal(
            str(entry["name"]),
            str(entry.get("unit") or ""),
            tuple(int(length) for length in entry.get("shape") or ()),
        )
        for entry in manifest["signals"]
    ]


def row_width(manifest: Mapping[str, Any]) -> int:
    signal_columns = sum(signal.size for signal in signals_of(manifest))
    return len(ROW_HEAD) + signal_columns + len(manifest.get("raw") or ())
