"""What each command does. A handler raises InputError to refuse, having changed nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hil import commands
from hil.errors import InputError, suggest
from hil.runner.rig import procedures
from hil.runner.rig.guard import ARMED, ESTOP
from hil.runner.rig.procedures import Procedure
from hil.scenario import last_tick_until

if TYPE_CHECKING:
    from hil.runner.rig.rig import Rig


def _set_param(rig: Rig, command: commands.SetParam, origin: str) -> None:
    rig.tune({command.name: command.value})


def _set_params(rig: Rig, command: commands.SetParams, origin: str) -> None:
    rig.tune(command.values)


def _nudge(rig: Rig, command: commands.Nudge, origin: str) -> None:
    present = rig.params.get(command.name)
    try:
        if present is None or isinstance(present, bool | str):
            raise ValueError
        value = np.add(present, command.by).tolist()
    except ValueError:
        raise InputError(f"{command.by} cannot be added to {command.name} = {present}.") from None
    rig.tune({command.name: value})


def _set_variant(rig: Rig, command: commands.SetVariant, origin: str) -> None:
    variants = rig.params.variants
    if command.name not in variants:
        remedy = suggest(command.name, variants, "Variants")
        raise InputError(f'there is no variant "{command.name}".\n{remedy}')
    rig.tune(variants[command.name])


def _tamper(rig: Rig, command: commands.Override | commands.Fault, origin: str) -> None:
    rig.tampering.add(command, origin, rig.k)


def _release(rig: Rig, command: commands.Release, origin: str) -> None:
    rig.tampering.release(command.signal)


def _zero(rig: Rig, command: commands.Zero, origin: str) -> None:
    wiring = rig.guard.wiring
    positions = {
        name: inlet
        for inlet in wiring.bound.values()
        if inlet.channel == "position"
        for name in (inlet.name, f"{inlet.link.name}.position")
    }
    if command.name not in positions:
        remedy = suggest(command.name, positions, "Position sensors")
        raise InputError(f'there is no position sensor "{command.name}".\n{remedy}')
    inlet = positions[command.name]
    if rig.guard.state == ARMED or inlet.link.enabled:
        raise InputError("zero would make the controller jump. Disarm first, with no hold.")
    here = inlet.link.driver.values[inlet.index]
    inlet.link.origins[inlet.index] = here + inlet.offset / inlet.scale
    rig.guard.attach(wiring)


def _disarm(rig: Rig, command: commands.Switch, origin: str) -> None:
    rig.desk.interrupt("a disarm came first", ("arm",))
    rig.guard.disarm()


def _estop(rig: Rig, command: commands.Switch, origin: str) -> None:
    rig.guard.fault(ESTOP)
    rig.desk.interrupt("the e-stop came first", ("arm", "clear"))


def _stop(rig: Rig, command: commands.Switch, origin: str) -> None:
    rig.finish()


def _playback(rig: Rig, command: commands.Playback, origin: str) -> None:
    _need_own_time(rig, command.type)
    if command.type == "step":
        rig.steps_owed += 1
    rig.paused_by = None if command.type == "resume" else rig.paused_by or origin


def _set_rate(rig: Rig, command: commands.SetRate, origin: str) -> None:
    _need_own_time(rig, command.type)
    rig.rate = command.rate


def _scrub(rig: Rig, command: commands.Scrub, origin: str) -> None:
    _need_own_time(rig, command.type, paced=False)
    rig.scrub(last_tick_until(command.t, rig.engine.tick))


def _need_own_time(rig: Rig, what: str, paced: bool = True) -> None:
    if real := rig.guard.wiring.real_links:
        raise InputError(
            f"{what} is refused while {real[0].name} is a real device, which keeps its own time."
        )
    if rig.desk.busy:
        raise InputError(f"{what} is refused while the run is {rig.desk.busy}.")
    if paced and not rig.setup.paced:
        raise InputError(f"{what} has no meaning under --fast.")


HANDLERS: dict[str, Callable[[Rig, Any, str], Procedure | None]] = {
    "set_param": _set_param,
    "set_params": _set_params,
    "nudge": _nudge,
    "set_variant": _set_variant,
    "override": _tamper,
    "disturb": _tamper,
    "fault": _tamper,
    "release": _release,
    "zero": _zero,
    "swap_profile": lambda rig, command, origin: procedures.swap(rig, command.name),
    "arm": lambda rig, command, origin: procedures.arm(rig),
    "clear": lambda rig, command, origin: procedures.clear(rig),
    "disarm": _disarm,
    "estop": _estop,
    "stop": _stop,
    "pause": _playback,
    "resume": _playback,
    "step": _playback,
    "set_rate": _set_rate,
    "scrub": _scrub,
}
