"""What is wired to the emulated pins."""
