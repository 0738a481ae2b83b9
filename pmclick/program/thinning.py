"""The likelihood of clicks given that they were sampled, when skips were k times less likely to be.

Weighted counts alone would show a rare pair either one click or k skips, which passes for a huge
spread between pairs. These gradients average to zero at the truth even if k is wrong.
"""

import jax.numpy as jnp
from jax import Array

from pmclick.program.quadrature import Counts, Integral, by_pair, integrate
from pmclick.program.story import Context


def as_sampled(counts: Counts, context: Context, k: float) -> tuple[Counts, Context]:
    """Return the skips that were kept, and the context that has k times the odds of a click."""
    low, high, shift = context
    at_low, at_high = (1 + (k - 1) * (0 if p is None else p) for p in (low, high))
    shift = jnp.log(at_high / at_low) + (0 if shift is None else shift)
    context = Context(None if low is None else k * low / at_low, k * high / at_high, shift)
    return counts._replace(skips=counts.skips / k), context


def _selection(rows: Array, rate: Array, k: float) -> Array:
    """Return how many successes it tells of a pair that it is in the log, with so many kept rows.

    A pair that is rarely shown gets there in proportion to 1 + (k − 1)·CTR, whose slope on the log
    scale is nearly the `rate` of clicks among kept rows. With more rows, that counts for less.
    """
    return (1 - 1 / k) * rate / jnp.maximum(rows, 1)


def integrate_sampled(a: Array, b: Array, counts: Counts, context: Context, k: float) -> Integral:
    """Do as `integrate` does. The posterior leaves out `_selection`, to suit later showings."""
    counts, context = as_sampled(counts, context, k)
    rows = (counts.clicks + counts.skips)[None]
    expected = rows * context.probability((a / (a + b))[counts.pair])
    rows, expected = (total[0] for total in by_pair(counts.pair, len(a), rows, expected))
    gain = _selection(rows, expected / (rows + 1e-9), k)
    result = integrate(a + gain, b, counts, context)
    beta = result.concentration / (1 + jnp.exp(result.location))
    alpha = beta * jnp.exp(result.location)
    alpha = jnp.maximum(alpha - gain, alpha * a / (a + gain))
    return Integral(result.log_likelihood, jnp.log(alpha / beta), alpha + beta)


def page_correction(log_quiet: Array, clicked: Array, unclicked: Array, k: float) -> Array:
    """Return what to add to lists' weighted likelihood, given the log probability of no click."""
    kept = 1 / k - (1 - 1 / k) * jnp.expm1(log_quiet)
    return (1 / k - 1) * unclicked * log_quiet - (clicked + unclicked / k) * jnp.log(kept)
