"""Compiles a model: from its diagram to generated functions and the store that they work on."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from hil.engine import startup, timeline, wire
from hil.engine.arming import Arming
from hil.engine.copying import DiagramCopy
from hil.engine.crossings import Crossings, Surroundings, find_detectors, may_set_any_state
from hil.engine.cut import Cut, apply_cuts
from hil.engine.emit import General, emitter_for
from hil.engine.emit.bench import Sensor
from hil.engine.emit.functions import look_up
from hil.engine.emit.general import returned
from hil.engine.faults import taint
from hil.engine.islands import find_islands
from hil.engine.listing import Listing
from hil.engine.network import Network
from hil.engine.pid import complete_pids
from hil.engine.signals import Signals
from hil.engine.solver import Solver
from hil.engine.tick import Tick
from hil.engine.timing import Timing, check_seconds
from hil.errors import InputError, ModelError, suggest

if TYPE_CHECKING:
    from hil.model import Model

# What the generated code may call.
_LIBRARY = {
    "ModelError": ModelError,
    "array": np.array,
    "bisect": bisect.bisect_right,
    "elements": wire.elements,
    "look_up": look_up,
    "native_elements": wire.native_elements,
    "number": wire.number,
    "power": math.pow,
    "returned": returned,
    "sin": math.sin,
    "sqrt": math.sqrt,
    "taint": taint,
}


class Program:
    """`store` is the generated functions' globals. Its entries in `variables` are all the state."""

    def __init__(
        self,
        model: Model,
        tick: float | None,
        steps: Mapping[str, float],
        record: Iterable[str],
        seed: int,
        replace: Mapping[str, Cut],
        handling: Callable[[], AbstractContextManager[None]],
    ) -> None:
        for name, seconds in steps.items():
            check_seconds(f"--dt {name}", seconds)
        self.seed = seed
        self.store: dict[str, Any] = dict(_LIBRARY)
        network = self.network = Network(DiagramCopy(model.diagram))
        complete_pids(network)
        apply_cuts(network, replace)
        drawn = list(network.nodes)
        network.sort()
        self.timing = Timing(network, tick, steps)
        self.draws_randoms = startup.probe(network)
        self.run = startup.start(network, model.duration)
        startup.sow(network.nodes, seed)

        self.emitters = {n: emitter_for(n, self.timing.rates.get(n.clock)) for n in network.nodes}
        self._hand_out_edges()
        as_drawn = [self.emitters[node] for node in drawn]
        self.sensors = [emitter for emitter in as_drawn if isinstance(emitter, Sensor)]
        self.actuators = [emitter for emitter in as_drawn if emitter.drives]
        self.signals = Signals(network)
        self.recorded = self.signals.recorded(self.emitters, model.watch, record)

        detectors = find_detectors(self.emitters, self.run)
        around = Surroundings(self.store, network.copy, self.run, handling)
        islands = find_islands(self.emitters, detectors, may_set_any_state(detectors))
        self.solvers = [
            Solver(
                i,
                self.store,
                self.timing.tick,
                Crossings(i, detectors, around) if i.watchers else None,
            )
            for i in islands
        ]
        self._limit_steps(steps)
        ports = [self.signals.ports[name] for name in self.recorded]
        twins = [network.aliases[name] for name in network.twins.values()]
        self._tick = Tick(self.emitters, self.sensors, self.actuators, ports, islands, twins)
        self.arming = Arming(self.emitters, self.sensors)
        self.arming.note_initial_states()
        listing = self.listing(tappable=False)
        self.code = listing.text
        self.functions = listing.load(self.store)
        self.variables = self._fill_store()

    def _hand_out_edges(self) -> None:
        general = {id(e.block): e for e in self.emitters.values() if isinstance(e, General)}
        for t, block in self.run.eventq.pop_until(math.inf):
            if id(block) in general:
                general[id(block)].edges.append(float(t))

    def _limit_steps(self, steps: Mapping[str, float]) -> None:
        clocks = [rate.name for rate in self.timing.rates.values()]
        for name, seconds in steps.items():
            if name in clocks:
                continue
            solvers = [
                solver
                for solver in self.solvers
                if any(n.name == name or n.name.startswith(name + "/") for n in solver.island.nodes)
            ]
            if not solvers:
                blocks = (m.node.owner for s in self.solvers for m in s.island.members)
                known = suggest(name, [*clocks, *dict.fromkeys(blocks)], "Clocks and blocks")
                raise InputError(
                    f'--dt {name}: "{name}" is neither a clock nor a block in a continuous '
                    f"island. {known}"
                )
            for solver in solvers:
                solver.max_step = min(solver.max_step, seconds)

    def listing(self, tappable: bool) -> Listing:
        code = Listing(tappable)
        self._tick.write(code)
        self.arming.write(code)
        for solver in self.solvers:
            solver.island.write(code)
        return code

    def _restart_twin(self) -> None:
        self.arming.restart_twin(self.store)
        for solver in self.solvers:
            if any(member.node.in_twin for member in solver.island.members):
                solver.forget_peaks()

    def _fill_store(self) -> tuple[str, ...]:
        store = self.store
        store.update(self.functions, tick=self.timing.tick, run=self.run)
        store["restart_twin"] = self._restart_twin
        state: dict[str, Any] = dict(timeline.INITIAL) | dict.fromkeys(self._tick.kept, 0.0)
        for rate in self.timing.rates.values():
            store[rate.variable("period")] = store[rate.variable("dt")] = rate.seconds
            first = rate.first_after(0)
            state |= {rate.variable("next"): first, rate.variable("last"): first - rate.period}
        for node, emitter in self.emitters.items():
            store.update(emitter.bound())
            state |= emitter.slots()
            if node.ahead_of is None:
                state.update(zip(emitter.x, emitter.initial(), strict=True))
        store.update(state)
        for solver in self.solvers:
            store[solver.island.name] = solver
            state |= solver.begin(self.functions[solver.island.variable("deriv")])
        store.update(state)
        return tuple(state)
