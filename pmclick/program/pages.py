"""The density of a model that couples the pairs on a page, whose Beta draws stay latent.

Each draw's guide is its prior times a site u^successes·(1 − u)^failures, so it follows the prior
as that is learned. A site's counts start from a guess, and have two free parameters: the log of
a factor on both, and the log of a further factor on the failures.

The sites lie in one vector, latent after latent. A draw that no click depends on has none.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pmclick.browsing.base import Tally
from pmclick.logs.collapse import ranges
from pmclick.program import story
from pmclick.program.beta import log_gamma_draw, log_moment
from pmclick.program.blocks import Arrays, Blocks, block_count, deal
from pmclick.program.density import (
    FLOAT32_IMPRESSIONS,
    Data,
    Density,
    Potential,
    Stage,
    first_stage,
    scope,
)
from pmclick.program.design import only
from pmclick.program.layout import Coded, Layout, size_class
from pmclick.program.runtime import compiled
from pmclick.program.spec import Spec
from pmclick.program.tallies import Tallied, tallied
from pmclick.terms.rows import slots_of

_SLOTS_IN_BLOCK = 5000
_LATENTS_IN_PIECE = 8192
# So many lists repay the time that it takes to compile a cheaper form for them.
_MANY_LISTS = 25_000
# Padding to this many sites costs little, and lets small logs share compiled code.
_FEW_SITES = 2048


class PageBlock(NamedTuple):
    """Arrays of shape (depth, lists), so that a step down the page is one long vector."""

    numbers: Any
    shown: Any
    clicks: Any  # None if there are none, or a `Tally` of them
    weight: Any  # None with a tally


class Pairs(NamedTuple):
    coded: Coded
    guess: Any  # (successes or failures, sites)
    runs: tuple  # for each latent, an empty array that is as long as its run of sites


def _shapes(layout: Layout, point: Array, free: Array, data: Data) -> tuple[Stage, list[Array]]:
    """Return the first stage, and each prior's two shapes and each site's two counts.

    These four run over the sites. On a long tail, stacking them would cost as much as using them.
    """
    spec, (coded, guess, runs) = layout.spec, data.pairs
    parameters, log_prior = first_stage(layout, point, data)
    top = parameters.shared["@top"]
    priors = story.beta_priors(spec, parameters.scope(coded, story.sites(spec).pairs), top)
    a, b = (
        jnp.concatenate([jnp.broadcast_to(s, len(run)) for s, run in zip(side, runs, strict=True)])
        for side in zip(*(priors[name] for name in spec.latents), strict=True)
    )
    both, more = jnp.unstack(free.reshape(guess.shape))
    # Fewer skips were examined if the whole curve is lower.
    more += top * (jnp.arange(len(more)) < len(runs[0]))
    counts = guess[0] * jnp.exp(both), guess[1] * jnp.exp(both + more)
    return Stage(log_prior, *parameters), [a, b, *counts]


def _with_latents(spec: Spec, data: Data, stage: Stage, x: Array, log_density: Array) -> Stage:
    runs = jnp.split(jax.nn.sigmoid(x), np.cumsum([len(run) for run in data.pairs.runs])[:-1])
    latents = {f"@{name}": u for name, u in zip(spec.latents, runs, strict=True)}
    return Stage(stage.log_density + log_density.sum(), stage.shared, stage.tables | latents)


def _bound(layout: Layout, point: Array, noise: Array, data: Data) -> tuple[Stage, Any]:
    sites, free = jnp.split(point, [layout.size])
    stage, shapes = _shapes(layout, sites, free, data)
    size = shapes[0].size
    pieces = math.gcd(2 ** (block_count(size, _LATENTS_IN_PIECE) - 1).bit_length(), size)
    arrays = [array.reshape(pieces, -1) for array in shapes] + [noise.reshape(pieces, 4, -1)]
    if pieces == 1:
        x, bound = _draw(*(array[0] for array in arrays))
    else:
        # Working a piece out again for its gradient is faster than storing every step of all.
        x, bound = jax.lax.map(lambda piece: jax.checkpoint(_draw)(*piece), arrays)
    return _with_latents(layout.spec, data, stage, x.ravel(), bound), shapes


def _draw(
    a: Array, b: Array, successes: Array, failures: Array, noise: Array
) -> tuple[Array, Array]:
    """Return a draw of each latent's logit, and its part of the bound."""
    normal, other = jnp.split(noise, 2)
    log_uniform = jnp.log(jax.lax.erfc(other * 0.5**0.5) / 2)
    gammas = log_gamma_draw(jnp.stack([a + successes, b + failures]), normal, log_uniform)
    x = jnp.clip(gammas[0] - gammas[1], -30, 14)
    # The counts' own gradient has mean zero. Without it, a perfect site has a noiseless gradient.
    fixed = jax.lax.stop_gradient((successes, failures))
    site = fixed[0] * x - (fixed[0] + fixed[1]) * jnp.log1p(jnp.exp(x))
    return x, log_moment(a, b, *fixed) - site


