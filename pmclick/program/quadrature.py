"""Integrating each pair's Beta draw out of its cells' likelihood."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pmclick import axes
from pmclick.program.beta import log_moment
from pmclick.program.story import Context

# For each precision, the number of nodes, and the fall in the log integrand that they reach to.
# A pair's log likelihood is then good to about 5e-5 and 1e-6.
_RULES = {"float32": (8, 9.0), "float64": (16, 12.0)}
# Past this logit, relevance is 0 or 1 to within rounding.
_FAR = 30.0


class Counts(NamedTuple):
    """Cells as (width, lanes). A lane's cells belong to one `pair`, and those are sorted.

    Summing a lane is vectorised, where adding it to its pair is not.
    """

    pair: Any
    clicks: Any
    skips: Any


class Integral(NamedTuple):
    """For each pair, the log marginal likelihood, and the posterior's log(α/β) and α + β."""

    log_likelihood: Array
    location: Array
    concentration: Array


def _at(nodes: Array, column: Array) -> Array:
    return axes.repeated(column, len(nodes), 0)


def _logs(x: Array) -> tuple[Array, Array]:
    """Return log u and log(1 − u)."""
    log_sum = jnp.log(1 + jnp.exp(jnp.clip(x, -_FAR, _FAR)))
    return jnp.minimum(x, _FAR) - log_sum, -log_sum - jnp.maximum(x - _FAR, 0)


def by_pair(pair: Array, pairs: int, *cells: Array) -> list[Array]:
    """Sum each array over each pair's cells. One scatter serves for all of them."""
    lanes = jnp.concatenate([axes.total(each, 1)[:, 0] for each in cells])
    sums = axes.run_totals(axes.transposed(lanes), pair, pairs)
    return jnp.split(axes.transposed(sums), len(cells))


def _observed(counts: Counts) -> tuple[Array, Array]:
    """Return each cell's share of clicks and of skips, with half of each added."""
    shown = counts.clicks + counts.skips + 1
    return (counts.clicks + 0.5) / shown, (counts.skips + 0.5) / shown


class _Totals(NamedTuple):
    """What is summed once for each pair, and not at every node."""

    clicks: Array
    shown: Array
    exposure: Array  # the skips, each times the rate at which odds turn into clicks
    level: Array  # the part of the log likelihood that does not depend on the draw


