"""Telling placeholders, such as 99999 or a date in 1970, by a wide gap before them."""

import numpy as np

_TAIL = 0.05
_TIMES_RANKED = 200_000


def _fences(values: np.ndarray, bulk: np.ndarray, gap: float) -> np.ndarray:
    """Return the limits in the first such gap below `bulk` and above it, or ±∞ if there is none."""
    limits = np.array([-np.inf, np.inf])
    for side, sign in enumerate((-1, 1)):
        beyond = sign * (values - bulk[side])
        steps = np.r_[0, np.unique(beyond[beyond > 0])]
        if (is_gap := np.diff(steps) > gap).any():
            limits[side] = bulk[side] + sign * (steps[is_gap.argmax()] + gap)
    return limits


def number_fences(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    bulk = np.quantile(values, [_TAIL, 1 - _TAIL], method="inverted_cdf", weights=weights)
    # A flag that is rarely set has no spread to compare a gap with.
    return _fences(values, bulk, 10 * np.ptp(bulk) or np.inf)


def is_stray(times: np.ndarray, least_gap: float = 0.0) -> np.ndarray:
    """Mark the times that lie further from the rest than the bulk of them is long."""
    some = times[:: len(times) // _TIMES_RANKED + 1]
    bulk = np.quantile(some, [_TAIL, 1 - _TAIL], method="inverted_cdf")
    low, high = _fences(times, bulk, max(np.ptp(bulk), least_gap))
    return (times < low) | (times > high)
