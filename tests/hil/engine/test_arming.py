"""Nothing lunges on arming, and a faulted diagram runs again."""

import contextlib
import math

import pytest

import hil
from hil.errors import ModelError
from support.diagrams import engine_of, fed, pi_loop, run


def chain(make):
    def build(bd):
        clock = bd.clock(100, "Hz")
        signal = hil.Sensor(clock, name="y")
        for block in make(bd, clock):
            signal = fed(block, signal)
        fed(hil.Actuator(clock, name="u"), signal)

    return build


STEADY = {
    "sampled derivative": (lambda bd, c: [bd.DERIV_S(c)], 0),
    "derivative": (lambda bd, c: [bd.DERIV(50)], 0),
    "second-order derivative": (lambda bd, c: [bd.DERIV2(50)], 0),
    "filter": (lambda bd, c: [bd.LTI_SISO(6, [1, 2, 3])], 14),
    "sampled filter": (lambda bd, c: [bd.LTI_SISO_S(c, 0.1, [1, -0.9])], 7),
    "delays": (lambda bd, c: [hil.Delay(c, 5), bd.ZOH(c)], 7),
    "rate limiter": (lambda bd, c: [hil.RateLimiter(c, 1.0)], 7),
    "all in a row": (lambda bd, c: [bd.ZOH(c), bd.LTI_SISO(), hil.Delay(c, 2), bd.DERIV_S(c)], 0),
}


@pytest.mark.parametrize("tick", [0.01, 0.002])
@pytest.mark.parametrize("waited", [[0, 0], range(30)])
@pytest.mark.parametrize("name", STEADY)
def test_block_is_at_rest_from_the_tick_of_arming(name, waited, tick):
    make, steady = STEADY[name]
    engine = engine_of(chain(make), tick=tick)
    run(engine, waited, -3.0)
    engine.rearm()
    first = waited[-1] + 1
    assert run(engine, range(first, first + 20), 7.0)["u"] == pytest.approx(steady, abs=1e-9)


@pytest.mark.parametrize("kind", ["PID", "PID_S", "lag", "by hand"])
def test_wound_up_controller_starts_from_its_proportional_term(kind):
    def build(bd):
        clock = bd.clock(100, "Hz")
        y, reference = hil.Sensor(clock, name="y"), bd.CONSTANT(10.0)
        if kind == "lag":
            control = fed(bd.LTI_SISO([2, 10], [1, 0.1]), reference - y)
        elif kind == "by hand":
            memory = bd.ZOH(clock)
            control = (reference - y) * 2.0 + memory
            fed(memory, control)
        else:
            make = getattr(bd, kind)
            control = fed(make(*[clock] * (kind == "PID_S"), P=2, I=5, D=1), y, reference)
        fed(hil.Actuator(clock, name="u"), control)

    engine = engine_of(build)
    assert run(engine, 200, 0.0)["u"][-1] > 100
    engine.rearm()
    assert run(engine, [201], 4.0)["u"] == pytest.approx(12)


def test_diagram_that_nan_has_got_into_runs_again_after_arming():
    def accumulate(u, memory):
        memory["sum"] = memory.get("sum", 0.0) + u
        return memory["sum"]

    def make(bd, clock):
        return [
            bd.FUNCTION(accumulate, persistent=True),
            hil.RateLimiter(clock),
            bd.INTEGRATOR(max=9),
        ]

    engine = engine_of(chain(make))
    run(engine, 3, 1.0)
    for k, sample in ((4, math.nan), (5, 1.0)):
        with pytest.raises(ModelError):
            engine.step(k, sample)
    engine.rearm()
    assert run(engine, [6, 7], 0.0)["u"].tolist() == [0, 0]


def test_state_that_overflowed_runs_again_after_arming():
    engine = engine_of(chain(lambda bd, c: [bd.LTI_SISO(1, [1, -5000], name="unstable")]))
    with pytest.raises(ModelError, match='"unstable" gave'):
        run(engine, 50, 1.0)
    with contextlib.suppress(ModelError):
        engine.step(51, 1.0)
    engine.rearm()
    assert run(engine, [52, 53], 0.0)["u"].tolist() == [0, 0]


def test_armed_block_follows_the_flag():
    engine = engine_of(lambda bd: [pi_loop(bd), hil.Armed(bd.clock(1.0), name="armed")])
    seen = []
    for k, flag in enumerate([False, True, False]):
        engine.set_armed(flag)
        seen += run(engine, [k], 0.0)["armed"].tolist()
    assert seen == [0, 1, 0]
