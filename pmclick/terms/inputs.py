"""What a term or a browsing reads from a log, and how that is encoded the same way every time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pmclick.logs import ClickLog
from pmclick.logs.collapse import Reads, group, mix
from pmclick.logs.errors import LogError
from pmclick.logs.fences import number_fences
from pmclick.terms.rows import DERIVED, MISSING, Rows
from pmclick.terms.words import word_sets


class Bags(NamedTuple):
    """For each row, a weighted set of labels."""

    bag: np.ndarray  # for each row, a row of `members`
    without: np.ndarray  # for each row, a label to leave out of its bag, or MISSING
    members: sparse.csr_array
    labels: np.ndarray  # the hash of each column of `members`


type Values = np.ndarray | Bags

# Given a page and a history of clicks.
_SAME_IN_EVERY_SLOT = {"query", "@last_item", "@clicked_above", "@clicks_above"}


@dataclass(frozen=True)
class Input:
    """Something read from the columns of a log: floats, or labels that index a table of effects.

    `learn` sees the training rows and returns all that `encode` will need, as a frame. For labels,
    that frame has a row and a `hash` for each level, and `encode` returns hashes.
    """

    columns: tuple[str, ...]
    labelled: ClassVar[bool] = False
    # The shape of one row's floats.
    shape: ClassVar[tuple[int, ...]] = ()

    def __post_init__(self) -> None:
        if isinstance(self.columns, str):
            object.__setattr__(self, "columns", (self.columns,))

    @cached_property
    def name(self) -> str:
        return repr(self)

    @property
    def reads(self) -> Reads:
        return max((DERIVED[c].reads for c in self.columns if c in DERIVED), default=Reads.ROW)

    def constant_within(self, columns: tuple[str, ...]) -> bool:
        """Whether training rows that agree in `columns` get the same value."""
        return set(self.columns) <= set(columns) and self.reads == Reads.ROW

    def prepare(self, log: ClickLog) -> dict[str, np.ndarray]:
        """Return those of `columns` that must be worked out before the log is collapsed."""
        return {}

    def observe(self, log: ClickLog) -> dict[str, np.ndarray]:
        """Prepare a training log, which may show what a page to be predicted does not."""
        return self.prepare(log)

    def learn(self, rows: Rows) -> pd.DataFrame:
        return pd.DataFrame()

    def encode(self, rows: Rows, state: pd.DataFrame) -> Values:
        raise NotImplementedError


@dataclass(frozen=True)
class Key(Input):
    """One level for each combination of labels. A row with a missing label has no level."""

    labelled = True

    def hashes(self, rows: Rows) -> np.ndarray:
        if len(self.columns) == 1:
            return rows.hashes(self.columns[0])
        return rows.joint_hashes(self.columns)

    def learn(self, rows: Rows) -> pd.DataFrame:
        rows = rows.merged(self.columns, totals=False)[0]
        hashes = self.hashes(rows)
        example = group([hashes], len(hashes))[1]
        example = example[hashes[example] != MISSING]
        # Sorting by hash makes the fit independent of the order of the rows.
        example = example[np.argsort(hashes[example])]
        chosen = rows.select(rows.at[example])
        labels = {column.lstrip("@"): chosen.column(column) for column in self.columns}
        return pd.DataFrame(labels | {"hash": hashes[example]})

    def encode(self, rows: Rows, state: pd.DataFrame) -> Values:
        by_history = rows.history is not None and self.reads == Reads.CLICKS
        if by_history and _SAME_IN_EVERY_SLOT.issuperset(self.columns):
            rows = rows.first_slots()
        return self.hashes(rows)


def key(*columns: str) -> Key:
    """Return the input with one level for each combination of these columns' labels."""
    return Key(columns)


@dataclass(frozen=True)
class Category(Key):
    """A key for which being missing is one more level."""

    def hashes(self, rows: Rows) -> np.ndarray:
        return mix(*(rows.hashes(column) for column in self.columns))


@dataclass(frozen=True)
class Log(Input):
    """The logarithm of a positive column, such as the position."""

    def encode(self, rows: Rows, state: pd.DataFrame) -> Values:
        values = rows.numbers(self.columns[0])
        if not (values > 0).all():
            raise LogError(
                f"Column {self.columns[0]!r} has {values[~(values > 0)][0]:g}, which has no "
                "logarithm. Give every row a positive number."
            )
        return np.log(values)


@dataclass(frozen=True)
class Raw(Input):
    """A numeric column as it is."""

    def encode(self, rows: Rows, state: pd.DataFrame) -> Values:
        return rows.column(self.columns[0]).astype(float)


@dataclass(frozen=True)
class IsAd(Input):
    """1 in the ad block and 0 in the organic one."""

    columns: tuple[str, ...] = ("block",)

    def encode(self, rows: Rows, state: pd.DataFrame) -> Values:
        return (rows.log.frame["block"] == "ad").to_numpy(float)[rows.at]


