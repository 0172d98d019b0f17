import math
import re

import numpy as np
import pytest

from hil.analysis.plot import choose_panels, plot_run
from hil.bundle import open_bundle, reader
from support.bundles import make_bundle


def step_run(path, tau, armed_at=0.0, tick_s=1e-3, **more):
    t = np.arange(round((2 + armed_at) / tick_s)) * tick_s - armed_at
    speed = 100 * (1 - np.exp(-t.clip(0) / tau))
    signals = {"setpoint": np.full(len(t), 100), "speed": speed, "voltage": 12 - speed / 10}
    units = {"speed": "rad/s", "voltage": "V"}
    head = {"state": t > -1e-9}
    return make_bundle(
        path, signals, tick_s=tick_s, units=units, head=head, sensors=["speed"], **more
    )


def test_compare_tabulates_each_runs_step(tmp_path, cli):
    runs = step_run(tmp_path / "fast", 0.05), step_run(tmp_path / "slow", 0.1)
    fast, slow = cli("compare", *runs, "--json").json["signals"]["speed"]
    assert (fast["run"], fast["reference"]) == ("fast", "setpoint")
    assert fast["rise_time_s"] == pytest.approx(0.05 * math.log(9), rel=1e-3)
    assert slow["settling_time_s"] == pytest.approx(0.1 * math.log(50), rel=1e-3)
    a, b = (open_bundle(run)["speed"] for run in runs)
    assert slow["fit_percent"] == pytest.approx(
        100 * (1 - np.sqrt(np.mean((a - b) ** 2)) / a.std())
    )
    assert re.search(r"rise time.* 0.1099 +0.2197", cli("compare", *runs).out)


def test_runs_line_up_at_arming_whatever_their_ticks(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(reader, "_CHUNK_BYTES", 3000)
    runs = step_run(tmp_path / "a", 0.1), step_run(tmp_path / "b", 0.1, armed_at=1, tick_s=2.5e-3)
    assert cli("compare", *runs, "--json").json["signals"]["speed"][1]["fit_percent"] > 99.9
    unaligned = cli("compare", *runs, "--json", "--no-align").json["signals"]["speed"][1]
    assert unaligned["fit_percent"] < 0


def test_report_is_self_contained_and_escapes_what_it_shows(tmp_path, cli):
    fault = {"tick": 1900, "kind": "fault", "message": "<script>stalled"}
    runs = step_run(tmp_path / "a", 0.1), step_run(tmp_path / "b", 0.05, events=[fault])
    assert cli("compare", *runs, "--html", tmp_path / "r.html").code == 0
    page = (tmp_path / "r.html").read_text()
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"]
    assert "&lt;script&gt;stalled" in page
    assert "<td>0.2197</td>" in page


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--signal", "sped"], 'Did you mean "speed"'),
        (["--from", 5], "no rows between"),
        (["--band", 0], "band"),
    ],
)
def test_compare_refuses_what_it_cannot_measure(tmp_path, cli, options, cause):
    refused = cli("compare", step_run(tmp_path / "a", 0.1), step_run(tmp_path / "b", 0.1), *options)
    assert refused.code == 2
    assert cause in refused.err


def test_plot_keeps_an_earlier_picture(tmp_path, cli):
    run = step_run(
        tmp_path / "a", 0.1, 0.5, events=[{"tick": 9, "kind": "fault", "message": "$_^$"}]
    )
    (run / "plot.png").write_text("mine")
    assert cli("plot", run).code == 0
    assert (run / "plot.png").read_text() == "mine"
    assert (run / "plot-2.png").read_bytes().startswith(b"\x89PNG")


def test_setpoint_shares_the_panel_of_its_sensor(tmp_path):
    groups, _ = choose_panels(open_bundle(step_run(tmp_path / "a", 0.1)), ())
    assert [list(group) for group in groups] == [["speed", "setpoint"], ["voltage"]]


def test_long_run_is_thinned_but_keeps_a_one_tick_spike(tmp_path):
    x = np.zeros(200_000)
    x[123_457], x[7] = 9, -4
    bundle = open_bundle(make_bundle(tmp_path / "b", {"x": x}))
    t, drawn = (
        plot_run(bundle, choose_panels(bundle, ())[0], None, None).axes[1].lines[0].get_data()
    )
    assert len(drawn) <= 4000
    assert (drawn.min(), drawn.max()) == (-4, 9)
    assert t[drawn.argmax()] == pytest.approx(123.457, abs=0.1)


@pytest.mark.filterwarnings("error")
def test_run_that_diverged_is_plotted_and_compared(tmp_path, cli):
    run = make_bundle(tmp_path / "b", {"x": [0, 1, -1e200, 1e308, -1e308, np.inf, np.nan]})
    assert cli("plot", run).code == 0
    found = cli("compare", run, run, "--reference", 1, "--json").json
    assert found["signals"]["x"][0]["settling_time_s"] is None
