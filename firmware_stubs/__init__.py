"""The portable C core of the serial motor firmware, and its ports."""
