import asyncio
import math
import random

import bdsim
import numpy as np
import pytest
from bdsim.components import FunctionBlock

import hil
from hil.examples.speed_loop import build as speed_loop
from hil.runner import AsyncRunner, LiveSim

NOISY = """
devices:
  motor: {preset: qube_servo_2, noise: {velocity: 0.5}, counts_per_rev: 2048, delay_ms: 2}
sensors: {speed: {channel: motor.velocity}}
actuators: {voltage: {channel: motor.voltage, min: -12, max: 12}}
params: {pid.P: {min: 0, max: 1, unit: V s/rad}}
"""


class Wanderer(FunctionBlock):
    """Keeps a state and a generator where bdsim does not know of them."""

    nin = nout = 1

    def __init__(self, **blockargs):
        super().__init__(**blockargs)
        self.generator, self.total = random.Random(1), 0.0

    def output(self, t, u, x):
        self.total += self.generator.random()
        return [u[0] + self.total]


def tangle(bd):
    speed_loop(bd)
    clock = bd.clock(250, "Hz")
    noise = bd.ANOISE_S(clock, name="noise")
    lag = bd.LTI_SISO(1, [0.1, 1], name="lag")
    bend = bd.FUNCTION(math.tanh)
    bent = bd.INTEGRATOR(name="bent")
    bd.connect(bd["speed"], noise, Wanderer(name="wander", bd=bd))
    bd.connect(noise, lag)
    bd.connect(lag, bend)
    bd.connect(bend, bent)


@pytest.fixture
def noisy(tmp_path):
    (tmp_path / "noisy.yaml").write_text(NOISY)
    return lambda **options: LiveSim(tangle, tmp_path / "noisy.yaml", **options)


def retune(sim):
    sim.params.update({"pid.P": 0.08, "devices.motor.inertia": 4e-5, "lag.den": [0.02, 1]})
    sim.send("fault", target="speed", kind="noise", value=1.0, duration_s=0.15)
    sim.send("disturb", signal="motor.load_torque", value=0.002)


def everything(sim):
    return {name: sim.trace(name)[1].tobytes() for name in sim.signals}


def test_starts_at_zero_and_reaches_the_setpoint():
    sim = LiveSim(speed_loop, "sim")
    assert (sim.t, sim.signals["speed"]) == (0, 0)
    frame = sim.step()
    sim.advance(1.0)
    assert (frame.t, sim.t) == (0.001, pytest.approx(1.001))
    assert sim.signals["speed"] == pytest.approx(100, abs=0.1)
    assert sim.signals["motor.position"] > 50


def test_advance_scales_by_the_playback_rate_and_carries_the_remainder():
    sim = LiveSim(speed_loop, "sim")
    assert [sim.advance(0.0004).t for _ in range(5)] == [0, 0, 0.001, 0.001, 0.002]
    sim.playback_rate = 0.5
    for _ in range(60):
        sim.advance(1 / 60)
    sim.playback_rate = 0
    assert sim.advance(5).t == 0.502


def test_uneven_frames_are_bit_identical_to_single_steps(noisy):
    stepped, framed = noisy(), noisy()
    frames = random.Random(0)
    for _ in range(2):
        for _ in range(300):
            stepped.step()
        shares = [frames.random() ** 3 for _ in range(40)]
        for share in shares:
            framed.advance(0.3 * share / sum(shares))
        retune(stepped)
        retune(framed)
    assert everything(framed) == everything(stepped)
    other_seed = noisy(seed=1)
    other_seed.advance(0.3)
    assert other_seed.signals["speed"] != stepped.trace("speed")[1][300]


def test_restore_then_advance_is_bit_identical(noisy):
    sim = noisy()
    sim.advance(0.1234)
    snapshot, at_snapshot = sim.snapshot(), (sim.signals, dict(sim.params))
    futures = []
    for _ in range(3):
        sim.advance(0.1006)
        retune(sim)
        sim.advance(0.2)
        futures.append(everything(sim))
        sim.restore(snapshot)
        assert (sim.signals, dict(sim.params)) == at_snapshot
    assert futures[0] == futures[1] == futures[2]


def test_snapshot_from_another_course_of_events_starts_the_history_afresh(noisy):
    sim = noisy()
    start = sim.snapshot()
    frame = sim.advance(0.2)
    later = sim.snapshot()
    sim.restore(start)
    retune(sim)
    sim.advance(0.5)
    sim.restore(later)
    assert (sim.signals, sim.history) == (frame, (0.2, 0.2))


def test_scrub_goes_both_ways_until_a_step_makes_a_new_future(noisy):
    sim, straight = noisy(), noisy()
    for each in (sim, straight):
        each.advance(0.33)
        retune(each)
    sim.advance(0.67)
    straight.advance(0.2)
    sim.scrub(0.1)
    assert (sim.t, sim.params["pid.P"], sim.history) == (0.1, 0.05, (0, 1))
    sim.scrub(0.4)
    assert sim.params["pid.P"] == 0.08
    sim.advance(0.13)
    assert sim.history == (0, 0.53)
    assert everything(sim) == everything(straight)


def test_history_is_bounded():
    sim = LiveSim(speed_loop, "sim", history_s=0.6)
    sim.advance(3)
    t, speed = sim.trace("speed")
    assert sim.history == (t[0], t[-1]) == pytest.approx((2.4, 3))
    with pytest.raises(hil.InputError, match=r"from 2\.4 s to 3 s"):
        sim.scrub(1)
    sim.scrub(t[0])
    assert sim.step()["speed"] == speed[1]


