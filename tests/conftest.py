import os
import tempfile

from hypothesis import settings

from support.command import cli  # noqa: F401

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "Agg"
os.environ["COLUMNS"] = "120"
# So that `hil console` in one test does not find the run of another, or the developer's own.
_runtime = tempfile.TemporaryDirectory(prefix="hil-")
os.environ["XDG_RUNTIME_DIR"] = _runtime.name
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
