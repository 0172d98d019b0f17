"""Printing a benchmark's figure beside its target, and failing where it is missed."""

import pytest


def at_most(*rows):
    """Each row is (what, figure, limit, format). All are printed before any of them fails."""
    missed = []
    for what, figure, limit, form in rows:
        line = f"{what}: {form.format(figure)}, target at most {form.format(limit)}"
        print(f"\n{'ok    ' if figure <= limit else 'MISSED'} {line}", end="")
        if not figure <= limit:
            missed.append(line)
    print()
    if missed:
        pytest.fail("\n".join(missed), pytrace=False)
