"""What a run is asked to be, with its files read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hil.profile import Profile
from hil.scenario import Scenario


@dataclass(frozen=True)
class Setup:
    profiles: tuple[Profile, ...] = (Profile(),)
    """The run starts with the first."""
    sets: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, list[tuple[float, Any]]] = field(default_factory=dict)
    """For each signal, (time, value) points in the diagram's own time."""
    scenario: Scenario | None = None
    arm: bool = False
    record: tuple[str, ...] = ()
    seed: int = 0
    tick: float | None = None
    steps: Mapping[str, float] = field(default_factory=dict)
    history_s: float = 0.0
    """How far back a scrub can go."""
    paced: bool = True
    duration: float | None = None
