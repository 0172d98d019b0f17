"""Feeding a recorded run's samples and commands to its model again, with no hardware."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hil.bundle import ROW_HEAD, Bundle, BundleWriter, open_bundle
from hil.commands import parse_command
from hil.device import DeviceConfig
from hil.document import Document
from hil.drivers.registry import config_class
from hil.errors import InputError
from hil.inputs import load_inputs
from hil.model import load_model
from hil.profile import Device, Profile
from hil.profile.schema import Settings, Trips
from hil.runner.rig import description
from hil.runner.rig.rig import Rig
from hil.runner.rig.setup import Setup
from hil.runner.rig.snapshot import Snapshot
from hil.runner.rig.standin import stand_ins
from hil.runner.rig.trips import Report
from hil.runner.supervisor.provenance import INPUTS_FILE

_TICK, _BRANCH, _MISSED = map(ROW_HEAD.index, ("tick", "branch", "missed"))
_CHUNK_ROWS = 4096
_ONLY_ABOUT_PACE = {"pause", "resume", "step", "set_rate", "scrub", "stop"}
_MODELS_OWN_FAULTS = {"model", "not_finite"}


@dataclass
class Verdict:
    ticks: int = 0
    first_difference_tick: int | None = None
    first_difference: dict[str, Any] | None = None
    largest_difference: dict[str, float] = field(default_factory=dict)
    refused: list[str] = field(default_factory=list)
    """Recorded commands that the other model does not take."""


class _Absent(DeviceConfig):
    """A real device by its channels alone, so that neither its driver nor its files are needed."""

    read: dict[str, str]
    written: dict[str, str]

    def reads(self) -> Mapping[str, str]:
        return self.read

    def writes(self) -> Mapping[str, str]:
        return self.written

    def max_age_s(self) -> float:
        return math.inf


def replay(folder: Path, model: Path | None, sets: Mapping[str, Any], out: Path | None) -> Verdict:
    bundle = open_bundle(folder)
    manifest = bundle.manifest
    if "compiled_with" not in manifest:
        raise InputError(f"{folder} was not recorded by `hil run`.\nReplay a run's own bundle.")
    if out:
        BundleWriter.check_free(out)
    rig = _rebuild(folder, manifest, model, sets)
    signals = [
        s for s in rig.engine.recorded if s.name in bundle and bundle.signals[s.name].size == s.size
    ]
    names = [s.name for s in signals for _ in range(s.size)]
    theirs = [bundle.columns(s.name).start + index for s in signals for index in range(s.size)]
    ours = [rig.columns.slices[s.name].start + index for s in signals for index in range(s.size)]
    verdict = Verdict(largest_difference=dict.fromkeys(names, 0.0))
    player = _Player(rig, bundle, sets)
    with ExitStack() as stack:
        writer = None
        if out:
            about = description.manifest(rig) | {"paced": False, "replay_of": str(folder)}
            del about["compiled_with"]
            writer = stack.enter_context(closing(BundleWriter(out, about)))
        for chunk in bundle.chunks(_CHUNK_ROWS):
            again = np.array([player.play(row) for row in chunk.tolist()])
            _compare(verdict, chunk[:, _TICK], chunk[:, theirs], again[:, ours], names)
            verdict.refused += [e["message"] for e in rig.events if e["kind"] == "refused"]
            if writer:
                writer.append_rows(again.tobytes())
                for event in rig.events:
                    writer.append_event(event)
            rig.events.clear()
    return verdict


def _rebuild(
    folder: Path, manifest: Mapping[str, Any], model: Path | None, sets: Mapping[str, Any]
) -> Rig:
    given, compiled = manifest["plan"]["overrides"], manifest["compiled_with"]
    inputs = folder / INPUTS_FILE
    record = [name for name in compiled["record"] if not name.startswith(("twin.", "residual."))]
    setup = Setup(
        tuple(_profile(folder, entry) for entry in manifest["profiles"]),
        sets=sets if model else {**given["set"], **sets},
        inputs=load_inputs(inputs) if inputs.exists() and given["inputs"] else {},
        record=() if model else tuple(record),
        seed=manifest["seed"],
        tick=compiled["tick"],
        steps=given["dt"],
    )
    source = model or folder / manifest["model"]["file"]
    rig = Rig(load_model(source), setup, lambda: 0.0, stand_ins(setup.seed))
    if rig.engine.tick != manifest["tick_s"]:
        raise InputError(
            f"{source} has a tick of {rig.engine.tick:g} s, and the record one of "
            f"{manifest['tick_s']:g} s.\nGive its clocks the recorded rates."
        )
    rig.tune({n: v for n, v in given["set"].items() if n in rig.params.entries and n not in sets})
    rig.open()
    return rig


def _profile(folder: Path, entry: Mapping[str, Any]) -> Profile:
    document = Document.read(folder / entry["file"], "profile")
    settings = document.validate(Settings, document.data)
    devices = {}
    for device in entry["devices"]:
        keys = dict(settings.devices[device["name"]])
        driver = keys.pop("driver")
        if device["real"]:
            config: DeviceConfig = _Absent(read=device["reads"], written=device["writes"])
        else:
            config = document.validate(config_class(driver), keys, ("devices", device["name"]))
        devices[device["name"]] = Device(driver, config)
    # The recorded faults are played as they came; the trips would judge another controller's
    # commands by a motor that never had them.
    off = {"trips": dict.fromkeys(devices, Trips(stall=None, runaway=None))}
    return Profile(entry["name"], settings.model_copy(update=off), devices, document=document)


class _Player:
    def __init__(self, rig: Rig, bundle: Bundle, pinned: Mapping[str, Any]) -> None:
        self._rig, self._pinned = rig, pinned
        self._folder = bundle.path
        wanted = [e for e in bundle.events if e["kind"] in ("command", "fault")]
        self._events = deque(sorted(wanted, key=lambda event: (event["branch"], event["tick"])))
        start = bundle.rows.shape[1] - len(bundle.manifest["raw"])
        columns = {name: start + index for index, name in enumerate(bundle.manifest["raw"])}
        self._feeds: dict[str, list[tuple[list[float], list[int]]]] = {}
        for name, wiring in rig.wirings.items():
            prefix = f"{name}/" if self._feeds else ""
            self._feeds[name] = [
                (link.driver.values, [columns[f"{prefix}{link.name}.{c}"] for c in link.channels])
                for link in wiring.links.values()
            ]
        self._returns = set(_scrub_targets(bundle))
        self._kept: dict[int, Snapshot] = {}
        self._row: list[float] = []
        self._fault_in_write: Report | None = None
        rig.on_wiring = self._feed
        rig.engine.connect(self._drive)

    def play(self, row: list[float]) -> list[float]:
        rig, k, branch = self._rig, int(row[_TICK]), int(row[_BRANCH])
        self._row = row
        if rig.k in self._returns and not rig.guard.wiring.real:
            self._kept[rig.k] = rig.snapshot()
        if branch != rig.branch:
            rig.restore(self._kept[k])
            rig.branch = branch
        if k != rig.k + row[_MISSED]:
            raise InputError(
                f"{self._folder} lacks the rows from tick {rig.k} to {k - 1}, which the run could "
                "not record.\nA replay needs every row."
            )
        rig.skip(k - rig.k)
        self._feed(rig.guard.wiring.name)
        events = self._events
        while events and (events[0]["branch"], events[0]["tick"]) <= (branch, k):
            if (event := events.popleft())["branch"] == branch:
                self._apply(event)
        return rig.tick(0.0)

    def _feed(self, profile: str) -> None:
        # On the tick of a swap the old profile's columns are already blank.
        for values, columns in self._feeds[profile]:
            recorded = [self._row[column] for column in columns]
            if not all(map(math.isnan, recorded)):
                values[:] = recorded

    def _apply(self, event: Mapping[str, Any]) -> None:
        rig = self._rig
        if event["kind"] == "fault":
            report = Report(event["cause"], "as recorded.", "")
            if event["cause"] in _MODELS_OWN_FAULTS:
                return
            if event.get("in_write"):
                self._fault_in_write = report
            else:
                rig.guard.fault(report)
        elif event["command"]["type"] not in _ONLY_ABOUT_PACE:
            rig.submit(parse_command(event["command"]), "replay")
            rig.serve(0.0, -1)
            while rig.desk.busy:
                rig.serve(0.0, -1)
            rig.tune(self._pinned)

    def _drive(self, *demands: float) -> tuple[float, ...]:
        if report := self._fault_in_write:
            self._fault_in_write = None
            self._rig.guard.fault_in_write(report)
        return self._rig.guard.drive(*demands)


def _scrub_targets(bundle: Bundle) -> Iterator[int]:
    branch = 0.0
    for chunk in bundle.chunks():
        starts = np.diff(chunk[:, _BRANCH], prepend=branch) != 0
        yield from map(int, chunk[starts, _TICK])
        branch = chunk[-1, _BRANCH]


def _compare(
    verdict: Verdict,
    ticks: NDArray[np.float64],
    recorded: NDArray[np.float64],
    again: NDArray[np.float64],
    names: list[str],
) -> None:
    verdict.ticks += len(ticks)
    differs = (recorded != again) & ~(np.isnan(recorded) & np.isnan(again))
    if not differs.any():
        return
    if verdict.first_difference_tick is None:
        row, column = np.argwhere(differs)[0]
        verdict.first_difference_tick = int(ticks[row])
        values = {"recorded": recorded[row, column], "replayed": again[row, column]}
        verdict.first_difference = {"signal": names[column]} | {
            key: float(value) if math.isfinite(value) else None for key, value in values.items()
        }
    with np.errstate(invalid="ignore"):
        gaps = np.abs(recorded - again)
    for name, gap in zip(names, np.where(np.isfinite(gaps), gaps, 0.0).max(axis=0), strict=True):
        verdict.largest_difference[name] = max(verdict.largest_difference[name], float(gap))
