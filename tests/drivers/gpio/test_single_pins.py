import math

import pytest

from hil.errors import InputError
from support.pins import fault_of, pin_bench, profile_of

SERVO = {"driver": "gpio.servo", "pin": 13, "heartbeat_pin": 26}


@pytest.mark.parametrize("mishap", ["press", "cut"])
def test_estop_faults_every_read_until_its_circuit_closes_again(tmp_path, mishap):
    with pin_bench(tmp_path, {"driver": "gpio.estop", "pin": 16}) as bench:
        button = bench.open()
        button.read(bench.now)
        bench.bench.inject("it", mishap)
        bench.wait(0.001)
        for _ in range(2):
            assert fault_of(lambda: button.read(bench.now)).cause == "estop"
            button.clear()
        bench.bench.inject("it", "mend")
        bench.wait(0.001)
        button.read(bench.now)
        assert button.values == [0.0]


@pytest.mark.parametrize(
    ("pull", "active_low"), [("up", True), ("down", False), ("floating", True)]
)
def test_input_follows_its_switch(tmp_path, pull, active_low):
    keys = {"driver": "gpio.input", "pin": 22, "pull": pull, "active_low": active_low}
    with pin_bench(tmp_path, keys) as bench:
        switch = bench.open()
        assert switch.values == [0.0]
        bench.bench.inject("it", "turn", math.pi)
        bench.wait(0.001)
        switch.read(bench.now)
        assert (switch.values, switch.stamps) == ([1.0], [bench.now])
        assert bench.emulator.header.pins.outside[22] == (not active_low)


@pytest.mark.parametrize("active_low", [False, True])
def test_output_is_on_only_while_it_is_written(tmp_path, active_low):
    keys = {"driver": "gpio.output", "pin": 22, "heartbeat_pin": 26, "active_low": active_low}
    with pin_bench(tmp_path, keys, "level") as bench:
        relay, levels = bench.open(), bench.emulator.header.pins.levels
        assert levels[22] == active_low
        bench.drive(relay, 0.49)
        assert not bench.log[-1]["enabled"]
        bench.drive(relay, 0.5)
        assert (bench.output, levels[22]) == (1.0, not active_low)
        bench.wait(0.11)
        assert not bench.log[-1]["enabled"]
        relay.make_safe("coast")
        assert levels[22] == active_low


def test_servo_pulse_follows_the_angle_within_its_ends(tmp_path):
    with pin_bench(tmp_path, SERVO, "target_position") as bench:
        servo = bench.open()
        assert bench.output == "coast"
        for angle, pulse_us in ((0, 1500), (math.pi / 8, 1750), (9, 2000), (-9, 1000)):
            bench.drive(servo, angle)
            assert bench.emulator.header.pulse_ns(13) == (1000 * pulse_us, 20_000_000)
        assert bench.output == pytest.approx(-math.pi / 4)
        servo.make_safe("coast")
        assert bench.output == "coast"


def test_servo_pulse_longer_than_its_period_is_refused():
    with pytest.raises(InputError, match="period of 2000 µs"):
        profile_of(SERVO | {"pwm_hz": 500})
