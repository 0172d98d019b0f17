import numpy as np
import pytest

from hil.bundle import ROW_HEAD, open_bundle
from hil.commands import parse_command
from hil.runner.console.player import Player
from support.bundles import make_bundle
from support.fake_feed import parameter


class Audience:
    def __init__(self, folder):
        self.rows, self.events = [], []
        self.player = Player(open_bundle(folder))
        self.player.subscribe(self)

    def on_rows(self, rows):
        self.rows += [dict(zip([*ROW_HEAD, "x"], row, strict=True)) for row in rows]

    def on_event(self, event):
        self.events.append((event["kind"], self.rows[-1]["x"]))

    def on_status(self, status):
        self.status = status

    def send(self, type, **fields):
        answers = []
        self.player.submit(parse_command({"type": type} | fields), "client:1", answers.append)
        return answers[0]


@pytest.fixture
def audience(tmp_path):
    """Ticks 0 to 99; then a scrub, and 50 to 149 with a retune at 60 and a fault at 120."""
    ticks = np.r_[0:100, 50:150]
    head = {"tick": ticks, "branch": np.arange(200) // 100, "state": 1 + (ticks >= 120)}
    events = [
        {"tick": 50, "kind": "command", "command": {"type": "scrub", "t": 0.05}},
        {"tick": 60, "kind": "params", "values": {"pid.P": 0.5}},
        {"tick": 120, "kind": "fault", "cause": "e-stop"},
    ]
    folder = make_bundle(
        tmp_path / "run",
        {"x": np.arange(200)},
        head=head | {"overrun": ticks == 10},
        events=[event | {"branch": 1} for event in events],
        parameters=[parameter("pid.P", 0.05)],
    )
    return Audience(folder)


def test_a_recording_plays_at_its_rate_with_each_event_at_its_row(audience):
    audience.player.advance(1)
    assert len(audience.rows) == 1
    audience.send("set_rate", rate=0.5)
    audience.send("resume")
    audience.player.advance(0.0201)
    assert audience.rows[-1]["tick"] == 10
    for _ in range(500):
        audience.player.advance(0.001)
    assert [row["x"] for row in audience.rows] == list(range(200))
    assert audience.events == [("command", 100), ("params", 110), ("fault", 170)]
    assert audience.status["paused"]
    assert (audience.status["state"], audience.status["fault"]) == ("faulted", "e-stop")


def test_a_scrub_goes_either_way_and_brings_the_status_of_that_time(audience):
    assert audience.send("scrub", t=0.13) == {"type": "ack", "tick": 130}
    assert audience.status["parameters"][0]["value"] == 0.5
    assert audience.status["fault"] == "e-stop"
    audience.send("scrub", t=0.02)
    assert audience.send("step")["tick"] == 21
    assert audience.status["parameters"][0]["value"] == 0.05
    assert (audience.status["state"], audience.status["fault"]) == ("armed", None)
    assert sum(row["overrun"] for row in audience.rows) == 1


def test_a_recording_cannot_be_commanded(audience):
    assert "recording" in audience.send("arm")["message"]


def test_missed_slots_take_their_time(tmp_path):
    audience = Audience(make_bundle(tmp_path / "run", {"x": [0, 1, 2]}, head={"tick": [0, 1, 30]}))
    audience.send("resume")
    audience.player.advance(0.0291)
    assert len(audience.rows) == 2
    audience.player.advance(0.001)
    assert len(audience.rows) == 3
