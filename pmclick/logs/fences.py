"""Telling placeholders, such as 99999 or a date in 1970, by a wide gap before them."""

import numpy as np

_TAIL = 0.05
_TIMES_RANKED = 200_000


def _fences(values: np.ndarray, bulk: np.ndarray, gap: float) -> np.ndarray:
    """Return the limits in the first such gap below `bulk` and above it, which may be the end."""
    limits = np.empty(2)
    for side, sign in enumerate((-1, 1)):
        beyond = sign * (values - bulk[side])
        steps = np.r_[0, np.unique(beyond[beyond > 0])]
        last = np.argmax(np.diff(steps, append=np.inf) > gap)
        limits[side] = bulk[side] + sign * (steps[last] + gap)
    return limits


def number_fences(values: np.ndarray) -> np.ndarray:
    """Each distinct value counts once, since a placeholder may fill most of a column."""
    values = np.unique(values)
    if len(values) < 3:
        return np.array([-np.inf, np.inf])
    trimmed = int(np.ceil(_TAIL * len(values)))
    bulk = values[[trimmed, -1 - trimmed]]
    return _fences(values, bulk, 10 * max(np.ptp(bulk), np.diff(values).min()))


def is_stray(times: np.ndarray, least_gap: float = 0.0) -> np.ndarray:
    """Mark the times that lie further from the rest than the bulk of them is long."""
    some = times[:: len(times) // _TIMES_RANKED + 1]
    bulk = np.quantile(some, [_TAIL, 1 - _TAIL], method="inverted_cdf")
    gap = max(np.ptp(bulk), least_gap)
    if bulk[0] - gap <= times.min() and times.max() <= bulk[1] + gap:
        return np.zeros(len(times), bool)
    low, high = _fences(times, bulk, gap)
    return (times < low) | (times > high)
