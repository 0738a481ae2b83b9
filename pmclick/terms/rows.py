"""A log's rows as inputs read them: labels as hashes, and the columns that follow from a page."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from pmclick.logs import ClickLog, LogError, canonical_labels
from pmclick.logs.collapse import Reads, codes, group, impressions, mix
from pmclick.logs.errors import MAX_POSITION
from pmclick.logs.labels import few_and_plain
from pmclick.logs.table import Column

MISSING = np.uint64(0)
# Two clicks above are told apart from one, and three or more from two.
MOST_CLICKS_COUNTED = 3


def hash_labels(values: pd.Series | np.ndarray) -> np.ndarray:
    """Hash labels so that they match between logs exactly when their canonical text does."""
    hashes, place = _hashed(values)
    return hashes[place]


def _hashed(values: pd.Series | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    array = getattr(values, "array", values)
    like_positions = isinstance(array, np.ndarray) and array.dtype == np.int32 and array.size
    if like_positions and 0 <= array.min() <= array.max() <= MAX_POSITION:
        return _position_hashes(), array
    if isinstance(array, pd.Categorical) and len(array.categories) <= len(array):
        codes, labels = array.codes, array.categories
    else:
        codes, labels = pd.factorize(array)
    labels = np.asarray(labels)
    # For the few integers of one page, building an index would cost more than all the rest.
    if labels.dtype.kind in "iu" and len(labels) < 1000:
        text = labels.astype(str).astype(object)
    elif few_and_plain(labels):
        text = labels.astype(object)
    else:
        text = canonical_labels(pd.Index(labels)).to_numpy(object)
    return np.append(pd.util.hash_array(text, categorize=False), MISSING), codes


@cache
def _position_hashes() -> np.ndarray:
    return hash_labels(np.arange(MAX_POSITION + 1))


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of a collapsed log, whose lists, if it has any, are already in order.

    Attributes:
        at: The rows meant, in any shape. They may repeat.
        history: For each of them, the row of the last click above (-1 for none) and the number of
            clicks above. None reads these from the log's own clicks.
        totals: The impressions and clicks of all the rows that each one stands for.
        is_whole: Whether `at` is every row in order, so that a column needs no copy.
    """

    log: ClickLog
    at: np.ndarray
    history: tuple[np.ndarray, np.ndarray] | None = None
    totals: tuple[np.ndarray, np.ndarray] | None = None
    is_whole: bool = False
    _memory: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, log: ClickLog) -> "Rows":
        return cls(log, np.arange(len(log)), is_whole=True)

    def select(self, at: np.ndarray) -> "Rows":
        return replace(self, at=at, history=None, totals=None, is_whole=False)

    def _own(self, values: np.ndarray) -> np.ndarray:
        return values if self.is_whole else values[self.at]

    def column(self, name: str) -> np.ndarray:
        """Return the values of a column of the log, or of one in `DERIVED`."""
        if name not in DERIVED:
            stored = self._stored(name)
            if isinstance(stored, np.ndarray):
                return self._own(stored)
            values = stored.take(self.at.ravel())
            return np.asarray(values).reshape(self.at.shape)
        if name not in self._derived:
            self._derived[name] = DERIVED[name].compute(self)
        return self._derived[name]

    @cached_property
    def _derived(self) -> dict[Hashable, np.ndarray]:
        return {}

    def _stored(self, name: str) -> Column:
        return self.remember(("column", name), lambda: self.log.table[name])

    def codes(self, name: str) -> np.ndarray:
        """Return numbers that are equal where a column's values are."""
        return self.column(name) if name in DERIVED else self._own(codes(self._stored(name)))

    def hashes(self, name: str) -> np.ndarray:
        if name in DERIVED:
            values = self.column(name)
            return values if values.dtype == np.uint64 else mix(values)
        hashes, place = self.remember(("hashes", name), lambda: _hashed(self._stored(name)))
        return hashes[self._own(place)]

    def joint_hashes(self, names: tuple[str, ...]) -> np.ndarray:
        """Hash several columns together. A row that lacks a label in any of them has none."""
        if names not in self._derived:
            parts = [self.hashes(name) for name in names]
            joint = mix(np.zeros(self.at.shape, np.uint8), *parts)
            for part in parts:
                if not part.all():
                    joint = np.where(part == MISSING, MISSING, joint)
            self._derived[names] = joint
        return self._derived[names]

    def remember[T](self, name: Hashable, compute: Callable[[], T]) -> T:
        """Work something out for the whole log, once for all selections of its rows."""
        if name not in self._memory:
            self._memory[name] = compute()
        return self._memory[name]

    @property
    def whole(self) -> "Rows":
        return replace(self.select(np.arange(len(self.log))), is_whole=True)

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as floats, with NaN where it is missing."""
        if name in DERIVED:
            return self.column(name).astype(float)
        column = self._stored(name)
        if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
            return self._own(column).astype(float)
        if column.dtype.kind == "M" and name not in ("time", "click_time"):
            raise LogError(f"Column {name!r} must hold numbers, and it has times.")
        try:
            return pd.Series(column).to_numpy(float, na_value=np.nan)[self.at]
        except (TypeError, ValueError) as error:
            raise LogError(f"Column {name!r} must hold numbers, as in training: {error}.") from None

    @property
    def impressions(self) -> np.ndarray:
        return self.totals[0] if self.totals else self._own(impressions(self.log.frame))

    @property
    def clicks(self) -> np.ndarray:
        return self.totals[1] if self.totals else self.numbers("click")

    def merged(self, columns: Iterable[str], *, totals: bool) -> tuple["Rows", np.ndarray]:
        """Return one row for all that agree in `columns`, and each row's place among these."""
        place, example = group(map(self.codes, columns), len(self.at))
        merged = self.select(self.at[example])
        # Another input's thread may be adding a column.
        derived = self._derived.copy()
        merged._derived.update({name: values[example] for name, values in derived.items()})
        if totals:
            sums = np.bincount(place, self.impressions), np.bincount(place, self.clicks)
            merged = replace(merged, totals=sums)
        return merged, place

    def slots(self, lists: np.ndarray, depth: int) -> tuple["Rows", np.ndarray]:
        """Lay these lists out as (lists, depth), and say which slots hold a row of their own."""
        at, shown = slots_of(self.log.lists.starts, lists, depth)
        return self.select(at), shown

    def every_history(self, counts: int) -> "Rows":
        """Add two axes to slots: the last click above, and the number of clicks above less one."""
        last = np.c_[np.full(len(self.at), -1), self.at[:, :-1]][:, None, :, None]
        count = (last[:1] >= 0) * np.arange(1, counts + 1)
        return replace(self, at=self.at[..., None, None], history=(last, count), is_whole=False)

    def first_slots(self) -> "Rows":
        """Keep every history, of only the first slot of each list."""
        return replace(self, at=self.at[:, :1])

    @property
    def list_of_row(self) -> np.ndarray:
        """The list that each row of the whole log is on."""
        starts = self.log.lists.starts
        return self.remember("list", lambda: np.repeat(np.arange(len(starts) - 1), np.diff(starts)))

    @cached_property
    def above(self) -> tuple[np.ndarray, np.ndarray]:
        """The row of the last click above, or -1, and the number of clicks above."""
        if self.history is not None:
            return self.history
        last, count = self.remember("above", self._clicks_above)
        return self._own(last), self._own(count)

    def _clicks_above(self) -> tuple[np.ndarray, np.ndarray]:
        clicked = self._stored("click") > 0
        total, starts = np.cumsum(clicked, dtype=np.int32) - clicked, self.log.lists.starts
        count = total - np.repeat(total[starts[:-1]], np.diff(starts))
        return np.r_[-1, np.flatnonzero(clicked)].astype(np.int32)[total * (count > 0)], count


