"""The commands that take more than one tick. Each is a generator, resumed once a tick.

A procedure may be closed at any step, by a stop or a fault, and then leaves things as they were.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator
from contextlib import closing
from typing import TYPE_CHECKING

from hil.errors import InputError, suggest
from hil.runner.rig.guard import ARMED, DISARMED, FAULTED, as_fault
from hil.runner.rig.wiring import Link, Wiring

if TYPE_CHECKING:
    from hil.runner.rig.rig import Rig

Procedure = Generator[None, None, None]

# A drive reports that its error has gone only in its next status message.
_SETTLE_S = 0.5


def arm(rig: Rig) -> Procedure:
    guard = rig.guard
    if guard.state == ARMED:
        return
    if guard.report:
        raise InputError(f"the run is faulted: {guard.report.what} Send clear first.")
    try:
        for _ in guard.enable():
            yield
        if guard.state == DISARMED:
            _track(rig)
            guard.arm()
    finally:
        if guard.state != ARMED:
            guard.disarm(may_hold=False)
    if guard.report:
        raise InputError(f"arming failed: {guard.report.what} {guard.report.check}")
    rig.start_model()


def _track(rig: Rig) -> None:
    bound = rig.guard.wiring.bound
    values = {name: bound[sensor].value for name, sensor in rig.params.track.items()}
    try:
        rig.set_params(values, announce=True)
    except InputError as error:
        raise InputError(f"not armed, since track cannot follow the sensor: {error}") from None


def clear(rig: Rig) -> Procedure:
    guard = rig.guard
    if guard.state != FAULTED:
        return
    for link in guard.wiring.real_links:
        if link.is_open and link.trouble:
            yield from _settle(rig, link)
        if not link.is_open or (link.trouble is None and guard.stale(link)):
            guard.close(link)
            yield from open_link(rig, link)
            yield
        if link.trouble:
            raise InputError(f"still faulted: {link.name}: {link.trouble}")
    if stale := guard.stale():
        raise InputError(f"still faulted: {stale[1].what} {stale[1].check}")
    if guard.report and guard.report.cause in ("model", "not_finite"):
        # A state that made a block fail would else do so again before anyone could arm.
        rig.engine.rearm()
    guard.clear()


def _settle(rig: Rig, link: Link) -> Procedure:
    """Have the device forget its error; one that is still in trouble is opened again."""
    deadline = rig.now + _SETTLE_S
    try:
        link.driver.clear()
    except Exception:
        deadline = rig.now
    while link.is_open and link.trouble and rig.now < deadline:
        yield
    if link.trouble:
        rig.guard.close(link)


def open_link(rig: Rig, link: Link) -> Procedure:
    try:
        yield from link.driver.open()
        link.is_open, link.trouble = True, None
    except Exception as error:
        raise InputError(f"{link.name}: {as_fault(error)}") from None
    finally:
        if not link.is_open:
            rig.guard.close(link)


def swap(rig: Rig, name: str) -> Procedure:
    if name not in rig.wirings:
        remedy = suggest(name, rig.wirings, "The run was started with")
        raise InputError(f'there is no profile "{name}".\n{remedy}')
    guard, old, new = rig.guard, rig.guard.wiring, rig.wirings[name]
    if new is old:
        return
    _check_apart(old, new)
    rig.values_for(new)
    incoming = [link for link in new.links.values() if link not in old.links.values()]
    try:
        for link in incoming:
            # With a pause on either side, so that no one tick has all of the work.
            pause = [None] if link.real else []
            with closing(open_link(rig, link)) as steps:
                for _ in itertools.chain(pause, steps, pause):
                    _keep_reading(rig, incoming)
                    yield
        _keep_reading(rig, incoming)
        values = rig.values_for(new)
    except BaseException:
        for link in incoming:
            guard.close(link)
        raise
    stays_armed = guard.state == ARMED and not new.real
    applied = [outlet.applied for outlet in old.outlets]
    guard.disarm(may_hold=False)
    for link in old.links.values():
        if link not in new.links.values():
            guard.close(link)
    new.seed_from(old)
    rig.take_wiring(new, values)
    if stays_armed:
        for outlet, value in zip(new.outlets, applied, strict=True):
            outlet.put(value)
            outlet.ramp_done = outlet.ramp_ticks
        guard.resume()


def _keep_reading(rig: Rig, links: list[Link]) -> None:
    for link in links:
        if link.real and link.is_open:
            try:
                link.driver.read(rig.now)
                link.driver.rest(rig.now)
            except Exception as error:
                raise InputError(f"{link.name}: {as_fault(error)}") from None


def _check_apart(old: Wiring, new: Wiring) -> None:
    """Both must be open for a moment, so that a swap that fails changes nothing."""
    held = {
        resource
        for link in old.real_links
        if link not in new.real_links
        for resource in link.resources
    }
    for link in new.real_links:
        if link not in old.real_links and (both := held & link.resources):
            raise InputError(
                f"{old.name} and {new.name} use {min(both)} with different settings.\n"
                "Swap to a simulated profile in between."
            )
