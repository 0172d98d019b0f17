"""The peak memory of both processes at 10 million ticks, against that at 1 million."""

import shutil
import time

from support.emulated import SPEED_LOOP
from support.running import running
from support.targets import at_most
from support.usage import memory_mb

TICKS = (1_000_000, 10_000_000)


def test_memory_stays_flat(tmp_path):
    # The run is stopped from here, so that both processes are still there to be looked at.
    with running(tmp_path, SPEED_LOOP, "--profile", "sim", "--fast", "--duration", 1e6) as run:
        try:
            rows = run.folder / "rows.f64"
            run.wait_until(lambda: rows.exists() and rows.stat().st_size, "its first row")
            row_bytes = 8 * run.bundle.manifest["row_width"]
            processes = {"supervisor": run.process.pid, "loop": run.loop_pid}
            peaks = []
            for ticks in TICKS:
                while rows.stat().st_size < ticks * row_bytes:
                    assert run.process.poll() is None, run.output
                    assert "not being recorded" not in run.output
                    time.sleep(0.05)
                peaks.append({name: memory_mb(pid, "VmHWM") for name, pid in processes.items()})
        finally:
            code = run.stop()
            shutil.rmtree(run.folder, ignore_errors=True)
    assert code == 0, run.output
    early, late = peaks
    at_most(
        *(
            (f"Growth of the {name} from {mb:.1f} MB", late[name] / mb - 1, 0.05, "{:.1%}")
            for name, mb in early.items()
        )
    )
