"""The density of a model whose likelihood factors by pair, with relevance integrated out."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from pmclick.logs.collapse import group, mix, ranges
from pmclick.program import story
from pmclick.program.blocks import SHORT_LOG_BLOCKS, SNUG, Arrays, Blocks, block_count, deal
from pmclick.program.density import FLOAT32_IMPRESSIONS, Data, Density, Stage, first_stage, scope
from pmclick.program.design import only
from pmclick.program.layout import Layout, earliest, size_class
from pmclick.program.quadrature import Counts, integrate
from pmclick.program.spec import RELEVANCE, Spec
from pmclick.program.thinning import integrate_sampled
from pmclick.terms.inputs import identity, take

# For each width of a lane. A block then fits in cache, with little padding.
_LANES_IN_BLOCK = {1: 1960, 2: 1960, 4: 980, 8: 490}
_SHORT_LOG_WIDTH = 4
# The error of one integral counts once for each pair that it stands for.
_FLOAT32_COPIES = 3000
# Shifted cells make up for their rounding, and an ascent with noise needs no exact sum of a block.
_FLOAT32_SHIFTED = 1e7


class CellBlock(NamedTuple):
    copies: Any  # how many pairs each one stands for
    pair_numbers: Any
    row_numbers: Any
    counts: Counts


def _stage(layout: Layout, point: Array, noise: Any, data: Data) -> tuple[Stage, None]:
    parameters, log_prior = first_stage(layout, point, data)
    return Stage(log_prior, *parameters), None


def _block(spec: Spec, shared: Arrays, rows: Arrays, block: CellBlock) -> tuple[Array, Any]:
    tables = story.sites(spec)
    pairs = scope(shared, block.pair_numbers, rows, tables.pairs, "pair ")
    a, b, _ = jnp.broadcast_arrays(
        *story.beta_priors(spec, pairs, shared["@top"])[RELEVANCE], block.copies
    )
    context = story.context(
        spec, scope(shared, block.row_numbers, rows, tables.rows), rows["@curve"]
    )
    rule = partial(integrate_sampled, k=spec.thinning) if spec.thinning > 1 else integrate
    result = rule(a.astype(block.copies.dtype), b.astype(block.copies.dtype), block.counts, context)
    return (block.copies * result.log_likelihood).sum(), result[1:]


class CellDensity(Density):
    """Pairs with the same prior and the same counts in the same cells are integrated once."""

    stage, block = _stage, _block

    def arrange(self) -> tuple[Data, int, bool]:
        design, tables = self.design, story.sites(self.spec)
        row_values = only(design.values, self.spec.row_inputs)
        context, examples = design.contexts
        place, cell = group([design.pair, context], len(context))
        shown, clicks = (
            np.bincount(place, n) for n in (design.cells.impressions, design.cells.clicks)
        )
        order = np.argsort(design.pair[cell], kind="stable")
        cell, shown, clicks = cell[order], shown[order], clicks[order]
        sizes = np.bincount(design.pair[cell])
        starts = np.cumsum(sizes) - sizes

        counted = mix(context[cell], shown.view(np.uint64), clicks.view(np.uint64))
        signature = [np.add.reduceat(counted, starts), *identity(design.pair_values)]
        kind, pair = group(signature, len(sizes))
        width, least = self._shape(sizes[pair])
        lanes = -(-sizes // width)
        total = lanes[pair].sum()
        count = max(1, min(block_count(total, _LANES_IN_BLOCK[width]), total // lanes.max()))
        load = np.bincount(kind, design.pairs["impressions"])
        # The load's power of two breaks ties, or one block would get all of a common query.
        bulk = lanes[pair] + np.frexp(load)[1].clip(0, 63) / 64
        hands = deal(bulk, design.queries[pair], count, least)
        real, pair = hands >= 0, pair[hands]
        # Where each pair, or the one that stands for it, lies among all the blocks' pairs.
        self._turn = np.flatnonzero(real)[np.argsort(hands[real])][kind]

        lengths = lanes[pair] * real
        taken = lengths.sum(axis=1, keepdims=True)
        filled = np.arange(size_class(int(taken.max()), least[1])) < taken
        first, end = np.zeros((2, *filled.shape), int)
        owner = np.full(filled.shape, hands.shape[1] - 1, np.int32)
        pair_of_lane = np.repeat(pair.ravel(), lengths.ravel())
        first[filled] = starts[pair_of_lane] + width * ranges(0 * pair.ravel(), lengths.ravel())
        end[filled] = (starts + sizes)[pair_of_lane]
        owner[filled] = np.repeat(np.indices(hands.shape)[1].ravel(), lengths.ravel())
        chosen = first[:, None] + np.arange(width)[:, None]
        filled, chosen = chosen < end[:, None], chosen.clip(max=len(cell) - 1)
        counts = Counts(owner, clicks[chosen] * filled, (shown - clicks).clip(0)[chosen] * filled)

        pairs = self.coder(design.pair_values, tables.pairs, self._turn).take(pair)
        turn = earliest(context, self._turn[design.pair], len(examples)) if self.local else None
        rows = self.coder(take(row_values, examples), tables.rows, turn).take(context[cell][chosen])
        codes = rows.codes | {f"pair {name}": codes for name, codes in pairs.codes.items()}
        codes["@curve"] = design.slot[cell].astype(np.int32)[chosen]
        copies = np.bincount(kind)[hands] * real.astype(float)
        blocks = Blocks(
            np.int32(count), codes, CellBlock(copies, pairs.numbers, rows.numbers, counts)
        )
        heaviest = (load[hands] * real).sum(axis=1).max()
        most = _FLOAT32_SHIFTED if self.local and self.spec.shifts.terms else FLOAT32_IMPRESSIONS
        wide = bool(heaviest > most or copies.max() > _FLOAT32_COPIES)
        return Data(self.grid, self.coder.bags, (blocks,)), int(count), wide

    def _shape(self, sizes: np.ndarray) -> tuple[int, tuple[int, int]]:
        """Return the cells to a lane, and the fewest blocks and lanes."""
        lanes = {width: (-(-sizes // width)).sum() for width in _LANES_IN_BLOCK}
        width = _SHORT_LOG_WIDTH
        if self.roomy and lanes[width] <= SHORT_LOG_BLOCKS * _LANES_IN_BLOCK[width]:
            return width, (SHORT_LOG_BLOCKS, size_class(_LANES_IN_BLOCK[width]))
        # A lane costs about as much as two more cells.
        return min(lanes, key=lambda width: lanes[width] * (width + 2)), SNUG

    def moments(self, point: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return log(α/β) and α + β of the Beta that matches each pair's posterior at a point."""
        return tuple(np.ravel(note)[self._turn] for note in self.run(point, np.zeros(0)).notes[1])
