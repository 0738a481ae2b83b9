"""Counting what became of each slot of a list, over all the patterns of clicks that it had."""

from typing import NamedTuple

import numpy as np

from pmclick.browsing.base import Tally
from pmclick.logs.collapse import group, mix, ranges
from pmclick.program.design import Design

# On a deeper list, the probability of no click could round to zero in float32.
_DEEPEST_MERGED = 50


class Tallied(NamedTuple):
    """Lists that lie end to end. List i has the rows from `starts[i]` to `starts[i + 1]`."""

    starts: np.ndarray
    cell: np.ndarray
    tally: Tally
    merged: bool  # whether a list stands for all its showings, or only for one pattern of clicks


def tallied(design: Design, *, merge: bool) -> Tallied:
    """Tally the lists. They can merge only if each showing gives all its slots one weight."""
    rows, starts, cell = design.rows, design.rows.log.lists.starts, design.cell
    sizes, weight, clicked = np.diff(starts), rows.impressions * (cell >= 0), rows.clicks > 0
    merge = merge and sizes.max() <= _DEEPEST_MERGED
    merge = merge and np.array_equal(weight, np.repeat(weight[starts[:-1]], sizes))
    so_far = np.cumsum(clicked, dtype=np.int32)
    above_a_click = so_far < np.repeat(so_far[starts[1:] - 1], sizes)
    place = rows.at
    if merge:
        slots = mix(cell, ranges(0 * sizes, sizes))
        kind, example = group([np.add.reduceat(slots, starts[:-1])], len(sizes))
        cell = cell[ranges(starts[example], sizes[example])]
        starts = np.r_[0, np.cumsum(sizes[example])]
        place = ranges(starts[kind], sizes)
    fate = clicked + 2 * above_a_click.view(np.int8)
    counts = np.bincount(4 * place + fate, weight, 4 * len(cell)).reshape(-1, 4)
    return Tallied(starts, cell, Tally(*counts.T), merge)
