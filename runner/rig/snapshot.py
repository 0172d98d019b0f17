"""All the state of an all-simulated rig, apart from its queue of commands."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hil.errors import InputError

if TYPE_CHECKING:
    from hil.runner.rig.rig import Rig


@dataclass(frozen=True, repr=False)
class Snapshot:
    k: int
    profile: str
    run: tuple[Any, ...]
    engine: Any
    guard: tuple[Any, ...]
    wiring: tuple[Any, ...]
    twin: tuple[Any, ...] | None
    tampers: dict[str, Any]


def take(rig: Rig) -> Snapshot:
    wiring = rig.guard.wiring
    if wiring.real:
        raise InputError("a real device's state cannot be copied.")
    return Snapshot(
        rig.k,
        wiring.name,
        (rig.started_at, frozenset(rig.tuned)),
        rig.engine.snapshot(),
        rig.guard.snapshot(),
        wiring.snapshot(),
        rig.twin.snapshot() if rig.twin else None,
        rig.tampering.snapshot(),
    )


def put_back(rig: Rig, taken: Snapshot) -> None:
    wiring = rig.guard.wiring
    if taken.profile != wiring.name:
        raise InputError(f"this snapshot was taken under {taken.profile}, not {wiring.name}.")
    rig.engine.restore(taken.engine)
    rig.k = taken.k
    rig.started_at, rig.tuned = taken.run[0], set(taken.run[1])
    wiring.restore(taken.wiring)
    rig.guard.restore(taken.guard)
    if rig.twin and taken.twin:
        rig.twin.restore(taken.twin)
    rig.tampering.restore(taken.tampers)
