from pathlib import Path

import numpy as np
import pytest

from hil.analysis.identify import fit
from hil.analysis.identify.fit import NotEnoughExcitation, fit_motor
from hil.analysis.identify.record import Column, Record
from support.motor_logs import noise, simulate, staircase

T, U = staircase([0, 3, 6, 0, -2, -6, 4, 1, 0])
SPEED, ANGLE = simulate(T, U)
STEADY = np.full(len(T), 6.0)


def fitted(t, u, y, position=False):
    return fit_motor(Record(Path("log"), t, Column("u", "", u), Column("y", "", y), None, position))


def assert_recovered(found, gain=20):
    assert found.motor.gain == pytest.approx(gain, rel=0.02)
    assert found.motor.time_constant_s == pytest.approx(0.1, rel=0.03)


@pytest.mark.parametrize("position", [False, True], ids=["speed", "angle"])
@pytest.mark.parametrize(
    "flaws",
    [
        {"delay": 0.023},
        {"friction": 0.5, "gain": -20},
        {"friction": 0.4, "dead_band": 0.6},
        {"offset": 15, "speed": 40},
    ],
    ids=str,
)
def test_each_flaw_is_found_and_no_other_is_invented(flaws, position):
    speed, angle = simulate(T, U, **flaws)
    found = fitted(
        T, U, 5 + np.round(angle / 0.003) * 0.003 if position else speed + noise(1, T), position
    )
    assert_recovered(found, flaws.get("gain", 20))
    assert found.motor.delay_s == pytest.approx(flaws.get("delay", 0), abs=1e-3)
    for term in ("friction", "dead_band", "offset"):
        assert getattr(found.motor, term) == pytest.approx(flaws.get(term, 0), rel=0.1)
    assert min(found.fit_percent, found.held_out_fit_percent) > 95


def test_square_wave_is_not_taken_for_its_own_inverse_half_a_period_later():
    t, u = staircase([0, 6] * 4)
    assert_recovered(fitted(t, u, simulate(t, u, friction=0.5)[0]))


def test_loss_that_could_be_either_is_called_friction():
    t, u = staircase([0, 2, 4, 6])
    found = fitted(t, u, simulate(t, u, dead_band=0.5)[0] + noise(0.2, t))
    assert (found.motor.friction, found.motor.dead_band) == pytest.approx((0.5, 0), abs=0.02)


def test_log_that_begins_at_the_step_is_fitted():
    assert_recovered(fitted(T, STEADY, simulate(T, STEADY)[0] + noise(0.5, T)))


def test_uneven_sampling_is_simulated_as_it_came():
    t = np.cumsum(np.random.default_rng(0).uniform(0.001, 0.04, 200))
    u = np.interp(t, T, U).round()
    assert_recovered(fitted(t, u, simulate(t, u)[0]))


def test_log_from_a_closed_position_loop_is_fitted():
    t, u, measured, speed, angle = np.arange(1000) * 0.004, [], [], 0, 0
    for now in t:
        measured.append(round(angle / 0.003) * 0.003)
        u.append(np.clip(2 * ([0, 2, -1, 3][int(now)] - measured[-1]), -6, 6))
        for _ in range(40):
            angle, speed = angle + speed * 1e-4, speed + (20 * u[-1] - speed) * 1e-3
    assert_recovered(fitted(t, np.array(u), np.array(measured), position=True))


def test_long_record_is_fitted_where_it_moves_and_scored_on_all(monkeypatch):
    monkeypatch.setattr(fit, "_MOST_SAMPLES", 800)
    t, u = staircase([1] * 12 + [6, 2, -4, 1] + [1] * 8)
    y = simulate(t, u, speed=60)[0] + noise(0.5, t)
    found = fitted(t, u, y)
    assert_recovered(found)
    score = 1 - np.linalg.norm(y - found.simulated) / np.linalg.norm(y - y.mean())
    assert found.fit_percent == pytest.approx(100 * score)
    assert found.fit_percent > 97


def test_standard_errors_match_the_scatter_under_slow_noise():
    misses = []
    for seed in range(12):
        drift = np.convolve(noise(0.5, T, seed), np.ones(20), "same")
        found = fitted(T, U, SPEED + drift)
        misses.append((found.motor.gain - 20) / found.errors["gain"])
        misses.append((found.motor.time_constant_s - 0.1) / found.errors["time_constant_s"])
    assert 0.6 < np.sqrt(np.mean(np.square(misses))) < 1.8


@pytest.mark.parametrize(
    ("u", "y", "cause"),
    [
        (STEADY, 120 + noise(1, T), '"u", never changes'),
        (0 * U, noise(1, T), '"u", never changes'),
        (U, 0 * SPEED, '"y", never changes'),
        (U, noise(1, T), "does not follow"),
        (STEADY + noise(0.01, T, 1), 120 + noise(1, T), "does not follow"),
        (6 + U / 1000, 120 + SPEED / 1000 + noise(1, T), "does not follow"),
        (U, ANGLE, "--position"),
        (U, 3 * U + noise(0.1, T), "within one sample"),
        (U[:5], SPEED[:5], "5 samples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_data_without_enough_excitation_is_refused(u, y, cause):
    with pytest.raises(NotEnoughExcitation, match="not enough excitation") as refusal:
        fitted(T[: len(u)], u, y)
    assert cause in str(refusal.value)
