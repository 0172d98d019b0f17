"""What happens in a tick: sensors, the drive, clocks, missed slots and faults."""

import gc
import math
from fractions import Fraction

import numpy as np
import pytest
from bdsim.components import FunctionBlock

import hil
from hil.errors import InputError, ModelError
from hil.names import Signal, Terminal
from support.diagrams import assert_matches_bdsim, engine_of, fed, pi_loop, run


def through(make, rate_hz=1000):
    """A sensor, the block that `make` gives, and an actuator."""

    def build(bd):
        clock = bd.clock(rate_hz, "Hz", name="control")
        fed(hil.Actuator(clock, name="u"), make(bd, clock, hil.Sensor(clock, name="y")))

    return build


def test_sample_reaches_the_drive_in_the_same_tick_and_the_applied_value_is_recorded():
    engine, demands = engine_of(pi_loop), []
    engine.connect(lambda demand: demands.append(demand) or (1.5,))
    rows = run(engine, [0, 0, 1, 2], lambda k: 10.0 * k)
    assert demands == pytest.approx([4.5, 4.045])
    assert rows["voltage"].tolist() == [0, 0, 1.5, 1.5]
    assert rows["speed"].tolist() == [0, 0, 10, 20]
    assert engine.sensors == (Terminal("speed", "rad/s", 1),)
    assert engine.signals["voltage"] == Signal("voltage", "V")


def test_drive_is_called_once_a_tick_and_a_slow_actuator_repeats_its_demand():
    engine, demands = engine_of(through(lambda bd, c, y: y, 250), tick=0.001), []
    engine.connect(lambda demand: demands.append(demand) or (demand,))
    run(engine, 9, lambda k: k + 0.5)
    assert demands == [0, 0, 0, 4.5, 4.5, 4.5, 4.5, 8.5, 8.5]
    assert engine.actuators[0].period_ticks == 4


def test_actuator_hands_back_the_applied_value_a_tick_later():
    def build(bd):
        actuator = fed(hil.Actuator(bd.clock(0.1), name="u"), bd.TIME())
        fed(bd.GAIN(1.0, name="back"), actuator)

    engine = engine_of(build)
    engine.connect(lambda demand: (min(demand, 0.15),))
    assert run(engine, 3)["back"].tolist() == [0, 0, 0.1, 0.15]


def test_clocks_with_offsets_share_a_tick_and_match_bdsim():
    def build(bd):
        half, third = bd.clock(2, "Hz"), bd.clock(3, "Hz", offset=1 / 12)
        held = fed(bd.ZOH(half, name="held"), bd.TIME())
        total = fed(bd.INTEGRATOR_S(third, name="total"), held)
        fed(bd.LTI_SISO(1, [1, 1], name="plant"), fed(bd.GAIN(2.0, name="twice"), total))

    engine = engine_of(build)
    assert engine.exact_tick == Fraction(1, 12)
    assert [clock["name"] for clock in engine.describe()["clocks"]] == ["clock.0", "clock.1"]
    assert_matches_bdsim(build, 1 / 12, 24)


@pytest.mark.parametrize("name", [None, "recorded"])
def test_slow_clocks_blocks_are_not_run_on_other_ticks(name):
    calls = []

    def counted(bd, clock, y):
        return fed(bd.FUNCTION(lambda u: calls.append(u) or u, name=name), y)

    engine = engine_of(through(counted, 10), tick=0.001)
    run(engine, 1, 0.0)
    calls.clear()
    rows = run(engine, range(2, 350), float)
    assert calls == [100, 200, 300]
    assert name is None or rows[name][-1] == 300


def test_dt_sets_a_clocks_period():
    build = through(lambda bd, clock, y: fed(bd.INTEGRATOR_S(clock), y))
    engine = engine_of(build, steps={"control": 0.01})
    assert engine.tick == 0.01
    assert run(engine, 3, 1.0)["u"] == pytest.approx([0, 0, 0.01, 0.02])


