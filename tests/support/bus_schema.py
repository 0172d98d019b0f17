"""The published schema of the bus, and a validator for each direction."""

import json
from pathlib import Path

from jsonschema import Draft202012Validator

DOCS = Path(__file__).parents[2] / "docs"
SCHEMA = json.loads((DOCS / "bus.schema.json").read_text())
from_server, from_client = (
    Draft202012Validator({"$defs": SCHEMA["$defs"], "$ref": f"#/$defs/{side}"})
    for side in ("FromServer", "FromClient")
)
