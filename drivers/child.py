"""Starting one of the package's modules as a process, with a connection to it."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection

# A BLAS thread pool would give the loop more than its one thread, and compete with it elsewhere.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def start_child(
    module: str, *arguments: str, inherit: Sequence[int] = ()
) -> tuple[subprocess.Popen[bytes], Connection]:
    """The child's first argument is the descriptor of its end of the connection.

    It has a process group of its own, so the terminal's Ctrl-C and Ctrl-Z reach only its parent,
    which can then end things in order.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(theirs.fileno()), *arguments],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno(), *inherit],
            env=os.environ | _ONE_THREAD | {"MPLBACKEND": "Agg"},
            process_group=0,
        )
    return process, Connection(ours.detach())


def end_child(process: subprocess.Popen[bytes], patience_s: float = 3.0) -> None:
    """Wait for a child that has been told to end, and kill it if it does not."""
    try:
        process.wait(patience_s)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