@pytest.mark.parametrize(("tick", "ticks"), [(0.01, [1, 2, 5, 6]), (0.005, [2, 3, 4, 7, 8, 13])])
def test_derivative_divides_by_the_time_that_passed(tick, ticks):
    engine = engine_of(through(lambda bd, c, y: fed(bd.DERIV_S(c), y), 100), tick=tick)
    assert run(engine, ticks, lambda k: 3 * k * tick)["u"] == pytest.approx(3.0)


def test_clock_that_was_due_in_missed_slots_fires_once():
    engine = engine_of(
        through(lambda bd, c, y: fed(bd.INTEGRATOR_S(c, name="i"), y), 100), tick=0.001
    )
    assert run(engine, [9, 35, 36, 40, 41], 1.0)["i"].tolist() == [0, 0, 0.01, 0.01, 0.02]


@pytest.mark.parametrize("gap", [3, 500])
@pytest.mark.parametrize("drive", [lambda u: u, abs])
def test_continuous_states_follow_the_time_across_missed_slots(gap, drive):
    def build(bd):
        lag = bd.LTI_SISO(1, [1, 1], name="lag")
        fed(lag, bd.STEP(T=0.0025))
        fed(bd.INTEGRATOR(), fed(bd.ABS(), lag) if drive is abs else lag)

    ticks = np.array([0, 1, 1 + gap, 2 + gap, 2 + 2 * gap])
    expected = 1 - np.exp(-np.maximum(0, ticks * 0.001 - 0.0025))
    assert run(engine_of(build), ticks.tolist())["lag"] == pytest.approx(expected, abs=1e-8)


def test_waiting_at_row_zero_leaves_no_mark():
    def count(u, memory):
        memory["calls"] = memory.get("calls", 0) + 1
        return memory["calls"]

    build = through(lambda bd, clock, y: fed(bd.FUNCTION(count, persistent=True), y))
    assert run(engine_of(build), [0, 0, 0, 0, 1], 0.0)["u"][-1] == 2


def test_named_and_asked_for_signals_are_recorded():
    def build(bd):
        pi_loop(bd)
        fed(bd.DEMUX(2), bd.CONSTANT([1, 2]))

    names = [s.name for s in engine_of(build, record=["demux.0[1]", "const*", "pid/I"]).recorded]
    assert names == ["speed", "voltage", "setpoint", "pid", "demux.0[1]", "constant.0", "pid/I"]


def test_graph_shows_a_pid_as_one_block():
    graph = engine_of(pi_loop).graph()
    assert {"name": "pid", "type": "pid_s", "inputs": 2, "outputs": ["pid"]} in graph["blocks"]
    assert len(graph["blocks"]) == 4
    assert {"signal": "setpoint", "from": ["setpoint", 0], "to": ["pid", 1]} in graph["wires"]
    assert len(graph["wires"]) == 3


def spoil(u):
    return math.nan if u == 1 else math.inf if u == 2 else 1 / (u - 3)


SWALLOWERS = {
    "clip": lambda bd, bad: fed(bd.CLIP(-1, 1), bad),
    "deadband": lambda bd, bad: fed(bd.DEADBAND(1), bad),
    "switch": lambda bd, bad: fed(bd.SWITCH(), bd.TIME(), bad, bd.TIME()),
    "zero gain": lambda bd, bad: fed(bd.GAIN(0.0), bad),
    "raiser": lambda bd, bad: fed(bd.FUNCTION(lambda u: float(int(u))), bad),
    "unused": lambda bd, bad: bd.TIME(),
}


