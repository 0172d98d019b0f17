"""The loop process, from loading the model to its last words."""

from __future__ import annotations

import os
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from hil.bundle import append_last_words
from hil.errors import InputError, ModelError
from hil.model import load_model
from hil.runner import between, realtime
from hil.runner.loop.loop import Loop, last_tick
from hil.runner.loop.pacer import Pacer
from hil.runner.loop.uplink import Uplink
from hil.runner.rig import description
from hil.runner.rig.rig import Rig
from hil.runner.rig.trips import Report

_PATIENCE_S = 1.0


def _start(
    rig: Rig, supervisor: Connection, counters: between.Counters
) -> tuple[Loop, Uplink, Path]:
    timing = rig.setup.profiles[0].settings.timing
    core = realtime.loop_core(timing.cpu) if rig.setup.paced else None
    last = last_tick(rig)
    with realtime.off_core(core):
        rig.prepare()
    granted = realtime.request(core, timing.priority) if rig.setup.paced else {}
    rig.open()
    manifest = description.manifest(rig) | {"scheduling": granted}
    status = description.status(rig), description.registries(rig)
    supervisor.send((manifest, status, last, [str(path) for path in rig.model.siblings]))
    while not supervisor.poll(0.01):
        rig.catch_up()
    bundle = supervisor.recv()
    spin_s = None if timing.spin_us is None else timing.spin_us * 1e-6
    uplink = Uplink(socket.socket(fileno=os.dup(supervisor.fileno())))
    pacer = Pacer(spin_s, must_rest=granted.get("policy") == "fifo")
    loop = Loop(rig, pacer, uplink, counters)
    realtime.freeze_garbage()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: setattr(loop, "asked_to_stop", True))
    rig.catch_up()
    pacer.await_quiet_phase(rig.engine.tick)
    return loop, uplink, bundle


def _run(loop: Loop, rig: Rig) -> bool:
    """False if the run was cut short."""
    try:
        loop.run()
    except BaseException as error:
        rig.guard.fault(
            Report("loop", f"the loop failed with {error!r}.", "Its traceback has been printed.")
        )
        traceback.print_exc()
        return False
    return loop.orphaned is None


def _hand_over(loop: Loop, uplink: Uplink, bundle: Path, complete: bool) -> None:
    """The devices are closed by now, so the disk may be touched."""
    if loop.orphaned:
        uplink.send("event", loop.orphaned, True)
    end = loop.last_words(complete)
    if loop.orphaned:
        with suppress(OSError):
            append_last_words(bundle, [loop.orphaned, *([end] if uplink.gone else [])])
    uplink.send("event", end, False)
    # A supervisor that is merely behind is waited for; one that has been given up is not.
    deadline = time.monotonic() + _PATIENCE_S if loop.orphaned else float("inf")
    while uplink.backlog and not uplink.gone and time.monotonic() < deadline:
        uplink.flush(0.05)


def main() -> None:
    supervisor = Connection(int(sys.argv[1]))
    counters = between.Counters(int(sys.argv[2]))
    os.set_inheritable(supervisor.fileno(), False)
    rig = None
    try:
        try:
            model = load_model(supervisor.recv())
            rig = Rig(model, supervisor.recv())
            loop, uplink, bundle = _start(rig, supervisor, counters)
            complete = _run(loop, rig)
        finally:
            if rig:
                rig.close()
            counters.values[between.CLOSED] = 1
            realtime.give_up_priority()
        _hand_over(loop, uplink, bundle, complete)
        rig.engine.finish()
    except ModelError as error:
        print(f"After the last tick, {error}", file=sys.stderr)
    except InputError as error:
        with suppress(OSError):
            supervisor.send(error)
    except (EOFError, ConnectionError):
        pass
    finally:
        if rig:
            rig.release()
