"""How much evidence a sampled log holds, by what its weights say of the sampling."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmclick.logs.collapse import codes, group, impressions, varies_within

# A column for rows that stand for several of uneven weights: how many showings each counted one is.
MERGED = "@merged"
# Skips count as thinned if they weigh this many times what clicks do.
_LEAST_THINNING = 1.5
_SLOTS_THAT_SHOW_STRATA = 5
_FEW_STRATA = 100
_SLOT = "position", "block"
# Weights count by half among rows that share a rate and should have so many clicks.
_CLICKS_TO_WEIGH = 10
# Weights follow the clicks if they move the slots' CTRs by a share that is past chance, or past the
# second of these. It must be past the first.
_SHIFTS = 0.1, 0.5


def _varies(frame: pd.DataFrame) -> bool:
    return "weight" in frame and "click" in frame and frame["weight"].min() < frame["weight"].max()


def _outcomes(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    clicks = frame["click"].to_numpy(float)
    return frame["weight"].to_numpy(), clicks, impressions(frame) - clicks


def _typical(weight: np.ndarray, counts: np.ndarray) -> float:
    """Return the weight that, if all these had it, would give their sum the same noise."""
    return float(weight**2 @ counts / (weight @ counts))


def matter(frame: pd.DataFrame, read: Iterable[str]) -> bool:
    """Say whether weights change a fit. They do not if a column that it has `read` sets them."""
    if not _varies(frame):
        return False
    weight, clicks, skips = _outcomes(frame)
    columns = (name for name in read if name in frame)
    strata = {n: pd.factorize(codes(frame[n]), use_na_sentinel=False)[0] for n in columns}
    strata = {name: each for name, each in strata.items() if not varies_within(weight, each)}
    query = strata.pop("query", None)
    if any(each.max() < _FEW_STRATA for each in strata.values()):
        return False
    if query is None:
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
    # A few huge weights can make that ratio by chance, and so can weights by position.
    is_clear = np.average(weight, weights=skips) > 1.2 * np.average(weight, weights=clicks)
    return ratio if ratio >= _LEAST_THINNING and is_clear and _follow_clicks(frame) else 1.0


def _totals(frame: pd.DataFrame, by: Iterable[str]) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that gives each row the total of its group, which is never quite 0."""
    own = group([codes(frame[name]) for name in by if name in frame], len(frame))[0]
    return lambda values: (np.bincount(own, values) + 1e-100)[own]


class _Sums(NamedTuple):
    """For each row, over the showings that it stands for: the sums of 1, weight and weight²."""

    showings: np.ndarray
    first: np.ndarray
    second: np.ndarray
    rate: np.ndarray  # the CTR of its slot, with no weights

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "_Sums":
        (weight, clicks, skips), total = _outcomes(frame), _totals(frame, _SLOT)
        shown, merged = clicks + skips, np.asarray(frame.get(MERGED, 1))
        rate = total(clicks * merged) / total(shown * merged)
        return cls(shown * merged, shown * weight, shown * weight**2, rate)

    def squares(self, constant: Any, slope: Any) -> np.ndarray:
        """Return the sums of (constant + slope·weight)²."""
        return (
            constant**2 * self.showings + 2 * constant * slope * self.first + slope**2 * self.second
        )


def _follow_clicks(frame: pd.DataFrame) -> bool:
    """Say whether clicks weigh more or less than the other rows in their slots do."""
    sums, total = _Sums.of(frame), _totals(frame, _SLOT)
    weight, clicks, _ = _outcomes(frame)
    expected, usual = sums.first @ sums.rate, total(sums.first) / total(sums.showings)
    noise = np.sqrt(abs(sums.squares(-usual, 1) @ (sums.rate * (1 - sums.rate))))
    return bool(abs(weight @ clicks - expected) > np.clip(3 * noise, *expected * np.array(_SHIFTS)))


def _within(frame: pd.DataFrame, unit: Sequence[str]) -> np.ndarray:
    """Scale the weights within each unit, and even them out in a rare one.

    A rare pair's few rows say little of its strata, and their uneven weights would bias the spread
    between pairs.
    """
    sums, total = _Sums.of(frame), _totals(frame, unit)
    slope = total(sums.showings * sums.rate) * total(sums.showings) / total(sums.first)
    mass = _CLICKS_TO_WEIGH * sums.showings + slope * sums.first
    scale = total(mass) / total(sums.squares(_CLICKS_TO_WEIGH, slope))
    return scale * mass / (impressions(frame) + 1e-100)


def effective_weights(
    frame: pd.DataFrame, unit: Sequence[str] = (), *, thinned: bool = False
) -> np.ndarray | None:
    """Return sampling weights, scaled so that they claim no more evidence than the sample holds.

    The factor matches the variance of the weighted CTR. A likelihood that allows for `thinned`
    skips needs only that of the clicks matched. Rows that agree in `unit` share a rate, and have a
    factor of their own unless the weights follow the clicks.
    """
    if not _varies(frame):
        return None
    weight, clicks, skips = _outcomes(frame)
    if unit and not thinned and not _follow_clicks(frame):
        return _within(frame, unit)
    rate = np.clip(weight @ clicks / (weight @ (clicks + skips)), 1e-9, 1 - 1e-9)
    spread = clicks if thinned and clicks.any() else clicks * (1 - rate) ** 2 + skips * rate**2
    return weight / _typical(weight, spread)
