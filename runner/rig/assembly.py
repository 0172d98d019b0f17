"""Compiling a model for a run's profiles."""

from __future__ import annotations

from hil import commands
from hil.engine import Cut, Engine
from hil.errors import InputError, suggest
from hil.model import Model
from hil.runner.rig.columns import Columns, matches
from hil.runner.rig.setup import Setup


def record_patterns(setup: Setup) -> list[str]:
    """What is recorded beyond the default: `--record`, and whatever a scenario looks at."""
    names = [check.signal for check in setup.scenario.checks] if setup.scenario else []
    return [*setup.record, *names]


def compile_model(model: Model, setup: Setup) -> Engine:
    first = setup.profiles[0]
    cuts = {
        name: Cut(cut.rate_hz, cut.inputs, cut.outputs)
        for name, cut in first.settings.replace.items()
    }

    def build(record: list[str]) -> Engine:
        return Engine(model, setup.tick, setup.steps, record, setup.seed, cuts)

    engine = build([])
    recorded = {signal.name for signal in engine.recorded}
    wanted = [
        pattern
        for pattern in record_patterns(setup)
        if any(matches(name, pattern) for name in engine.signals.keys() - recorded)
    ]
    engine = build(wanted) if wanted else engine
    steps = setup.scenario.steps if setup.scenario else ()
    tampers = any(isinstance(step.command, commands.Override | commands.Fault) for step in steps)
    if tampers or setup.history_s:
        engine.prepare_taps()
    return engine


def check_recorded(setup: Setup, engine: Engine, columns: Columns) -> None:
    known = [*columns.slices, *engine.signals, *columns.channels]
    for pattern in setup.record:
        if not any(matches(name, pattern) for name in known):
            remedy = suggest(pattern, dict.fromkeys(known), "Signals")
            raise InputError(f'--record "{pattern}" matches no signal.\n{remedy}')
    for index, check in enumerate(setup.scenario.checks) if setup.scenario else ():
        if setup.scenario and check.signal not in columns.slices:
            remedy = suggest(check.signal, dict.fromkeys(known), "Signals")
            raise setup.scenario.document.error(
                ("checks", index, "signal"), f'there is no signal "{check.signal}".\n{remedy}'
            )
