"""The compiled steps of prediction. Arrays have the draws last, and the very last is the centre."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pmclick.browsing import PageClicks
from pmclick.browsing.last_click import HistoryClicks
from pmclick.browsing.position import with_odds
from pmclick.program import story
from pmclick.program.beta import log_gamma_draw
from pmclick.program.runtime import compiled
from pmclick.program.spec import RELEVANCE, Spec
from pmclick.terms import Scope

_PAIRS_IN_STEP = 16

_kernel = partial(compiled, static_argnums=0)


class Drawn(NamedTuple):
    """A scope for many draws: the parameters, the tables' rows and the numeric inputs."""

    shared: dict[str, Any]
    tables: dict[str, Any]
    numbers: dict[str, Any]

    def each(self, function: Callable, *more: Any) -> Any:
        """Call a function of a scope, and of `more`, for each draw."""

        def one(varying: dict[str, Array], *more: Any) -> Any:
            return function(Scope(varying | self.numbers), *more)

        return jax.vmap(one, -1, -1)(self.shared | self.tables, *more)

    def each_row(self, function: Callable[[Scope], Any], shape: tuple[int, ...]) -> Any:
        """Do as `each` does, one row at a time. Of the rows' axes, any may have a length of 1.

        Given many rows, vmap would move the draws to the front, where XLA does not vectorise them.
        """
        if not shape:
            return self.each(function)
        rows = self.tables, self.numbers
        axes = jax.tree.map(lambda array: 0 if len(array) > 1 else None, rows)
        rows = jax.tree.map(lambda array: array if len(array) > 1 else array[0], rows)

        def inner(tables: dict[str, Array], numbers: dict[str, Array]) -> Any:
            return Drawn(self.shared, tables, numbers).each_row(function, shape[1:])

        return jax.vmap(inner, axes, axis_size=shape[0])(*rows)


@_kernel
def levels(spec: Spec, grid: Drawn) -> Any:
    def one(scope: Scope) -> tuple:
        level, top = story.levels(spec, scope)
        return level, top, jnp.atleast_1d(story.curve(spec, scope, level))

    return grid.each(one)


def _examined(spec: Spec, scope: Scope) -> Array:
    return story.curve(spec, scope, scope.values["@level"])


def _context(spec: Spec, scope: Scope) -> story.Context:
    return story.context(spec, scope, _examined(spec, scope) if spec.factors else jnp.ones(()))


@_kernel
def contexts(spec: Spec, rows: Drawn, blank: Array) -> story.Context:
    """`blank` gives the number of rows, since a model may read nothing of them."""
    return rows.each_row(partial(_context, spec), blank.shape)


@partial(compiled, static_argnums=(0, 1))
def pages(spec: Spec, what: str, rows: Drawn, shown: Array, latents: Any, clicks: Array) -> Array:
    """Return the `marginal` or `conditional` probabilities, or `sample` with coins as `clicks`.

    `clicks` ends with an axis for the draws, which may have a length of 1.
    """
    clicks = jnp.broadcast_to(clicks, latents[RELEVANCE].shape)

    def answer(page: PageClicks, clicks: Array) -> Array:
        if what == "sample":
            return page.settle(clicks).astype(jnp.float32)
        return page.mean if what == "marginal" else page.conditional(clicks > 0)

    def one(scope: Scope, latents: dict[str, Array], clicks: Array) -> Array:
        return answer(
            story.page_clicks(spec, scope, _examined(spec, scope), latents, shown), clicks
        )

    if not spec.histories:
        return rows.each(one, latents, clicks)
    shape = *shown.shape, shown.shape[-1], spec.histories
    context = rows.each_row(partial(_context, spec), shape)
    probs = context.by_history(latents[RELEVANCE], shown[..., None])
    # A draw of a page is one more page.
    page = HistoryClicks(jnp.moveaxis(probs, -1, 1))
    return jnp.moveaxis(answer(page, jnp.moveaxis(clicks, -1, 1)), 1, -1)


@_kernel
def row_terms(function: Callable[[Scope], Any], rows: Drawn) -> Any:
    return rows.each(function)


class Known(NamedTuple):
    """One latent's `Evidence` for some pairs, and their noise. An unseen pair has all zeros."""

    successes: Any
    failures: Any
    location: Any
    concentration: Any
    noise: tuple


