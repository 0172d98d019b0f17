"""The consoles: the page, the terminal, and the player of recorded runs."""
