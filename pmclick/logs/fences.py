"""Limits past which a value is more likely a placeholder, such as 99999 or 1970, than a measure."""

import numpy as np

_TIMES_RANKED = 200_000


def fences(values: np.ndarray, tail: float, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the range that leaves out `tail` of the values at each end, made three times as wide.

    If that range is one value, it says nothing of the spread, and there is no limit.
    """
    low, high = np.quantile(values, [tail, 1 - tail], method="inverted_cdf", weights=weights)
    return np.array([2 * low - high, 2 * high - low] if high > low else [-np.inf, np.inf])


def time_fences(times: np.ndarray) -> np.ndarray:
    return fences(times[:: len(times) // _TIMES_RANKED + 1], 0.05)
