import csv
import json
import sys

import numpy as np
import pytest
import scipy.io
from mcap.reader import make_reader

from hil.bundle import open_bundle, reader
from support.bundles import make_bundle

RANDOM = np.random.default_rng(2)
SIGNALS = {
    "motor.velocity": RANDOM.normal(size=50) * 1e-7,
    "motor_velocity": RANDOM.normal(size=50),
    "=1+1": np.r_[np.nan, RANDOM.normal(size=49)],
    "m": RANDOM.normal(size=(50, 2, 3)),
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_CHUNK_BYTES", 1000)
    events = [{"tick": 7, "kind": "state", "state": "armed"}]
    return make_bundle(tmp_path / "run", SIGNALS, units={"m": "µm"}, events=events)


def test_csv_has_full_precision_and_no_formula(run, cli):
    assert cli("export", run, run / "out.CSV").code == 0
    header, *rows = csv.reader((run / "out.CSV").read_text().splitlines())
    assert header[:6] == ["t", "motor.velocity", "motor_velocity", "'=1+1", "m[0,0]", "m[0,1]"]
    expected = [open_bundle(run).t, *(values.reshape(50, -1) for values in SIGNALS.values())]
    np.testing.assert_array_equal(np.array(rows, float), np.column_stack(expected))


def test_scipy_reads_the_same_numbers_from_mat(run, cli):
    assert cli("export", run, run / "out.mat").code == 0
    found = scipy.io.loadmat(run / "out.mat", squeeze_me=True)
    variables = {signal: variable for variable, signal, _ in found["signal_names"]}
    assert list(variables.values()) == ["t", "motor_velocity_2", "motor_velocity", "x_1_1", "m"]
    assert found["signal_names"][-1, 2] == "µm"
    for name, values in (SIGNALS | {"t": open_bundle(run).t}).items():
        np.testing.assert_array_equal(found[variables[name]], values)


def test_mcap_library_reads_the_same_numbers(run, cli):
    assert cli("export", run, run / "out.mcap").code == 0
    topics = {"/signals": [], "/events": []}
    with (run / "out.mcap").open("rb") as file:
        for _, channel, message in make_reader(file).iter_messages():
            data = json.loads(message.data, parse_constant=pytest.fail)
            assert message.log_time == round(data["t"] * 1e9)
            topics[channel.topic].append(data)
    for name, values in SIGNALS.items():
        np.testing.assert_array_equal(
            np.array([r[name] for r in topics["/signals"]], float), values
        )
    assert [event["kind"] for event in topics["/events"]] == ["state", "end"]


def test_scrubbed_run_gets_a_branch_column_and_names_stay_distinct(tmp_path, cli):
    signals = {"t": [1, 2, 3], "d": [[1, 2]] * 3, "d[1]": [7, 8, 9]}
    run = make_bundle(tmp_path / "b", signals, head={"tick": [0, 1, 1], "branch": [0, 0, 1]})
    cli("export", run, tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[0] == "t,t_2,d[0][0],d[0][1],d[1],branch"
    assert lines[3] == "0.001,3.0,1.0,2.0,9.0,1.0"


def test_existing_file_is_replaced_only_when_asked(run, cli):
    (run / "out.csv").write_text("mine")
    assert cli("export", run, run / "out.csv").code == 2
    assert (run / "out.csv").read_text() == "mine"
    assert cli("export", run, run / "out.csv", "--force").code == 0
    assert (run / "out.csv").read_text().startswith("t,")


@pytest.mark.parametrize(("name", "cause"), [("out.xlsx", ".csv, .mat"), ("out.mcap", "[mcap]")])
def test_refused_export_leaves_no_file(run, cli, monkeypatch, name, cause):
    monkeypatch.setitem(sys.modules, "mcap.writer", None)
    before = set(run.iterdir())
    refused = cli("export", run, run / name)
    assert refused.code == 2
    assert cause in refused.err
    assert set(run.iterdir()) == before
