"""Collapsing a log to its distinct rows or lists, with summed counts."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from pmclick.logs.clicklog import ClickLog
from pmclick.logs.errors import refuse
from pmclick.logs.pages import Lists
from pmclick.logs.table import Column, Table, column_of
from pmclick.threads import ROWS_IN_PIECE, for_rows, in_pieces, in_threads, threads

# For the rows of one page, a dict is faster than a few NumPy calls for each column.
_FEW_ROWS = 32
_GOLDEN, _LAST_SHIFT = np.array([0x9E3779B97F4A7C15, 31], np.uint64)
_ROUNDS = [
    tuple(np.array(r, np.uint64)) for r in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
]


class Reads(IntEnum):
    """How much of a page a model must see to explain one row."""

    ROW = 0
    LIST = 1
    CLICKS = 2


def mix(*parts: np.ndarray) -> np.ndarray:
    """Hash integer arrays together, element by element, with SplitMix64's finaliser."""
    shape = parts[0].shape
    if parts[0].size > ROWS_IN_PIECE and all(part.shape == shape for part in parts):
        flat = [part.ravel() for part in parts]
        hashes = in_pieces(lambda at: mix(*(part[at] for part in flat)), parts[0].size, np.uint64)
        return hashes.reshape(shape)
    state: Any = np.uint64(0)
    for part in parts:
        state = state + part.astype(np.uint64, copy=False) + _GOLDEN
        for shift, factor in _ROUNDS:
            state ^= state >> shift
            state *= factor
        state ^= state >> _LAST_SHIFT
    return np.asarray(state)