@pytest.mark.parametrize("swallower", SWALLOWERS)
@pytest.mark.parametrize(("sample", "cause"), [(1, "NaN"), (2, "inf"), (3, "ZeroDivisionError")])
def test_fault_names_the_first_block_and_drives_nothing(swallower, sample, cause):
    def make(bd, clock, y):
        return SWALLOWERS[swallower](bd, fed(bd.FUNCTION(spoil, name="bad"), y))

    engine = engine_of(through(make))
    engine.connect(lambda demand: pytest.fail("it drove"))
    with pytest.raises(ModelError, match=rf"{cause} at .*test_tick.py:\d+") as caught:
        engine.step(1, float(sample))
    assert caught.value.block == "bad"


def test_nan_in_a_large_array_is_a_fault():
    def make(bd, clock, y):
        fed(bd.FUNCTION(lambda u: np.full(500, spoil(u)), name="image"), y)
        return y

    with pytest.raises(ModelError, match='"image" gave a value that is not finite'):
        engine_of(through(make)).step(1, 1.0)


def test_values_whose_sum_overflows_are_no_fault():
    engine = engine_of(lambda bd: [bd.CONSTANT(1.5e308, name=name) for name in "ab"])
    assert engine.step(1) == (1.5e308, 1.5e308)


def test_function_that_stops_giving_a_number_is_a_fault():
    build = through(lambda bd, c, y: fed(bd.FUNCTION(lambda u: None if u else 0.0, name="f"), y))
    with pytest.raises(ModelError, match=r'"f" .* None in place of a real number'):
        engine_of(build).step(1, 1.0)


def test_error_from_the_drive_passes_untouched():
    engine = engine_of(pi_loop)
    engine.connect(lambda demand: {}["unplugged"])
    with pytest.raises(KeyError, match="unplugged"):
        engine.step(1, 0.0)


def test_ticks_leave_no_cycles_even_while_they_fault():
    def make(bd, clock, y):
        bad = fed(bd.FUNCTION(spoil), y)
        fed(bd.INTEGRATOR(min=-5, max=5), bad)
        return bad

    engine = engine_of(through(make))
    gc.collect()
    gc.disable()
    try:
        faults = 0
        for k in range(1, 41):
            try:
                engine.step(k, float(k % 5))
            except ModelError:
                faults += 1
                engine.rearm()
        assert (faults, gc.collect()) == (24, 0)
    finally:
        gc.enable()


class Unready(FunctionBlock):
    nin = nout = 1

    def start(self, simstate):
        raise OSError("no licence")

    def output(self, t, u, x):
        return u


def nothing(bd):
    bd.clock(0.01, name="slow")
    bd.TIME()


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (nothing, {"tick": 0.003}, 'does not divide the period of clock "slow"'),
        (nothing, {"tick": math.nan}, "--tick must be a time above 0"),
        (nothing, {"steps": {"slwo": 0.1}}, 'Did you mean "slow"'),
        (nothing, {"steps": {"slow": 0}}, "--dt slow must be a time above 0"),
        (nothing, {"seed": -1}, "--seed must be 0 or more"),
        (pi_loop, {"record": ["sped*"]}, r'"sped\*" matches no signal. Did you mean "speed"'),
        (lambda bd: [nothing(bd), bd.clock(1001, "Hz")], {}, "share no tick"),
        (through(lambda bd, c, y: fed(bd.MUX(2), y, y)), {}, '"u" cannot run: it takes one number'),
        (lambda bd: fed(bd.ZOH(bd.clock(1)), bd.CONSTANT([1, 2])), {}, '"zoh.0" .* Give it an x0'),
        (lambda bd: fed(bd.CLIP(2, 1), bd.TIME()), {}, '"clip.0" cannot run: its min'),
        (lambda bd: fed(bd.INTEGRATOR(5, max=1), bd.TIME()), {}, "outside its limits"),
        (lambda bd: fed(Unready(bd=bd), bd.TIME()), {}, '"unready.0" cannot start.*no licence'),
    ],
)
def test_what_cannot_run_is_refused_by_name(build, options, message):
    with pytest.raises(InputError, match=message):
        engine_of(build, **options)
