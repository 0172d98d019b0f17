import math
from contextlib import contextmanager
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.drivers.gpio.quadrature import EDGE, EV_ABS, STEP, EdgeDecoder, StepDecoder
from support.pins import ENCODER, driver_of, fault_of, pin_bench

A, B = 17, 27
CYCLE = [(0, 0), (1, 0), (1, 1), (0, 1)]


def records(edges, first_number=1):
    return b"".join(
        EDGE.pack(1000 * number, 1 if level else 2, pin, number & 0xFFFFFFFF)
        for number, (pin, level) in enumerate(edges, first_number)
    )


def edges_of(counts):
    for before, after in pairwise(counts):
        (a0, _), (a1, b1) = CYCLE[before % 4], CYCLE[after % 4]
        yield (A, a1) if a0 != a1 else (B, b1)


@given(st.integers(0, 3), st.lists(st.sampled_from([1, -1]), max_size=60), st.integers(0, 60))
def test_any_walk_is_counted_to_within_the_unknown_start(start, steps, split):
    counts = list(accumulate([start, *steps, 1, 1, 1]))
    stream, decoder = records(edges_of(counts), 2**32 - 5), EdgeDecoder(A)
    parts = [decoder.take(stream[: 48 * split]), decoder.take(stream[48 * split :])]
    assert abs(sum(part.moved for part in parts) - (counts[-1] - start)) <= 1
    assert not any(part.lost for part in parts)


def test_spike_moves_nothing_but_a_missed_edge_is_a_loss():
    decoder = EdgeDecoder(A)
    assert decoder.take(records([(A, 1), (B, 1), (B, 1)]))[:2] == (2, False)
    assert decoder.take(records([(A, 1)], 4)).lost


def test_overflow_of_either_kernel_queue_is_a_loss():
    decoder = EdgeDecoder(A)
    decoder.take(records([(A, 1), (B, 1)]))
    assert decoder.take(records([(A, 0)], 7)).lost
    assert StepDecoder().take(STEP.pack(0, 3, 0)).lost


def test_overlay_with_its_default_axis_is_named():
    fault = fault_of(lambda: StepDecoder().take(STEP.pack(EV_ABS, 0, 3)))
    assert "relative_axis=1" in fault.check


@contextmanager
def counting(folder, **keys):
    """Gives a function that turns the shaft at a speed for a time, and gives the readings."""
    device = {"driver": "gpio.encoder"} | ENCODER | keys
    with pin_bench(folder, device) as bench:
        worker = driver_of(device | bench.emulator.endpoint()).worker()
        worker.open()

        def turn(speed, span_s, step_s=0.001):
            for _ in range(round(span_s / step_s)):
                bench.bench.inject("it", "turn", speed * step_s)
                bench.wait(step_s)
                assert worker.sample() == bench.now
            return worker.values

        turn.worker = worker
        yield turn
        worker.close()


@pytest.mark.parametrize("keys", [{}, {"decoder": "kernel"}, {"reverse": True}])
def test_counting_goes_on_far_beyond_sixteen_steps(tmp_path, keys):
    with counting(tmp_path, **keys) as turn:
        position, velocity = turn(100, 0.2)
        assert position == pytest.approx(20, abs=math.tau / 400)
        assert velocity == pytest.approx(100, rel=0.02)
        assert turn(-200, 0.2)[0] == pytest.approx(-20, abs=math.tau / 400)
        assert turn(0, 0.1)[1] == pytest.approx(0, abs=0.01)


def test_position_carries_on_after_opening_again(tmp_path):
    with counting(tmp_path) as turn:
        turn(100, 0.05)
        turn.worker.close()
        turn.worker.open()
        assert turn(100, 0.05)[0] == pytest.approx(10, abs=0.04)


@pytest.mark.parametrize("decoder", ["edges", "kernel"])
def test_rate_above_the_stated_limit_is_a_fault(tmp_path, decoder):
    with counting(tmp_path, decoder=decoder) as turn:
        turn(300, 0.11)
        fault = fault_of(lambda: turn(330, 0.11))
        assert fault.cause == "edge_rate" and "spi.ls7366r" in fault.check


def test_reader_that_fell_behind_reports_lost_edges(tmp_path):
    with counting(tmp_path) as turn:
        turn(100, 0.01)
        assert fault_of(lambda: turn(600_000, 0.001)).cause == "edges_lost"