def test_fork_runs_the_same_until_one_of_the_two_is_changed(noisy):
    sim = noisy()
    sim.advance(0.1)
    retune(sim)
    fork = sim.fork()
    assert sim.advance(0.1) == fork.advance(0.1)
    fork.params["setpoint.value"] = -50
    assert fork.advance(1.0)["speed"] < 0 < sim.advance(1.0)["speed"]
    assert sim.params["setpoint.value"] == 100


def test_setting_an_attribute_of_a_block_is_setting_the_parameter():
    bd = bdsim.BDSim(sysargs=False, graphics=False, quiet=True).blockdiagram()
    speed_loop(bd)
    pid = bd["pid"]
    by_attribute, by_name = LiveSim(bd, "sim"), LiveSim(speed_loop, "sim")
    untouched = by_name.fork()
    pid.P = by_name.params["pid.P"] = 0.1
    assert by_attribute.advance(0.05) == by_name.advance(0.05) != untouched.advance(0.05)
    with pytest.raises(ValueError, match="finite"):
        by_attribute.diagram["pid"].P = math.nan
    assert pid.P == by_attribute.params["pid.P"] == 0.1


@pytest.mark.parametrize(
    "values",
    [
        {"pid.P": 2},
        {"pid.P": math.nan},
        {"pid.P": "fast"},
        {"pid.Q": 1},
        {"devices.motor.inertia": -1},
        {"devices.motor.inertia": None},
        {"lag.den": [0, 0]},
    ],
    ids=str,
)
def test_bad_value_raises_and_changes_nothing(noisy, values):
    sim = noisy()
    before, fork = dict(sim.params), sim.fork()
    with pytest.raises(hil.InputError):
        sim.params.update({"pid.I": 3} | values)
    assert dict(sim.params) == before
    assert sim.advance(0.02) == fork.advance(0.02)


def test_override_holds_until_it_is_released():
    sim = LiveSim(speed_loop, "sim")
    with pytest.raises(hil.InputError, match="setpiont"):
        sim.send("override", signal="setpiont", value=20)
    with pytest.raises(hil.InputError, match='no command "pause"'):
        sim.send("pause")
    sim.send("override", signal="setpoint", value=20)
    assert sim.advance(1)["speed"] == pytest.approx(20, abs=0.1)
    sim.send("release", signal="setpoint")
    assert sim.advance(1)["speed"] == pytest.approx(100, abs=0.1)


def test_registry_gives_type_unit_and_bounds(noisy):
    sim = noisy()
    entry = sim.params.describe("pid.P")
    assert (entry.type, entry.unit, entry.min, entry.max) == ("number", "V s/rad", 0, 1)
    assert "sped" not in sim.signals
    with pytest.raises(KeyError, match='Did you mean "speed"'):
        sim.signals["sped"]


def test_more_inertia_slows_the_motor():
    light = LiveSim(speed_loop, "sim")
    heavy = light.fork()
    heavy.params["devices.motor.inertia"] *= 10
    assert heavy.advance(0.01)["speed"] == pytest.approx(
        light.advance(0.01)["speed"] / 10, rel=0.15
    )


@pytest.mark.parametrize("value", [-1, math.nan, math.inf, "1"])
def test_bad_time_is_refused(value):
    sim = LiveSim(speed_loop, "sim")
    for attempt in (sim.advance, sim.scrub, lambda v: setattr(sim, "playback_rate", v)):
        with pytest.raises(hil.InputError, match="0 or more"):
            attempt(value)
    assert (sim.t, sim.playback_rate) == (0, 1)


def test_real_device_and_foreign_snapshot_are_refused(noisy):
    with pytest.raises(hil.InputError, match=r"serial\.motor is real"):
        LiveSim(speed_loop, "serial")
    with pytest.raises(hil.InputError, match="not a snapshot of this"):
        LiveSim(speed_loop, "sim").restore(noisy().snapshot())


def test_vector_signal_keeps_its_shape_and_stop_ends_the_simulation():
    def build(bd):
        bd.connect(bd.CONSTANT([1.0, 2.0]), bd.INTEGRATOR(x0=[0.0, 0.0], name="x"))
        bd.connect(bd.STEP(0.5), bd.STOP())

    sim = LiveSim(build)
    sim.advance(2)
    assert sim.finished
    assert sim.t == pytest.approx(0.5, abs=0.002)
    np.testing.assert_allclose(sim.signals["x"], [sim.t, 2 * sim.t])
    assert sim.trace("x")[1].shape[1:] == (2,)


def test_failing_block_raises_until_a_scrub_goes_back():
    def build(bd):
        fuel = bd.SUM("+-")
        bd.connect(bd.CONSTANT(0.1, name="limit"), fuel[0])
        bd.connect(bd.TIME(), fuel[1])
        bd.connect(fuel, bd.FUNCTION(math.sqrt, name="root"))

    sim = LiveSim(build)
    for _ in range(2):
        with pytest.raises(RuntimeError, match='block "root"'):
            sim.advance(1)
    assert sim.t == pytest.approx(0.101)
    sim.scrub(0.05)
    sim.params["limit.value"] = 5
    assert sim.advance(0.95)["root"] == pytest.approx(2)


def test_async_runner_queues_its_frames():
    async def first_frames():
        runner = AsyncRunner(LiveSim(speed_loop, "sim"))
        await asyncio.gather(runner.step_once(), runner.step_once())
        return runner.drain_queue()

    assert [frame.t for frame in asyncio.run(first_frames())] == [0.001, 0.002]
