"""How much evidence a sampled log holds, by what its weights say of the sampling."""

import numpy as np
import pandas as pd

from pmclick.logs.collapse import codes, group, impressions, varies_within

# Skips count as thinned if they weigh this many times what clicks do.
_LEAST_THINNING = 1.5
_SLOTS_THAT_SHOW_STRATA = 5


def _varies(frame: pd.DataFrame) -> bool:
    return "weight" in frame and "click" in frame and frame["weight"].min() < frame["weight"].max()


def _outcomes(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    clicks = frame["click"].to_numpy(float)
    return frame["weight"].to_numpy(), clicks, impressions(frame) - clicks


def _typical(weight: np.ndarray, counts: np.ndarray) -> float:
    """Return the weight that, if all these had it, would give their sum the same noise."""
    return float(weight**2 @ counts / (weight @ counts))


def matter(frame: pd.DataFrame, *, by_query: bool) -> bool:
    """Say whether weights change a fit. Rates by query do not, if it has its own rates for each."""
    if not _varies(frame) or not by_query:
        return _varies(frame)
    (weight, clicks, skips), query = _outcomes(frame), codes(frame["query"])
    if varies_within(weight, query):
        return True
    # With one page to a query, a weight that follows the clicks would look the same.
    slot = group([query, codes(frame["position"])], len(frame))[0]
    mixed = (np.bincount(slot, clicks) > 0) & (np.bincount(slot, skips) > 0)
    return bool(mixed.sum() < _SLOTS_THAT_SHOW_STRATA)


def thinning(frame: pd.DataFrame) -> float:
    """Return how many times likelier a click was to be sampled than a skip, or 1 if about as."""
    weight, clicks, skips = _outcomes(frame)
    if not (clicks.any() and skips.any()):
        return 1.0
    ratio = _typical(weight, skips) / _typical(weight, clicks)
    # A few huge weights can make that ratio by chance.
    is_clear = np.average(weight, weights=skips) > 1.2 * np.average(weight, weights=clicks)
    return ratio if ratio >= _LEAST_THINNING and is_clear else 1.0


def effective_weights(frame: pd.DataFrame, *, thinned: bool = False) -> np.ndarray | None:
    """Return sampling weights, scaled so that they claim no more evidence than the sample holds.

    The factor matches the variance of the weighted CTR. A likelihood that allows for `thinned`
    skips needs only that of the clicks matched.
    """
    if not _varies(frame):
        return None
    weight, clicks, skips = _outcomes(frame)
    rate = np.clip(weight @ clicks / (weight @ (clicks + skips)), 1e-9, 1 - 1e-9)
    spread = clicks if thinned and clicks.any() else clicks * (1 - rate) ** 2 + skips * rate**2
    return weight / _typical(weight, spread)