def group(columns: Iterable[np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of `columns`. Return each row's number, and a row with each.

    One column of numbers from 0, with no gaps, keeps them.
    """
    if rows <= _FEW_ROWS:
        return _few_groups(columns, rows)
    digits = _Digits(columns, rows)
    key, count = in_pieces(digits.packed, rows, np.int64), digits.count
    if count > 4 * rows:
        if count << rows.bit_length() < 2**63:
            return _sorted_groups(key)
        key, count = _numbered(key)
    example = np.full(count, -1)
    for start in range(0, rows, ROWS_IN_PIECE):
        piece = key[start : start + ROWS_IN_PIECE]
        example[piece] = np.arange(start, start + len(piece))
    used = example >= 0
    return (
        (key.astype(np.intp, copy=False), example)
        if used.all()
        else ((np.cumsum(used) - 1)[key], example[used])
    )


def _sorted_groups(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # With each row's number in its low bits, a vectorised sort is twice as fast as hashing.
    bits = len(key).bit_length()
    key <<= bits
    key |= np.arange(len(key))
    key.sort()
    row = key & (2**bits - 1)
    key >>= bits
    new, number = np.r_[True, key[1:] != key[:-1]], np.empty(len(key), np.intp)
    number[row] = np.cumsum(new) - 1
    return number, row[new]


def _few_groups(columns: Iterable[np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray]:
    # Floats go by their bytes, since NaN is not equal to itself.
    lists = [(c.view(f"u{c.itemsize}") if c.dtype.kind == "f" else c).tolist() for c in columns]
    keys = list(zip([0] * rows, *lists, strict=True))
    seen = {key: number for number, key in enumerate(sorted(set(keys)))}
    number = np.array([seen[key] for key in keys], np.intp)
    example = np.empty(len(seen), np.intp)
    example[number] = np.arange(rows)
    return number, example


def _numbered(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Number integers in order of first appearance, and count the distinct ones."""
    if len(values) < 2 * ROWS_IN_PIECE:
        numbers, seen = pd.factorize(values)
        return numbers, len(seen)
    parts = np.array_split(values, min(threads(), 4))
    encoded = pa.chunked_array(in_threads(lambda part: pa.array(part).dictionary_encode(), parts))
    whole = encoded.combine_chunks()
    return whole.indices.to_numpy(), len(whole.dictionary)


class _Copies(NamedTuple):
    """A log with one copy of each page, and which copy stands for each page of the whole log."""

    log: ClickLog
    starts: np.ndarray
    kind: np.ndarray
    page_starts: np.ndarray

    def places(self, lists: Lists) -> np.ndarray:
        return lists.scattered(ranges(self.starts[self.kind], np.diff(self.page_starts)))


def _distinct_pages(log: ClickLog, columns: Sequence[str], reads: Reads) -> _Copies:
    table, lists = log.table, log.lists
    starts = lists.starts
    if "block" in table:
        page = table["page"].codes[lists.rows(starts[:-1])]
        starts = starts[np.r_[True, page[1:] != page[:-1], True]]
    values = [codes(table[name]) for name in columns]
    if reads == Reads.CLICKS:
        values.append(table["click"] > 0)
    digits = _Digits(values, len(log))

    def identities(edges: np.ndarray) -> np.ndarray:
        # Rows carry their positions, so a sum of their hashes identifies the page.
        hashes = mix(digits.packed(lists.rows(slice(edges[0], edges[-1]))))
        return np.add.reduceat(hashes, edges[:-1] - edges[0])

    step = max(ROWS_IN_PIECE // 2 * len(starts) // (len(log) + 1), 1)
    pieces = (starts[first : first + step + 1] for first in range(0, len(starts) - 1, step))
    kind, example = group([np.concatenate(list(in_threads(identities, pieces)))], len(starts) - 1)
    sizes = np.diff(starts)[example]
    pages = pd.Categorical.from_codes(
        np.repeat(np.arange(len(example), dtype=np.int32), sizes),
        pd.RangeIndex(len(example)),
        validate=False,
    )
    names = [*columns, "click"] if reads == Reads.CLICKS else columns
    kept = _taken(table, names, lists.rows(ranges(starts[example], sizes)), page=pages)
    return _Copies(kept, np.r_[0, np.cumsum(sizes)], kind, starts)


def _taken(table: Table, names: Sequence[str], rows: Any, **more: Any) -> ClickLog:
    arrays = [table[name] for name in names]
    columns = dict(zip(names, for_rows(lambda a: a[rows], arrays, len(rows)), strict=True)) | more
    return ClickLog.unchecked(Table(columns, pd.RangeIndex(len(rows))))


def distinct(log: ClickLog, columns: Sequence[str], reads: Reads) -> tuple[ClickLog, np.ndarray]:
    """Return one copy of each row or list that differs in `columns`, and each row's place in it.

    Lists come out in order, one to a page unless the log has blocks, which stay on their page.
    """
    if reads > Reads.ROW:
        copies = _distinct_pages(log, columns, reads)
        return copies.log, copies.places(log.lists)
    place, kept = group([codes(log.table[name]) for name in columns], len(log))
    return _taken(log.table, columns, kept), place


def collapse(
    log: ClickLog, columns: Sequence[str], reads: Reads, weight: np.ndarray | None = None
) -> ClickLog:
    """Return the distinct rows or lists, with `click` and `impressions` summed and weighted."""
    frame = log.frame
    if reads == Reads.CLICKS:
        require_single_showings(log)
    if weight is None and "page" in frame and not {"impressions", "conversion"} & set(frame):
        # Pages are fewer than rows, and repeat, so even a model of rows gains by counting them.
        in_order = dict.fromkeys([*columns, *["block"] * ("block" in frame)])
        pages = _counted_pages(log, columns if reads else list(in_order), max(reads, Reads.LIST))
        return pages if reads else collapse(pages, columns, reads)
    kept, place = distinct(log, columns, reads)
    names = ["impressions", "click"] + ["conversion"] * ("conversion" in frame)
    return _with(
        kept, **{name: _summed(place, frame.get(name), weight, len(kept)) for name in names}
    )


def _counted_pages(log: ClickLog, columns: Sequence[str], reads: Reads) -> ClickLog:
    """Collapse pages whose rows were each shown once."""
    kept, starts, kind, page_starts = _distinct_pages(log, columns, reads)
    shown = np.repeat(np.bincount(kind).astype(float), np.diff(starts))
    if reads == Reads.CLICKS:
        return _with(kept, impressions=shown, click=shown * kept.table["click"])
    clicked = np.flatnonzero(log.lists.arranged(log.table["click"] > 0))
    page = np.searchsorted(page_starts, clicked, "right") - 1
    clicks = np.bincount(starts[kind[page]] + clicked - page_starts[page], minlength=len(kept))
    return _with(kept, impressions=shown, click=clicks.astype(float))


def _with(kept: ClickLog, **sums: np.ndarray) -> ClickLog:
    columns = {name: values.array for name, values in kept.frame.items()}
    return ClickLog.unchecked(pd.DataFrame(columns | sums, copy=False))


def _summed(place: np.ndarray, counts: pd.Series | None, weight: Any, size: int) -> np.ndarray:
    """Add up weighted counts by place. None counts each row once."""
    if counts is not None:
        # Most rows have no click.
        some = np.flatnonzero(counts.to_numpy() != 0)
        place, weight = (
            place[some],
            counts.to_numpy()[some] * (1 if weight is None else weight[some]),
        )
    return np.bincount(place, weight, size).astype(float, copy=False)


def impressions(frame: pd.DataFrame) -> np.ndarray:
    """Return the number of showings that each row stands for."""
    if "impressions" in frame:
        return frame["impressions"].to_numpy(float)
    return np.ones(len(frame))


def require_single_showings(log: ClickLog) -> None:
    """Refuse rows that sum over showings with different clicks."""
    frame = log.frame
    if "impressions" in frame:
        refuse(
            (frame["click"] > 0) & (frame["click"] < frame["impressions"]),
            frame["impressions"],
            "this model reads which clicks came together on a page, and an aggregated row does "
            "not say. Give one page for each showing, or use PBM or CMMA.",
        )


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Concatenate `arange(start, start + size)` for each start and size."""
    ends = np.cumsum(sizes)
    result = np.repeat(starts - ends + sizes, sizes)
    result += np.arange(len(result), dtype=np.min_scalar_type(-len(result)))
    return result


def varies_within(values: np.ndarray, groups: np.ndarray) -> bool:
    """Say whether any group has two values. Groups are numbered from 0."""
    one_of_each = np.zeros(int(groups.max()) + 1, values.dtype)
    one_of_each[groups] = values
    return bool((values != one_of_each[groups]).any())


def inverted(order: np.ndarray) -> np.ndarray:
    """Return each number's place in a permutation."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def codes(column: pd.Series | Column) -> np.ndarray:
    """Return numbers that are equal where the column's values are."""
    array = column_of(column) if isinstance(column, pd.Series) else column
    if isinstance(array, pd.Categorical):
        return array.codes
    if isinstance(array, np.ndarray) and array.dtype.kind in "biuf":
        return array
    return pd.factorize(array)[0]


class _Digits:
    """Columns as the digits of one integer, which is below `count`."""

    def __init__(self, columns: Iterable[np.ndarray], rows: int) -> None:
        self.digits: list[tuple[np.ndarray, int, int]] = []
        self.rows, self.count = rows, 1
        for column in columns:
            whole = column.dtype.kind in "bi"
            low, high = (int(column.min()), int(column.max())) if whole else (0, rows)
            if high - low >= rows:
                column = (_numbered if column.dtype.kind == "u" else pd.factorize)(column)[0]
                low, high = int(column.min()), int(column.max())
            # A column that repeats another, as the logged position does, would only widen the key.
            alike = (other for other, *span in self.digits if span == [low, high - low + 1])
            if any(np.array_equal(column, other) for other in alike):
                continue
            if self.count * (high - low + 1) >= 2**62:
                key, self.count = _numbered(in_pieces(self.packed, rows, np.int64))
                self.digits = [(key, 0, self.count)]
            self.digits.append((column, low, high - low + 1))
            self.count *= high - low + 1

    def packed(self, at: np.ndarray | slice) -> np.ndarray:
        key = np.zeros(len(range(self.rows)[at] if isinstance(at, slice) else at), np.int64)
        least = 0
        for column, low, base in self.digits:
            key *= base
            key += column[at]
            least = least * base + low
        # The sum may have wrapped around, and this wraps it back.
        key -= np.uint64(least % 2**64).view(np.int64)
        return key
