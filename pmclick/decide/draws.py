"""Joint draws for rows that the old ranker never placed, for long logs, and for training pairs."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pmclick.browsing.position import with_odds
from pmclick.decide.candidates import hashes, on_pages
from pmclick.logs import ClickLog
from pmclick.logs.collapse import Reads, codes, group, mix
from pmclick.posterior.kernels import row_terms
from pmclick.posterior.noise import DRAWS, noise
from pmclick.posterior.predict import Quantity
from pmclick.posterior.summaries import COLUMNS, summary
from pmclick.program.design import encode
from pmclick.program.runtime import compile_cache
from pmclick.program.spec import RELEVANCE, Spec
from pmclick.terms import Sum, Term
from pmclick.terms.inputs import find, take
from pmclick.terms.logged_rank import PAIR, MeanLogPosition, logged_positions
from pmclick.terms.rows import Rows

if TYPE_CHECKING:
    from pmclick.api.fit import Fit

# A row's draws take a kilobyte, for each version of its page.
ROWS_IN_CHUNK = 25_000
_RANK_LEVELS = 8


def summarised(draws: np.ndarray, prob: float, method: str) -> pd.DataFrame:
    """Return the mean, sd and interval of each row of draws."""
    return pd.DataFrame(summary(prob, method)(draws), columns=COLUMNS)


def share(wins: np.ndarray) -> np.ndarray:
    """Return the probability of an event from its draws. So few draws never prove 0 or 1."""
    return (wins.sum(axis=-1, dtype=float) + 0.5) / (wins.shape[-1] + 1)


def chunks(log: ClickLog) -> Iterator[tuple[np.ndarray, ClickLog]]:
    """Yield row numbers and their log, in whole pages. A query's pages repeat, so go together."""
    frame = log.frame
    page = _pages(frame)
    order = np.lexsort([page, mix(codes(frame["query"]))])
    starts = np.flatnonzero(np.r_[True, np.diff(page[order]) != 0])
    firsts = starts[np.unique(starts // ROWS_IN_CHUNK, return_index=True)[1]]
    for rows in np.split(order, firsts[1:]):
        yield rows, log.take(rows)


def unplaced_draws(
    fit: "Fit", log: ClickLog, what: Quantity = "ctr", *, alone: bool = False
) -> np.ndarray:
    """Return `fit.draws`, but never take a row's position for the old ranker's opinion of it.

    An unseen pair with no `logged_position` gets the training pairs' logged ranks, one in each
    draw. `alone` says that each row has a page to itself.
    """
    ranks, frame = fit.posterior.states.get(MeanLogPosition().name), log.frame
    if ranks is None:
        return fit.draws(log, what)
    pair, given = hashes(frame, PAIR), logged_positions(frame, np.nan)
    unknown = (find(ranks["hash"].to_numpy(), pair) < 0) & np.isnan(given)
    log = log.assign(logged_position=np.nan_to_num(given, nan=1))
    if not unknown.any():
        return fit.draws(log, what)
    if fit.posterior.spec.reads > Reads.ROW:
        log.require("page", "this model reads whole pages")

    # A page with an unseen pair has several versions, with other ranks. Each gives some draws.
    page = _pages(frame)
    varied = np.flatnonzero(np.isin(page, page[unknown]))
    level = np.argsort(mix(pair[varied, None], np.arange(_RANK_LEVELS)[None]))
    tried = np.take_along_axis(_rank_levels(fit, ranks, frame.iloc[varied]), level, axis=1)
    position = log.frame["logged_position"].to_numpy(copy=True)
    tried = np.where(unknown[varied, None], tried, position[varied, None])
    position[varied] = tried[:, 0]
    copies = np.arange(1, _RANK_LEVELS)[:, None]
    stacked = on_pages(
        log.frame.take(np.r_[: len(log), np.tile(varied, len(copies))]),
        np.r_[page, (page[varied] + copies * (page.max() + 1)).ravel()],
        logged_position=np.r_[position, tried[:, 1:].T.ravel()],
    )
    draws = fit.draws(stacked, what)
    uniform = np.exp(noise(mix(pair[varied]) if alone else np.zeros(1, np.uint64), DRAWS, 2))
    versions = draws[len(log) :].reshape(len(copies), len(varied), DRAWS)
    for number, version in enumerate(versions, 1):
        chosen = (uniform * _RANK_LEVELS).astype(int) == number
        merged: np.ndarray = np.where(chosen, version, draws[varied])
        draws[varied] = merged
    return draws[: len(log)]


def _pages(frame: pd.DataFrame) -> np.ndarray:
    return codes(frame["page"]).astype(np.int64) if "page" in frame else np.arange(len(frame))


def _rank_levels(fit: "Fit", ranks: pd.DataFrame, frame: pd.DataFrame) -> np.ndarray:
    """Return for each row equally likely logged positions, from the training pairs of its block."""
    shares, pairs = (np.arange(_RANK_LEVELS) + 0.5) / _RANK_LEVELS, fit.posterior.pairs
    levels = np.tile(np.quantile(ranks["rank"], shares), (len(frame), 1))
    if {"query", "item", "block"} <= set(pairs):
        for block, its in pairs.groupby("block", observed=True):
            at = find(ranks["hash"].to_numpy(), hashes(its, PAIR))
            levels[frame["block"] == block] = np.quantile(ranks["rank"].to_numpy()[at], shares)
    return np.exp(levels)


def relevance_alone(fit: "Fit", rows: pd.DataFrame) -> np.ndarray:
    """Return draws of each candidate's click probability at the top slot, with no neighbours."""
    log = on_pages(rows, np.arange(len(rows)), depth=1)
    draws = unplaced_draws(fit, log, "relevance", alone=True)
    if not _effects_of(fit.posterior.spec, _is_of_list)[0].terms:
        return draws
    # A list's own effect lifts all of its items alike, so it must not count for one of them.
    pair, example = group([hashes(rows, PAIR)], len(rows))
    lists = on_pages(rows.iloc[example], np.arange(len(example)))
    return _shifted(fit, draws, -_logits(fit, _is_of_list, lists)[pair])


def relevance_at_top(fit: "Fit", log: ClickLog) -> np.ndarray:
    """Return draws of each row's relevance, also if the model has position among its terms."""
    draws = fit.draws(log, "relevance")
    if not _effects_of(fit.posterior.spec, _is_of_position)[0].terms:
        return draws
    place, position = pd.factorize(np.r_[1, log.frame["position"]])
    logits = _logits(fit, _is_of_position, ClickLog.unchecked(pd.DataFrame({"position": position})))
    return _shifted(fit, draws, logits[0] - logits[place[1:]])


def _is_of_list(term: Term) -> bool:
    return "@list" in getattr(term, "columns", ())


def _is_of_position(term: Term) -> bool:
    return {column for source in term.inputs for column in source.columns} == {"position"}


@cache
def _effects_of(spec: Spec, chosen: Callable[[Term], bool]) -> tuple[Sum, Callable]:
    """Return some of the terms that shift a row, and one function for them, to compile once."""
    effects = Sum(tuple(filter(chosen, spec.shifts.terms)))
    return effects, effects.logits


def _logits(fit: "Fit", chosen: Callable[[Term], bool], log: ClickLog) -> np.ndarray:
    (effects, logits), sample = _effects_of(fit.posterior.spec, chosen), fit.sample
    values = encode(effects.inputs, Rows.of(log), fit.posterior.states)
    tables = tuple(site for site in sample.sites.all if site.input in effects.inputs)
    with compile_cache():
        return sample.run(partial(row_terms, logits), values, tables, len(log))[:, :-1]


def _shifted(fit: "Fit", relevance: np.ndarray, logits: np.ndarray) -> np.ndarray:
    top = fit.sample.top[:-1]
    return with_odds((relevance / top).clip(max=1), logits) * top


def training_pairs(fit: "Fit") -> pd.DataFrame:
    """Return the labels and counts of the fit's pairs. The index numbers them for `pair_draws`."""
    pairs = fit.posterior.pairs
    if "item" not in pairs:
        raise ValueError(f"{fit.name} does not tell items apart. Use PBM or pc.fit.")
    return pairs.drop(columns=["hash", "list"], errors="ignore").reset_index(drop=True)


def pair_draws(fit: "Fit", pairs: pd.DataFrame, *, satisfied: bool) -> np.ndarray:
    """Return the draws behind `fit.relevance()`, or with `satisfied` those of its `product`."""
    with compile_cache():
        values = take(fit.posterior.pair_values, pairs.index.to_numpy())
        latents, shift = fit.sample.latents(values)
    draws = with_odds(latents[RELEVANCE], shift) * fit.sample.top
    for name in fit.posterior.spec.browsing.pair_latents if satisfied else ():
        draws *= latents[name]
    return draws[:, :-1]
