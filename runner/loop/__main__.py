"""The loop process's entry. Arguments: the descriptors of the connection and of the counters."""

import gc

# Imports make many objects and no garbage; collecting meanwhile only delays the first tick.
gc.disable()

# pydantic looks through all loaded modules for our keys' docstrings, so it comes before bdsim.
import hil.runner.rig.setup  # noqa: E402, F401

# isort: split
from hil.runner.loop.process import main  # noqa: E402

main()
