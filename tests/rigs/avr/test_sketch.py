"""The compiled sketch under simavr, with serial.motor on its UART, in simulated time."""

import ctypes
import math
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from hil.drivers.contract import DeviceFault
from hil.drivers.registry import load_profile
from hil.drivers.serial.cable import Cable
from hil.drivers.serial.sketch import write_sketch
from hil.drivers.sim.physics import DcMotor
from support.rigs import need_rig
from support.serial_bench import MOTOR, STEP_S, Clocked, write_profile

ARDUINO = Path("/usr/share/arduino/hardware")
SIMAVR = Path("/usr/include/simavr")
DDRB, PORTB, DDRD, PORTD = 0x24, 0x25, 0x2A, 0x2B
TCCR1A, TCCR1B, ICR1, OCR1A, OCR1B = 0x80, 0x81, 0x86, 0x88, 0x8A
CYTRON = {"BRIDGE": "PWM_DIR", "CURRENT_PIN": "A0", "BAUD": 115200, "BOARD_ID": '"left"'}


class Uno(Clocked):
    def __init__(self, library, elf, profile, folder, tick_s, two_pwm):
        self.cable = Cable(folder / "tty", baud=10**12, latency_s=0.0)
        super().__init__(profile, self.cable.link, tick_s)
        self.library, self.two_pwm = library, two_pwm
        self.board = ctypes.c_void_p(library.uno_new(bytes(elf), self.config.baud))
        self.sent = ctypes.create_string_buffer(4096)
        self.counts = self.counts_per_s = 0.0
        self.motor = None

    def close(self):
        self.cable.unplug()
        self.library.uno_free(self.board)

    def peek(self, address):
        return self.library.uno_peek(self.board, address)

    def word(self, address):
        return self.peek(address) | self.peek(address + 1) << 8

    def pin(self, number):
        """The share of the time that the pin is high. An input is pulled low by the wiring."""
        ddr, port, bit = (DDRD, PORTD, number) if number < 8 else (DDRB, PORTB, number - 8)
        if not self.peek(ddr) >> bit & 1:
            return 0.0
        compare, connected = {9: (OCR1A, 0x80), 10: (OCR1B, 0x20)}.get(number, (0, 0))
        if not self.peek(TCCR1A) & connected:
            return float(self.peek(port) >> bit & 1)
        assert (self.peek(TCCR1A) & 0x53, self.peek(TCCR1B)) == (0x02, 0x11), "phase-correct PWM"
        return self.word(compare) / self.word(ICR1)

    @property
    def duty(self):
        if self.two_pwm:
            return (self.pin(9) - self.pin(10)) * self.pin(7)
        return self.pin(9) * (-1 if self.pin(10) else 1)

    @property
    def driven(self):
        return self.duty != 0

    @property
    def all_low(self):
        return not any(self.pin(number) for number in (7, 9, 10))

    def _advance(self, seconds):
        self.counts += self.counts_per_s * seconds
        if self.motor:
            self.motor.mode, self.motor.command = "voltage", 12 * self.duty
            self.motor.step()
            self.counts = self.motor.position / math.tau * 2048
        received = self.cable.receive(self.now) + self.cable.receive(self.now + 1e-6)
        length = self.library.uno_run(
            self.board, round(seconds * 1e6), round(self.counts), received, len(received), self.sent
        )
        assert length >= 0, "the firmware crashed"
        self.cable.send(self.now - 1e-6, self.sent.raw[:length])
        self.cable.deliver(self.now)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    need_rig("AVR", SIMAVR.is_dir() and ARDUINO.is_dir() and shutil.which("arduino-builder"))
    built = tmp_path_factory.mktemp("simavr") / "uno.so"
    source = Path(__file__).with_name("uno.c")
    flags = ["-O2", "-shared", "-fPIC", f"-I{SIMAVR}"]
    subprocess.run(["cc", *flags, source, "-lsimavr", "-lelf", "-o", built], check=True)
    library = ctypes.CDLL(str(built))
    library.uno_new.restype = ctypes.c_void_p
    return library


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Builds the folder that a user gets, with these lines of config.h changed."""
    built = {}
    core_cache = tmp_path_factory.mktemp("core")

    def build(settings):
        if (key := repr(settings)) not in built:
            folder = tmp_path_factory.mktemp("avr")
            sketch = write_sketch(folder / "hil_motor")
            config = sketch.with_name("config.h")
            for name, value in settings.items():
                text, count = re.subn(f"(#define {name}) .*", rf"\1 {value}", config.read_text())
                assert count == 1
                config.write_text(text)
            (folder / "out").mkdir()
            command = ["arduino-builder", "-compile", "-fqbn", "arduino:avr:uno"]
            command += ["-hardware", ARDUINO, "-hardware", "/usr/share/arduino-builder"]
            command += ["-tools", "/usr/bin", "-warnings", "all"]
            # Debian's Arduino core does not compile without this.
            command += ["-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"]
            command += ["-build-path", folder / "out", "-build-cache", core_cache, sketch]
            result = subprocess.run(command, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
            assert not re.search(r"(hil_\w+|config)\.\w+:\d+:\d+: warning", result.stderr)
            built[key] = folder / "out" / "hil_motor.ino.elf"
        return built[key]

    return build


@pytest.fixture
def uno(library, build, tmp_path):
    with ExitStack() as stack:

        def start(settings=None, tick_s=0.001, keys=None, **bindings):
            settings = settings or {}
            device = MOTOR | {"baud": settings.get("BAUD", 1_000_000)} | (keys or {})
            profile = write_profile(tmp_path, device, **bindings)
            rig = Uno(library, build(settings), profile, tmp_path, tick_s, "BRIDGE" not in settings)
            stack.callback(rig.close)
            return stack.enter_context(rig.running())

        yield start


def test_outputs_are_low_from_reset_until_the_first_command(uno):
    rig = uno()
    for _ in range(300):
        assert rig.all_low
        rig.wait(4e-6)
    assert rig.peek(DDRB) & 0b110 == 0b110, "the sketch has set its pins up"
    assert rig.open() <= 4
    rig.run(0.005)
    rig.arm()
    assert rig.all_low


@pytest.mark.parametrize(
    ("settings", "stop", "stopped"),
    [
        ({}, "coast", {7: 0, 9: 0, 10: 0}),
        ({}, "brake", {7: 1, 9: 1, 10: 1}),
        (CYTRON, "brake", {9: 0}),
        ({"BRIDGE": "PWM_DIR_ENABLE"}, "coast", {7: 0, 9: 0}),
    ],
)
def test_pwm_follows_the_voltage_and_then_stops(uno, settings, stop, stopped):
    rig = uno(settings, tick_s=0.002, safe=stop)
    rig.spin()
    assert 16e6 / 2 / rig.word(ICR1) == 20_000
    for volts in (12, -12, 3, 0, -0.06, -7.5, 20):
        rig.run(0.006, volts)
        assert rig.duty == pytest.approx(min(volts / 12, 1), abs=0.5 / 400)
        assert rig.pin(7) == (settings != CYTRON)
    rig.driver.make_safe(stop)
    rig.wait(0.002)
    assert {pin: rig.pin(pin) for pin in stopped} == stopped


def test_speed_loop_at_1_khz_reaches_its_setpoint(uno):
    rig = uno()
    rig.motor = DcMotor(load_profile("sim").devices["motor"].config, STEP_S)
    rig.open()
    rig.arm()
    integral = 0.0
    for _ in range(400):
        error = 100 - rig.value("velocity")
        integral += 0.5 * error * 0.001
        rig.run(0.001, 0.05 * error + integral)
        assert rig.now - rig.driver.stamps[0] < 0.0031
    assert rig.motor.velocity == pytest.approx(100, abs=2)


@pytest.mark.parametrize("counts_per_s", [60_000, -60_000])
def test_no_edge_and_no_command_is_lost_at_the_stated_rates(uno, counts_per_s):
    rig = uno()
    rig.spin()
    rig.counts_per_s = counts_per_s
    for step in range(100):
        rig.run(0.001, step / 10)
        assert rig.duty == pytest.approx(step / 120, abs=0.5 / 400 + 1e-4)
    assert rig.value("velocity") == pytest.approx(counts_per_s / 2048 * math.tau, rel=0.01)
    rig.counts_per_s = 0
    rig.run(0.005, 0)
    assert rig.value("position") / math.tau * 2048 == pytest.approx(counts_per_s / 10, abs=1e-6)


def test_timeout_stops_the_pwm_and_latches(uno):
    rig = uno(keys={"timeout_ms": 30})
    rig.spin()
    rig.wait(0.025)
    assert rig.driven
    rig.wait(0.005)
    assert rig.all_low
    rig.driver.write(rig.now, 6.0)
    rig.wait(0.002)
    assert rig.all_low
    assert rig.fault(0.002, 6.0).cause in ("timeout", "expired")


def test_open_estop_pin_stops_the_pwm_until_cleared(uno):
    rig = uno()
    rig.spin()
    rig.library.uno_set_pin(rig.board, 4, 1)
    rig.wait(0.0005)
    assert rig.all_low
    rig.library.uno_set_pin(rig.board, 4, 0)
    assert rig.fault(0.005, 6.0).cause == "estop"
    assert rig.all_low
    rig.driver.clear()
    rig.arm()
    rig.run(0.003, 6.0)
    assert rig.driven


def test_watchdog_stops_the_pwm_of_a_hung_sketch(uno):
    rig = uno()
    rig.spin()
    rig.library.uno_hang(rig.board)
    rig.run(0.01, 6.0)
    assert rig.driven
    assert rig.fault(0.02, 6.0).cause == "reset"
    assert rig.all_low
    rig.spin()


def test_current_is_measured_and_the_board_gives_its_id(uno):
    keys = {"board_id": "left"}
    rig = uno(CYTRON, tick_s=0.002, keys=keys, reads=["current"], safe="brake")
    rig.open()
    for amperes in (2.0, -4.0):
        rig.library.uno_set_a0(rig.board, round(2500 + 185 * amperes))
        rig.run(0.02)
        assert rig.value("current") == pytest.approx(amperes, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "reads", "message"),
    [(CYTRON, [], "cannot coast.*safe: brake"), ({}, ["current"], "does not measure current")],
)
def test_board_says_what_it_cannot_do(uno, settings, reads, message):
    with pytest.raises(DeviceFault, match=message):
        uno(settings, tick_s=0.002, reads=reads).open()
