"""Ids as categories, and their identity from one log to the next."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmclick.logs.errors import refuse
from pmclick.logs.frames import without_bytes
from pmclick.threads import ROWS_IN_PIECE

_LOST_DIGITS = (
    "this id was stored as a floating-point number, which loses its last digits. "
    "Export the ids as text or as integers."
)
_PLAIN = re.compile(r"(?! )[ -*,-~]+(?<! )(?<!\.0)")
_FEW_LABELS = 500


def few_and_plain(labels: Any) -> bool:
    """Say whether some ids are text that needs no cleaning, which for few is quick to see."""
    return len(labels) < _FEW_LABELS and all(
        type(label) is str and _PLAIN.fullmatch(label) for label in labels.tolist()
    )


def canonical_labels(index: pd.Index) -> pd.Index:
    """Return the text by which ids match between logs: 7, 7.0, "7" and "7.0" all give "7"."""
    if isinstance(index, pd.CategoricalIndex):
        return canonical_labels(index.categories).take(index.codes, fill_value=np.nan)
    if index.dtype.kind == "f" and (abs(index) < 2**63).all() and (index % 1 == 0).all():
        index = index.astype("int64")
    if index.dtype.kind in "iu":
        return pd.Index(pa.array(index).cast(pa.large_string()), dtype="str")
    text = without_bytes(index).astype("str").str.strip()
    if not text.str.isascii().all():
        # macOS stores an accent apart from its letter, and web pages use no-break spaces.
        text = text.str.normalize("NFC").str.replace("\u00a0", " ")
    if text.str.endswith(".0").any():
        return text.str.replace(r"^(-?(?:0|[1-9][0-9]*))\.0$", r"\1", regex=True)
    return text


def as_labels(values: pd.Series) -> pd.Categorical:
    """Encode ids in order of first appearance. Empty text counts as missing."""
    try:
        codes, labels = factorize(values)
    except (TypeError, pa.ArrowNotImplementedError):
        refuse(
            ~values.map(pd.api.types.is_scalar),
            values,
            "an id is one value. For lists of items, use read_log(frame).",
        )
        raise
    if labels.dtype.kind == "f":
        exact = 2.0 ** (24 if labels.dtype.itemsize == 4 else 53)
        refuse(np.append(abs(labels) >= exact, False)[codes], values, _LOST_DIGITS)
    elif labels.dtype.kind not in "iu" and not few_and_plain(labels):
        names = canonical_labels(labels)
        rounded = names.str.fullmatch(r"\d([.,]\d+)?[eE]\+\d\d")
        if rounded.any() and (rounded | names.str.fullmatch(r"\d*")).all():
            refuse(np.append(rounded, False)[codes], values, _LOST_DIGITS)
        if not names.equals(labels) or (names == "").any():
            merged = names.where(names != "").factorize()[0]
            distinct, first = np.unique(merged, return_index=True)
            codes, labels = np.append(merged, -1)[codes], labels[first[distinct >= 0]]
    return pd.Categorical.from_codes(codes, labels, validate=False)


def factorize(values: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Return codes, with -1 for a missing value, and the distinct values that they point to."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, used = values.factorize()
        return codes, values.cat.categories[used.codes]
    # Pages and queries come in runs, and hashing one value a run is several times faster.
    if len(values) > 1000 and np.count_nonzero(np.diff(values.iloc[:1000].factorize()[0])) < 300:
        changes = _changes(values)
        if changes is not None:
            heads = np.flatnonzero(np.append(True, changes))
            codes, labels = _numbered(values.iloc[heads])
            codes = codes.astype(np.min_scalar_type(-len(labels) - 1))
            return np.repeat(codes, np.diff(heads, append=len(values))), labels
    return _numbered(values)


def _numbered(values: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Factorize. Integers that lie close together are looked up in a table, and not hashed."""
    if values.dtype not in (np.int32, np.int64):
        return values.factorize()
    array = values.to_numpy()
    if len(array) < ROWS_IN_PIECE or int(array.max()) - (low := int(array.min())) > 2 * len(array):
        codes, distinct = pd.factorize(array)
        return codes, pd.Index(distinct, copy=False)
    if (array[1:] > array[:-1]).all():
        return np.arange(len(array)), pd.Index(array, copy=True)
    table, codes = np.full(int(array.max()) - low + 1, -1, np.int32), np.empty(len(array), np.int32)
    labels, count = [], 0
    for start in range(0, len(array), ROWS_IN_PIECE):
        piece = array[start : start + ROWS_IN_PIECE].astype(np.int64) - low
        found = table[piece]
        new = np.flatnonzero(found < 0)
        place, distinct = pd.factorize(piece[new])
        found[new] = table[piece[new]] = count + place
        codes[start : start + ROWS_IN_PIECE], count = found, count + len(distinct)
        labels.append(distinct + low)
    return codes, pd.Index(np.concatenate(labels, dtype=array.dtype))


def _changes(values: pd.Series) -> np.ndarray | None:
    """Mark the values that differ from the one before, for the types where that is cheap."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iuf":
        array = values.to_numpy()
        return array[1:] != array[:-1]
    if isinstance(values.dtype, pd.StringDtype):
        text = pa.array(values)
        return np.asarray(pc.not_equal(text[1:], text[:-1]).fill_null(True))
    return None


def constant_label(label: str, rows: int) -> pd.Categorical:
    """Give every row the same label."""
    return pd.Categorical.from_codes(np.zeros(rows, np.int8), [label])


def without_unused(values: pd.Series) -> pd.Categorical:
    """Drop the categories that no row has, in linear time: pandas' own method sorts."""
    codes, labels = values.array.codes, values.cat.categories
    used = np.zeros(len(labels) + 1, bool)
    used[codes] = True
    renumbered = np.append(np.cumsum(used[:-1], dtype=np.int32) - 1, np.int32(-1))
    return pd.Categorical.from_codes(renumbered[codes], labels[used[:-1]], validate=False)
