"""Tables for people, and tables for programs."""

import sys
from itertools import batched
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from pmclick.cli.messages import printable, say
from pmclick.cli.outputs import table_format
from pmclick.logs.frames import without_bytes
from pmclick.logs.list_cells import holds_lists
from pmclick.storage import replacing
from pmclick.threads import in_threads, threads

_STARTS_FORMULA = r"^(?:[\t\r]|\s*[=+\-@＝＋－＠])"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_ROWS_AT_ONCE = 100_000


def print_table(table: pd.DataFrame, most: int | None = None) -> None:
    counts = {name: "{:,.0f}".format for name in ("impressions",) if name in table}
    text = table.iloc[:most].to_string(index=False, formatters=counts, float_format="{:.4f}".format)
    print(printable(text), flush=True)
    if most and len(table) > most:
        print(f"... and {len(table) - most:,} more rows", flush=True)


def joined(source: pd.DataFrame, ours: pd.DataFrame) -> pd.DataFrame:
    """Put our columns after the input's, and rename those of the input's whose name is in use."""
    names = [str(name) for name in source]
    for number, name in enumerate(names):
        if name.casefold() in ours or name in names[:number]:
            # Spreadsheets and SQL ignore the case of names.
            taken = {other.casefold() for other in names}
            while names[number].casefold() in taken:
                names[number] = f"input_{names[number]}"
            say(f"The input's column {name!r} is written as {names[number]!r}.")
    return pd.concat([source.set_axis(names, axis=1), ours], axis=1)


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    """Write a file in the format that its name asks for, or else CSV to standard output."""
    format, compression = table_format(path)
    if path is None:
        _write_delimited(table, sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    with replacing(path) as draft, _opened(draft, compression) as file:
        if format == "parquet":
            _write_parquet(table, file)
        elif format == "jsonl":
            _write_records(table, file)
        else:
            _write_delimited(table, file, "\t" if format == "tsv" else ",")
    say(f"Wrote {len(table):,} rows to {path}")


def _opened(path: Path, compression: str | None) -> pa.NativeFile:
    # Arrow's own files cannot be pipes.
    return pa.output_stream(path.open("wb"), compression)


def _write_delimited(table: pd.DataFrame, file: Any, separator: str) -> None:
    # Whole columns become text at once, so that all their times have one format.
    columns = [c if c.dtype.kind in "biuf" else _as_text(c) for _, c in table.items()]
    names = _inert(pd.Series(table.columns, dtype="str")).tolist()

    def formatted(start: int) -> pa.Buffer:
        pieces = (column.iloc[start : start + _ROWS_AT_ONCE] for column in columns)
        arrays = [pa.array(_inert(p) if p.dtype == "str" else p) for p in pieces]
        options = pyarrow.csv.WriteOptions(include_header=not start, delimiter=separator)
        pyarrow.csv.write_csv(pa.table(arrays, names), text := pa.BufferOutputStream(), options)
        return text.getvalue()

    for starts in batched(range(0, len(table) or 1, _ROWS_AT_ONCE), threads(), strict=False):
        for text in in_threads(formatted, starts):
            file.write(text)


def _as_text(column: pd.Series) -> pd.Series:
    if holds_lists(column):
        column = pd.Series(column.tolist(), dtype=object)  # NumPy would abridge a long list
    return without_bytes(column).astype("str")


def _inert(text: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    # The cheap test first: most text starts with a letter or a digit.
    odd = text[~text.str.slice(0, 1).str.isalnum()]
    risky = odd[odd.str.contains(_STARTS_FORMULA)]
    risky = risky[~risky.str.fullmatch(_NUMBER)]
    return text.mask(text.isin(risky), "'" + text) if len(risky) else text


def _write_records(table: pd.DataFrame, file: Any) -> None:
    for start in range(0, len(table), _ROWS_AT_ONCE):
        piece = table.iloc[start : start + _ROWS_AT_ONCE]
        text = pd.concat([without_bytes(column) for _, column in piece.items()], axis=1).to_json(
            orient="records",
            lines=True,
            double_precision=15,
            date_format="iso",
            date_unit="us",
            default_handler=str,
        )
        file.write(text.encode())


def _write_parquet(table: pd.DataFrame, file: Any) -> None:
    def typed(column: pd.Series) -> pa.Array:
        try:
            return pa.array(column)
        except (pa.ArrowException, OverflowError):
            return pa.array(column.astype("str"))  # JSON and workbooks mix types in one column

    columns = [typed(column) for _, column in table.items()]
    pyarrow.parquet.write_table(pa.table(columns, list(map(str, table.columns))), file)
