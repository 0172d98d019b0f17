from pathlib import Path
from typing import Annotated

import typer

PANEL = "Recordings"


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A bundle.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A .csv, .mat or .mcap file.")],
    force: Annotated[bool, typer.Option("--force", help="Replace OUT if it exists.")] = False,
) -> None:
    """Write a recorded run as CSV, for MATLAB, or as MCAP."""
    from hil.analysis.export import export
    from hil.analysis.summary import dropped_rows
    from hil.bundle import open_bundle

    bundle = open_bundle(folder)
    export(bundle, out, force)
    print(f"Wrote {len(bundle)} rows of {len(bundle.signals)} signals to {out}.")
    if not bundle.complete:
        print("The record is incomplete: it was cut short, or is still being written.")
    if dropped := dropped_rows(bundle):
        print(f"The run dropped {dropped} rows, so t has gaps.")
