"""Each chip's worker, through python-periphery down to its ioctl, against the emulated chip."""

import ctypes
import errno
import math
import os
from contextlib import closing
from types import SimpleNamespace

import periphery
import pytest

from hil.drivers.contract import DeviceLost
from hil.drivers.emulation.bench import Bench
from hil.errors import InputError
from hil.profile.loading import check_usage
from support.pins import driver_of, fault_of, profile_from, profile_of

INA = {"shunt_resistance": 0.01}
COUNTER = {"driver": "spi.ls7366r", "counts_per_rev": 2048}


class Wired:
    def __init__(self, bench, worker):
        self.bench, self.worker, self.chip = bench, worker, bench.emulators["it"]
        self.now, self.sent = 1.0, []

    def ioctl(self, file, request, argument, *_):
        if request == periphery.I2C._I2C_IOC_FUNCS:
            argument[0] = 1
        elif request == periphery.I2C._I2C_IOC_RDWR:
            out, *back = argument.msgs[: argument.nmsgs]
            assert out.addr == self.chip.config.address
            answer = self._exchange(bytes(out.buf[: out.len]), back[0].len if back else 0)
            if back:
                ctypes.memmove(back[0].buf, answer, len(answer))
        elif request == periphery.SPI._SPI_IOC_MESSAGE_1:
            answer = self._exchange(ctypes.string_at(argument.tx_buf, argument.len), 0)
            ctypes.memmove(argument.rx_buf, answer, argument.len)

    def turn(self, speed, steps, step_s=0.001):
        for _ in range(steps):
            self.bench.inject("it", "turn", speed * step_s)
            self.now += step_s
            self.worker.measure(self.now)
        return self.worker.values

    def _exchange(self, sent, count):
        self.sent.append(sent)
        code, *answer = self.chip.reply(sent, count)
        if code:
            raise OSError(code, os.strerror(code))
        return bytes(answer)


@pytest.fixture
def wire(tmp_path_factory, monkeypatch, request):
    def connect(device, fitted=None):
        folder = tmp_path_factory.mktemp("bus")
        (folder / "bus").touch()
        bench = Bench(profile_of(device | (fitted or {})), folder, [].append)
        worker = driver_of(device | {"bus": str(folder / "bus")}).worker()
        request.addfinalizer(bench.close)
        request.addfinalizer(worker.close)
        wired = Wired(bench, worker)
        for module in (periphery.i2c, periphery.spi):
            monkeypatch.setattr(module, "fcntl", SimpleNamespace(ioctl=wired.ioctl))
        worker.prepare()
        worker.open()
        return wired

    return connect


@pytest.mark.parametrize("keys", [{}, {"reverse": True, "offset": 2.0}])
@pytest.mark.parametrize("device", [{"driver": "i2c.as5600"}, COUNTER])
def test_shaft_is_followed_over_many_turns_both_ways(wire, device, keys):
    keys = {key: value for key, value in keys.items() if key == "reverse" or device != COUNTER}
    shaft = wire(device | keys)
    assert shaft.turn(0, 1) == [0.0, 0.0]
    assert shaft.turn(200, 200) == pytest.approx([40, 200], rel=2e-3)
    assert shaft.turn(-200, 400) == pytest.approx([-40, -200], rel=2e-3)


def test_as5600_keeps_its_turns_across_a_gap_and_is_never_written(wire):
    shaft = wire({"driver": "i2c.as5600"})
    shaft.turn(0, 1)
    shaft.turn(200, 100)
    assert shaft.turn(200, 1, step_s=0.05)[0] == pytest.approx(30, abs=0.002)
    assert [finding.level for finding in shaft.worker.diagnose()] == ["ok"]
    assert set(shaft.sent) == {b"\x0b"}


def test_counter_that_was_reset_is_a_fault_and_then_carries_on(wire):
    shaft = wire(COUNTER)
    shaft.turn(0, 1)
    shaft.turn(100, 50)
    shaft.bench.inject("it", "reset")
    assert fault_of(shaft.worker.sample).cause == "reset"
    shaft.worker.close()
    shaft.worker.open()
    assert shaft.turn(0, 1)[0] == pytest.approx(5, abs=0.004)


@pytest.mark.parametrize(("chip", "top"), [("i2c.ina219", "32 A"), ("i2c.ina226", "8.19 A")])
def test_current_has_its_sign_and_is_never_clipped_in_silence(wire, chip, top):
    meter = wire({"driver": chip} | INA)
    meter.chip.shaft.motor.current = -1.234
    assert meter.turn(0, 1) == pytest.approx([-1.234, 12.0], abs=1e-9)
    meter.chip.shaft.motor.current = 40.0
    assert top in fault_of(meter.worker.sample).what


@pytest.mark.parametrize("chips", [("i2c.ina219", "i2c.ina226"), ("i2c.ina226", "i2c.ina219")])
def test_one_ina_is_not_taken_for_the_other(wire, chips):
    fault = fault_of(lambda: wire({"driver": chips[0]} | INA, {"driver": chips[1]}))
    assert fault.cause == "wrong_device"


def test_converter_reads_the_inputs_that_are_listed(wire):
    converter = wire({"driver": "spi.mcp3008", "inputs": [7, 0], "reference_voltage": 4})
    assert converter.turn(math.pi / 2, 1, step_s=1) == [3.0, 3.5]
    assert converter.sent == [b"\x01\x80\x00", b"\x01\xf0\x00"]


@pytest.mark.parametrize("device", [{"driver": "i2c.ina226"} | INA, {"driver": "spi.mcp3008"}])
def test_one_spoilt_transfer_is_skipped_but_three_lose_the_device(wire, device):
    chip = wire(device)
    for _ in range(2):
        chip.bench.inject("it", "mend")
        assert chip.worker.sample()
        chip.bench.inject("it", "unplug")
        assert [chip.worker.sample(), chip.worker.sample()] == [None, None]
    assert isinstance(fault_of(chip.worker.sample), DeviceLost)


@pytest.mark.parametrize(
    ("chip", "line"), [("i2c.as5600", "i2c_arm=on"), ("spi.mcp3008", "spi=on")]
)
def test_missing_bus_names_the_setting(tmp_path, chip, line):
    with closing(driver_of({"driver": chip, "bus": str(tmp_path / "none")}).worker()) as worker:
        worker.prepare()
        fault = fault_of(worker.open)
    assert line in fault.check and os.strerror(errno.ENOENT) in fault.what


def test_rates_that_the_bus_cannot_carry_are_refused():
    devices = {"a": {"driver": "i2c.as5600"}, "b": {"driver": "i2c.ina219"} | INA}
    assert check_usage(profile_from({"devices": devices}), 0.001)["/dev/i2c-1"] < 1
    devices["b"]["rate_hz"] = 1000
    with pytest.raises(InputError, match="Lower rate_hz"):
        check_usage(profile_from({"devices": devices}), 0.001)
