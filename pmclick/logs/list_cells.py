"""Cells that hold lists, whether as lists or as text."""

__lazy_modules__ = ["ast", "json"]

import ast
import json
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmclick.logs.errors import refuse
from pmclick.logs.frames import NOT_ONE_TYPE, as_text, first_value, is_list_type

# A tuple has a comma, which tells it from a label such as (not set).
_BRACKETED = r"(?s)\[.*\]|\{[^:]*\}|\((?:.*,.*)?\)"
# How NumPy's scalars print inside a Python list: np.int64(5), np.str_('a'), np.True_.
_NUMPY_SCALAR = r"""\bnp\.(?:\w+\(('[^']*'|"[^"]*"|[^()]*)\)|(True|False)_)"""
_ELEMENT = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,\s][^,]*""")


def holds_lists(values: pd.Series) -> bool:
    """Say whether a column has real lists."""
    if isinstance(values.dtype, pd.ArrowDtype):
        return is_list_type(values.dtype.pyarrow_dtype)
    return isinstance(first_value(values), list | tuple | np.ndarray)


def writes_lists(values: pd.Series) -> bool:
    """Say whether a column has text in brackets, as a list saved to CSV is."""
    if values.dtype.kind != "O":
        return False
    text = values.dropna().head(100)
    return (
        len(text) > 0
        and pd.api.types.is_string_dtype(text)
        and bool(text.str.fullmatch(_BRACKETED).all())
    )


def find_separator(values: pd.Series) -> str:
    """Return what separates the elements of lists that are written without quotes."""
    marks = [mark for mark in "|;," if values.str.contains(mark, regex=False).any()] or [" "]
    if len(marks) > 1:
        refuse(
            values.str.contains(marks[1], regex=False),
            values,
            f"its lists could be separated by {marks[0]!r} or {marks[1]!r}. Pass list_separator=.",
        )
    return marks[0]


def separator_around(items: pa.Array, clicks: pd.Series) -> str | None:
    """Choose a separator for `clicks` that leaves whole a clicked item such as `red shoes`."""
    if holds_lists(clicks) or not pd.api.types.is_string_dtype(clicks.dropna()):
        return None
    cells = clicks.dropna().drop_duplicates().astype("str").str.strip("[]{}")
    cells, names = cells[cells.str.contains("[|;, ]")], items.flatten()
    if cells.empty:
        return None
    fields = names.flatten() if pa.types.is_struct(names.type) else [names]
    texts = [f for f in fields if f.type in (pa.string(), pa.large_string())]
    is_item = np.any([pc.is_in(pa.array(cells), pc.unique(text)) for text in texts], axis=0)
    if not is_item.any():
        return None
    inside, between = "".join(cells[is_item]), "".join(cells[~is_item])
    # With no mark left, each cell is one item, and a line break splits none of them.
    return next((mark for mark in "|;," if mark in between and mark not in inside), "\n")


def as_lists(values: pd.Series, separator: str | None = None) -> pa.Array:
    """Return an Arrow list for each row. A single value is a list of one."""
    if holds_lists(values):
        lists = pa.array(values) if values.dtype != object else _from_python(list(values))
    elif not pd.api.types.is_string_dtype(values.dropna()):
        present = values.notna().to_numpy()
        lists = pa.LargeListArray.from_arrays(np.r_[0, present.cumsum()], pa.array(values[present]))
    elif not writes_lists(values):
        lists = _split(values.astype("str"), separator)
    else:
        text = values.astype("str")
        refuse(text.notna() & ~text.str.fullmatch(_BRACKETED), values, "that is not a whole list.")
        if text.str.contains("np.", regex=False).any():
            text = text.str.replace(_NUMPY_SCALAR, r"\1\2", regex=True)
        inner = text.str.slice(1, -1).str.removesuffix(",")
        if inner.str.contains("[\"']").any():
            codes, distinct = text.factorize()
            lists = _from_python([_elements(cell) for cell in distinct])
            lists = lists.take(pa.array(codes, mask=codes < 0))
        else:
            lists = _split(inner, "," if inner.str.contains(",").any() else separator)
    return lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists


def lengths(lists: pa.Array) -> np.ndarray:
    """Count each row's elements. A missing list has none."""
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _split(text: pd.Series, separator: str | None) -> pa.Array:
    text = text.str.strip()
    refuse(
        text.str.startswith("c("),
        text,
        "that is a list as R prints it. Join its elements with | before saving.",
    )
    cells = pa.array(text.where(text != ""))
    separator = separator or find_separator(text)
    if separator == " ":
        return pc.ascii_split_whitespace(cells)
    if text.str.contains(" ", regex=False).any():
        return pc.split_pattern_regex(cells, rf"\s*{re.escape(separator)}\s*")
    return pc.split_pattern(cells, separator)


def _elements(cell: str) -> list[Any]:
    """Parse a list as JSON, Python, NumPy or PostgreSQL writes it."""
    try:
        return json.loads(cell)
    except ValueError:
        return [_unquoted(element) for element in _ELEMENT.findall(cell[1:-1])]


def _unquoted(element: str) -> str | None:
    try:
        return ast.literal_eval(element) if element[0] in "\"'" or element == "None" else element
    except (SyntaxError, ValueError):
        return element


def _from_python(cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells, from_pandas=True)
    except NOT_ONE_TYPE:
        lists = [([] if pd.isna(c) else [c]) if pd.api.types.is_scalar(c) else c for c in cells]
    objects = all(isinstance(element, dict) for cell in lists for element in cell)
    text = (lambda element: {k: as_text(v) for k, v in element.items()}) if objects else as_text
    return pa.array([list(map(text, cell)) for cell in lists])
