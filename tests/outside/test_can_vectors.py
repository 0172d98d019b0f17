"""The ODrive and VESC codecs against frames derived from the makers' own sources."""

import json
from pathlib import Path

import pytest

from hil.drivers.can.codecs import odrive, vesc
from hil.drivers.can.frames import EXTENDED

VECTORS = json.loads((Path(__file__).parents[3] / "shared/data/can-vectors.json").read_text())
# The driver neither sends nor reads these, so there is nothing of ours to compare.
UNUSED = ("set limits", "bus voltage", "error reply", "temperature reply", "estop")


def vectors(make):
    chosen = [
        v for v in VECTORS if v["device"].startswith(make) and not v["what"].startswith(UNUSED)
    ]
    return pytest.mark.parametrize("vector", chosen, ids=lambda v: f"{v['device']} {v['what']}")


def frame_of(vector):
    return vector["id"] | EXTENDED * vector["extended"], bytes.fromhex(vector["data_hex"])


@vectors("odrive")
def test_odrive_frame_agrees(vector):
    node, *values = vector["values"].values()
    what, firmware = vector["what"], vector["device"][7:10]
    ident, data = frame = frame_of(vector)
    if what.startswith("heartbeat"):
        beat = odrive.heartbeat(data, firmware)
        assert (ident, *beat[:2]) == (odrive.ident(node, odrive.HEARTBEAT), *values[:2])
        assert beat.detail == (
            "encoder error" if vector["values"].get("Encoder_Error_Flag") else ""
        )
        names = odrive.name_errors(beat.errors, firmware)
        assert names == (["WATCHDOG_TIMER_EXPIRED"] if "watchdog" in what else [])
    elif "reply" in what:
        command = odrive.IQ if what.startswith("Iq") else odrive.ESTIMATES
        assert (ident, *odrive.TWO_FLOATS.unpack(data)) == (odrive.ident(node, command), *values)
    elif what == "clear errors":
        assert odrive.clear_errors(node, firmware) == frame
    elif "controller mode" in what:
        assert odrive.set_mode(node, odrive.VELOCITY_CONTROL) == frame
    elif "axis state" in what:
        assert odrive.set_state(node, odrive.CLOSED_LOOP) == frame
    else:
        encode = getattr(odrive, "_".join(what.split()[1:3]))
        assert encode(node, *values) == frame


@vectors("vesc")
def test_vesc_frame_agrees(vector):
    node, *values = vector["values"].values()
    words = vector["what"].replace(",", "").replace(";", "").split()
    ident, data = frame = frame_of(vector)
    if words[0] == "status":
        assert ident == vesc.ident(node, getattr(vesc, f"STATUS_{words[1]}"))
        assert getattr(vesc, f"status_{words[1]}")(data) == tuple(values[:3])
    else:
        name = "BRAKE_CURRENT" if words[1] == "brake" else words[1].upper()
        assert vesc.set_point(node, getattr(vesc, f"SET_{name}"), *values) == frame
