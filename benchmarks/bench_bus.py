"""What the bus and the page cost, against a real `hil run` at 1 kHz."""

import selectors
import statistics
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from hil.runner.bus.client import Client
from support.browser import chromium, console_page
from support.plain_socket import PlainSocket
from support.running import running

COMMANDS = 1000
ROUNDS = 5
ROUND_S = 3.0
FRAMES_S = 10
MEMORY_S = 20
MEMORY_READINGS = 6

MODEL = """
import hil

def build(bd):
    clock = bd.clock(1000, "Hz")
    speed = hil.Sensor(clock, name="speed", unit="rad/s")
    hil.Sensor(clock, name="position", unit="rad")
    hil.Sensor(clock, name="current", unit="A")
    setpoint = bd.WAVEFORM("square", freq=1, amplitude=100, name="setpoint")
    pid = bd.PID_S(clock, P=0.05, I=0.5, name="pid")
    bd.connect(speed, pid[0], bd.GAIN(9.549, name="rpm"), bd.GAIN(0.042, name="back_emf"))
    bd.connect(setpoint, pid[1])
    bd.connect(pid, hil.Actuator(clock, name="voltage", unit="V"))
"""

COUNT_DRAWS = """async (seconds) => {
    const canvas = document.querySelector("canvas").getContext("2d");
    const clip = canvas.clip;
    let draws = 0;
    canvas.clip = () => { draws++; clip.call(canvas); };
    const began = performance.now();
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    delete canvas.clip;
    return draws / ((performance.now() - began) / 1000);
}"""


@pytest.fixture
def run(tmp_path):
    model = tmp_path / "model.py"
    model.write_text(MODEL)
    with running(tmp_path, model, "--profile", "sim", "--listen", "127.0.0.1:0") as run:
        with Client(run.url) as client:
            client.wait_for(lambda: client.t > 1)
        yield run


def test_from_command_to_acknowledgement(run):
    pauses = np.random.default_rng(0).uniform(0.002, 0.004, COMMANDS)
    took_ms = []
    with Client(run.url) as client:
        for number, pause in enumerate(pauses):
            # At a random point in the tick, as a person's command would come.
            time.sleep(pause)
            began = time.perf_counter()
            client.send("set_param", name="pid.P", value=0.05 + number * 1e-6)
            took_ms.append((time.perf_counter() - began) * 1e3)
    median, p99 = np.percentile(took_ms, [50, 99])
    print(f"\ncommand to ack: median {median:.2f} ms (target 3), p99 {p99:.2f} ms")
    assert median <= 3


@contextmanager
def audience(url, reading, stalled):
    """Gives a function that reads for some seconds, on behalf of the clients that read."""
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        links = [stack.enter_context(PlainSocket(url)) for _ in range(reading + stalled)]
        for link in links[:reading]:
            selector.register(link.socket, selectors.EVENT_READ)

        def watch(seconds):
            received, until = 0, time.monotonic() + seconds
            while (left := until - time.monotonic()) > 0:
                received += sum(len(key.fileobj.recv(1 << 20)) for key, _ in selector.select(left))
            return received

        yield watch


def test_twenty_clients_cost_the_loop_nothing(run):
    p99_us = {0: [], 20: []}
    for _ in range(ROUNDS):
        for count in p99_us:
            with audience(run.url, max(0, count - 1), min(count, 1)) as watch:
                watch(1.5)  # until the stalled one's buffers are full
                first = len(run.bundle)
                assert bool(watch(ROUND_S)) == bool(count)
                p99_us[count].append(np.percentile(run.bundle.head("execution_us")[first:], 99))
    alone, watched = map(statistics.median, p99_us.values())
    print(
        f"\nexecution p99: {alone:.1f} us with no client, {watched:.1f} us with 20, one stalled:"
        f" {watched / alone:.2f}x (target 1.2)"
        f"\neach round, without and with: {np.round([*p99_us.values()], 1).tolist()}"
    )
    assert watched / alone <= 1.2


def test_the_page_draws_eight_signals_in_flat_memory(run):
    with chromium() as tab, console_page(tab, run.url, width=1440, height=860) as page:
        page.click("#picker summary")
        for box in page.locator("#picker-list input").all():
            box.check()
        page.keyboard.press("Escape")
        assert page.locator(".legend button").count() == 8
        page.wait_for_timeout(5000)
        frames_per_s = page.evaluate(COUNT_DRAWS, FRAMES_S)

        devtools = page.context.new_cdp_session(page)
        megabytes, nodes = [], []
        for _ in range(MEMORY_READINGS):
            page.wait_for_timeout(MEMORY_S * 1000)
            devtools.send("HeapProfiler.collectGarbage")
            heap = devtools.send("Runtime.getHeapUsage")
            megabytes.append((heap["usedSize"] + heap.get("backingStorageSize", 0)) / 1e6)
            nodes.append(devtools.send("Memory.getDOMCounters")["nodes"])
    print(
        f"\n8 signals, drawn without a GPU: {frames_per_s:.1f} frames a second (target 60)"
        f"\nmemory every {MEMORY_S} s, MB: {np.round(megabytes, 2).tolist()}; nodes: {nodes}"
        f"\nlast to first: {megabytes[-1] / megabytes[0]:.3f}x"
    )
    assert frames_per_s >= 57
    assert megabytes[-1] / megabytes[0] <= 1.05
