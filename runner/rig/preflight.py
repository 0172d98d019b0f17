"""What is checked before the first tick, so that a slip is found while nothing moves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hil import commands
from hil.errors import InputError, suggest
from hil.profile import Profile

if TYPE_CHECKING:
    from hil.runner.rig.rig import Rig


def check_profiles(profiles: Sequence[Profile], paced: bool) -> None:
    names = [profile.name for profile in profiles]
    for profile in profiles:
        if names.count(profile.name) > 1:
            raise InputError(
                f'two profiles are called "{profile.name}".\n'
                "A profile is known by its file's stem, so rename one."
            )
        if profile.settings.replace != profiles[0].settings.replace:
            raise profile.document.error(
                ("replace",),
                f"this differs from {names[0]}, and the diagram cannot change during a run.\n"
                "Give all of a run's profiles the same replace.",
            )
        real = [name for name, device in profile.devices.items() if device.real]
        if real and not paced:
            raise profile.document.error(
                ("devices", real[0]),
                "--fast is refused with a real or emulated device, which follows the wall clock.\n"
                "Leave out --fast, or use a simulated profile.",
            )


def check_scenario(rig: Rig) -> None:
    if scenario := rig.setup.scenario:
        for index, step in enumerate(scenario.steps):
            try:
                _check_command(rig, step.command)
            except InputError as error:
                raise scenario.document.error(("steps", index), str(error)) from None


def _check_command(rig: Rig, command: commands.Command) -> None:
    wirings = list(rig.wirings.values())
    registries = list(rig.registries.values())
    match command:
        case commands.SetParam():
            _any([lambda r=r: r.check({command.name: command.value}) for r in registries])
        case commands.SetParams():
            _any([lambda r=r: r.check(command.values) for r in registries])
        case commands.Nudge():
            _among(command.name, [n for r in registries for n in r.entries], "parameter")
        case commands.SetVariant():
            _among(command.name, [n for r in registries for n in r.variants], "variant")
        case commands.SwapProfile():
            _among(command.name, list(rig.wirings), "profile")
        case commands.Override() | commands.Fault():
            rig.tampering.build(command, 0, *wirings)
        case commands.Release():
            rig.tampering.find(command.signal, *wirings)
        case commands.Zero():
            names = [name for w in wirings for name in (*w.bound, *w.channel_units())]
            _among(command.name, names, "sensor")
        case commands.Switch(type="arm") if not rig.setup.arm and any(w.real for w in wirings):
            raise InputError(
                "a scenario may arm only in a run that was given --arm.\n"
                "Add --arm if the bench is ready to move."
            )


def _any(attempts: Sequence[Callable[..., object]]) -> None:
    """It is enough that a step is good under one of the profiles."""
    errors = []
    for attempt in attempts:
        try:
            attempt()
            return
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _among(name: str, known: list[str], what: str) -> None:
    if name not in known:
        raise InputError(f'there is no {what} "{name}".\n{suggest(name, dict.fromkeys(known))}')
