"""The round trip to each real device, which is opened and read, and never armed."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from hil.drivers.contract import DeviceFault
from hil.drivers.emulation.process import Emulation
from hil.drivers.standalone import make_driver, opened
from hil.profile import Profile
from hil.runner import locks
from hil.runner.doctor.devices import make_session


def round_trips(profile: Profile, emulate: bool) -> list[dict[str, Any]]:
    """`round_trip_us` is None for a driver that times none."""
    if not profile.real:
        return []
    found = []
    with ExitStack() as stack:
        if emulate:
            profile = stack.enter_context(Emulation(profile)).profile
        stack.enter_context(locks.hold([profile]))
        session = make_session(profile)
        for name, device in profile.devices.items():
            if not device.real:
                continue
            trip_s = fault = None
            try:
                with opened(make_driver(session.profile, name, session.tick_s, {})) as driver:
                    session.drivers = {name: driver}
                    session.settle()
                    driver.diagnose()
                    trip_s = driver.round_trip_s
            except DeviceFault as error:
                fault = str(error)
            found.append(
                {
                    "name": name,
                    "driver": device.driver,
                    "emulated": device.emulated,
                    "round_trip_us": None if trip_s is None else round(trip_s * 1e6, 1),
                    "fault": fault,
                }
            )
    return found
