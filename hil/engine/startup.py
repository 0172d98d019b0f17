"""Finds each signal's shape, and starts the blocks as `BDSim.run` would."""

from __future__ import annotations

import contextlib
import random
import warnings
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from bdsim.blocks.functions import Function
from bdsim.blocks.sampled import Anoise_S, Mnoise_S
from bdsim.blocks.sinks import Event, Stop
from bdsim.run_sim import BDSimState

from hil.blocks import PRBS
from hil.engine.copying import is_foreign
from hil.engine.faults import describe
from hil.engine.network import Network, Node
from hil.engine.wire import Wire
from hil.errors import InputError

# The end time that blocks are told of in an endless run. Some list every edge up to it.
NOMINAL_DURATION = 100.0
_NEED_STARTING = (Function, Stop, Event, Anoise_S, Mnoise_S)


class RunState(BDSimState):  # type: ignore[misc]
    """What bdsim hands to a block's `start`. We fill in the inputs that detectors read."""

    at_start = False

    def ensure_event_probe_evaluated(self, bd: Any, t: float, y: Any) -> None:
        pass

    def at_event_interval_start(self, t: float) -> bool:
        return self.at_start


def shared_generators() -> tuple[Any, Any]:
    """The state of the process's own generators, which users' code may draw from."""
    return random.getstate(), np.random.get_state()


def put_shared_generators(state: tuple[Any, Any]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])


def probe(network: Network) -> bool:
    """Give each node its wires. Return whether any block drew from a shared generator."""
    hidden, before = network.copy.hidden(), shared_generators()
    values: dict[Node, list[Any]] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for node in network.nodes:
            values[node] = [] if node.is_sink else _first_outputs(node, values)
            stems = [node.ident + (f"_y{i}" if i else "") for i in range(len(values[node]))]
            node.wires = list(map(Wire.like, values[node], stems))
        for node in network.nodes:
            if node.block.hasstate and is_foreign(node.block):
                inputs = [values[port.node][port.number] for port in node.inputs]
                method = node.block.deriv if node.block.nstates else node.block.next
                with contextlib.suppress(Exception):
                    method(0.0, inputs, np.array(node.block.getstate0(), dtype=float))
    after = shared_generators()
    network.copy.put_hidden(hidden)
    put_shared_generators(before)
    numpy_same = before[1][2:] == after[1][2:] and np.array_equal(before[1][1], after[1][1])
    return before[0] != after[0] or not numpy_same


def _first_outputs(node: Node, values: dict[Node, list[Any]]) -> list[Any]:
    block = node.block
    if node.reads:
        return [np.concatenate([np.ravel(n.block.getstate0()) for n in node.reads]).astype(float)]
    slots = vars(block).get("_inport_slots") or [None] * block.nin
    inputs = [
        values[port.node][port.number] if port.node in values else getattr(slot, "value", 0.0)
        for port, slot in zip(node.inputs, slots, strict=True)
    ]
    try:
        state = np.array(block.getstate0(), dtype=float) if block.hasstate else None
        outputs = list(block.output(0.0, inputs, state))
    except Exception:
        # It may only dislike the zeros that stand in for sensors. If not, the run will say so.
        known = [slot.value for slot in vars(block).get("_outport_slots", ())]
        outputs = [0.0 if value is None else value for value in known or [None] * block.nout]
    if len(outputs) != block.nout:
        raise InputError(
            f'block "{node.owner}" gives {len(outputs)} values for {block.nout} outputs.'
        )
    return [v[0] if isinstance(v, np.ndarray) and v.shape == (1,) else v for v in outputs]


def start(network: Network, duration: float | None) -> RunState:
    run = RunState()
    run.t, run.T = 0.0, duration or NOMINAL_DURATION
    run.tf = run.T
    run.options = getattr(network.copy.diagram.runtime, "options", None)
    nodes = [
        node
        for node in network.nodes
        if (is_foreign(node.block) or isinstance(node.block, _NEED_STARTING))
        and not (node.block.isgraphics or node.ahead_of)
    ]
    for phase in ("reset", "configure", "start", "validate_start"):
        for node in nodes:
            try:
                getattr(node.block, phase)(*([run] if phase == "start" else []))
            except Exception as error:
                cause = describe(error)
                raise InputError(f'block "{node.owner}" cannot start: it {cause}') from error
    return run


def sow(nodes: Iterable[Node], seed: int) -> None:
    """Seed each random block: as it asks, or else from the run's seed and its own name."""
    for node in nodes:
        block = node.block
        if isinstance(block, Anoise_S | Mnoise_S | PRBS):
            derived = seed << 32 | zlib.crc32(node.name.encode())
            block._run_seed = derived if block.seed is None else int(block.seed)