@_kernel
def latents(
    spec: Spec, pairs: Drawn, number: Array, known: dict[str, Known], usual: story.Context
) -> dict[str, Array]:
    """Do as `_latents` does, a few pairs at a time. Padding repeats a `number`, and is skipped."""
    assert len(number) % _PAIRS_IN_STEP == 0

    def step(turn: Array, results: dict[str, Array]) -> dict[str, Array]:
        first = turn * _PAIRS_IN_STEP
        tables, numbers, *rest = jax.tree.map(
            lambda array: jax.lax.dynamic_slice_in_dim(array, first, _PAIRS_IN_STEP),
            (pairs.tables, pairs.numbers, known, usual),
        )
        drawn = _latents(spec, Drawn(pairs.shared, tables, numbers), *rest)
        return {
            n: jax.lax.dynamic_update_slice_in_dim(results[n], u, first, 0)
            for n, u in drawn.items()
        }

    blank = {name: jnp.zeros_like(each.noise[0]) for name, each in known.items()}
    return jax.lax.fori_loop(0, (number[-1] - number[0]) // _PAIRS_IN_STEP + 1, step, blank)


def _latents(spec: Spec, pairs: Drawn, known: dict[str, Known], usual: story.Context) -> Any:
    """Draw each pair's latents, given each draw of the rest and the pair's `usual` context."""
    priors = pairs.each_row(
        lambda scope: story.beta_priors(spec, scope, scope.values["@top"]), usual.high.shape[:1]
    )
    if not spec.factors and usual.shift is not None:
        usual = usual._replace(shift=usual.shift - usual.shift[:, -1:])
    plain = story.Context(None, jnp.ones(()), None)
    return {
        name: _draw(priors[name], known[name], usual if name == RELEVANCE else plain)
        for name in known
    }


def _draw(prior: tuple[Array, Array], known: Known, usual: story.Context) -> Array:
    # A closed form says how the posterior moves from draw to draw, and the centre's is exact.
    location, precision = _peak(*prior, known, usual)
    share = jax.nn.sigmoid(known.location) * jax.nn.sigmoid(-known.location)
    seen = known.concentration > 0
    location += jnp.where(seen, known.location - location[:, -1:], 0)
    precision *= jnp.where(seen, known.concentration * share / precision[:, -1:], 1)
    odds = jnp.exp(jnp.clip(location, -30, 30))
    alpha, beta = precision * (1 + odds), precision * (1 + 1 / odds)
    up, down, up_boost, down_boost = known.noise
    x = log_gamma_draw(alpha, up, up_boost) - log_gamma_draw(beta, down, down_boost)
    u = jax.nn.sigmoid(jnp.clip(x, -25, 15))
    if u.shape[1] <= 2:
        return u
    # Nudging the draws to their known mean takes the sampling error out of `ctr`.
    gap = (odds / (1 + odds) - u)[:, :-1].sum(axis=1) / (u * (1 - u))[:, :-1].sum(axis=1)
    return with_odds(u, jnp.clip(gap, -0.5, 0.5)[:, None])


def _peak(a: Array, b: Array, known: Known, usual: story.Context) -> tuple[Array, Array]:
    """Return the peak in logit u of Beta(a, b) times one cell's likelihood, and the curvature."""
    clicks, skips, (low, high, shift) = known.successes, known.failures, usual
    if shift is not None:
        precision, odds = a * b / (a + b), a / b * jnp.exp(jnp.clip(shift, -20, 20))
        a, b = precision * (1 + odds), precision * (1 + 1 / odds)
    if low is not None:
        shown = clicks + skips
        relevance = jax.nn.sigmoid(known.location + (0 if shift is None else shift[:, -1:]))
        rate = (low + (high - low) * relevance)[:, -1:]
        earned = clicks * jnp.maximum(1 - low / jnp.maximum(rate, clicks / (shown + 1e-9)), 0)
        clicks, skips, high = earned, shown - earned, high - low
    a, rest = a + clicks, jnp.maximum(1 - high, 0)
    linear = b + skips * high - a * rest
    root = jnp.hypot(linear, 2 * jnp.sqrt(rest * a * b))
    odds = jnp.where(linear > 0, 2 * a / (linear + root), (root - linear) / (2 * rest * b + 1e-20))
    precision = odds / (1 + odds) * (b + skips * high / (1 + rest * odds) ** 2)
    return jnp.log(odds) - (0 if shift is None else shift), precision