@dataclass(frozen=True)
class Number(Input):
    """Two floats: the column in training standard deviations, and whether it is missing."""

    shape = (2,)

    def learn(self, rows: Rows) -> pd.DataFrame:
        values = self._finite(rows)
        known = ~np.isnan(values)
        if not known.any():
            raise LogError(f"Feature {self.columns[0]!r} has no values. Leave it out.")
        values, weights = values[known], rows.impressions[known]
        low, high = number_fences(values, weights)
        usual = (low <= values) & (values <= high)
        values, weights = values[usual], weights[usual]
        mean, width = np.average(values, weights=weights), np.ptp(values)
        sd = np.inf  # which silences a feature that varied by rounding at most
        if width > 1e-14 * abs(mean):
            sd = width * np.sqrt(np.average(((values - mean) / width) ** 2, weights=weights))
        return pd.DataFrame({"mean": [mean], "sd": [sd], "low": [low], "high": [high]})

    def encode(self, rows: Rows, state: pd.DataFrame) -> Values:
        values = self._finite(rows)
        if "low" in state:
            low, high = state["low"].iloc[0], state["high"].iloc[0]
            values = np.where((values < low) | (values > high), np.nan, values)
        values = (values - state["mean"].iloc[0]) / state["sd"].iloc[0]
        return np.stack([np.nan_to_num(values), np.isnan(values)], axis=-1)

    def _finite(self, rows: Rows) -> np.ndarray:
        values = rows.numbers(self.columns[0])
        if np.isinf(values).any():
            raise LogError(f"Feature {self.columns[0]!r} has an infinite value. Blank or cap it.")
        return values


@dataclass(frozen=True)
class Numbers(Input):
    """The floats of a `Number` for each column, side by side."""

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (2 * len(self.columns),)

    def learn(self, rows: Rows) -> pd.DataFrame:
        return pd.concat([Number((name,)).learn(rows) for name in self.columns], ignore_index=True)

    def encode(self, rows: Rows, state: pd.DataFrame) -> Values:
        each = enumerate(self.columns)
        return np.concatenate([Number((c,)).encode(rows, state[n : n + 1]) for n, c in each], -1)


@dataclass(frozen=True)
class Bag(Input):
    """A set of labels for each row. Looking it up sums their effects."""

    labelled = True

    def bags(self, rows: Rows) -> Bags:
        raise NotImplementedError

    def learn(self, rows: Rows) -> pd.DataFrame:
        return pd.DataFrame({"hash": np.sort(self.bags(rows).labels)})

    def encode(self, rows: Rows, state: pd.DataFrame) -> Values:
        return self.bags(rows)


@dataclass(frozen=True)
class OtherItems(Bag):
    """The other items on the row's list."""

    columns: tuple[str, ...] = ("item", "@list")

    def bags(self, rows: Rows) -> Bags:
        kind, members, labels = rows.remember(self, lambda: self._lists(rows.whole))
        return Bags(kind[rows.list_of_row[rows.at]], rows.hashes("item"), members, labels)

    def _lists(self, rows: Rows) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
        item, labels = pd.factorize(rows.hashes("item"))
        starts = rows.log.lists.starts
        unordered = np.add.reduceat(mix(labels)[item], starts[:-1])
        kind, example = group([unordered], len(unordered))
        return kind, sparse.csr_array((np.ones(len(item)), item, starts))[example], labels


@dataclass(frozen=True)
class Words(Bag):
    """The words of a text, weighted so that long and short texts have the same prior spread."""

    any_script: bool = field(default=False, repr=False)

    def bags(self, rows: Rows) -> Bags:
        column = rows.log.frame[self.columns[0]]
        text, members, labels = rows.remember(self, lambda: word_sets(column, self.any_script))
        weights = sparse.diags_array(np.maximum(members.sum(axis=1), 1) ** -0.5)
        return Bags(text[rows.at], np.full(rows.at.shape, MISSING), weights @ members, labels)


def each_row(function: Callable[[np.ndarray], np.ndarray], values: Values) -> Values:
    """Apply an indexing or reshaping function to the parts of `values` that run over rows."""
    if isinstance(values, Bags):
        return values._replace(bag=function(values.bag), without=function(values.without))
    return function(values)


def take(values: dict[str, Values], rows: np.ndarray | slice) -> dict[str, Values]:
    """Select rows from every input's values."""
    return {name: each_row(lambda array: array[rows], v) for name, v in values.items()}


def identity(values: dict[str, Values]) -> list[np.ndarray]:
    """Return integer columns that agree exactly where flat rows have the same values."""
    columns: list[np.ndarray] = []
    for value in values.values():
        if isinstance(value, Bags):
            columns += [value.bag, value.without]
        else:
            columns += list(np.ascontiguousarray(value).reshape(len(value), -1).view(np.uint64).T)
    return columns


def find(known: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return the place of each hash among the sorted `known` ones, or -1."""
    if hashes.size > max(len(known) // 8, 500) or not len(known):
        return pd.Index(known).get_indexer(hashes.ravel()).reshape(hashes.shape)
    level = np.searchsorted(known, hashes).clip(max=len(known) - 1)
    return np.where(known[level] == hashes, level, -1)
