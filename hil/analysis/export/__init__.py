"""A bundle in other tools' formats. Each writer streams, so a bundle's size does not matter."""

from __future__ import annotations

from pathlib import Path

from hil.analysis.export.to_csv import write_csv
from hil.analysis.export.to_mat import write_mat
from hil.analysis.export.to_mcap import write_mcap
from hil.analysis.output import check_output, whole_file
from hil.bundle import Bundle

_WRITERS = {".csv": write_csv, ".mat": write_mat, ".mcap": write_mcap}


def export(bundle: Bundle, path: Path, force: bool = False) -> None:
    check_output(path, _WRITERS, force)
    with whole_file(path) as file:
        _WRITERS[path.suffix.lower()](bundle, file)
