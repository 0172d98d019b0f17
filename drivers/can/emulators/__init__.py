"""Emulated drives, behind an emulated slcan adapter."""
