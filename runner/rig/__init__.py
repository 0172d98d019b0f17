"""One tick of a model against its devices, with no clock and no process of its own.

The loop paces a `Rig`; `LiveSim`, replay and the tests tick one by hand.
"""

from typing import TYPE_CHECKING

from hil._lazy import lazy_exports
from hil.runner.rig.setup import Setup

__all__ = ["Rig", "Setup"]

if TYPE_CHECKING:
    from hil.runner.rig.rig import Rig
else:
    __getattr__ = lazy_exports(__name__, {"Rig": "hil.runner.rig.rig"})
