"""`replace:` cuts a block out of a finished simulation."""

import numpy as np
import pytest

from hil.engine import Cut
from hil.errors import InputError
from hil.names import Terminal
from support.diagrams import engine_of, fed, new_diagram, run

CUT = Cut(100, ("voltage",), ("speed",))


def loop(bd, sampled=True, nested=False):
    if nested:
        inner = new_diagram()
        fed(inner.OUTPORT(1), fed(inner.LTI_SISO(20, [1, 4]), inner.INPORT(1) * 1.0))
        plant = bd.SUBSYSTEM(inner, name="plant")
    else:
        plant = bd.LTI_SISO(20, [1, 4], name="plant")
    reference = bd.STEP(T=0.025, on=5.0)
    if sampled:
        clock = bd.clock(100, "Hz")
        held = fed(bd.ZOH(clock), fed(bd.PID_S(clock, P=1, I=9, D=0.01), plant, reference))
        fed(plant, fed(bd.CLIP(-3.0, 3.0, name="limit"), held))
    else:
        fed(plant, fed(bd.PID(P=1, I=9, name="pid"), plant, reference))
    fed(bd.SCOPE(), plant)


@pytest.mark.parametrize("nested", [False, True])
def test_cut_loop_is_the_simulated_loop_with_no_added_delay(nested):
    whole = run(engine_of(lambda bd: loop(bd, nested=nested)), 60)
    engine = engine_of(lambda bd: loop(bd, nested=nested), replace={"plant": CUT})
    cut = run(engine, 60, lambda k: float(whole["plant"][k]))
    assert (engine.sensors, engine.actuators) == ((Terminal("speed"),), (Terminal("voltage"),))
    assert engine.twins == {"speed": "twin.speed"}
    assert np.array_equal(cut["voltage"][:-1], whole["limit"][1:])
    assert cut["twin.speed"] == pytest.approx(whole["plant"], abs=1e-12)


def test_continuous_controller_sees_held_samples():
    engine = engine_of(lambda bd: loop(bd, sampled=False), replace={"plant": CUT})
    rows = run(engine, 2, lambda k: -float(k + 1))
    assert rows["voltage"] == pytest.approx([0, 2 + 9 * 0.01, 3 + 9 * 0.03])
    assert np.array_equal(rows["plant"], rows["speed"])


def test_twin_is_fed_what_was_applied_and_outlives_arming():
    engine = engine_of(loop, replace={"plant": CUT})
    engine.connect(lambda demand: (1.0,))
    run(engine, 50, 0.0)
    engine.rearm()
    assert run(engine, [51], 0.0)["twin.speed"] == pytest.approx(5 * (1 - np.exp(-2)))


def test_twin_of_an_unstable_plant_starts_again_and_faults_nothing():
    def build(bd):
        plant = bd.LTI_SISO(1, [1, -500], name="plant")
        fed(plant, fed(bd.GAIN(-900.0), plant))

    twin = run(engine_of(build, replace={"plant": CUT}), 300, 0.1)["twin.speed"]
    assert 1e30 < np.abs(twin).max() < 1e33
    assert np.count_nonzero(twin == 0) > 10


def test_tuning_and_taps_in_front_of_the_cut_reach_the_actuator():
    engine = engine_of(loop, replace={"plant": CUT})
    engine.set_params({"limit.max": 0.5})
    assert run(engine, 4, 0.0)["voltage"][-1] == 0.5
    engine.tap("limit", lambda value: -2.0)
    assert run(engine, [5], 0.0)["voltage"] == -2


def test_vector_port_takes_a_name_for_each_element():
    def build(bd):
        plant = bd.INTEGRATOR(x0=[0.0, 0.0], name="plant")
        fed(plant, fed(bd.GAIN(np.array([[0.0, 1.0], [2.0, 0.0]])), plant))

    engine = engine_of(build, replace={"plant": Cut(10, ("a", "b"), ("p", "q"))})
    last = {name: values[-1].tolist() for name, values in run(engine, 2, 1.0, 3.0).items()}
    assert (last["a"], last["b"], last["plant"]) == (6, 1, [1, 3])
    assert (last["twin.p"], last["twin.q"]) == pytest.approx((0.6, 0.1))


def test_graph_shows_the_cut():
    wires = engine_of(loop, replace={"plant": CUT}).graph()["wires"]
    joined = {(wire["from"][0], wire["to"][0]) for wire in wires}
    assert {("limit", "voltage"), ("voltage", "plant"), ("speed", "pid_s.0")} <= joined


@pytest.mark.parametrize(
    ("name", "cut", "message"),
    [
        ("plnt", CUT, 'no block "plnt". Did you mean "plant"'),
        (
            "plant",
            Cut(100, ("a", "b"), ("c",)),
            "inputs lists 2 names, but the block's inputs carry 1",
        ),
        ("plant", Cut(100, ("a",), ()), "outputs lists 0 names"),
        ("plant", Cut(100, ("limit",), ("c",)), '"limit" is in use already'),
        ("plant", Cut(100, ("a",), ("a",)), '"a" is in use already'),
        ("plant", Cut(0, ("a",), ("b",)), "rate_hz must be above 0"),
    ],
)
def test_cut_that_does_not_fit_is_refused(name, cut, message):
    with pytest.raises(InputError, match=message):
        engine_of(loop, replace={name: cut})
