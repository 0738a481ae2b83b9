"""The Beta draws that stay latent: their guides, and the two ways to put them in a density.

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

from pmclick.program import story
from pmclick.program.beta import log_gamma_draw, log_moment
from pmclick.program.blocks import block_count
from pmclick.program.density import Data, Stage, first_stage
from pmclick.program.layout import Coded, Layout, size_class
from pmclick.program.runtime import compiled
from pmclick.program.spec import Spec

_LATENTS_IN_PIECE = 8192
# Padding each run to this many sites costs little, and lets short logs share compiled code.
_FEW_SITES = 4096
# The precision in logit of the prior that stands in for one whose spread does not matter.
_STAND_IN = 4.0


class Pairs(NamedTuple):
    coded: Coded
    guess: Any  # (successes or failures, sites)
    once: Any  # the sites on which the likelihood depends only linearly
    runs: tuple  # for each latent, an empty array that is as long as its run of sites


def _shapes(layout: Layout, point: Array, free: Array, data: Data) -> tuple[Stage, list[Array]]:
    """Return the first stage, and each prior's two shapes and each site's two counts.

    These four run over the sites. On a long tail, stacking them would cost as much as using them.
    """
    spec, (coded, guess, _, runs) = layout.spec, data.pairs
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


def standing_in(a: Any, b: Any, once: Any) -> tuple[Any, Any]:
    """Give a fixed spread to the priors of draws that count once, of which only the mean matters.

    The evidence stays the same. The bound is looser for a wider prior, and over many such draws
    that alone would drive the concentration up.
    """
    return a * ~once + once * _STAND_IN * (1 + a / b), b * ~once + once * _STAND_IN * (1 + b / a)


def _with_latents(spec: Spec, data: Data, stage: Stage, x: Array, log_density: Array) -> Stage:
    runs = jnp.split(jax.nn.sigmoid(x), np.cumsum([len(run) for run in data.pairs.runs])[:-1])
    latents = {f"@{name}": u for name, u in zip(spec.latents, runs, strict=True)}
    return Stage(stage.log_density + log_density.sum(), stage.shared, stage.tables | latents)


def bound(layout: Layout, point: Array, noise: Array, data: Data) -> tuple[Stage, Any]:
    parameters, free = jnp.split(point, [layout.size])
    stage, shapes = _shapes(layout, parameters, free, data)
    size = shapes[0].size
    pieces = math.gcd(2 ** (block_count(size, _LATENTS_IN_PIECE) - 1).bit_length(), size)
    arrays = [array.reshape(pieces, -1) for array in (*shapes, data.pairs.once)]
    arrays.append(noise.reshape(pieces, 4, -1))
    if pieces == 1:
        x, parts = _draw(*(array[0] for array in arrays))
    else:
        # Working a piece out again for its gradient is faster than storing every step of all.
        x, parts = jax.lax.map(lambda piece: jax.checkpoint(_draw)(*piece), arrays)
    return _with_latents(layout.spec, data, stage, x.ravel(), parts), shapes


def _draw(
    a: Array, b: Array, successes: Array, failures: Array, once: Array, noise: Array
) -> tuple[Array, Array]:
    """Return a draw of each latent's logit, and its part of the bound."""
    (a, b), (normal, other) = standing_in(a, b, once), jnp.split(noise, 2)
    log_uniform = jnp.log(jax.lax.erfc(other * 0.5**0.5) / 2)
    gammas = log_gamma_draw(jnp.stack([a + successes, b + failures]), normal, log_uniform)
    x = jnp.clip(gammas[0] - gammas[1], -30, 14)
    # The counts' own gradient has mean zero. Without it, a perfect site has a noiseless gradient.
    fixed = jax.lax.stop_gradient((successes, failures))
    site = fixed[0] * x - (fixed[0] + fixed[1]) * jnp.log1p(jnp.exp(x))
    return x, log_moment(a, b, *fixed) - site


def exact(layout: Layout, point: Array, free: Array, data: Data) -> tuple[Stage, Array]:
    """The point ends with each latent's logit, measured in its guide's standard deviations."""
    stage, (a, b, successes, failures) = _shapes(layout, point, free, data)
    alpha, beta = a + successes, b + failures
    spread = jnp.sqrt(1 / alpha + 1 / beta)
    x = jnp.log(alpha / beta) + spread * point[layout.size :]
    log_beta = log_moment(jnp.ones_like(a), jnp.ones_like(b), a - 1, b - 1)
    log_prior = a * x - (a + b) * jax.nn.softplus(x) - log_beta + jnp.log(spread)
    return _with_latents(layout.spec, data, stage, x, log_prior), x


exact_logits = compiled(lambda *arguments: exact(*arguments)[1], static_argnums=0)


def place_sites(
    wanted: np.ndarray, order: np.ndarray, *, roomy: bool
) -> tuple[np.ndarray, np.ndarray, tuple]:
    """Return each draw's place among the sites or -1, its place in its run, and `Pairs.runs`.

    Each run has its pairs in `order`. One that is not wanted reads the first, to no effect.
    """
    within_run = np.empty(wanted.shape, np.int32)
    within_run[:, order] = wanted[:, order].cumsum(axis=1) - 1
    within_run *= wanted
    least = _FEW_SITES if roomy else min(wanted.shape[1], _FEW_SITES)
    sizes = [size_class(max(n, least)) for n in wanted.sum(axis=1)]
    site = np.where(wanted, within_run + (np.cumsum(sizes) - sizes)[:, None], -1)
    return site, within_run, tuple(np.zeros((size, 0)) for size in sizes)
