from pathlib import Path
from typing import Annotated

import typer

PANEL = "Bench"


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new folder, which also names the sketch.")
    ] = Path("hil_motor"),
) -> None:
    """Write the Arduino sketch for serial.motor, ready to open in the Arduino IDE."""
    from hil.drivers.serial.sketch import write_sketch

    sketch = write_sketch(folder)
    print(f"Wrote {sketch}")
    print(
        "Open it in the Arduino IDE, set your wiring in config.h, and upload it to an Uno or Nano."
    )
