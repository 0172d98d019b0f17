"""What the chips that measure a shaft have in common."""

from __future__ import annotations

from collections.abc import Mapping

from pydantic import PositiveFloat

from hil.device import DeviceConfig


class ShaftKeys(DeviceConfig):
    reverse: bool = False
    """Count the other way."""
    bandwidth_hz: PositiveFloat = 50
    """Of the velocity estimate. Lower is smoother, and later."""

    def reads(self) -> Mapping[str, str]:
        return {"position": "rad", "velocity": "rad/s"}