def slots_of(starts: np.ndarray, lists: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each slot's row, on a new last axis, and which slots are not padding."""
    at, ends = starts[lists, None] + np.arange(depth), starts[lists + 1, None]
    return np.minimum(at, ends - 1), at < ends


def _list(rows: Rows) -> np.ndarray:
    def hash_lists() -> np.ndarray:
        slots = mix(rows.whole.hashes("item"), rows.whole.hashes("position"))
        return np.add.reduceat(slots, rows.log.lists.starts[:-1])

    return rows.remember("lists", hash_lists)[rows.list_of_row[rows.at]]


def _last_click(rows: Rows) -> np.ndarray:
    last = rows.above[0]
    return rows.select(last).column("position") * (last >= 0)


def _distance(rows: Rows) -> np.ndarray:
    # Histories are laid out on a square, whose impossible half must stay finite.
    return np.maximum(rows.column("position") - rows.column("@last_click"), 1)


def _last_item(rows: Rows) -> np.ndarray:
    last = rows.above[0]
    return np.where(last < 0, MISSING, rows.select(last).hashes("item"))


@dataclass(frozen=True)
class Derived:
    """A column that follows from the rest of the page."""

    reads: Reads
    compute: Callable[[Rows], np.ndarray]


DERIVED = {
    "@list": Derived(Reads.LIST, _list),
    "@page": Derived(Reads.LIST, lambda rows: codes(rows.log.table["page"])[rows.at]),
    "@last_click": Derived(Reads.CLICKS, _last_click),
    "@last_item": Derived(Reads.CLICKS, _last_item),
    "@distance": Derived(Reads.CLICKS, _distance),
    "@clicked_above": Derived(Reads.CLICKS, lambda rows: rows.above[0] >= 0),
    "@clicks_above": Derived(
        Reads.CLICKS, lambda rows: np.minimum(rows.above[1], MOST_CLICKS_COUNTED)
    ),
}
