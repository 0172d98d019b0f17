import pytest

from support.can_bench import CanBench, device, profile_of


@pytest.fixture
def bench_of(tmp_path_factory):
    """A bench for a profile, or for one make of drive with some keys changed."""
    benches = []

    def build(what, channel="torque", **changes):
        if isinstance(what, str):
            what = profile_of({"motor": device(what, **changes)}, channel)
        benches.append(CanBench(what, tmp_path_factory.mktemp("can")))
        return benches[-1]

    yield build
    for bench in benches:
        bench.bench.close()
