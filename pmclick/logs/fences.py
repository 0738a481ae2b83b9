"""Telling placeholders, such as 99999 or a date in 1970, by a wide gap before them."""

import numpy as np

_TAIL = 0.05
_MOST_CODES, _WIDTHS = 3, 10
_TIMES_RANKED = 200_000


def _fences(values: np.ndarray, bulk: np.ndarray, gap: float) -> np.ndarray:
    """Return the limits in the first such gap below `bulk` and above it, or far past the ends."""
    limits = np.empty(2)
    for side, sign in enumerate((-1, 1)):
        beyond = sign * (values - bulk[side])
        steps = np.r_[0, np.unique(beyond[beyond > 0])]
        is_gap = np.diff(steps) > gap
        # Later values may well outgrow these, so only a huge one is a new placeholder.
        reach = steps[is_gap.argmax()] + gap if is_gap.any() else steps[-1] + 10 * gap
        limits[side] = bulk[side] + sign * reach
    return limits


def number_fences(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Placeholders are few among the rows, or else among the distinct values."""
    distinct = np.unique(values)
    if len(distinct) < 3:
        return np.array([-np.inf, np.inf])
    step, limits = np.diff(distinct).min(), []
    # One value that is wrongly taken for missing still gets an effect. Several would share it.
    for few, widths in (1, _WIDTHS), (min(_MOST_CODES, len(distinct) // 3), 10 * _WIDTHS):
        bulk = distinct[[few, -1 - few]]
        limits.append(_fences(distinct, bulk, widths * max(np.ptp(bulk), step)))
    bulk = np.quantile(values, [_TAIL, 1 - _TAIL], method="inverted_cdf", weights=weights)
    if np.ptp(bulk):
        limits.append(_fences(distinct, bulk, _WIDTHS * np.ptp(bulk)))
    low, high = np.transpose(limits)
    return np.array([low.max(), high.min()])


def is_stray(times: np.ndarray, least_gap: float = 0.0) -> np.ndarray:
    """Mark the times that lie further from the rest than the bulk of them is long."""
    some = times[:: len(times) // _TIMES_RANKED + 1]
    bulk = np.quantile(some, [_TAIL, 1 - _TAIL], method="inverted_cdf")
    gap = max(np.ptp(bulk), least_gap)
    if bulk[0] - gap <= times.min() and times.max() <= bulk[1] + gap:
        return np.zeros(len(times), bool)
    low, high = _fences(times, bulk, gap)
    return (times < low) | (times > high)
