"""Summing a likelihood over equal blocks of data, each small enough to stay in cache."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec

from pmclick.axes import IN_BOUNDS
from pmclick.program.layout import size_class
from pmclick.program.sharding import AXIS, DEALT, Devices

type Arrays = dict[str, Array]

# A log that fills no more blocks than this is short, and may be padded to all of them.
SHORT_LOG_BLOCKS = 8
# The fewest blocks, and entries in each, that any log is padded to.
SNUG = 1, 64


class Blocks(NamedTuple):
    """Arrays whose first axis runs over blocks. Only the first `count` are real."""

    count: Any
    codes: dict[str, Any]  # for each table, the rows that the block looks up
    data: Any
    devices: Devices | None = None  # with these, a second axis runs over devices

    def spread(self, devices: Devices) -> "Blocks":
        codes, data = jax.tree.map(devices.deal, (self.codes, self.data))
        return Blocks(devices.repeat(self.count), codes, data, devices)


class Share(NamedTuple):
    """Every `parts`-th block, from block `part`."""

    part: Any = 0
    parts: Any = 1


class Sums(NamedTuple):
    values: Array  # for each block, so that they can be added in float64
    shared_gradient: Arrays
    table_gradient: Arrays
    notes: Any


def block_count(size: int, fits_in_cache: int) -> int:
    """Return how many blocks to cut data into. A GPU idles unless each is far larger."""
    return -(-size // (fits_in_cache * (1 if jax.default_backend() == "cpu" else 256)))


def deal(
    sizes: np.ndarray, query: np.ndarray, blocks: int, least: tuple[int, int] = SNUG
) -> np.ndarray:
    """Deal things out, largest first and back and forth. Return each block's, padded with -1.

    Of those with one size, a block gets neighbours by `query`, which look up the same memory. The
    result has at `least` this shape.
    """
    order, rounds = np.lexsort([query, -sizes]), -(-len(sizes) // blocks)
    by_round = np.arange(rounds * blocks).reshape(rounds, blocks)
    by_round[1::2] = by_round[1::2, ::-1]
    rank = by_round.T.ravel()
    seats = np.flatnonzero(rank < len(sizes))
    size_of_seat, hands = sizes[order].take(rank[seats]), np.full(len(rank), -1)
    hands[seats.take(np.argsort(-size_of_seat, kind="stable"))] = order
    padding = (0, size_class(blocks, least[0]) - blocks), (0, size_class(rounds, least[1]) - rounds)
    return np.pad(hands.reshape(blocks, rounds), padding, constant_values=-1)


def sum_blocks(
    block: Callable[[Arrays, Arrays, Any], tuple[Array, Any]],
    shared: Arrays,
    tables: Arrays,
    blocks: Blocks,
    share: Share,
) -> Sums:
    """Add up `block(shared, rows of the tables, data)` and its gradient.

    The gradient is taken inside the loop, so that nothing the size of the log is ever stored.
    """
    if blocks.devices is not None:
        return _sum_across(blocks.devices, block, shared, tables, blocks, share)

    def evaluate(index: Array | int) -> tuple:
        codes, data = jax.tree.map(lambda array: array[index], (blocks.codes, blocks.data))
        rows = {name: tables[name].at[codes[name]].get(**IN_BOUNDS) for name in codes}
        return codes, *_with_gradient(shared, rows, data)

    def step(turn: Array, sums: Sums) -> Sums:
        index = share.part + turn * share.parts
        codes, (value, notes), (by_shared, by_rows) = evaluate(index)
        by_tables = {
            name: total.at[codes[name]].add(by_rows[name], **IN_BOUNDS)
            for name, total in sums.table_gradient.items()
        }
        return Sums(
            sums.values.at[index].set(value),
            jax.tree.map(jnp.add, sums.shared_gradient, by_shared),
            by_tables,
            jax.tree.map(lambda every, one: every.at[index].set(one), sums.notes, notes),
        )

    # The jit lets the trace that finds the notes' shapes serve the loop too.
    _with_gradient = jax.jit(jax.value_and_grad(block, (0, 1), has_aux=True))
    length = len(jax.tree.leaves(blocks.data)[0])
    values, notes = jax.tree.map(
        lambda one: jnp.zeros((length, *one.shape), one.dtype), jax.eval_shape(evaluate, 0)[1]
    )
    by_shared, by_tables = jax.tree.map(jnp.zeros_like, (shared, tables))
    start = Sums(values, by_shared, by_tables, notes)
    return jax.lax.fori_loop(0, -((share.part - blocks.count) // share.parts), step, start)


def _sum_across(
    devices: Devices, block: Callable, shared: Arrays, tables: Arrays, blocks: Blocks, share: Share
) -> Sums:
    """Let each device sum its own blocks, and give all of them the whole result."""

    def gathered(array: Array) -> Array:
        return jax.lax.all_gather(array, AXIS, axis=1).reshape(-1, *array.shape[1:])

    def on_device(dealt: tuple, count: Array, shared: Arrays, tables: Arrays, share: Share) -> Sums:
        device = jax.lax.axis_index(AXIS)
        count = -((device - count) // devices.mesh.size)
        own = Blocks(count, *jax.tree.map(lambda array: array[:, 0], dealt))
        # Devices start from different blocks, so that the parts stay equal when each has few.
        turn = Share((share.part + device) % share.parts, share.parts)
        sums = sum_blocks(block, shared, tables, own, turn)
        values = jnp.where(jnp.arange(devices.mesh.size) == device, sums.values[:, None], 0)
        # One message is much faster than one for each array.
        flat, restore = ravel_pytree((values.ravel(), sums.shared_gradient, sums.table_gradient))
        values, by_shared, by_tables = restore(jax.lax.psum(flat, AXIS))
        return Sums(values, by_shared, by_tables, jax.tree.map(gathered, sums.notes))

    whole = PartitionSpec()
    summed = jax.shard_map(
        on_device,
        mesh=devices.mesh,
        in_specs=(DEALT, whole, whole, whole, whole),
        out_specs=whole,
        check_vma=False,  # or each block's gradient would be summed across devices in the loop
    )
    return summed((blocks.codes, blocks.data), blocks.count, shared, tables, share)
