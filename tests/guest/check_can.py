"""The CAN drivers on a real kernel's SocketCAN. tests/guest/run.sh runs this in qemu.

The emulated drives sit on a raw socket of their own, so python-can is on one side only.
"""

import socket
import struct
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from hil.drivers.can.frames import EXTENDED, FD, ID_MASK, REMOTE
from hil.drivers.contract import DeviceFault
from hil.drivers.emulation.bench import Bench
from hil.drivers.standalone import make_driver
from support.can_bench import MAKES, device, profile_of
from support.waiting import wait_for

BUS = {"interface": "socketcan", "channel": "vcan0", "fd": True}
HEAD = struct.Struct("=IB3x")
CLASSIC_BYTES, FD_BYTES = 16, 72
ERROR_BUS_OFF = 0x40
TICK_S = 0.05
SHARED = {}


class FarSide:
    def __init__(self, profile, folder):
        self.log = []
        self.bench = Bench(profile, folder, self.log.append)
        self.wire = self.bench.emulators["motor"].wire
        self.wire.transmit = self.transmit
        self.socket = socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW)
        self.socket.setsockopt(socket.SOL_CAN_RAW, socket.CAN_RAW_FD_FRAMES, 1)
        self.socket.bind(("vcan0",))
        self.socket.setblocking(False)

    def transmit(self, frame):
        ident, data = frame
        flags = socket.CAN_EFF_FLAG if ident & EXTENDED else 0
        self.put(ident & ID_MASK | flags, data, FD_BYTES if ident & FD else CLASSIC_BYTES)

    def put(self, can_id, data, size=CLASSIC_BYTES):
        # The link may be down.
        with suppress(OSError):
            self.socket.send((HEAD.pack(can_id, len(data)) + data).ljust(size, b"\0"))

    def poll(self):
        with suppress(OSError):
            while raw := self.socket.recv(FD_BYTES):
                can_id, length = HEAD.unpack_from(raw)
                flags = {
                    EXTENDED: can_id & socket.CAN_EFF_FLAG,
                    REMOTE: can_id & socket.CAN_RTR_FLAG,
                    FD: len(raw) == FD_BYTES,
                }
                ident = can_id & ID_MASK | sum(flag for flag, on in flags.items() if on)
                for hear in self.wire.nodes:
                    hear(ident, raw[HEAD.size :][:length])
        # The guest is too slow to step the motor in real time, so its clock is slowed.
        self.bench.poll(time.monotonic() / 4)

    def close(self):
        self.bench.close()
        self.socket.close()


class Rig:
    def __init__(self, driver, far):
        self.driver, self.far = driver, far

    def start(self):
        for steps in (self.driver.open, self.driver.arm):
            for _ in steps():
                self.far.poll()
                time.sleep(0.005)
        wait_for(lambda: self.tick(0.05) or self.driver.values[self.speed] > 10, "speed", 120)

    @property
    def speed(self):
        return list(self.driver.config.reads()).index("velocity")

    def tick(self, *values):
        time.sleep(TICK_S)
        self.far.poll()
        self.driver.read(time.monotonic())
        self.driver.write(time.monotonic(), *values)

    def cause(self):
        try:
            wait_for(lambda: self.tick(0.05), "a fault")
        except DeviceFault as fault:
            self.driver.close()
            return fault.cause


@contextmanager
def rig_of(make):
    profile = profile_of({"motor": device(make, bus=BUS, timeout_ms=20000)})
    driver = make_driver(profile, "motor", TICK_S, SHARED)
    driver.prepare()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(FarSide(profile, Path(folder))) as far,
        closing(driver),
    ):
        yield Rig(driver, far)


def drives_and_stops(make):
    with rig_of(make) as rig:
        rig.start()
        rig.driver.make_safe("coast")
        wait_for(lambda: rig.tick() or not rig.far.log[-1]["enabled"], "the stop")
    print(f"ok: can.{make} drives and stops over SocketCAN")


def names_bus_off_and_a_link_that_is_down():
    with rig_of("odrive") as rig:
        rig.start()
        rig.far.put(socket.CAN_ERR_FLAG | ERROR_BUS_OFF, bytes(8))
        assert rig.cause() == "bus_off"
        rig.start()
        subprocess.run(["/usr/sbin/ip", "link", "set", "vcan0", "down"], check=True)
        try:
            assert rig.cause() == "adapter_lost"
        finally:
            subprocess.run(["/usr/sbin/ip", "link", "set", "vcan0", "up"], check=True)
    print("ok: a bus-off error frame and a link that goes down are named faults")


if __name__ == "__main__":
    # The emulators make a pty, though it goes unused here.
    Path("/dev/pts").mkdir(exist_ok=True)
    subprocess.run(["/bb/mount", "-t", "devpts", "devpts", "/dev/pts"], check=True)
    for make in MAKES:
        drives_and_stops(make)
    names_bus_off_and_a_link_that_is_down()
