"""The likelihood of clicks given that they were sampled, when skips were k times less likely to be.

Weighted counts alone would show a rare pair either one click or k skips, which passes for a huge
spread between pairs. These gradients average to zero at the truth even if k is wrong.
"""

import jax.numpy as jnp
from jax import Array

from pmclick.program.quadrature import Counts
from pmclick.program.story import Context


def as_sampled(counts: Counts, context: Context, k: float) -> tuple[Counts, Context]:
    """Return the skips that were kept, and the context that has k times the odds of a click."""
    low, high, shift = context
    at_low, at_high = (1 + (k - 1) * (0 if p is None else p) for p in (low, high))
    shift = jnp.log(at_high / at_low) + (0 if shift is None else shift)
    context = Context(None if low is None else k * low / at_low, k * high / at_high, shift)
    return counts._replace(skips=counts.skips / k), context


def page_correction(log_quiet: Array, clicked: Array, unclicked: Array, k: float) -> Array:
    """Return what to add to lists' weighted likelihood, given the log probability of no click."""
    kept = 1 / k - (1 - 1 / k) * jnp.expm1(log_quiet)
    return (1 / k - 1) * unclicked * log_quiet - (clicked + unclicked / k) * jnp.log(kept)
