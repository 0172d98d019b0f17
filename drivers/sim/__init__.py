"""Devices that live inside the loop."""
