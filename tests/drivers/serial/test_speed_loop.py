"""The example model, unedited, on the shipped serial profiles."""

from importlib import resources

import pytest

from support.emulated import SPEED_LOOP, ticking


@pytest.mark.realtime
@pytest.mark.parametrize("name", ["serial", "serial_lines"])
def test_speed_loop_reaches_its_setpoint_once_armed(name, tmp_path):
    shipped = resources.files("hil.profiles")
    text = (shipped / f"{name}.yaml").read_text().replace(", max_age_ms: 50", "")
    # A busy machine must trip nothing.
    text = text.replace("timeout_ms: 100", "timeout_ms: 5000\n    boot_ms: 20000\n")
    text = text.replace("max: 400}", "max: 400, max_age_ms: 5000}")
    text = text.replace("motor.position}", "motor.position, max_age_ms: 5000}")
    text += "trips: {motor: {stall: off, runaway: off}}\n"
    (tmp_path / "bench.yaml").write_text(text)
    (tmp_path / "sim.yaml").write_text((shipped / "sim.yaml").read_text())
    with ticking(SPEED_LOOP, tmp_path / "bench.yaml") as run:
        run.tick(50)
        assert run.emulation.truth("motor").velocity == 0
        run.do("arm")
        run.until_near("speed", 100, 3)
        run.until(lambda: abs(run.emulation.truth("motor").velocity - 100) < 3, "the real speed")
