from contextlib import ExitStack, closing

import pytest

from support.serial_bench import Emulated, write_profile


@pytest.fixture
def emulated(tmp_path):
    """Starts a device's driver, not yet open, and its emulator."""
    with ExitStack() as stack:

        def start(device, tick_s=0.001, latency_s=0.0, **bindings):
            profile = write_profile(tmp_path, device, **bindings)
            rig = Emulated(profile, tmp_path, tick_s, latency_s)
            stack.enter_context(closing(rig.bench))
            return stack.enter_context(rig.running())

        yield start
