"""Snapshots, forks, taps and hot edits."""

import math
import random

import numpy as np
import pytest
from bdsim.components import FunctionBlock

import hil
from hil.errors import InputError, ModelError
from support.diagrams import engine_of, fed, pi_loop, run


class Memory(FunctionBlock):
    nin = nout = 1

    def __init__(self, weight=1.0, **blockargs):
        super().__init__(**blockargs)
        self.weight, self.seen, self.generator = weight, [], np.random.default_rng(1)

    def reset(self):
        self.seen = []

    def output(self, t, u, x):
        self.seen.append(u[0])
        return [self.weight * len(self.seen) + self.generator.random() / 10]


def total(u, memory):
    memory["sum"] = memory.get("sum", 0.0) + u
    return memory["sum"]


def everything(bd):
    fast, slow = bd.clock(0.01), bd.clock(0.03)
    noisy = fed(bd.ANOISE_S(fast, name="noisy"), hil.PRBS(slow, name="bits"))
    held = fed(bd.ZOH(slow, name="held"), fed(hil.Delay(fast, 3), noisy))
    lag = fed(bd.LTI_SISO(1, [1, 2], name="lag"), held + bd.WAVEFORM(freq=7.3, name="wave"))
    bent = bd.INTEGRATOR(name="bent", max=0.05)
    fed(bent, fed(bd.GAIN(9.0, name="gain"), held) - fed(bd.SIGN(), bent))
    fed(bd.FUNCTION(total, persistent=True, name="total"), lag)
    fed(Memory(bd=bd, name="memory"), lag)


def rows(engine, first, last):
    return [engine.step(k) for k in range(first, last)]


def test_restoring_gives_the_same_bits_again_here_and_in_a_fork():
    engine = engine_of(everything)
    rows(engine, 0, 17)
    saved, fork = engine.snapshot(), engine.fork()

    def carry_on(engine):
        before = rows(engine, 17, 30)
        engine.set_params({"wave.freq": 3, "lag.den": [1, 5], "noisy.sigma": 2})
        return before + rows(engine, 30, 50)

    first = carry_on(engine)
    assert carry_on(fork) == first
    for one in (engine, fork, engine):
        one.restore(saved)
        assert carry_on(one) == first


def test_snapshots_and_idle_taps_change_no_bit():
    plain, meddled = engine_of(everything, seed=1), engine_of(everything, seed=1)
    for k in range(60):
        meddled.tap("total", (lambda value: value) if k % 7 < 3 else None)
        if k % 5 == 0:
            meddled.restore(meddled.snapshot())
        assert meddled.step(k) == plain.step(k)


def test_seed_fixes_all_randomness():
    def build(bd):
        clock = bd.clock(0.01)
        fed(bd.ANOISE_S(clock, name="noisy"), hil.PRBS(clock, name="bits"))
        fed(bd.FUNCTION(lambda t: random.random() + np.random.rand(), name="dice"), bd.TIME())

    first, same, other, unseeded = (run(engine_of(build, seed=s), 60) for s in (1, 1, 2, None))
    for name in ("noisy", "bits", "dice"):
        assert np.array_equal(first[name], same[name])
        assert not np.array_equal(first[name], other[name])
    assert not np.array_equal(first["noisy"], unseeded["noisy"])

    engine = engine_of(build)
    saved, once = engine.snapshot(), rows(engine, 0, 5)
    engine.restore(saved)
    assert rows(engine, 0, 5) == once


def test_snapshot_of_another_model_is_refused():
    with pytest.raises(InputError, match="not a snapshot of this model"):
        engine_of(pi_loop).restore(engine_of(everything).snapshot())


def test_restoring_takes_back_a_stop():
    engine = engine_of(lambda bd: fed(bd.STOP(name="halt"), bd.STEP(T=0.002)))
    saved = engine.snapshot()
    run(engine, 2)
    assert engine.stopped == "halt"
    engine.restore(saved)
    run(engine, 1)
    assert engine.stopped is None


def test_tap_reaches_consumers_the_record_and_the_drive():
    engine = engine_of(lambda bd: pi_loop(bd, I=0.0))
    plain = engine.step
    engine.tap("speed", lambda value: value + 20)
    engine.tap("voltage", lambda value: -value)
    assert {k: v[0] for k, v in run(engine, [1], 0.0).items()} == {
        "speed": 20,
        "voltage": -4,
        "setpoint": 100,
        "pid": 4,
    }
    engine.tap("pid", lambda value: 1)
    assert run(engine, [2], 0.0)["voltage"] == -1
    for name in ("speed", "voltage", "pid", "setpoint"):
        engine.tap(name, None)
    assert engine.step is plain
    assert run(engine, [3], 0.0)["voltage"] == 5


def test_tap_inside_a_linear_island_acts_between_ticks():
    def build(bd):
        x = bd.INTEGRATOR(x0=[1.0, 1.0], name="x")
        fed(x, fed(bd.GAIN(-1.0, name="rate"), x))

    engine = engine_of(build, tick=0.1)
    engine.tap("rate", lambda value: value * np.array([3, 0]))
    assert run(engine, 9)["x"][-1] == pytest.approx([math.exp(-2.7), 1], abs=1e-7)
    engine.tap("rate", None)
    assert run(engine, range(10, 21))["x"][-1] == pytest.approx(np.exp([-4, -1]), abs=1e-7)


def test_tap_on_a_slow_signal_acts_and_ends_at_once():
    def build(bd):
        fed(bd.GAIN(2.0, name="twice"), fed(bd.ZOH(bd.clock(1.0), name="held"), bd.TIME()))

    engine = engine_of(build, tick=0.001)
    values = iter([1, 2])
    engine.tap("held", lambda _: next(values))
    assert run(engine, [1, 2])["twice"].tolist() == [2, 4]
    engine.tap("held", None)
    assert run(engine, [3])["twice"] == 0


def test_bad_taps_are_named():
    engine = engine_of(pi_loop)
    with pytest.raises(InputError, match='Did you mean "speed"'):
        engine.tap("sped", abs)
    engine.tap("voltage", lambda value: math.nan)
    with pytest.raises(ModelError, match='"voltage" gave NaN'):
        engine.step(1, 0.0)


def test_edited_model_carries_on_from_the_old_ones_states():
    def version(weight):
        def build(bd):
            one = bd.CONSTANT(1.0)
            fed(bd.INTEGRATOR(name="x"), one)
            fed(bd.INTEGRATOR_S(bd.clock(0.3), name="slow"), one)
            fed(bd.INTEGRATOR(x0=[0] * weight, name="resized"), bd.CONSTANT([1.0] * weight))
            fed(Memory(weight, bd=bd, name="memory"), one)

        return build

    old, new = engine_of(version(1), tick=0.1), engine_of(version(2), tick=0.1)
    run(old, 4)
    new.adopt(old)
    after = run(new, [5, 6, 7])
    assert after["x"] == pytest.approx([0.5, 0.6, 0.7])
    assert after["slow"] == pytest.approx([0.3, 0.3, 0.6])
    assert after["resized"][0].tolist() == [0, 0]
    assert after["memory"] == pytest.approx([12, 14, 16], abs=0.1)
