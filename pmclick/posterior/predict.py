"""Draws for the rows of a log. Each distinct cell or page is worked out once, in chunks."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from pmclick.browsing.position import with_odds
from pmclick.logs import ClickLog
from pmclick.logs.collapse import (
    Reads,
    distinct,
    group,
    impressions,
    inverted,
    require_single_showings,
)
from pmclick.posterior import kernels
from pmclick.posterior.record import Posterior
from pmclick.posterior.sample import Sample
from pmclick.program.design import Encoded, encode, only
from pmclick.program.spec import RELEVANCE
from pmclick.terms.inputs import identity, take
from pmclick.terms.rows import Rows
from pmclick.threads import in_threads

type Quantity = Literal["ctr", "relevance", "examination", "satisfaction"]
# Takes draws of shape (rows, draws), which it may change, and returns a row for each.
type Reduce = Callable[[np.ndarray], np.ndarray]

_SLOTS_IN_CALL = 160


def row_draws(
    sample: Sample,
    log: ClickLog,
    reduce: Reduce,
    *,
    what: Quantity = "ctr",
    conditional: bool = False,
) -> np.ndarray:
    """Return `reduce` of each row's draws, in the log's order."""
    spec = sample.spec
    if what not in ("ctr", "examination", *spec.latents):
        raise ValueError(f"what is one of {('ctr', 'examination', *spec.latents)}, not {what!r}.")
    conditional = conditional and spec.reads == Reads.CLICKS
    if conditional:
        log.require("click", "conditional predictions read the clicks above each row")
        require_single_showings(log)
    log = spec.prepare(log if conditional else log.without_clicks())
    reads = spec.reads if conditional else min(spec.reads, Reads.LIST)
    by_cell = what in spec.latents or (spec.factors and (conditional or not spec.histories))
    if by_cell and spec.reads == Reads.ROW:
        return _cells(sample, Rows.of(log), reduce, what)
    kept, place = distinct(log, spec.kept(log), reads)
    if not conditional:
        kept = kept.joined({"click": np.zeros(len(kept), np.int64)})
    if by_cell:
        return _cells(sample, Rows.of(kept), reduce, what)[place]
    kind = "conditional" if conditional else "marginal"
    return _pages(sample, Rows.of(kept), reduce, what, kind)[place]


def simulated_clicks(
    posterior: Posterior, log: ClickLog, rng: np.random.Generator, times: int
) -> np.ndarray:
    """Return new clicks as (rows, times), with each column under a draw of its own."""
    *draws, salt = rng.integers([posterior.size] * times + [2**31])
    sample = Sample(posterior, np.array(draws), int(salt))
    spec, shown = sample.spec, impressions(log.frame).astype(np.int64)[:, None]
    if spec.reads < Reads.CLICKS:
        ctr = row_draws(sample, log, lambda draws: draws)
        return rng.binomial(shown, ctr.astype(float).clip(0, 1))
    require_single_showings(log.assign(click=np.minimum(shown[:, 0], 1)))
    log = spec.prepare(log.without_clicks())
    order, clicks = log.lists.order, np.empty((len(log), times), np.int64)
    coins = np.pad(rng.random(clicks.shape, np.float32), [(0, 0), (0, 1)])
    rows = Rows.of(log.take(order).assign(click=0))
    clicks[order] = _pages(sample, rows, lambda draws: draws, "ctr", "sample", coins)
    return clicks * shown


def _pairs(sample: Sample, rows: Rows) -> tuple[np.ndarray, Encoded]:
    """Number the rows' pairs. An unseen pair counts once for each value of its terms' inputs."""
    spec = sample.spec
    values = encode((spec.pair, *spec.within.inputs), rows, sample.posterior.states)
    pair, example = group(identity(values), len(rows.at))
    return pair, take(values, example)


def _latents(sample: Sample, pair: np.ndarray, pairs: Encoded) -> dict[str, np.ndarray]:
    used, index = np.unique(pair, return_inverse=True)
    return {name: u[index] for name, u in sample.latents(take(pairs, used))[0].items()}


def _cells(sample: Sample, rows: Rows, reduce: Reduce, what: str) -> np.ndarray:
    spec = sample.spec
    cells, cell = rows.merged(spec.named, totals=False)
    pair, pairs = _pairs(sample, cells)
    values = encode(spec.row_inputs, cells, sample.posterior.states)
    context, example = group(identity(values), len(pair))

    def work(chosen: np.ndarray) -> np.ndarray:
        if what in spec.browsing.pair_latents:
            return reduce(_latents(sample, pair[chosen], pairs)[what][:, :-1])
        used, index = np.unique(context[chosen], return_inverse=True)
        contexts = sample.contexts(take(values, example[used]), len(used))
        low, high, shift = (None if part is None else np.asarray(part)[index] for part in contexts)
        if what == "examination":
            return reduce(high[:, :-1])  # type: ignore[index]
        # This is `Context.probability`, in place.
        draws = with_odds(_latents(sample, pair[chosen], pairs)[RELEVANCE], shift)
        if what == RELEVANCE:
            draws *= sample.top
        else:
            draws *= high if low is None else high - low
        return reduce((draws if low is None or what == RELEVANCE else draws + low)[:, :-1])

    order = np.argsort(pair, kind="stable")
    results = np.concatenate(list(in_threads(work, _chunks(order, sample.rows_in_chunk))))
    return results[inverted(order).take(cell)]


def _pages(
    sample: Sample,
    rows: Rows,
    reduce: Reduce,
    what: str,
    kind: str,
    coins: np.ndarray | None = None,
) -> np.ndarray:
    spec, starts, sites = sample.spec, rows.log.lists.starts, sample.sites
    pair, pairs = _pairs(sample, rows)
    lengths = np.diff(starts)
    depths = np.array([spec.browsing.depth_class(n) for n in range(lengths.max() + 1)])[lengths]
    given = rows.clicks.astype(np.float32)[:, None] if coins is None else coins
    slots_in_call = sample.scale * _SLOTS_IN_CALL

    def work(lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slots, shown = rows.slots(lists, int(depths.take(lists[0])))
        spread = slots.every_history(spec.histories) if spec.histories else slots
        values = encode(spec.row_inputs, spread, sample.posterior.states)
        latents = _latents(sample, pair[slots.at], pairs)
        draws = sample.run(
            partial(kernels.pages, spec, kind),
            only(values, spec.row_inputs),
            sites.grid + sites.rows,
            len(lists),
            *(shown, latents, given[slots.at] * shown[..., None]),
            size=max(slots_in_call // shown.shape[1], 1),
        )[shown]
        if what == "examination":
            flat = encode(spec.row_inputs, rows.select(slots.at[shown]), sample.posterior.states)
            draws /= with_odds(latents[RELEVANCE][shown], sample.contexts(flat, len(draws)).shift)
        return slots.at[shown], reduce(draws[:, :-1])

    # Lists of one query go together, since they share pairs.
    order = np.argsort(rows.select(starts[:-1]).hashes("query"), kind="stable")
    chunks = [
        chunk
        for depth in map(int, np.unique(depths))
        for chunk in _chunks(order[depths[order] == depth], 24 * max(slots_in_call // depth, 1))
    ]
    at, results = map(np.concatenate, zip(*in_threads(work, chunks), strict=True))
    ordered = np.empty_like(results)
    ordered[at] = results
    return ordered


def _chunks(values: np.ndarray, size: int) -> list[np.ndarray]:
    return [values[start : start + size] for start in range(0, len(values), size)]