def _exact(layout: Layout, point: Array, free: Array, data: Data) -> tuple[Stage, Array]:
    """The point ends with each latent's logit, measured in its guide's standard deviations."""
    stage, (a, b, successes, failures) = _shapes(layout, point, free, data)
    alpha, beta = a + successes, b + failures
    spread = jnp.sqrt(1 / alpha + 1 / beta)
    x = jnp.log(alpha / beta) + spread * point[layout.size :]
    log_beta = log_moment(jnp.ones_like(a), jnp.ones_like(b), a - 1, b - 1)
    log_prior = a * x - (a + b) * jax.nn.softplus(x) - log_beta + jnp.log(spread)
    return _with_latents(layout.spec, data, stage, x, log_prior), x


_latents = compiled(lambda *arguments: _exact(*arguments)[1], static_argnums=0)


def _block(spec: Spec, shared: Arrays, rows: Arrays, block: PageBlock) -> tuple[Array, None]:
    rows, block = jax.tree.map(lambda array: array.swapaxes(0, 1), (rows, block))
    slots = scope(shared, block.numbers, rows, story.sites(spec).rows)
    latents = {name: rows[f"@{name}"] for name in spec.latents}
    clicks: Any = story.page_clicks(spec, slots, rows["@curve"], latents, block.shown)
    if isinstance(block.clicks, Tally):
        return clicks.tallied_log_prob(block.clicks).sum(), None
    if block.clicks is None:
        return clicks.unclicked_log_prob(block.weight).sum(), None
    return clicks.weighted_log_prob(block.clicks, block.weight).sum(), None


class PageDensity(Density):
    stage, block = _bound, _block
    site: np.ndarray  # for each latent and pair, its place among the sites, or -1

    def arrange(self) -> tuple[Data, int, bool]:
        design, tables = self.design, story.sites(self.spec)
        coded = self.coder(only(design.values, self.spec.row_inputs), tables.rows)
        coded.codes["@curve"] = design.slot.astype(np.int32)
        runs = self._place_sites()
        for name, has_site in zip(self.spec.latents, self.site >= 0, strict=True):
            coded.codes[f"@{name}"] = ((has_site.cumsum(dtype=np.int32) - 1) * has_site)[
                design.pair
            ]
        every = tallied(design, merge=tables.chained)
        starts, cell, tally, _ = every
        groups, heaviest, showings = [], 0.0, tally.showings
        for lists, unclicked in _groups(every, self.spec.browsing.competing):
            depth = int(np.diff(starts)[lists].max())
            count = block_count(len(lists) * depth, _SLOTS_IN_BLOCK)
            hands = deal(showings[starts[lists]], count)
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

        guess = np.zeros((2, sum(map(len, runs))))
        guess[:, self.site[self.site >= 0]] = self._guess(every)[:, self.site >= 0]
        self.free, self.noise = guess.size, 2 * guess.size
        padded = np.arange(len(runs[0])).clip(max=len(design.pairs) - 1)
        each_pair = Pairs(self.coder(design.pair_values, tables.pairs).take(padded), guess, runs)
        data = Data(self.grid, self.coder.bags, tuple(groups), each_pair)
        return data, max(int(blocks.count) for blocks in groups), heaviest > FLOAT32_IMPRESSIONS

    def _place_sites(self) -> tuple[np.ndarray, ...]:
        """Set `site`, and return `Pairs.runs`."""
        clicked = self.design.pairs["clicks"].to_numpy() > 0
        self.site = np.full((len(self.spec.latents), len(clicked)), -1)
        runs: list[np.ndarray] = []
        for name, site in zip(self.spec.latents, self.site, strict=True):
            pairs = np.flatnonzero(clicked | (name not in self.spec.browsing.after_click))
            site[pairs] = sum(map(len, runs)) + np.arange(len(pairs))
            runs.append(np.zeros((size_class(max(len(pairs), min(len(site), _FEW_SITES))), 0)))
        return tuple(runs)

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
        (alpha, beta), failures = prior + counts, counts[1]
        variance = (1 / alpha + 1 / beta) * (beta / np.maximum(failures, 1e-3 * beta)) ** 2
        return np.r_[np.zeros(variance.size), variance.clip(max=4) * (failures > 0)]

    def potential(self, point: np.ndarray) -> tuple[Potential, Any, int]:
        arguments = point[self.layout.size :].astype(float), self.data(True)
        return Potential(_exact, _block, self.layout), arguments, self.free // 2

    def latents(self, point: np.ndarray, arguments: Any) -> np.ndarray:
        """Return the logit of each latent, as (latents, pairs), at a point of the potential."""
        with jax.enable_x64(True):
            logits = _latents(self.layout, point.astype(float), *arguments)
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
