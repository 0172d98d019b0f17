"""Tune the speed loop with sliders, and drag time back to try again from there.

python tuning_gui.py
"""

import time
from functools import partial
from importlib.resources import files

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.widgets import Button, Slider

from hil.runner import LiveSim

WINDOW_S = 5.0
SLIDERS = {
    "setpoint.value": (-250.0, 250.0),
    "pid.P": (0.0, 0.5),
    "pid.I": (0.0, 5.0),
    "devices.motor.inertia": (1e-5, 1e-4),
}


class Tuner:
    def __init__(self) -> None:
        self.sim = LiveSim(files("hil.examples") / "speed_loop.py", "sim", history_s=WINDOW_S)
        self.figure = plt.figure("Speed loop", figsize=(8, 6))
        self.plot = self.figure.add_axes((0.1, 0.45, 0.85, 0.5), ylim=(-300, 300))
        self.plot.set(xlabel="t (s)", ylabel="rad/s")
        self.lines = {name: self.plot.plot([], label=name)[0] for name in ("setpoint", "speed")}
        self.plot.legend(loc="lower left")

        self.sliders = {}
        for row, (name, (low, high)) in enumerate(SLIDERS.items()):
            slider = Slider(self.strip(row), name, low, high, valinit=self.sim.params[name])
            slider.on_changed(partial(self.sim.params.__setitem__, name))
            self.sliders[name] = slider
        self.rewind = Slider(self.strip(4), "back in time (s)", -WINDOW_S, 0.0, valinit=0.0)
        self.rewind.on_changed(self.scrub)
        self.button = Button(self.strip(5), "Pause")
        self.button.on_clicked(lambda _: self.play(not self.sim.playback_rate))

    def strip(self, row: int) -> Axes:
        return self.figure.add_axes((0.25, 0.31 - 0.055 * row, 0.6, 0.04))

    def play(self, playing: bool) -> None:
        self.sim.playback_rate = 1.0 if playing else 0.0
        self.button.label.set_text("Pause" if playing else "Play")

    def scrub(self, offset_s: float) -> None:
        self.play(False)
        first, last = self.sim.history
        self.sim.scrub(max(first, last + offset_s))

    def frame(self, elapsed_s: float) -> None:
        self.sim.advance(elapsed_s)
        for name, line in self.lines.items():
            line.set_data(*self.sim.trace(name))
        first, last = self.sim.history
        self.plot.set_xlim(first, first + WINDOW_S)
        # A scrub also takes the parameters back, so the sliders follow the simulation.
        shown = [(slider, self.sim.params[name]) for name, slider in self.sliders.items()]
        for slider, value in [*shown, (self.rewind, self.sim.t - last)]:
            slider.eventson = slider.drawon = False
            slider.set_val(value)
            slider.eventson = True
        self.figure.canvas.draw_idle()


def main() -> None:
    tuner = Tuner()
    before = time.monotonic()

    def on_timer() -> None:
        nonlocal before
        now = time.monotonic()
        tuner.frame(min(now - before, 0.1))
        before = now

    timer = tuner.figure.canvas.new_timer(interval=16)
    timer.add_callback(on_timer)
    timer.start()
    plt.show()


if __name__ == "__main__":
    main()
