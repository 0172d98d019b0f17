import math
import statistics

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from hil.device import Usage
from hil.drivers.sim.dc_motor import SimulatedMotor
from hil.drivers.sim.physics import MotorConfig
from hil.drivers.velocity import VelocityEstimator
from hil.profile.loading import shipped
from support.fake_bench import profile

R, L, K, J, B = 8.4, 1.16e-3, 0.042, 2.1e-5, 1e-6
QUBE = {"resistance": R, "inductance": L, "torque_constant": K, "inertia": J, "damping": B}


def run(command, ticks=1500, channel="voltage", load=0.0, seed=0, motor=None, **keys):
    """Rows of position, velocity and current."""
    usage = Usage("motor", 1e-3, (), (channel, "load_torque"), seed=seed)
    motor = motor or SimulatedMotor(MotorConfig(**QUBE | keys), usage, {})
    rows = []
    for _ in range(ticks):
        if command is not None:
            motor.write(0.0, command, load)
        motor.advance()
        rows.append(list(motor.values))
    run.motor = motor
    return np.array(rows)


def test_the_motor_follows_its_equations():
    def slope(t, x):
        return [x[1], (K * x[2] - B * x[1] - 0.004) / J, (6 - R * x[2] - K * x[1]) / L]

    times = np.arange(1, 51) * 1e-3
    exact = solve_ivp(slope, (0, 0.05), [0, 0, 0], "Radau", times, rtol=1e-11, atol=1e-13).y.T
    np.testing.assert_allclose(run(6.0, 50, load=0.004), exact, rtol=1e-7)


def test_no_inductance_is_the_limit_of_a_small_one():
    np.testing.assert_allclose(run(6.0, 50, inductance=0.0), run(6.0, 50, inductance=1e-9), 1e-5)


def test_friction_holds_the_shaft_until_the_torque_exceeds_it():
    breakaway = 0.005 * R / K
    assert not run(0.9 * breakaway, friction=0.005)[:, :2].any()
    speed = run(2 * breakaway, friction=0.005)[-1, 1]
    assert speed == pytest.approx(0.005 / (B + K * K / R), rel=1e-4)
    run.motor.make_safe("coast")
    assert run(None, motor=run.motor)[-1, 1] == 0


def test_a_gearbox_divides_the_speed():
    assert run(6.0, gear_ratio=30)[-1, 1] == pytest.approx(run(6.0)[-1, 1] / 30)


def test_supply_and_current_are_limited():
    np.testing.assert_allclose(run(50.0, supply_voltage=12), run(12.0), 1e-9)
    np.testing.assert_allclose(run(0.5, channel="duty", supply_voltage=12), run(6.0), 1e-9)
    limited = run(12.0, 100, current_limit=0.2)
    assert limited[:, 2].max() == 0.2
    assert limited[-1, 1] == pytest.approx(0.2 * K / J * 0.1, rel=0.01)


def test_braking_stops_the_shaft_sooner_than_coasting():
    left = {}
    for stop in ("coast", "brake"):
        run(6.0)
        run.motor.make_safe(stop)
        left[stop] = run(None, 500, motor=run.motor)[-1, 1]
    assert left["brake"] < 2 < 130 < left["coast"]


def test_a_delay_shifts_the_response():
    np.testing.assert_array_equal(run(6.0, 20, delay_ms=5)[5:], run(6.0, 15))


def test_the_encoder_gives_whole_counts():
    counts = run(6.0, counts_per_rev=64)[:, 0] * 64 / math.tau
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)


def test_noise_follows_the_seed():
    first, again, other = (run(0.0, seed=seed, noise={"velocity": 2.0}) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()
    assert first[:, 1].std() == pytest.approx(2.0, rel=0.1)


@pytest.mark.parametrize(
    ("channel", "command", "column", "reached"),
    [("target_velocity", 50, 1, 50), ("target_position", 2, 0, 2), ("torque", 0.0084, 2, 0.2)],
)
def test_the_drives_own_loops_reach_their_targets(channel, command, column, reached):
    assert run(command, 500, channel, load=0.002)[-1, column] == pytest.approx(reached, rel=0.01)


@pytest.mark.parametrize("preset", shipped("presets"))
def test_a_preset_turns_at_about_its_no_load_speed(preset):
    config = profile(f"devices: {{m: {{preset: {preset}}}}}").devices["m"].config
    motor = SimulatedMotor(config, Usage("m", 1e-3, (), ("voltage", "load_torque")), {})
    ideal = 6 / config.torque_constant / config.gear_ratio
    assert 0.95 * ideal < run(6.0, motor=motor)[-1, 1] <= ideal * 1.0001


def test_a_wrapping_counter_is_unwrapped_and_a_large_count_costs_no_precision():
    estimator = VelocityEstimator(2048, modulus=1 << 32)
    start = (1 << 31) - 500
    estimator.restart(start, 0.0)
    estimator.counts += 1 << 45
    for k in range(1, 200):
        estimator.update((start + 30 * k + (1 << 31)) % (1 << 32) - (1 << 31), k * 1e-3)
    assert estimator.counts == (1 << 45) + start + 30 * 199
    assert estimator.velocity == pytest.approx(30e3 * math.tau / 2048, rel=1e-9)


def test_the_speed_estimate_is_far_quieter_than_a_difference_of_counts():
    estimator, estimates = VelocityEstimator(2048), []
    counts = [int(10.0 * k * 1e-3 * 2048 / math.tau) for k in range(1000)]
    for k, count in enumerate(counts):
        estimator.update(count, k * 1e-3)
        estimates.append(estimator.velocity)
    assert statistics.mean(estimates[100:]) == pytest.approx(10.0, rel=1e-3)
    assert statistics.stdev(estimates[100:]) < np.diff(counts).std() * math.tau / 2.048 / 10
