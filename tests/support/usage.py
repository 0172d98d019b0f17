"""What a process holds, from /proc."""

import re
from pathlib import Path


def memory_mb(pid, field="VmRSS"):
    """Resident memory now, or with "VmHWM" the most so far."""
    return (
        int(re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
    )


def descriptors(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))
