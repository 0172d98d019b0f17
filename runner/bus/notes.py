"""Each run leaves a private note of its address, so that `hil console` can find it."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import secrets
import stat
import tempfile
from pathlib import Path

_VERSION = 1


class Note:
    """Counts for as long as its lock is held, so the note of a killed run misleads nobody."""

    def __init__(self, url: str, model: str) -> None:
        self._path = _folder() / f"{os.getpid()}-{secrets.token_hex(4)}.json"
        self._descriptor, draft = tempfile.mkstemp(dir=self._path.parent)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        note = {"version": _VERSION, "url": url, "model": model}
        os.write(self._descriptor, json.dumps(note).encode())
        os.rename(draft, self._path)

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
        os.close(self._descriptor)


def find_runs() -> dict[str, str]:
    """This user's runs on this machine: the model's name for each address."""
    runs = {}
    with contextlib.suppress(OSError):
        for path in sorted(_folder().glob("*.json")):
            with contextlib.suppress(OSError, ValueError, KeyError), path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    note = json.load(file)
                    runs[note["url"]] = note["model"]
                else:
                    path.unlink()
    return runs


def _folder() -> Path:
    base = os.environ.get("XDG_RUNTIME_DIR", "")
    if not os.access(base, os.W_OK):
        base = tempfile.gettempdir()
    folder = Path(base, f"bdsim-hil-runs-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not private")
    return folder
