"""The frames of each make of drive, as pure functions, in the units of the wire."""
