"""Running a diagram on the engine and on `BDSim.run`, which is the oracle."""

import contextlib
import functools
import io
import warnings
from unittest import mock

import numpy as np
from bdsim import BDSim

import hil
from hil.engine import Engine
from hil.model import Model

TIGHT = {"rtol": 1e-10, "atol": 1e-12}


@functools.cache
def simulator():
    return BDSim(
        graphics=False, progress=False, quiet=True, sysargs=False, banner=False, toolboxes=False
    )


def new_diagram():
    return simulator().blockdiagram()


def model_of(build):
    bd = new_diagram()
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        build(bd)
        bd.compile()
    return Model(bd, "test")


def engine_of(build, **options):
    return Engine(model_of(build), **options)


def fed(block, *sources):
    """`block`, with its inputs connected in order."""
    for port, source in enumerate(sources):
        block.bd.connect(source, block[port])
    return block


def pi_loop(bd, **gains):
    clock = bd.clock(1000, "Hz")
    setpoint = bd.CONSTANT(100.0, name="setpoint")
    speed = hil.Sensor(clock, name="speed", unit="rad/s")
    pid = fed(bd.PID_S(clock, **({"P": 0.05, "I": 0.5} | gains), name="pid"), speed, setpoint)
    fed(hil.Actuator(clock, name="voltage", unit="V"), pid)


def by_name(engine, rows):
    table, found, start = np.array(rows), {}, 0
    for signal in engine.recorded:
        found[signal.name] = table[:, start : start + signal.size].reshape(-1, *signal.shape)
        start += signal.size
    assert start == table.shape[1]
    return found


def run(engine, ticks, *samples):
    """Each recorded signal over `ticks`: a list of them, or a count that follows row 0."""
    ticks = range(ticks + 1) if isinstance(ticks, int) else ticks
    rows = [engine.step(k, *(s(k) if callable(s) else s for s in samples)) for k in ticks]
    assert all(type(value) is float for row in rows for value in row)
    return by_name(engine, rows)


def bdsim_run(bd, names, tick, ticks):
    """The oracle's ticks, and the signals on them."""
    for block in bd.blocklist:
        # Without this bdsim fails on a limit inside a PID.
        block._bd = bd
    # bdsim cannot put a matrix and a number side by side, so take the lists that it starts from.
    stacking = mock.patch("bdsim.run_sim._store_watch_output")
    with contextlib.redirect_stdout(io.StringIO()), stacking as stacked:
        out = simulator().run(
            bd,
            ticks * tick,
            dt=tick,
            max_step=tick,
            solver="DOP853",
            solver_args=dict(TIGHT),
            watch=list(names),
        )
    nearest = np.round(out.t / tick)
    rows = np.flatnonzero(np.abs(out.t - nearest * tick) < 1e-11)
    on_tick, first = np.unique(nearest[rows].astype(int), return_index=True)
    signals = {
        name: np.array([getattr(values[row], "A", values[row]) for row in rows[first]], dtype=float)
        for name, values in zip(names, stacked.call_args.args[3], strict=True)
    }
    return on_tick, signals


def assert_matches_bdsim(build, tick=0.1, ticks=12, tolerance=1e-6, oracle=None):
    """Every named signal agrees, to `tolerance` of its range. Gives the engine."""
    model = model_of(build)
    engine = Engine(model, tick=tick)
    ours = run(engine, ticks)
    for actuator in engine.actuators:
        # Its row holds what was applied in that tick, which bdsim shows in the next.
        ours[actuator.name] = np.r_[0.0, ours[actuator.name][:-1]]
    diagram = model_of(oracle).diagram if oracle else model.diagram
    on_tick, theirs = bdsim_run(diagram, ours, tick, ticks)
    assert ours and len(on_tick) > ticks // 3
    for name, expected in theirs.items():
        scale = max(np.ptp(expected), 1e-3 * np.abs(expected).max(), 1e-9)
        got = ours[name][on_tick]
        np.testing.assert_allclose(
            got, expected.reshape(got.shape), rtol=0, atol=tolerance * scale, err_msg=name
        )
    return engine
