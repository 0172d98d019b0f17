"""Builds bundles for tests, without a run."""

import numpy as np

from hil.bundle import ROW_HEAD, BundleWriter


def make_bundle(
    path, signals, *, tick_s=1e-3, units=None, head=None, raw=None, events=(), end=True, **manifest
):
    """Write `signals` (name -> array with a row per tick) as a bundle, and return its path.

    `head` sets ROW_HEAD columns, and `raw` adds raw ones. `end` is True for a clean end, False for
    none, or the fields of the "end" event that differ. Other keywords go into the manifest.
    """
    signals = {name: np.asarray(values, float) for name, values in signals.items()}
    raw = raw or {}
    count = len(next(iter(signals.values())))
    columns = dict.fromkeys(ROW_HEAD, 0) | {"tick": np.arange(count), "state": 1} | (head or {})
    columns = {name: np.broadcast_to(values, count) for name, values in columns.items()}
    flat = [values.reshape(count, int(np.prod(values.shape[1:]))) for values in signals.values()]
    rows = np.column_stack([*columns.values(), *flat, *raw.values()]).astype("<f8")
    described = [
        {"name": name, "unit": (units or {}).get(name, ""), "shape": list(values.shape[1:])}
        for name, values in signals.items()
    ]
    manifest = {"model": {"name": "test"}, "paced": True} | manifest
    writer = BundleWriter(path, manifest | {"tick_s": tick_s, "signals": described, "raw": [*raw]})
    writer.append_rows(rows.tobytes())
    last = int(columns["tick"][-1]) if count else 0
    if end:
        closing = {
            "tick": last,
            "kind": "end",
            "state": "disarmed",
            "fault": None,
            "ticks": count,
            "wall_time_s": last * tick_s,
            "overruns": int(columns["overrun"].sum()),
            "missed_ticks": int(columns["missed"].sum()),
            "dropped_rows": 0,
            "complete": True,
        }
        events = [*events, closing | ({} if end is True else end)]
    for event in events:
        writer.append_event({"t": event["tick"] * tick_s, "origin": "test", "message": ""} | event)
    writer.close()
    return path
