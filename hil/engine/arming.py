"""Writes `seed`, which sets the states at arming so that nothing kicks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hil.engine.emit import Emitter
from hil.engine.emit.bench import Sensor
from hil.engine.emit.continuous import StateSpace
from hil.engine.listing import Listing
from hil.engine.network import Node, components, upstream
from hil.engine.tick import output_lines, when_due


class Arming:
    def __init__(self, emitters: Mapping[Node, Emitter], sensors: Sequence[Sensor]) -> None:
        self._emitters, self._sensors = emitters, sensors
        # The twin stands for the plant, which arming does not touch.
        own = {n: e for n, e in emitters.items() if not (n.in_twin or n.ahead_of)}
        self._reset = [e for e in own.values() if e.arming != "keep"]
        self._others = [e for n, e in emitters.items() if not n.ahead_of and n not in own]
        self._others += [e for e in own.values() if e.arming == "keep"]
        self._seeded = {n for n, e in own.items() if e.arming == "seed" or n.follows}
        self._actuators = [e for e in own.values() if e.drives and when_due(e.rate)]
        # A delay or a filter in a loop of its own is an integrator made by hand.
        for group in components(emitters, self._sources):
            if len(group) > 1 or group[0] in self._sources(group[0]):
                self._seeded -= {n for n in group if not (n.feedthrough or n.follows)}
        self._mark_errors()
        self.initial: dict[str, Any] = {}
        self._fallback: dict[str, Any] = {}

    def _sources(self, node: Node) -> list[Node]:
        if node.follows is not None and node in self._seeded:
            return [node.follows.node]
        return node.reads + (node.sources if node.feedthrough or node in self._seeded else [])

    def _mark_errors(self) -> None:
        consumers: dict[Node, list[Node]] = {node: [] for node in self._emitters}
        for node, emitter in self._emitters.items():
            for source in [] if emitter.drives else node.sources:
                consumers[source].append(node)
        sensors = {sensor.node for sensor in self._sensors}
        others = [n for n in self._emitters if not n.inputs and n not in sensors]
        measured = set(upstream(sensors, consumers.__getitem__))
        for node in measured.intersection(upstream(others, consumers.__getitem__)):
            if isinstance(emitter := self._emitters[node], StateSpace):
                emitter.acts_on_error = True

    def note_initial_states(self) -> None:
        for emitters, found in ((self._reset, self.initial), (self._others, self._fallback)):
            for emitter in emitters:
                found.update(zip(emitter.x, emitter.initial(), strict=True))

    def reset(self, store: dict[str, Any]) -> None:
        store.update(self.initial)
        for name, initial in self._fallback.items():
            value = store[name]
            total = sum(value) if isinstance(value, tuple) else value
            if total - total:
                store[name] = initial

    def restart_twin(self, store: dict[str, Any]) -> None:
        for node, emitter in self._emitters.items():
            if node.in_twin and not node.ahead_of:
                store.update((x, self._fallback[x]) for x in emitter.x)

    def write(self, code: Listing) -> None:
        wanted = [*self._seeded, *(s for e in self._actuators for s in e.node.sources)]
        order = components(sorted(wanted, key=lambda node: node.rank), self._sources)
        sets = [x for node, *_ in order if node in self._seeded for x in self._emitters[node].x]
        sets += [x for actuator in self._actuators for x in actuator.x]
        samples = [sensor.sample for sensor in self._sensors]
        with code.function("seed", ["k", *samples], sets), code.blaming():
            code.add("t = k * tick")
            # Only a STATE_S that feeds the state it reads is still in a loop.
            for node in (n for group in order for n in sorted(group, key=lambda n: n.rank)):
                emitter = self._emitters[node]
                if node in self._seeded:
                    code.add(emitter.seed(), node)
                code.outputs(emitter, output_lines(emitter, self._emitters, firing=False))
            for actuator in self._actuators:
                code.add(actuator.seed(), actuator.node)
