"""Profiles: which device stands behind each sensor and actuator of a model."""

from hil.profile.loading import Registry, load_profile, parse_profile
from hil.profile.schema import Device, Profile

__all__ = ["Device", "Profile", "Registry", "load_profile", "parse_profile"]
