"""Compiles a bdsim diagram to one straight-line Python function, and holds its state."""

from hil.engine.cut import Cut
from hil.engine.engine import Engine, Snapshot

__all__ = ["Cut", "Engine", "Snapshot"]
