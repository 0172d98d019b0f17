"""The supervisor: it starts the loop, watches it, records it, and serves the bus."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from hil.drivers.child import start_child
from hil.runner.between import Counters
from hil.runner.options import Outcome, RunOptions

if TYPE_CHECKING:
    from hil.runner.supervisor.session import Front


def supervise(options: RunOptions, fronts: Sequence[Front] = ()) -> Outcome:
    """Run a model to its end. Raises InputError where nothing was started.

    It prints nothing itself: each of `fronts` is told of the run, and may command it.
    """
    with ExitStack() as stack:
        counters = Counters()
        stack.callback(counters.close)
        # The loop needs seconds to import bdsim, so it starts before our own imports.
        loop, connection = start_child(
            "hil.runner.loop",
            str(counters.descriptor),
            str(options.model),
            inherit=[counters.descriptor],
        )
        stack.callback(loop.wait)
        stack.callback(loop.kill)
        stack.enter_context(connection)

        from hil.runner.supervisor.launch import launch

        return launch(options, fronts, loop, connection, counters)
