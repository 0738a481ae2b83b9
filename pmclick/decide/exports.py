"""Training data for a ranker: weights for the clicks of a log, and grades for its pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pmclick.decide.draws import (
    chunks,
    pair_draws,
    relevance_at_top,
    share,
    summarised,
    training_pairs,
)
from pmclick.decide.values import Worth
from pmclick.logs import as_log
from pmclick.logs.checks import BLOCKS
from pmclick.posterior.summaries import COLUMNS, summary

if TYPE_CHECKING:
    from pmclick.api.fit import Fit

# The shares of the pairs that lie below grades 1, 2, 3 and 4.
GRADE_SHARES = (0.25, 0.5, 0.75, 0.9)
_PAIRS_IN_CHUNK = 8192

type Cuts = Sequence[float] | Mapping[str, Sequence[float]] | None


def propensity_weights(
    fit: "Fit", log: Any, *, max_weight: float = 100.0, prob: float = 0.9
) -> pd.DataFrame:
    """Return each row's `propensity` with its interval, and `weight`, its capped inverse.

    The propensity is the row's click probability over its relevance, so `click × weight` has the
    relevance as its mean. For PBM it is examination relative to the top. No click is read.
    """
    if not max_weight >= 1:
        raise ValueError(f"max_weight is 1 or more, not {max_weight!r}.")
    log, summarise = as_log(log, clicks=False), summary(prob, fit.method)
    values = np.empty((len(log), len(COLUMNS)))
    for rows, part in chunks(log):
        ctr, relevance = fit.draws(part), relevance_at_top(fit, part)
        values[rows] = summarise(ctr / relevance)
        # With clicks on trust, a draw of relevance near 0 would swamp a mean of ratios.
        values[rows, 0] = ctr.sum(axis=1) / relevance.sum(axis=1)
    table = pd.DataFrame(values, log.frame.index, ["propensity", *COLUMNS[1:]])
    return table.assign(weight=np.minimum(1 / table["propensity"], max_weight))


def judgments(
    fit: "Fit", value: Any = None, *, cuts: Cuts = None, prob: float = 0.9
) -> pd.DataFrame:
    """Grade every training pair from 0 to 4.

    A pair's score is its relevance, times its satisfaction if the model has that, times `value`.
    The grades begin at the 25th, 50th, 75th and 90th percentiles of the scores in the pair's
    block, so they mean the same at any CTR. A pair gets the grade of its median score.

    Args:
        value: "conversion", a fit, or a dict by item.
        cuts: Four rising scores at which the grades begin, or those of each block.

    Returns:
        A row for each pair, with each query's rows together: `grade`; `grade_lower` and
        `grade_upper`; `confidence`, the probability of that very grade; and the score's `mean`,
        `sd`, `lower` and `upper`. `attrs["cuts"]` has the cuts, by block if there are blocks.
    """
    pairs = training_pairs(fit)
    labels = {name: pd.Categorical(pairs.get(name, [0] * len(pairs))) for name in ("query", "item")}
    labels |= {"block": pd.Categorical(pairs["block"], BLOCKS)} if "block" in pairs else {}
    worth = Worth.of(fit, pairs.assign(**labels), value)
    # Every score has its satisfaction already.
    worth = replace(worth, rates=tuple(rate for rate in worth.rates if rate[1] != "satisfaction"))
    parts, used = [], {}
    for block, its in pairs.groupby(pairs.get("block", np.zeros(len(pairs))), observed=True):
        given = _checked_cuts(cuts, block)
        for start in range(0, len(its), _PAIRS_IN_CHUNK):
            chunk = its.iloc[start : start + _PAIRS_IN_CHUNK]
            draws = pair_draws(fit, chunk, satisfied=True) * worth.draws(chunk.index)
            if not start:
                # Pairs are in the order of their hashes, so the first chunk is a fair sample.
                scores = draws.mean(axis=1) if worth.method == "map" else draws
                used[block] = np.quantile(scores, GRADE_SHARES) if given is None else given
            parts.append(_graded(draws, used[block], prob, worth.method).set_axis(chunk.index))
    counts = [name for name in ("impressions", "clicks") if name in pairs]
    table = pairs.drop(columns=counts).join([pd.concat(parts), pairs[counts]])
    lists = [table[name].factorize()[0] for name in ("block", "query") if name in table]
    table = table.take(np.lexsort([-table["mean"], *lists])).reset_index(drop=True)
    found = {block: edges.tolist() for block, edges in used.items()}
    table.attrs["cuts"] = found if "block" in pairs else found[0]
    return table


def _checked_cuts(cuts: Cuts, block: Any) -> np.ndarray | None:
    if cuts is None:
        return None
    scores = np.array(cuts.get(block, ()) if isinstance(cuts, Mapping) else cuts)
    if not (scores.shape == (4,) and (np.diff(scores) > 0).all()):
        raise ValueError(f"cuts is four rising scores, or a dict of them by block, not {cuts!r}.")
    return scores


def _graded(draws: np.ndarray, cuts: np.ndarray, prob: float, method: str) -> pd.DataFrame:
    scores = summarised(draws, prob, method)
    grade = np.searchsorted(cuts, scores["mean"] if method == "map" else np.median(draws, axis=1))
    spread = pd.DataFrame(
        {
            "grade_lower": np.searchsorted(cuts, scores["lower"]),
            "grade_upper": np.searchsorted(cuts, scores["upper"]),
            "confidence": share(np.searchsorted(cuts, draws) == grade[:, None]),
        }
    )
    return pd.DataFrame({"grade": grade}).join(
        [spread * np.nan if method == "map" else spread, scores]
    )
