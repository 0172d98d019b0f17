"""The registry, and that each change really takes effect."""

import json
import math

import numpy as np
import pytest
from bdsim.components import FunctionBlock

import hil
from hil.engine import Engine
from hil.errors import InputError
from hil.model import load_model
from support.diagrams import bdsim_run, engine_of, fed, model_of, pi_loop, run


class Scale(FunctionBlock):
    nin = nout = 1

    def __init__(self, by=2, flip=False, **blockargs):
        super().__init__(**blockargs)
        self.by, self.flip, self.extra = by, flip, 0.0
        self.add_param("by")
        self.add_param("flip")

    def output(self, t, u, x):
        return [u[0] * (-self.by if self.flip else self.by) + self.extra]


def single(kind, arguments):
    def build(bd):
        clock = bd.clock(0.05)
        if kind == "Scale":
            block = Scale(bd=bd, name="b", **arguments)
        else:
            make = getattr(bd, kind) if hasattr(bd, kind) else getattr(hil, kind)
            sampled = kind.endswith("_S") or not hasattr(bd, kind)
            block = make(*[clock] * sampled, name="b", **arguments)
        waves = (bd.WAVEFORM("square", freq=1.3 + i, amplitude=1.0) for i in range(block.nin))
        fed(block, *waves)

    return build


CHANGES = [
    ("CONSTANT", {"value": 1}, {"value": 2.5}),
    ("CONSTANT", {"value": [1, 2]}, {"value": [0.5, 3]}),
    ("GAIN", {"K": 2}, {"K": -0.5}),
    ("STEP", {}, {"T": 0.22, "on": 2.5}),
    ("RAMP", {}, {"T": 0.1, "slope": 3}),
    ("PIECEWISE", {"seq": [(0, 1), (1, 2)]}, {"seq": [[0, 0.5], [0.2, 3], [0.4, 1]]}),
    ("WAVEFORM", {"min": 0, "max": 1}, {"min": 2, "max": 3, "freq": 3, "duty": 0.2}),
    ("CLIP", {}, {"min": -0.2, "max": 0.3}),
    ("DEADBAND", {}, {"d": [-0.2, 0.6]}),
    ("SWITCH", {}, {"threshold": -2}),
    ("INTERPOLATE", {"x": [-1, 1], "y": [0, 1]}, {"y": [0.5, 4]}),
    ("INTEGRATOR", {}, {"max": 0.1, "gain": 2, "x0": 0.05}),
    ("INTEGRATOR", {"min": -0.1, "max": 0.1}, {"max": None}),
    ("LTI_SISO", {"den": [1, 2, 3]}, {"den": [2, 1, 9], "num": [4, 1]}),
    ("LTI_SS", dict.fromkeys("ABC", -np.eye(1)), {"A": np.array([[-5.0]])}),
    ("DERIV", {"alpha": 2}, {"alpha": 9, "gain": 3}),
    ("DERIV2", {"wn": 2}, {"wn": 9, "zeta": 0.3}),
    *(
        (kind, {"P": 2, "I_limit": 0.2, "structure": structure} | more, {"I": 3, "D": 0.5})
        for kind, more in (("PID", {"D_pole": 7}), ("PID_S", {}))
        for structure in ("parallel", "series", "standard")
    ),
    ("PID_S", {"P": 1, "I": 5}, {"I_limit": [-0.1, 0.2], "I_band": 3}),
    ("INTEGRATOR_S", {}, {"gain": 4, "min": -0.1}),
    ("LTI_SISO_S", {"den": [1, 0.5]}, {"den": [1, -0.5]}),
    ("HYSTERESIS_S", {}, {"output_off": -3, "output_on": 0}),
    ("ANOISE_S", {"seed": 1}, {"sigma": 3, "seed": 5}),
    ("RateLimiter", {}, {"rate": 3, "falling": 9}),
    ("Quantiser", {}, {"interval": 0.3}),
    ("Selector", {"choices": ["a", "b"]}, {"choice": "b"}),
    ("Chirp", {}, {"f0": 2, "amplitude": 3, "repeat": True, "duration": 0.5}),
    ("PRBS", {"seed": 1}, {"hold": 2, "seed": 7}),
    ("Scale", {}, {"by": 0.5, "flip": True}),
]


@pytest.mark.parametrize(("kind", "before", "changes"), CHANGES, ids=[c[0] for c in CHANGES])
def test_tuned_block_is_as_if_built_that_way_and_a_snapshot_undoes_it(kind, before, changes):
    engine = engine_of(single(kind, before))
    start, code = engine.snapshot(), engine.step.__code__
    values = {name: engine.get_param(name) for name in engine.params}
    json.dumps(values, allow_nan=False)
    untuned = run(engine, 20)["b"]
    engine.restore(start)

    engine.set_params({f"b.{key}": value for key, value in changes.items()})
    fork = engine.fork()
    tuned = run(engine, 20)["b"]
    assert tuned == pytest.approx(run(engine_of(single(kind, before | changes)), 20)["b"], abs=1e-7)
    assert not np.allclose(tuned, untuned)
    assert np.array_equal(run(fork, 20)["b"], tuned)
    assert engine.step.__code__ is code

    engine.restore(start)
    assert {name: engine.get_param(name) for name in engine.params} == values
    engine.set_params({n: v for n, v in values.items() if engine.params[n].mutable})
    assert np.array_equal(run(engine, 20)["b"], untuned)


