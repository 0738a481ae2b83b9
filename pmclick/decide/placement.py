"""Where items are shown, against where their relevance would put them."""

from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pmclick.decide.candidates import hashes
from pmclick.decide.draws import pair_draws, share, summarised, training_pairs

if TYPE_CHECKING:
    from pmclick.api.fit import Fit

# A move of less than this many positions does not count.
_MARGIN = 0.5


def placement(fit: "Fit", *, top: int = 20_000, prob: float = 0.9) -> pd.DataFrame:
    """Compare the average position of the `top` most shown pairs with the one that they deserve.

    In each draw, a query's items keep their impressions and take over its positions in order of
    relevance, times satisfaction if the model has that.

    Returns:
        `position`; `deserved` with its `lower` and `upper`; and `prob_too_high` and
        `prob_too_low`, the probabilities that it is off by half a position or more.
    """
    pairs, counts = training_pairs(fit), fit.posterior.counts
    if counts is None:
        raise ValueError("A slim fit does not know where its items were shown. Save it in full.")
    if not isinstance(top, Integral) or top < 1:
        raise ValueError(f"top is a whole number, 1 or more, not {top!r}.")
    frame = counts.frame
    summed = (frame["position"] * frame["impressions"]).groupby(
        hashes(frame, fit.posterior.spec.pair)
    )
    pairs["position"] = summed.sum()[fit.posterior.pairs["hash"]].to_numpy() / pairs["impressions"]
    pairs = pairs.nlargest(top, "impressions").sort_values("position", kind="stable")
    deserved = pair_draws(fit, pairs, satisfied=True).astype(float)
    if fit.method == "map":
        deserved = deserved.mean(axis=1, keepdims=True)
    shown, position = pairs["impressions"].to_numpy(), pairs["position"].to_numpy()
    lists = [pairs[name] for name in ("query", "block") if name in pairs] or [np.zeros(len(pairs))]
    for rows in pairs.groupby(lists, observed=True, sort=False).indices.values():
        deserved[rows] = _taken_over(deserved[rows], shown[rows], position[rows])
    table = summarised(deserved, prob, fit.method).rename(columns={"mean": "deserved"})
    move, known = deserved - position[:, None], np.nan if fit.method == "map" else 1
    table["prob_too_high"] = share(move >= _MARGIN) * known
    table["prob_too_low"] = share(move <= -_MARGIN) * known
    table = pairs.reset_index(drop=True).join(table.drop(columns="sd"))
    return table.sort_values("impressions", ascending=False, kind="stable", ignore_index=True)


def _taken_over(scores: np.ndarray, shown: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Line the impressions up by position, deal them out by score, and average each pair's."""
    line = np.r_[0, np.cumsum(shown)], np.r_[0, np.cumsum(shown * position)]
    order = np.argsort(-scores, axis=0, kind="stable")
    reached = np.interp(shown.take(order).cumsum(axis=0), *line)
    deserved = np.empty_like(scores)
    np.put_along_axis(deserved, order, np.diff(reached, axis=0, prepend=0) / shown[order], axis=0)
    return deserved
