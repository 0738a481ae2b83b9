"""Beta distributions on the logit scale, in forms that are fast and exact enough in float32."""

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def log_beta(a: Array, b: Array) -> Array:
    """Return log B(a, b), by Stirling's formula and its remainders."""
    total = a + b
    main = -a * jnp.log1p(b / a) - b * jnp.log1p(a / b) + jnp.log(2 * jnp.pi * (1 / a + 1 / b)) / 2
    return main + _remainder(a) + _remainder(b) - _remainder(total)


def _remainder(a: Array) -> Array:
    # The series is good to 4e-8 from 4 upwards, so step there by Γ's recurrence.
    y, step = 1 / (a + 4), 1 / a
    series = y * (1 / 12 - y * y * (1 / 360 - y * y / 1260))
    steps = jnp.log((1 + step) * (1 + 2 * step) * (1 + 3 * step))
    return series + (a + 3.5) * jnp.log1p(4 * step) - 4 - steps


@log_beta.defjvp
def _log_beta_slope(shapes: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple:
    a, b = shapes
    both = _digamma_remainder(a + b)
    by_a = _digamma_remainder(a) - both - jnp.log1p(b / (a + 4))
    by_b = _digamma_remainder(b) - both - jnp.log1p(a / (b + 4))
    return log_beta(a, b), by_a * changes[0] + by_b * changes[1]


def _digamma_remainder(a: Array) -> Array:
    """Return ψ(a) − log(a + 4)."""
    y = 1 / (a + 4)
    steps = 1 / a + 1 / (a + 1) + 1 / (a + 2) + 1 / (a + 3)
    return -y * (0.5 + y * (1 / 12 - y * y * (1 / 120 - y * y / 252))) - steps


def log_gamma_draw(shape: Array, normal: Array, log_uniform: Array) -> Array:
    """Turn noise into the log of a Gamma(shape) draw, smoothly in the shape.

    Wilson and Hilferty's cube gives Gamma(shape + 1), and a uniform's power brings it down by one.
    """
    spread = 1 / (3 * jnp.sqrt(shape + 1))
    root = jnp.maximum(1 + spread * (normal - spread), 0.05)
    return jnp.log((shape + 1) * root * root * root) + log_uniform / shape
