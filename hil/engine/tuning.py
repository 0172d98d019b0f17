"""Carries changes of parameter from the blocks to the store, all or none, and back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from hil.engine.copying import Attributes, DiagramCopy
from hil.engine.parameters import Registry
from hil.engine.program import Program
from hil.engine.solver import Solver
from hil.engine.startup import sow
from hil.engine.timeline import Timeline

Settings = tuple[Attributes, ...]


class Tuning:
    def __init__(self, program: Program, timeline: Timeline) -> None:
        self._program, self._timeline = program, timeline
        network = program.network
        self._copy = network.copy
        self.registry = Registry(network)
        # The hidden state of a user's own block holds its parameters too.
        hidden = {block for block in self._copy.secretive if "userdata" not in vars(block)}
        blocks = (o.block for o in network.parts if o.block.nout and o.block not in hidden)
        self._place = {block: i for i, block in enumerate(dict.fromkeys(blocks))}
        # Replaced and never changed, so that a snapshot can share it.
        self.settings: Settings = tuple(map(DiagramCopy.settings, self._place))
        self._emitters = defaultdict(list)
        for emitter in program.emitters.values():
            self._emitters[emitter.block].append(emitter)
        self._solvers = defaultdict(list)
        for solver in program.solvers:
            for node in solver.island.nodes:
                self._solvers[node.block].append(solver)

    def change(self, values: Mapping[str, Any], keep: bool) -> dict[str, Any]:
        """Check `values` by setting them, and undo that unless they are good and to be kept."""
        registry, started = self.registry, self._timeline.started
        checked = {name: registry.normalised(name, v, started) for name, v in values.items()}
        entries = [registry.entries[name] for name in checked]
        touched = list(dict.fromkeys(block for entry in entries for block in entry.reach))
        hidden = None if all(b in self._place for b in touched) else self._copy.hidden()
        kept = False
        try:
            with np.errstate(all="ignore"):
                registry.apply(checked)
            kept = keep
        finally:
            if not kept:
                for block in touched:
                    if block in self._place:
                        vars(block).update(self.settings[self._place[block]])
                if hidden is not None:
                    self._copy.put_hidden(hidden)
        if kept:
            self._take_up(touched, setup=any(entry.when == "setup" for entry in entries))
        return checked

    def _take_up(self, blocks: Iterable[Any], setup: bool = False) -> None:
        program, store = self._program, self._program.store
        self._timeline.interrupt()
        t = store["reached"] * program.timing.tick
        settings = list(self.settings)
        solvers: dict[Solver, None] = {}
        for block in blocks:
            for emitter in self._emitters[block]:
                if emitter.node.ahead_of:
                    store.update(emitter.slots())
                    continue
                store.update(emitter.retuned(store, t))
                if setup:
                    sow([emitter.node], program.seed)
                    store.update(zip(emitter.x, emitter.initial(), strict=True))
            if block in self._place:
                settings[self._place[block]] = DiagramCopy.settings(block)
            else:
                self._timeline.keep_changes()
            solvers |= dict.fromkeys(self._solvers[block])
        self.settings = tuple(settings)
        if setup:
            program.arming.note_initial_states()
        for solver in program.solvers:
            solver.forget_edges()
        for solver in solvers:
            store.update(solver.slots())

    def put(self, settings: Settings) -> None:
        """Go back to earlier settings. The slots that follow from them are the caller's job."""
        if settings is self.settings:
            return
        for block, now, then in zip(self._place, self.settings, settings, strict=True):
            if now is not then:
                vars(block).update(then)
        self.settings = settings
        self._program.arming.note_initial_states()

    @contextmanager
    def handling(self) -> Iterator[None]:
        """Take up what an event's handler sets, whether on the user's blocks or on our copies."""
        pairs = zip(self._copy.originals, self._copy.blocks, strict=True)
        watched = [(a, dict(vars(a)), b, dict(vars(b))) for a, b in pairs if b.nout]
        yield
        changed = []
        for original, theirs, block, ours in watched:
            for name, value in DiagramCopy.settings(original).items():
                if name in theirs and value is not theirs[name]:
                    vars(block)[name], vars(original)[name] = value, theirs[name]
            if any(value is not ours.get(name) for name, value in vars(block).items()):
                changed.append(block)
        self._take_up(changed)