class _Integrand(NamedTuple):
    """Prior times likelihood in x = logit u. Arrays have a first axis for the nodes."""

    a: Array
    b: Array
    counts: Counts
    context: Context
    totals: _Totals

    def by_pair(self, *cells: Array) -> list[Array]:
        return by_pair(self.counts.pair, self.a.size, *cells)

    def odds(self, x: Array) -> tuple[Array, Array]:
        """Return the pairs' odds, and the cells'."""
        own = jnp.exp(jnp.clip(x, -_FAR, _FAR))
        lanes = axes.transposed(axes.transposed(own).at[self.counts.pair].get(**axes.IN_BOUNDS))
        cells = axes.repeated(lanes[:, None], self.counts.clicks.shape[1], 1)
        shift = self.context.shift
        return own, cells if shift is None else cells * _at(x, jnp.exp(shift))

    def log_prior(self, x: Array, centre: Array) -> Array:
        """Return the prior, less its value at a centre, so that a strong one keeps its digits."""
        (log_u, log_rest), middle = _logs(x), _logs(centre)
        return self.a * (log_u - middle[0]) + self.b * (log_rest - middle[1])

    def log_likelihood(self, x: Array) -> Array:
        """Return the likelihood, less the pair's `level`."""
        (_, clicks, skips), (low, high, _) = self.counts, self.context
        own, odds = self.odds(x)
        if self.context.is_plain:
            # All of a pair's cells then share the logarithms of their clicks and their showings.
            value = self.totals.clicks * jnp.minimum(x, _FAR) - self.totals.shown * jnp.log(1 + own)
            return value + self.by_pair(skips * jnp.log(1 + _at(x, 1 - high) * odds))[0]
        floor, high, rest = 0 if low is None else _at(x, low), _at(x, high), 1 / (1 + odds)
        seen, unseen = _observed(self.counts)
        click = (floor + high * odds) * rest * (1 / seen)
        skip = (1 - floor + (1 - high) * odds) * rest * (1 / unseen)
        # This is zero but for the two ratios' rounding, which a million showings would magnify.
        rounding = jax.lax.stop_gradient((clicks + 0.5) * (click - 1) + (skips + 0.5) * (skip - 1))
        return self.by_pair(clicks * jnp.log(click) + skips * jnp.log(skip) - rounding)[0]

    def pulls(self, x: Array) -> tuple[Array, Array, Array, Array]:
        """Split the slope into a pull up and a pull down. Return them and their own slopes.

        One more success and failure are added, to put the peak where the moments get their mass.
        """
        (_, clicks, skips), (low, high, _) = self.counts, self.context
        own, odds = self.odds(x)
        rest = 1 / (1 + odds)
        r, floor = odds * rest, 0 if low is None else low
        if_click = 1 if low is None else high * odds / (low + high * odds)
        if_skip = (1 - high) * odds / (1 - floor + (1 - high) * odds)
        up = clicks * rest * if_click * (1 - floor / high)
        down = skips * r * (high - floor) / (1 - floor + (1 - high) * odds)
        parts = up, down, up * (1 - if_click - r), down * (rest - if_skip)
        up, down, up_slope, down_slope = self.by_pair(*parts)
        u, prior_up, prior_down = own / (1 + own), (self.a + 1) / (1 + own), self.b + 1
        return (
            up + prior_up,
            down + prior_down * u,
            up_slope - prior_up * u,
            down_slope + prior_down * u / (1 + own),
        )


def _peak(f: _Integrand) -> tuple[Array, Array]:
    """Return the peak and its width, by Newton's method on log(up/down), which is near linear."""
    start = jnp.log((f.a + 1 + f.totals.clicks) / (f.b + 1 + f.totals.exposure))

    def step(state: tuple) -> tuple:
        count, _, x, _, below, above = state
        up, down, up_slope, down_slope = f.pulls(x)
        gap, slope = jnp.log(up / down), jnp.maximum(down_slope / down - up_slope / up, 1e-3)
        below, above = jnp.where(gap > 0, x, below), jnp.where(gap > 0, above, x)
        moved = x + jnp.clip(gap / slope, -3, 3)
        moved = jnp.where((moved < below) | (moved > above), (below + above) / 2, moved)
        width = jax.lax.rsqrt(slope * jnp.sqrt(up * down))
        return count + 1, (jnp.abs(moved - x) / width).max(), moved, width, below, above

    far = jnp.full_like(start, 2 * _FAR)
    state = 0, far.max(), start, far, -far, far
    state = jax.lax.while_loop(lambda state: (state[0] < 40) & (state[1] > 0.6), step, state)
    return state[2], state[3]


def _nodes(f: _Integrand, peak: Array, width: Array) -> tuple[Array, Array]:
    """Return nodes and weights: a trapezoid rule, stretched by sinh to reach long tails."""
    nodes, drop = _RULES[f.a.dtype.name]
    reach = jnp.minimum((2 * drop) ** 0.5 * width, 3)
    probes = peak + reach * jnp.array([[-1], [0], [1]])
    left, centre, right = jnp.split(f.log_prior(probes, peak) + f.log_likelihood(probes), 3)
    scale = 2 * jnp.minimum(width, 1)

    def extent(fall: Array, slope: Array) -> Array:
        # This is arcsinh, which as one call compiles to several kernels.
        far = (reach + jnp.maximum(drop - fall, 0) / slope) / scale
        return jnp.log(far + jnp.sqrt(1 + far**2))

    # A tail falls at least as fast as it has so far, unless the likelihood levels off.
    fall, rise = centre - right, centre - left
    left_slope = f.a if f.context.low is not None else f.a + f.totals.clicks
    left_slope = jnp.where(rise > drop / 2, jnp.maximum(rise / reach, f.a), left_slope)
    right_slope = jnp.maximum(f.b, jnp.where(fall > drop / 2, fall / reach, 0))
    first = -extent(rise, left_slope)
    step = (extent(fall, right_slope) - first) / nodes
    growth = jnp.exp(first + step * (jnp.arange(nodes)[:, None] + 0.5))
    return axes.barrier(
        (peak + scale * (growth - 1 / growth) / 2, scale * step * (growth + 1 / growth) / 2)
    )


