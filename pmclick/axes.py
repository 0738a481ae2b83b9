"""Array steps in the forms that XLA vectorises on a CPU.

Left to itself, it fuses a short sum with the logarithms before it, and takes those one at a time.
"""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}

# XLA copies cheap steps into each of their uses, and then compiles every costly step before them as
# a kernel of its own. This makes it work a result out once.
barrier = jax.lax.optimization_barrier


def transposed(matrix: Array) -> Array:
    """Transpose in memory, so that what reads the result need not stride."""
    flat = barrier(matrix.ravel())
    return barrier(flat.reshape(matrix.shape).T.ravel()).reshape(matrix.shape[::-1])


def run_totals(rows: Array, run: ArrayLike, runs: int) -> Array:
    """Add each row to the total of its run. `run` is sorted."""
    totals = jnp.zeros((runs, *rows.shape[1:]), rows.dtype)
    return totals.at[run].add(rows, indices_are_sorted=True, **IN_BOUNDS)


def total(array: Array, axis: int) -> Array:
    """Sum along an axis, which stays with a length of 1."""
    slices = jnp.split(barrier(array), array.shape[axis], axis)
    return reduce(jnp.add, slices)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def repeated(array: Array, times: int, axis: int) -> Array:
    """Repeat along an axis of length 1. The gradient is a `total`."""
    return jnp.repeat(array, times, axis)


repeated.defvjp(
    lambda array, times, axis: (jnp.repeat(array, times, axis), None),
    lambda times, axis, _, gradient: (total(gradient, axis),),
)
