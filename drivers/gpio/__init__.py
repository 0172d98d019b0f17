"""A Raspberry Pi's own pins."""
