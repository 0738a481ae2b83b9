"""Beta distributions on the logit scale, in forms that are fast and exact enough in float32."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from pmclick.axes import barrier

# Stirling's series is good to 4e-8 from here upwards, and Γ's recurrence steps up to it.
# The four steps are taken in pairs, as a(a + 3) and that plus 2, which halves the divisions.
_STEPS = 4


@jax.custom_jvp
def log_moment(a: Array, b: Array, s: Array, f: Array) -> Array:
    """Return log E[u^s·(1 − u)^f] for u ~ Beta(a, b), which is log B(a + s, b + f) − log B(a, b).

    Subtracting those two would lose all the digits when the prior is far stronger than the counts.
    """
    main = s * jnp.log1p((b + f) / (a + s + _STEPS)) + f * jnp.log1p((a + s) / (b + f + _STEPS))
    steps = jnp.log(_steps(a, s) / _steps(a + b, s + f)) + jnp.log(_steps(b, f))
    return barrier(_rise(a, s) + _rise(b, f) - _rise(a + b, s + f) - main - steps)


def _steps(a: Array, s: Array) -> Array:
    """Return the product of 1 + s / (a + step) over the steps."""
    ends, rise = a * (a + 3), s * (2 * a + s + 3)
    return (1 + rise / ends) * (1 + rise / (ends + 2))


def _rise(a: Array, s: Array) -> Array:
    def series(x: Array) -> Array:
        y = 1 / x
        return (1 / 12 - (1 / 360 - y * y * (1 / 1260)) * (y * y)) * y

    a = a + _STEPS
    return (a - 0.5) * jnp.log1p(s / a) + series(a + s) - series(a)


@log_moment.defjvp
def _log_moment_slope(arguments: tuple, changes: tuple) -> tuple[Array, Array]:
    a, b, s, f = jnp.broadcast_arrays(*arguments)
    by_a, by_b, both = barrier(_digamma_rise(jnp.stack([a, b, a + b]), jnp.stack([s, f, s + f])))
    slopes = by_a - both, by_b - both, -_digamma_rise(a + s, b + f), -_digamma_rise(b + f, a + s)
    return log_moment(*arguments), reduce(jnp.add, map(jnp.multiply, slopes, changes))


def _digamma_rise(a: Array, s: Array) -> Array:
    """Return ψ(a + s) − ψ(a)."""

    def shortfall(a: Array) -> Array:
        y, ends = 1 / (a + _STEPS), a * (a + 3)
        series = (0.5 + (1 / 12 - (1 / 120 - y * y * (1 / 252)) * (y * y)) * y) * y
        return series + (2 * a + 3) * (1 / ends + 1 / (ends + 2))

    return jnp.log1p(s / (a + _STEPS)) + shortfall(a) - shortfall(a + s)


def log_gamma_draw(shape: Array, normal: Array, log_uniform: Array) -> Array:
    """Turn noise into the log of a Gamma(shape) draw, smoothly in the shape.

    Wilson and Hilferty's cube gives Gamma(shape + 1), and a uniform's power brings it down by one.
    """
    spread = 1 / (3 * jnp.sqrt(shape + 1))
    root = jnp.maximum(1 + spread * (normal - spread), 0.05)
    return jnp.log((shape + 1) * root * root * root) + log_uniform / shape
