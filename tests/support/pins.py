"""Drivers from a few keys, and a bench of emulated pins on a clock that the test moves."""

import json
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from hil.document import Document
from hil.drivers.contract import DeviceFault
from hil.drivers.emulation.bench import Bench
from hil.drivers.registry import config_class
from hil.drivers.standalone import make_driver
from hil.profile import parse_profile

TICK_S = 0.001
WIRING = {
    "l298n": {"pwm_pin": 18, "in1_pin": 23, "in2_pin": 24},
    "tb6612": {"pwm_pin": 18, "in1_pin": 23, "in2_pin": 24, "enable_pin": 25},
    "drv8871": {"in1_pin": 18, "in2_pin": 19},
    "bts7960": {"in1_pin": 18, "in2_pin": 19, "enable_pin": 25},
    "pwm_dir": {"pwm_pin": 18, "dir_pin": 23},
}
ENCODER = {"a_pin": 17, "b_pin": 27, "counts_per_rev": 400}


def bridge(part="tb6612", **keys):
    protection = {} if keys.get("unprotected") else {"heartbeat_pin": 26}
    common = {"driver": "gpio.hbridge", "bridge": part, "supply_voltage": 12}
    return common | WIRING[part] | protection | keys


def profile_from(data):
    return parse_profile(
        Document.parse(json.dumps(data), "bench.yaml"), config_class, Path("bench")
    )


def profile_of(device, write=None, **binding):
    """One device, named `it`, with the channel `write` driven."""
    drive = {"drive": {"channel": f"it.{write}", "min": -12, "max": 12} | binding}
    return profile_from({"devices": {"it": device}, "actuators": drive if write else {}})


def driver_of(device, write=None, **binding):
    return make_driver(profile_of(device, write, **binding), "it", TICK_S, {})


def fault_of(action):
    try:
        action()
    except DeviceFault as fault:
        return fault
    return None


class PinBench:
    def __init__(self, stack, folder, device, write, binding):
        self._stack, self.log, self.now = stack, [], time.monotonic()
        profile = profile_of(device, write, **binding)
        self.bench = stack.enter_context(closing(Bench(profile, folder, self.log.append)))
        self.emulator = self.bench.emulators["it"]
        self._keys = (device | self.emulator.endpoint(), write, binding)
        self.bench.poll(self.now)

    def driver(self):
        """Prepared, and not open."""
        device, write, binding = self._keys
        driver = driver_of(device, write, **binding)
        self._stack.callback(driver.release)
        self._stack.callback(driver.close)
        driver.prepare()
        return driver

    def open(self, driver=None):
        driver = driver or self.driver()
        for _ in driver.open():
            time.sleep(TICK_S)
            self.wait(TICK_S)
        self.wait(TICK_S)
        return driver

    def wait(self, span_s):
        self.now += span_s
        self.bench.poll(self.now)

    def drive(self, driver, value, ticks=2):
        for _ in range(ticks):
            driver.read(self.now)
            driver.write(self.now, value)
            self.wait(TICK_S)

    @property
    def output(self):
        """What reaches the load: a number while it is driven, else how it is stopped."""
        self.bench.poll(self.now)
        last = self.log[-1]
        return last["output"] if last["enabled"] else last["mode"]


@contextmanager
def pin_bench(folder, device, write=None, **binding):
    with ExitStack() as stack:
        yield PinBench(stack, folder, device, write, binding)
