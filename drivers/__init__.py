"""The driver contract, the drivers and their emulators."""
