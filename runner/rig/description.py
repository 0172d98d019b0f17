"""A rig as plain data, for the manifest, the bus and `hil plan`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hil.bundle import STATES
from hil.names import Signal
from hil.runner.rig.assembly import record_patterns

if TYPE_CHECKING:
    from hil.runner.rig.rig import Rig


def manifest(rig: Rig) -> dict[str, Any]:
    engine, setup, columns = rig.engine, rig.setup, rig.columns
    overrides = {
        "set": dict(setup.sets),
        "inputs": {
            name: points[0][1] if len(points) == 1 and not points[0][0] else f"{len(points)} points"
            for name, points in setup.inputs.items()
        },
        "dt": dict(setup.steps),
    }
    return {
        "tick_s": engine.tick,
        "paced": setup.paced,
        "model": {"name": rig.model.name},
        "signals": _signals(columns.signals),
        "taps": _signals([*engine.signals.values(), *columns.channels.values()]),
        "raw": columns.raw,
        "sensors": [terminal.name for terminal in engine.sensors],
        "actuators": [terminal.name for terminal in engine.actuators],
        "twins": columns.twins,
        "parameters": rig.params.describe(),
        "diagram": engine.graph(),
        "profiles": [wiring.describe() for wiring in rig.wirings.values()],
        "plan": engine.describe() | {"overrides": overrides},
        "history_s": setup.history_s,
        "seed": setup.seed,
        "compiled_with": {"tick": setup.tick, "record": record_patterns(setup)},
    }


def status(rig: Rig) -> dict[str, Any]:
    return {
        "state": STATES[rig.guard.state],
        "fault": rig.fault,
        "profile": rig.guard.wiring.name,
        "busy": rig.desk.busy,
        "paused": rig.paused_by is not None,
        "rate": rig.rate,
        "tampered": {
            name: {"kind": tamper.kind, "origin": tamper.origin}
            for name, tamper in rig.tampering.active.items()
        },
    }


def registries(rig: Rig) -> dict[str, dict[str, Any]]:
    """The rest of the status under each profile. It is told once, to keep a swap's tick short."""
    return {
        name: {"parameters": params.describe(), "variants": params.variants}
        for name, params in rig.registries.items()
    }


def _signals(signals: Iterable[Signal]) -> list[dict[str, Any]]:
    return [{"name": s.name, "unit": s.unit, "shape": list(s.shape)} for s in signals]
