"""JSON records as tables."""

__lazy_modules__ = ["json"]

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from pmclick.logs.columns import check_width
from pmclick.logs.errors import MAX_FIELD_LENGTH, LogError, long_field
from pmclick.logs.frames import NOT_ONE_TYPE, as_series, as_text, first_value
from pmclick.logs.reading import Reading
from pmclick.logs.text import read_utf8


def read_records(path: Path, reading: Reading) -> pd.DataFrame:
    """Read JSON Lines, a JSON array, or what pandas and OpenSearch export."""
    lines, records = [], []
    for line, value in _values(read_utf8(path, reading).decode()):
        found = _documents(value)
        if not all(isinstance(record, dict) for record in found):
            raise LogError(f"Line {line} has a value that is not a JSON object. Remove it.")
        lines += [line] * len(found)
        records += found
    reading.likely_marks = "."  # many writers put numbers in quotes
    index = pd.Index(lines, name="line")
    if not index.is_unique:
        index = pd.RangeIndex(1, len(records) + 1, name="row")
    return flattened(_table(records, index))


def flattened(table: pd.DataFrame) -> pd.DataFrame:
    """Spread each column of objects into columns with dotted names."""
    nested = [name for name, values in table.items() if isinstance(first_value(values), dict)]
    parts = [table.drop(columns=nested)]
    for name in nested:
        records = [
            {f"{name}.{key}" if key else name: value for key, value in cell.items()}
            if isinstance(cell, dict)
            else {name: cell}
            for cell in table[name]
        ]
        parts.append(flattened(_table(records, table.index).dropna(axis="columns", how="all")))
    return pd.concat(parts, axis="columns") if nested else table


def _values(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with the line on which it begins."""
    decode, skip = json.JSONDecoder().raw_decode, re.compile(r"\S").search
    line, previous, end = 1, 0, 0
    while found := skip(text, end):
        start = found.start()
        line, previous = line + text.count("\n", previous, start), start
        try:
            value, end = decode(text, start)
        except (ValueError, RecursionError) as error:
            raise LogError(f"The JSON that begins in line {line} is not valid: {error}.") from None
        yield line, value


def _documents(value: Any) -> list[Any]:
    """Unwrap arrays, search responses and hits, and skip the action lines of a bulk file."""
    if isinstance(value, list):
        return [v.get("_source", v) if isinstance(v, dict) else v for v in value]
    if not isinstance(value, dict):
        return [value]
    if isinstance(hits := value.get("hits"), dict) and "hits" in hits:
        return _documents(hits["hits"])
    if len(value) == 1 and isinstance(value.get("index", value.get("create")), dict):
        return []
    if _is_by_column(value):
        rows = next(iter(value.values()))
        return [{name: cells[row] for name, cells in value.items()} for row in rows]
    return [value.get("_source", value)]


def _is_by_column(value: dict[str, Any]) -> bool:
    """Say whether an object is {column: {row number: value}}, as pandas writes by default."""
    rows = next(iter(value.values()), None)
    return (
        isinstance(rows, dict)
        and all(isinstance(cells, dict) and cells.keys() == rows.keys() for cells in value.values())
        and all(row.isdecimal() for row in rows)
    )


def _table(records: list[dict[Any, Any]], index: pd.Index) -> pd.DataFrame:
    names = dict.fromkeys(name for record in records for name in record)
    check_width(len(names))
    columns = {name: _column([record.get(name) for record in records], index) for name in names}
    return pd.DataFrame(columns, pd.RangeIndex(len(index)), copy=False).set_axis(index)


def _column(cells: list[Any], index: pd.Index) -> pd.Series:
    """Give a column one type. pandas would round long ids that have gaps among them."""
    kinds = set(map(type, cells))
    if dict in kinds:
        # A field can be an object in some records and a plain value in others.
        cells = [cell if isinstance(cell, dict) or cell is None else {"": cell} for cell in cells]
    if kinds & {dict, list}:
        return pd.Series(cells, dtype=object)
    try:
        column = pa.array(cells, from_pandas=True)
    except NOT_ONE_TYPE:
        column = pa.array(list(map(as_text, cells)))
    values = as_series(column)
    if values.dtype == "str" and (long := values.str.len() > MAX_FIELD_LENGTH).any():
        raise long_field(f"{index.name or 'row'} {index[long.argmax()]}")
    return values
