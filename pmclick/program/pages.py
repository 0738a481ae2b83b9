"""The density of a model that couples the pairs on a page, whose Beta draws stay latent."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from pmclick.browsing.base import Tally
from pmclick.browsing.chain import tallied_log_prob
from pmclick.logs.collapse import ranges
from pmclick.program import story
from pmclick.program.blocks import SHORT_LOG_BLOCKS, SNUG, Arrays, Blocks, block_count, deal
from pmclick.program.density import FLOAT32_IMPRESSIONS, Data, Density, Potential, scope
from pmclick.program.design import only
from pmclick.program.latents import Pairs, bound, exact, exact_logits, place_sites, standing_in
from pmclick.program.layout import size_class
from pmclick.program.spec import Spec
from pmclick.program.tallies import Tallied, tallied
from pmclick.program.thinning import page_correction
from pmclick.terms.rows import slots_of

_SLOTS_IN_BLOCK = 5000
# So many lists repay the time that it takes to compile a cheaper form for them.
_MANY_LISTS = 25_000


class PageBlock(NamedTuple):
    """Arrays of shape (depth, lists), so that a step down the page is one long vector."""

    numbers: Any
    shown: Any
    clicks: Any  # None if there are none, or a `Tally` of them
    weight: Any  # None with a tally


def _clicks(spec: Spec, shared: Arrays, rows: Arrays, numbers: Any, shown: Array) -> Any:
    slots = scope(shared, numbers, rows, story.sites(spec).rows)
    latents = {name: rows[f"@{name}"] for name in spec.latents}
    return story.page_clicks(spec, slots, rows["@curve"], latents, shown)


def _chain_rates(spec: Spec, shared: Arrays, rows: Arrays, block: PageBlock) -> list[Array]:
    """Return r, s, t and g. Told for one list and mapped over the last axis, none is transposed."""

    def rates(*page: Any) -> list[Array]:
        chain = _clicks(spec, shared, *page)
        return [chain.r, chain.s, chain.t, chain.g]

    pages = jax.tree.map(lambda array: array[None], (rows, block.numbers, block.shown))
    return [rate[0] for rate in jax.vmap(rates, 2, -1)(*pages)]


def _log_probs(spec: Spec, shared: Arrays, rows: Arrays, block: PageBlock) -> Array:
    if isinstance(block.clicks, Tally):
        r, s, t, g = _chain_rates(spec, shared, rows, block)
        return tallied_log_prob(r, s, t, g, block.clicks)
    rows, block = jax.tree.map(lambda array: array.swapaxes(0, 1), (rows, block))
    clicks = _clicks(spec, shared, rows, block.numbers, block.shown)
    if block.clicks is None:
        return clicks.unclicked_log_prob(block.weight)
    return clicks.weighted_log_prob(block.clicks, block.weight)


def _block(spec: Spec, shared: Arrays, rows: Arrays, block: PageBlock) -> tuple[Array, None]:
    total = _log_probs(spec, shared, rows, block)
    if spec.thinning > 1:
        once = block.shown.astype(total.dtype)
        if isinstance(tally := block.clicks, Tally):
            shown, unclicked = tally.showings[0], tally.below[0]
            quiet = block._replace(clicks=Tally(once, *[0 * once] * 3))
        else:
            shown = block.weight[0]
            unclicked = shown if block.clicks is None else shown * ~block.clicks.any(axis=0)
            quiet = block._replace(clicks=None, weight=once)
        log_quiet = _log_probs(spec, shared, rows, quiet)
        total += page_correction(log_quiet, shown - unclicked, unclicked, spec.thinning)
    return total.sum(), None


class PageDensity(Density):
    stage, block = bound, _block
    site: np.ndarray  # for each latent and pair, its place among the sites, or -1

    def arrange(self) -> tuple[Data, int, bool]:
        design, tables = self.design, story.sites(self.spec)
        turn = design.queries.take(design.pair) if tables.rows else None
        coded = self.coder(only(design.values, self.spec.row_inputs), tables.rows, turn)
        coded.codes["@curve"] = design.slot.astype(np.int32)
        degrees, order = self._degrees(), np.argsort(design.queries, kind="stable")
        self.site, within_run, runs = place_sites(degrees > 0, order, roomy=self.roomy)
        for name, places in zip(self.spec.latents, within_run, strict=True):
            coded.codes[f"@{name}"] = places[design.pair]
        every = tallied(design, merge=tables.chained)
        starts, cell, tally, _ = every
        groups, heaviest, showings = [], 0.0, tally.showings
        query = design.queries.take(design.pair.take(cell.take(starts[:-1])))
        for lists, unclicked in _groups(every, self.spec.browsing.competing):
            depth = int(np.diff(starts)[lists].max())
            count = block_count(len(lists) * depth, _SLOTS_IN_BLOCK)
            least = SNUG
            if self.roomy and tables.chained and count <= SHORT_LOG_BLOCKS:
                least = SHORT_LOG_BLOCKS, size_class(-(-_SLOTS_IN_BLOCK // depth))
            hands = deal(showings[starts[lists]], query[lists], count, least)
            at, shown = slots_of(starts, lists[hands], depth)
            at, shown = (np.ascontiguousarray(array.swapaxes(1, 2)) for array in (at, shown))
            real = shown & (hands >= 0)[:, None]
            numbers, codes = coded.take(cell[at])
            weight = showings[at] * real
            if every.merged:
                block = PageBlock(numbers, shown, Tally(*(n[at] * real for n in tally)), None)
            else:
                clicks = None if unclicked else (tally.clicks > 0)[at] & shown
                block = PageBlock(numbers, shown, clicks, weight)
            groups.append(Blocks(np.int32(count), codes, block))
            heaviest = max(heaviest, weight.sum(axis=(1, 2)).max())

        each_pair = self._pairs(every, degrees, order, runs)
        self.free, self.noise = each_pair.guess.size, 2 * each_pair.guess.size
        data = Data(self.grid, self.coder.bags, tuple(groups), each_pair)
        return data, max(int(blocks.count) for blocks in groups), heaviest > FLOAT32_IMPRESSIONS

    def _degrees(self) -> np.ndarray:
        """Return the likelihood's degree in each latent of each pair."""
        spec, counts = self.spec, self.design.pairs[["impressions", "clicks"]].to_numpy().T
        degrees = np.array([spec.browsing.degree(name, *counts) for name in spec.latents])
        if spec.shifts.terms or spec.thinning > 1:
            degrees[0] = np.inf
        return degrees

    def _pairs(self, lists: Tallied, degrees: np.ndarray, order: np.ndarray, runs: tuple) -> Pairs:
        design, size, has_site = self.design, sum(map(len, runs)), self.site >= 0
        guess, once = np.zeros((2, size)), np.zeros(size, bool)
        guess[:, self.site[has_site]] = self._guess(lists)[:, has_site]
        once[self.site[has_site]] = degrees[has_site] <= 1
        padded = np.pad(order, (0, len(runs[0]) - len(order)), "edge")
        coded = self.coder(design.pair_values, story.sites(self.spec).pairs, self.site[0])
        return Pairs(coded.take(padded), guess, once, runs)

    def by_pair(self, values: np.ndarray) -> np.ndarray:
        """Turn a first axis of sites into (latents, pairs), with zeros where there is no site."""
        spread = values[self.site]
        spread[self.site < 0] = 0
        return spread

    def _guess(self, lists: Tallied) -> np.ndarray:
        """Return each pair's first counts. A slot's CTR suggests how often it is examined."""
        tally, sizes = lists.tally, np.diff(lists.starts)
        slot = ranges(0 * sizes, sizes)
        shown = np.bincount(slot, tally.showings)
        rate = (np.bincount(slot, tally.clicks) + 1) / (shown + 2)
        examined = 0.8 * rate / rate[shown > 0].max()
        evidence = [(tally.clicks, tally.passed + tally.below * examined[slot])]
        evidence += [self.spec.browsing.evidence(n, tally) for n in self.spec.browsing.pair_latents]
        pair, pairs = self.design.pair[lists.cell], len(self.design.pairs)
        return np.swapaxes([[np.bincount(pair, n, pairs) for n in both] for both in evidence], 0, 1)

    def guides(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the priors' shapes and the sites' counts, each as (2, sites)."""
        shapes = np.array(self.run(point, np.zeros(self.noise, np.float32)).notes[0], float)
        return shapes[:2], shapes[2:]

    def free_variance(self, point: np.ndarray) -> np.ndarray:
        prior, counts = self.guides(point)
        a, b = standing_in(prior[0], prior[1], self._host.pairs.once)
        alpha, beta, failures = a + counts[0], b + counts[1], counts[1]
        variance = (1 / alpha + 1 / beta) * (beta / np.maximum(failures, 1e-3 * beta)) ** 2
        return np.r_[np.zeros(variance.size), variance.clip(max=4) * (failures > 0)]

    def potential(self, point: np.ndarray) -> tuple[Potential, Any, int]:
        arguments = point[self.layout.size :].astype(float), self.data(True)
        return Potential(exact, _block, self.layout), arguments, self.free // 2

    def latents(self, point: np.ndarray, arguments: Any) -> np.ndarray:
        """Return the logit of each latent, as (latents, pairs), at a point of the potential."""
        with jax.enable_x64(True):
            logits = exact_logits(self.layout, point.astype(float), *arguments)
            return self.by_pair(np.asarray(logits, np.float32))


def _groups(lists: Tallied, competing: bool) -> list[tuple[np.ndarray, bool]]:
    """Return the lists that share a shape, and whether they are known to be unclicked."""
    lengths, first = np.diff(lists.starts), lists.starts[:-1]
    rest, unclicked = lists.cell[first] >= 0, np.add.reduceat(lists.tally.clicks, first) == 0
    # The orders of competing pairs double with each slot, and matter only if there is a click.
    groups = []
    for cheap in (unclicked, lengths <= lengths.max() - 2) if competing else ():
        if np.count_nonzero(rest & cheap) >= _MANY_LISTS:
            groups += [(g, cheap is unclicked) for g in _similar_lengths(lengths, rest & cheap)]
            rest &= ~cheap
    return groups + [(chosen, False) for chosen in _similar_lengths(lengths, rest)]


def _similar_lengths(lengths: np.ndarray, used: np.ndarray) -> list[np.ndarray]:
    """Split the lists only as far as needed to keep padding within a few times the data."""
    lists, groups = np.flatnonzero(used), []
    while len(lists):
        longest = lengths[lists].max()
        wasteful = longest * len(lists) > max(2.5 * lengths[lists].sum(), 10 * _SLOTS_IN_BLOCK)
        long = lengths[lists] > (longest / 2.5 if wasteful else 0)
        groups.append(lists[long])
        lists = lists[~long]
    return groups
