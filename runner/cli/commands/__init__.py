"""One module per command, named after it, with `command` and the `PANEL` that lists it.

`hil --help` imports them all, so each imports what it needs inside `command`.
"""
