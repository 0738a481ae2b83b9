"""A collapsed log, encoded for one model: its cells, its pairs and its examination grid."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pmclick.logs import ClickLog, LogError
from pmclick.logs.collapse import codes, group, inverted
from pmclick.program.spec import Spec
from pmclick.terms.inputs import Input, Values, find, identity, take
from pmclick.terms.rows import Rows
from pmclick.threads import for_rows

type Encoded = dict[str, Values]
type States = dict[str, pd.DataFrame]


def encode(sources: Iterable[Input], rows: Rows, states: States) -> Encoded:
    def encoded(source: Input) -> Values:
        values = source.encode(rows, states[source.name])
        return values if source.labelled else np.asarray(values, float)

    return _each(encoded, sources, rows)


def _each[T](function: Callable[[Input], T], sources: Iterable[Input], rows: Rows) -> dict[str, T]:
    named = {source.name: source for source in sources}
    return dict(zip(named, for_rows(function, named.values(), rows.at.size), strict=True))


def only(values: Encoded, sources: Iterable[Input]) -> Encoded:
    return {source.name: values[source.name] for source in sources}


@dataclass(frozen=True)
class Design:
    """The training data. A cell is all the rows that the model cannot tell apart.

    Attributes:
        rows: The collapsed log's rows, and `cell` each one's cell, or -1 if it is only context.
        cells: One row for each cell, with the totals. `values`, `pair` and `slot` run over these.
        pairs: The labels, hash, impressions and clicks of each pair, sorted by hash.
        grid: The labels of each distinct input of the examination curve. `slot` indexes it.
    """

    spec: Spec
    states: States
    rows: Rows
    cell: np.ndarray
    cells: Rows
    values: Encoded
    pair: np.ndarray
    pairs: pd.DataFrame
    pair_values: Encoded
    slot: np.ndarray
    grid: pd.DataFrame
    grid_values: Encoded

    @classmethod
    def of(cls, spec: Spec, counts: ClickLog) -> "Design":
        rows = Rows.of(counts)
        used = rows.impressions > 0
        if spec.ads_only:
            used &= rows.column("block") == "ad"
        if not used.any():
            raise LogError(f"The log has no {'ad ' * spec.ads_only}impressions to fit.")
        if used.all():
            cells, cell = rows.merged(spec.named, totals=True)
        else:
            cell = np.full(len(used), -1)
            cells, cell[used] = rows.select(np.flatnonzero(used)).merged(spec.named, totals=True)
        states = _each(lambda source: source.learn(cells), spec.inputs, cells)
        values = encode(spec.inputs, cells, states)

        hashes: Any = values[spec.pair.name]
        pair = find(states[spec.pair.name]["hash"].to_numpy(), hashes)
        pairs = states[spec.pair.name].assign(
            impressions=np.bincount(pair, cells.impressions), clicks=np.bincount(pair, cells.clicks)
        )
        pair_values = take(only(values, spec.within.inputs), group([pair], len(pair))[1])
        grid = _grid(spec, cells, only(values, spec.browsing.ratio_inputs))
        return cls(spec, states, rows, cell, cells, values, pair, pairs, pair_values, *grid)

    @cached_property
    def queries(self) -> np.ndarray:
        """For each pair, a number for its query that does not depend on the order of the rows."""
        if "query" not in self.pairs:
            return np.arange(len(self.pairs))
        return pd.factorize(codes(self.pairs["query"]))[0]

    @cached_property
    def contexts(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's number among the distinct values of the row inputs, and a cell with each."""
        rest = (s for s in self.spec.row_inputs if s not in self.spec.browsing.ratio_inputs)
        return group([self.slot, *identity(only(self.values, rest))], len(self.slot))


def _grid(spec: Spec, cells: Rows, values: Encoded) -> tuple[np.ndarray, pd.DataFrame, Encoded]:
    """Return each cell's row of the grid, and the grid's labels and values, top slot first."""
    columns = dict.fromkeys(c for source in spec.browsing.ratio_inputs for c in source.columns)
    # The columns are quicker to group than their hashes, and few groups are left to merge.
    place, some = group(map(cells.codes, columns), len(cells.at))
    slot, example = group(identity(take(values, some)), len(some))
    slot, example = slot[place], some[example]
    chosen = cells.select(cells.at[example])
    grid = pd.DataFrame({c.lstrip("@"): chosen.column(c) for c in columns}, range(len(example)))
    grid["impressions"] = np.bincount(slot, cells.impressions)
    ties = identity(take(values, example))
    order = np.lexsort([*ties, -grid["impressions"], chosen.column("position")])
    return (
        inverted(order)[slot],
        grid.take(order).reset_index(drop=True),
        take(values, example[order]),
    )
