"""Logs of a known motor. They come from small Euler steps, not from the code under test."""

import math

import numpy as np


def staircase(levels, hold_s=0.5, dt=0.005):
    u = np.repeat(np.asarray(levels, float), round(hold_s / dt))
    return np.arange(len(u)) * dt, u


def simulate(t, u, gain=20, tau=0.1, delay=0, friction=0, dead_band=0, offset=0, speed=0):
    """Speed and angle at each time."""
    step = tau / 200
    fine = np.arange(t[0], t[-1] + 2 * step, step)
    held = np.asarray(u)[(np.searchsorted(t, fine + step / 2 - delay, "right") - 1).clip(0)]
    drives = gain * (held - held.clip(-dead_band, dead_band)) + offset
    drag, share, speeds = abs(gain) * friction, 1 - math.exp(-step / tau), []
    for drive in drives.tolist():
        speeds.append(speed)
        if speed or abs(drive) > drag:
            after = speed + share * (drive - math.copysign(drag, speed or drive) - speed)
            speed = 0 if drag and after * speed < 0 else after
    speeds = np.array(speeds)
    angles = (np.cumsum(speeds) - speeds / 2) * step
    return np.interp(t, fine, speeds), np.interp(t, fine, angles)


def noise(size, like, seed=0):
    return np.random.default_rng(seed).normal(0, size, len(like))


def write_log(path, header, *columns):
    np.savetxt(path, np.column_stack(columns), "%.9g", ",", header=header, comments="")
    return path
