"""A finished simulation, moved to a device by its profile alone."""

import numpy as np
import pytest

from hil.errors import InputError
from support.fake_bench import BENCH, SIM, bench, profile

CUT = "replace: {plant: {rate_hz: 1000, inputs: [voltage], outputs: [speed]}}"


def finished_simulation(bd):
    """Continuous throughout, with the first-order fit of the fake device's motor as its plant."""
    plant = bd.LTI_SISO(23.69, [0.0995, 1], name="plant")
    pid = bd.PID(P=0.05, I=0.5, name="pid")
    bd.connect(plant, pid[0], bd.SCOPE())
    bd.connect(bd.STEP(T=0.1, on=100.0), pid[1])
    bd.connect(pid, plant)


def test_the_device_takes_the_plants_place_and_the_plant_lives_on_as_the_twin():
    run = bench(BENCH + CUT, model=finished_simulation).tick(300)
    assert run.device.writes == []
    run.do("arm")
    run.until_near("speed", 100, 0.5)
    assert run.device.motor.velocity == pytest.approx(100, abs=0.5)
    assert run["twin.speed"] == pytest.approx(100, abs=0.5)
    assert 0 < np.abs(run.trace("residual.speed")).max() < 0.5


def test_a_swap_keeps_the_cut():
    run = bench(profile(SIM + CUT, "sim"), profile(BENCH + CUT), model=finished_simulation)
    run.until_near("speed", 100, 0.5)
    run.do("swap_profile", name="bench")
    run.do("arm")
    run.tick(100).until_near("speed", 100, 0.5)
    assert run.device.driven


def test_profiles_that_cut_differently_are_refused():
    with pytest.raises(InputError, match="the same replace"):
        bench(profile(SIM, "sim"), profile(BENCH + CUT), model=finished_simulation)
