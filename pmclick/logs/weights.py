"""How much evidence a sampled log holds, by what its weights say of the sampling."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtri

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
# With fewer clicks, no test would show that the weights follow them.
_CLICKS_TO_TELL = 100
_CHANCE = 0.003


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
    levels = ((name, _groups(frame, [name])) for name in read if name in frame)
    strata = {name: each for name, each in levels if not varies_within(weight, each)}
    ids = [name for name in ("query", "item") if name in strata]
    if any(each.max() < _FEW_STRATA for name, each in strata.items() if name not in ids):
        return False
    if not ids:
        return True
    # With one page to an id, a weight that follows the clicks would look the same.
    slot = _groups(frame, [ids[0], "position"])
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
    return (
        ratio if ratio >= _LEAST_THINNING and is_clear and _follow_outcomes(frame, _SLOT) else 1.0
    )


def _groups(frame: pd.DataFrame, by: Iterable[str]) -> np.ndarray:
    return group([codes(frame[name]) for name in by if name in frame], len(frame))[0]


def _totals(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give each row the total of its group, which is never quite 0."""
    return (np.bincount(groups, values) + 1e-100)[groups]


class _Sums(NamedTuple):
    """For each row, over the trials that it stands for: the sums of 1, weight and weight²."""

    trials: np.ndarray
    first: np.ndarray
    second: np.ndarray

    @classmethod
    def of(cls, frame: pd.DataFrame, counts: Any) -> "_Sums":
        counts, weight = np.asarray(counts, float), frame["weight"].to_numpy()
        return cls(counts * np.asarray(frame.get(MERGED, 1)), counts * weight, counts * weight**2)

    def squares(self, constant: Any, slope: Any) -> np.ndarray:
        """Return the sums of (constant + slope·weight)²."""
        return (
            constant**2 * self.trials + 2 * constant * slope * self.first + slope**2 * self.second
        )


def _go_with(tried: _Sums, won: _Sums, slot: np.ndarray) -> bool:
    """Say whether successes weigh more or less than their slots' trials, in all or by slot."""
    trials = _totals(slot, tried.trials)
    rate, usual = _totals(slot, won.trials) / trials, _totals(slot, tried.first) / trials
    excess = np.bincount(slot, won.first - rate * tried.first)
    variance = np.bincount(slot, tried.squares(-usual, 1) * rate * (1 - rate))
    varies = variance > 1e-9 * np.bincount(slot, tried.second)
    excess, variance = excess[varies], variance[varies]
    in_all = excess.sum() ** 2 > chdtri(1, _CHANCE) * variance.sum()
    return bool(in_all or (excess**2 / variance).sum() > chdtri(len(excess), _CHANCE))


def _follow_outcomes(frame: pd.DataFrame, read: Iterable[str]) -> bool:
    """Say whether weights may bear on clicks or conversions, within the slots that are `read`."""
    shown, clicked = _Sums.of(frame, impressions(frame)), _Sums.of(frame, frame["click"])
    slot = _groups(frame, sorted(set(_SLOT) & set(read)))
    if clicked.trials.sum() < _CLICKS_TO_TELL or _go_with(shown, clicked, slot):
        return True
    return "conversion" in frame and _go_with(
        clicked, _Sums.of(frame, frame["conversion"]), 0 * slot
    )


def _within(frame: pd.DataFrame, unit: Sequence[str]) -> np.ndarray:
    """Scale the weights within each unit, and even them out in a rare one.

    A rare pair's few rows say little of its strata, and their uneven weights would bias the spread
    between pairs.
    """
    shown, total = _Sums.of(frame, impressions(frame)), partial(_totals, _groups(frame, unit))
    ctr = _Sums.of(frame, frame["click"]).trials.sum() / shown.trials.sum()
    slope = ctr * total(shown.trials) ** 2 / total(shown.first)
    mass = _CLICKS_TO_WEIGH * shown.trials + slope * shown.first
    scale = total(mass) / total(shown.squares(_CLICKS_TO_WEIGH, slope))
    return scale * mass / (impressions(frame) + 1e-100)


def effective_weights(
    frame: pd.DataFrame,
    unit: Sequence[str] = (),
    read: Iterable[str] = (),
    *,
    thinned: bool = False,
) -> np.ndarray | None:
    """Return sampling weights, scaled so that they claim no more evidence than the sample holds.

    The factor matches the variance of the weighted CTR. A likelihood that allows for `thinned`
    skips needs only that of the clicks matched. Rows that agree in `unit` share a rate, and have a
    factor of their own unless the weights follow the outcomes, given the columns that are `read`.
    """
    if not _varies(frame):
        return None
    weight, clicks, skips = _outcomes(frame)
    if unit and not thinned and not _follow_outcomes(frame, read):
        return _within(frame, unit)
    rate = np.clip(weight @ clicks / (weight @ (clicks + skips)), 1e-9, 1 - 1e-9)
    spread = clicks if thinned and clicks.any() else clicks * (1 - rate) ** 2 + skips * rate**2
    return weight / _typical(weight, spread)
