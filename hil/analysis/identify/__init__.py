"""Fits a motor to a recording of its input and its speed or angle."""