def test_registry_has_a_pids_own_parameters_and_not_its_parts():
    params = engine_of(pi_loop).params
    assert set(params) == {
        "setpoint.value",
        *(f"pid.{k}" for k in ("P", "I", "D", "I_limit", "I_band")),
    }


def test_registry_gives_type_unit_bounds_and_mutability():
    params = engine_of(single("LTI_SISO", {})).params
    frequency = params["waveform.0.freq"]
    assert (frequency.type, frequency.unit, frequency.min) == ("number", "Hz", 0)
    assert (params["b.den"].type, params["b.x0"].mutable) == ("vector", False)
    assert params["waveform.0.wave"].choices == ("square", "triangle", "sine")


def test_change_of_frequency_keeps_the_phase():
    engine = engine_of(lambda bd: bd.WAVEFORM("sine", freq=1, name="w"))
    run(engine, 1122)
    engine.set_params({"w.freq": 7})
    expected = np.sin(math.tau * (1.123 + 7 * np.arange(50) * 1e-3))
    assert run(engine, range(1123, 1173))["w"] == pytest.approx(expected, abs=1e-9)


def test_new_limit_catches_a_continuous_integrator_that_is_already_past_it():
    engine = engine_of(lambda bd: fed(bd.INTEGRATOR(name="x"), bd.CONSTANT(1.0)), tick=0.1)
    run(engine, 5)
    engine.set_params({"x.max": 0.2})
    assert run(engine, [6, 7])["x"].tolist() == [0.2, 0.2]


def rig(bd):
    pi_loop(bd)
    plant = fed(bd.LTI_SISO(1, [1, 2], name="plant"), bd.WAVEFORM(name="wave"))
    fed(Scale(bd=bd, name="scale"), fed(bd.CLIP(-1, 1, name="clip"), plant))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("pid.p", 1, 'no parameter "pid.p".*Did you mean'),
        ("pid.I", math.nan, "must be finite"),
        ("pid.I", math.inf, "must be finite"),
        ("pid.I", "fast", "must be a number, not 'fast'"),
        ("pid.I", True, "must be a number"),
        ("pid.I", None, "must be a number"),
        ("pid.I", 10**400, "must be a number"),
        ("pid.I", [1, 2], "must be a number"),
        ("pid.I", [1, [2]], "must be a number"),
        ("pid.I_limit", -1, "lower limit would be above"),
        ("clip.min", 2, "lower limit would be above"),
        ("clip.max", -math.inf, "must be finite"),
        ("plant.den", [1, 2, 3], "order of the system cannot change"),
        ("plant.den", [1e-320, 1], "overflow"),
        ("plant.x0", 1, "only be set before the run starts"),
        ("wave.wave", "sine", "fixed when the model is built"),
        ("wave.freq", 0, "must be positive"),
        ("wave.duty", 1.5, "at most 1"),
        ("scale.flip", 0.5, "true or false"),
    ],
)
def test_bad_value_changes_nothing(name, value, message):
    engine = engine_of(rig)
    run(engine, 3, 1.0)
    untouched = engine.fork()
    with pytest.raises(InputError, match=message):
        engine.set_params({"pid.P": 9, "scale.by": 9, name: value})
    assert (engine.get_param("pid.P"), engine.get_param("scale.by")) == (0.05, 2)
    engine.set_params({"pid.D": 0, "clip.max": 1, "plant.num": 1})
    assert [engine.step(k, 1.0) for k in (4, 5)] == [untouched.step(k, 1.0) for k in (4, 5)]


def test_check_normalises_and_changes_nothing():
    engine = engine_of(rig)
    checked = engine.check_params({"pid.P": np.int64(2), "plant.den": (1, 3), "clip.max": math.inf})
    assert json.dumps(checked) == '{"pid.P": 2.0, "plant.den": [1.0, 3.0], "clip.max": null}'
    assert engine.get_param("plant.den") == [1, 2]


def test_setting_an_attribute_on_the_users_block_reaches_the_engine():
    model = model_of(rig)
    engine, bd = Engine(model), model.diagram
    engine.watch_attributes(lambda name, value: engine.set_params({name: value}))
    bd["pid"].P = 7
    bd["pid"].P *= 2
    bd["clip"].set_param("max", 0.5)
    bd["scale"].extra = 3.0
    assert (engine.get_param("pid.P"), engine.get_param("clip.max")) == (14, 0.5)
    assert run(engine, 0, 0.0)["scale"] == 3.0
    for name, value in (("P", math.nan), ("p", 1.0)):
        with pytest.raises(InputError):
            setattr(bd["pid"], name, value)
    assert Engine(model).get_param("pid.P") == bd["pid"].P == 14
    assert bdsim_run(bd, ["pid"], 0.001, 1)[1]["pid"][0] == 1400


def test_tuning_leaves_the_diagram_and_other_engines_alone():
    model = load_model(rig)
    engine, other = Engine(model), Engine(model)
    engine.set_params({"pid.P": 3, "pid.D": 1, "plant.den": [1, 9], "scale.by": 5})
    ours = run(other, 5, 0.0)
    for name, expected in bdsim_run(model.diagram, ["pid", "scale"], 0.001, 5)[1].items():
        assert ours[name] == pytest.approx(expected)
