"""How far a least-squares fit can be trusted."""

from __future__ import annotations

import math

import numpy as np

from hil.bundle.reader import Floats


def fit_percent(measured: Floats, simulated: Floats) -> float:
    spread = float(np.linalg.norm(measured - measured.mean())) if len(measured) else 0.0
    return 100 * (1 - float(np.linalg.norm(measured - simulated)) / spread) if spread else math.nan


def _autocovariance(residuals: Floats) -> Floats:
    power = np.abs(np.fft.rfft(residuals - residuals.mean(), 2 * len(residuals))) ** 2
    return np.asarray(np.fft.irfft(power)[: len(residuals)] / len(residuals))


def correlation_length(residuals: Floats) -> float:
    """How many samples in a row are worth one independent sample."""
    covariance = _autocovariance(residuals)
    if not covariance[0] > 0:
        return 1.0
    # Summed up to its first zero: beyond that the estimate is mostly noise.
    return float(2 * covariance[: (covariance <= 0).argmax()].sum() / covariance[0] - 1)


def standard_errors(jacobian: Floats, residuals: Floats) -> Floats:
    """Huge for a parameter that the data cannot tell from the others.

    A motor's residuals are seldom white, so the noise is given the spectrum that they have.
    """
    count, parameters = jacobian.shape
    left, strengths, right = np.linalg.svd(jacobian, full_matrices=False)
    influence = (right.T / strengths.clip(1e-12 * strengths[0] + 1e-100)) @ left.T
    reach = max(10 * correlation_length(residuals), math.sqrt(count))
    tapered = _autocovariance(residuals) * (1 - np.arange(count) / min(reach, count)).clip(0)
    spectrum = (2 * np.fft.fft(tapered, 2 * count).real - tapered[0]).clip(0)
    variances = np.abs(np.fft.fft(influence, 2 * count)) ** 2 @ spectrum / (2 * count)
    return np.asarray(np.sqrt(variances * count / max(count - parameters, 1)))
