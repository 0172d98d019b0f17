from typing import Annotated

import typer

from hil.errors import InputError

PANEL = "Bench"


def command(
    source: Annotated[
        str | None,
        typer.Argument(metavar="[PROFILE]", help="A file, or a shipped profile's name."),
    ] = None,
    emulate: Annotated[
        bool, typer.Option("--emulate", help="Check emulators in place of the devices.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead.")] = False,
    nudge: Annotated[
        bool,
        typer.Option("--nudge", help="MOVES each motor a little, to check the feedback's sign."),
    ] = False,
    test_timeout: Annotated[
        bool,
        typer.Option("--test-timeout", help="Arm at zero output, and see each device time out."),
    ] = False,
) -> None:
    """Check the computer and a profile's devices. Nothing moves unless you ask."""
    import json
    import signal
    from contextlib import ExitStack

    from hil.drivers.emulation.process import Emulation
    from hil.drivers.registry import load_profile
    from hil.profile import Profile
    from hil.runner import locks
    from hil.runner.doctor.devices import check_devices, make_session
    from hil.runner.doctor.host import check_host
    from hil.runner.doctor.report import Report

    if source is None and (emulate or nudge or test_timeout):
        raise InputError(
            "--emulate, --nudge and --test-timeout need devices.\n"
            "Name a profile, as in: hil doctor pi_hbridge --emulate"
        )
    profile = Profile() if source is None else load_profile(source)
    session = make_session(profile)
    report = Report(check_host(profile.settings.timing.priority), emulated=emulate and profile.real)
    with ExitStack() as stack:
        # There is no supervisor here, so each of these must end by way of making the devices safe.
        for name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP"):
            if number := getattr(signal, name, None):
                before = signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, before)
        if report.emulated:
            session = make_session(stack.enter_context(Emulation(profile)).profile)
        stack.enter_context(locks.hold([session.profile]))
        report.devices = check_devices(session, test_timeout, nudge)
    print(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())
    if not report.ok:
        raise typer.Exit(1)
