"""Whether a device really stops by itself, tried at zero output."""

from __future__ import annotations

from hil.drivers.contract import DeviceFault, Finding
from hil.runner.doctor.session import Session

_SUBJECT = "timeout test"
_FEEDING_S = 0.1
_CAUSES = ("timeout", "watchdog")


def try_timeout(session: Session, name: str) -> Finding:
    """Raises DeviceFault, with the device safe."""
    driver = session.drivers[name]
    timeout_s = driver.config.timeout_s()
    if timeout_s is None:
        return Finding("warn", _SUBJECT, "There is no timeout to test.", "Give the device one.")
    if (values := session.still(name)) is None:
        what = "Not tested: any position that it is sent would move it."
        return Finding("warn", _SUBJECT, what, "Try it by hand: kill a run, and watch it stop.")
    session.tick()
    if hasattr(driver, "test_timeout"):
        try:
            own: Finding | None = driver.test_timeout()
        finally:
            driver.make_safe(driver.usage.stop)
        if own is not None:
            return Finding(own.level, _SUBJECT, own.message, own.remedy)

    with session.armed(name):
        start = now = session.tick()
        while now - start < max(_FEEDING_S, 1.2 * timeout_s):
            driver.write(now, *values)
            written, now = now, session.tick()
        stated = f"its timeout of {timeout_s * 1e3:g} ms"
        # Only a silence that was watched to its end counts against the device.
        watched_s = 0.0
        while watched_s < 1.5 * timeout_s + 0.1:
            try:
                watched_s = now - written
                now = session.tick()
            except DeviceFault as fault:
                if fault.cause not in _CAUSES:
                    raise
                return Finding("ok", _SUBJECT, f"It stopped by itself, in keeping with {stated}.")
    return Finding(
        "fail",
        _SUBJECT,
        f"It reported nothing after {watched_s * 1e3:.0f} ms of silence, despite {stated}.",
        "Check that the device has this timeout, and that it is switched on.",
    )