def _conjugate(f: _Integrand, peak: Array, width: Array) -> tuple[Array, Array]:
    """Return the successes and failures that would give about the same peak, width and tails."""
    odds = jnp.exp(jnp.clip(peak, -_FAR, _FAR))
    least = jnp.minimum(f.totals.clicks, 1) if f.context.low is None else 0
    shape = jnp.maximum((1 + odds) / width**2, (f.b + 1) * odds)
    successes = jnp.maximum(shape - f.a - 1, least)
    return axes.barrier((successes, jnp.maximum((f.a + 1 + successes) / odds - f.b - 1, 0)))


def _masses(weight: Array, log_value: Array) -> tuple[Array, Array]:
    """Return each node's share of the integral, and the integral's logarithm."""
    largest = jax.lax.stop_gradient(log_value.max(axis=0))
    mass = weight * jnp.exp(log_value - largest)
    total = mass.sum(axis=0)
    return mass / total, jnp.log(total) + largest


def integrate(a: Array, b: Array, counts: Counts, context: Context) -> Integral:
    """Integrate u ~ Beta(a, b) out of each pair's clicks and skips."""

    def column(values: Array) -> Array:
        return jnp.broadcast_to(values, counts.clicks.shape)[None]

    low, high, shift = context
    context = Context(low, jnp.maximum(high, 1e-12), None if shift is None else shift.clip(-20, 20))
    context = jax.tree.map(column, context)
    pair, clicks, skips = counts = Counts(counts.pair, column(counts.clicks), column(counts.skips))
    rate = context.high if context.shift is None else context.high * jnp.exp(context.shift)
    if context.is_plain:
        level = clicks * jnp.log(rate)
    else:
        seen, unseen = _observed(counts)
        level = clicks * jnp.log(seen) + skips * jnp.log(unseen)
    totals = by_pair(pair, len(a), clicks, clicks + skips, skips * rate, level)
    totals[:3] = jax.lax.stop_gradient(totals[:3])  # or the shared scatter would carry their slopes
    f = _Integrand(a[None], b[None], counts, context, _Totals(*totals))
    fixed = jax.lax.stop_gradient(f)
    peak, width = _peak(fixed)
    x, weight = _nodes(fixed, peak, width)
    log_prior, (log_u, log_rest) = f.log_prior(x, peak), _logs(x)
    share, log_total = _masses(weight, log_prior + f.log_likelihood(x))
    # The rule errs alike on a conjugate likelihood, whose integral is known. Left in, that error
    # would be the same for each of a great many rare pairs, and so add up.
    successes, failures = _conjugate(fixed, peak, width)
    log_known = _masses(weight, log_prior + successes * log_u + failures * log_rest)[1]
    log_likelihood = log_total - log_known + log_moment(a, b, successes[0], failures[0])
    log_likelihood += f.totals.level[0]

    odds = jnp.exp(jnp.clip(x, -_FAR, _FAR))
    rest = 1 / (1 + odds)
    u = odds * rest
    mean, mean_rest = (share * u).sum(axis=0), (share * rest).sum(axis=0)
    gap = u * mean_rest - rest * mean
    concentration = (share * u * rest).sum(axis=0) / (share * gap**2).sum(axis=0)
    return Integral(log_likelihood, jnp.log(mean / mean_rest), concentration)
