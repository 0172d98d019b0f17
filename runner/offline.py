"""An all-simulated rig that is ticked by hand, as `LiveSim` and the shell do."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hil.commands import parse_command
from hil.drivers.registry import load_profile
from hil.errors import InputError, suggest
from hil.model import Model
from hil.profile import Profile
from hil.runner.rig import Rig, Setup

_COMMANDS = ("override", "disturb", "fault", "release", "set_variant", "nudge")


class UnknownName(InputError, KeyError):
    """A KeyError, as a mapping must raise, whose message is printed plainly."""

    __str__ = InputError.__str__


class Frame(Mapping[str, Any]):
    """Each signal's value at time `t`: a float, or an array. It never changes."""

    def __init__(self, rig: Rig, row: list[float]) -> None:
        self.t = row[0] * rig.engine.tick
        self._row, self._slices, self._signals = row, rig.columns.slices, rig.engine.signals

    def __getitem__(self, name: str) -> Any:
        if name not in self._slices:
            raise UnknownName(f'There is no signal "{name}". {suggest(str(name), self, "Signals")}')
        values = self._row[self._slices[name]]
        shape = self._signals[name].shape if name in self._signals else ()
        return np.reshape(values, shape) if shape else values[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._slices)

    def __len__(self) -> int:
        return len(self._slices)

    def __repr__(self) -> str:
        return f"Frame(t={self.t:g}, {dict(self)})"


def simulated_profile(source: str | os.PathLike[str] | None, user: str) -> Profile:
    """Load a profile for `user`, which has no wall clock and no watchdog for a real device."""
    profile = Profile() if source is None else load_profile(Path(source))
    for name, device in profile.devices.items():
        if device.real:
            twin = profile.settings.twin or "sim"
            raise profile.document.error(
                ("devices", name),
                f"{user} takes only simulated devices, and {device.driver} is real: it needs "
                "ticks on the wall clock, and a supervisor to stop it.\n"
                f"Use a simulated profile such as {twin}, or drive the device with `hil run`.",
            )
    return profile


def open_rig(model: Model, setup: Setup) -> Rig:
    rig = Rig(model, setup, clock=lambda: 0.0)
    rig.open()
    for event in rig.events:
        if event["kind"] == "warning":
            warnings.warn(event["message"], stacklevel=3)
    return rig


def apply_now(rig: Rig, message: dict[str, Any]) -> None:
    """Apply one of the bus's commands between two ticks. A refusal is raised."""
    if message["type"] not in _COMMANDS:
        remedy = suggest(str(message["type"]), _COMMANDS, "Commands")
        raise InputError(f'There is no command "{message["type"]}" here. {remedy}')
    answers: list[dict[str, Any]] = []
    rig.submit(parse_command(message), "program", answers.append)
    rig.serve(0.0, rig.k)
    if answers[0]["type"] == "error":
        raise InputError(answers[0]["message"])
