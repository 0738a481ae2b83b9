"""CSV and TSV files as tables of text."""

__lazy_modules__ = ["pyarrow.csv"]

import csv
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from pmclick.logs.columns import check_width
from pmclick.logs.errors import MAX_FIELD_LENGTH, LogError, long_field
from pmclick.logs.grids import HEADER_LINES, check_titles, header_score, table_from_cells
from pmclick.logs.reading import Reading
from pmclick.logs.text import read_utf8

_SEPARATORS = ",\t;|"
# Arrow needs each row to fit in a block, and a character takes up to four bytes.
_BLOCK_SIZE = 8 * MAX_FIELD_LENGTH


def read_delimited(path: Path, reading: Reading, names: list[str] | None = None) -> pd.DataFrame:
    """Read the cells below the header. A file with no header needs `names`."""
    data = read_utf8(path, reading)
    if re.match(rb'[\s\[]*\{\s*"[^"\n]*"\s*:', data):
        raise LogError("The file looks like JSON. Pass format='jsonl'.")
    lines = data[:_BLOCK_SIZE].split(b"\n", HEADER_LINES)[:HEADER_LINES]
    top = [line.decode(errors="ignore") + "\n" for line in lines]
    rows = {mark: _top_rows(top, mark) for mark in reading.separator or _SEPARATORS}
    if not any(rows.values()):
        raise long_field("line 1")
    separator, header_end = max(
        ((mark, line) for mark in rows for line in rows[mark]),
        key=lambda at: header_score(rows[at[0]][at[1]], at[1], reading),
    )
    if names:
        header_end = 0
    names = names or rows[separator][header_end]
    # Some exports end each row, but not the header, with a separator.
    width = max(len(names), *(len(row) for line, row in rows[separator].items()))
    check_width(width)
    start = sum(len(line) + 1 for line in lines[:header_end])
    check_titles(
        [row for line, row in rows[separator].items() if line < header_end], names, reading
    )
    if data.find(f'{separator} "'.encode(), start) >= 0:
        # Arrow takes a quote that follows a space for part of the value.
        padded = rf'(?<=[{re.escape(separator)}\n]) *((?:"[^"]*")+)'
        data = data[:start] + re.sub(padded.encode(), rb"\1", b"\n" + data[start:])[1:]
    cells = _parse(data, start, separator, width)
    reading.likely_marks = "." if separator == "," else ".,"
    return table_from_cells(cells, names, _lines(cells, data, start), reading)


def _top_rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Split the first lines into rows, each under the number of its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = {}
    with suppress(csv.Error):  # a long field, which is measured once the whole file is parsed
        for row in reader:
            rows[reader.line_num] = row
    return rows


def _parse(data: bytes, start: int, separator: str, width: int) -> pa.Table:
    """Parse to text cells. A row that ends early is filled with nulls."""
    names = list(map(str, range(width)))
    body = pa.py_buffer(data)[min(start, len(data)) :]
    if not body.size:
        return pa.schema(dict.fromkeys(names, pa.large_string())).empty_table()
    quoted = _is_quoted(data, body, separator)

    def parse(on_bad_row: Any = None) -> pa.Table:
        return arrow_csv.read_csv(
            body,
            arrow_csv.ReadOptions(
                column_names=names, block_size=_BLOCK_SIZE, use_threads=on_bad_row is None
            ),
            arrow_csv.ParseOptions(
                delimiter=separator,
                quote_char=quoted and '"',
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                pad_short_rows=True,
                invalid_row_handler=on_bad_row,
            ),
            arrow_csv.ConvertOptions(default_column_type=pa.large_string(), check_utf8=False),
        )

    try:
        return parse()
    except pa.ArrowInvalid:
        bad: list[Any] = []
        with suppress(pa.ArrowInvalid):
            parse(lambda row: bad.append(row) or "error")  # type: ignore[func-returns-value]
    if not bad:
        raise long_field(f"line {np.argmax([len(line) for line in data.splitlines()]) + 1}")
    line = _line_at(data, data.find(f"\n{bad[0].text}\n".encode(), max(start - 1, 0)) + 1)
    raise LogError(
        f"Line {line} has more fields than the header. Put quotes around values that contain "
        f"{separator!r}."
    )


def _is_quoted(data: bytes, body: pa.Buffer, separator: str) -> bool:
    """Say whether quotes enclose fields. Arrow would let a stray one swallow rows silently."""
    start = len(data) - body.size
    if data.find(b'"', start) < 0:
        return False
    ends = rf"\x{ord(separator):02x}\n"
    # In TSV, quotes that span both tabs and lines are two stray ones with rows between them.
    quoted = r'"[^"\t]*"|"[^"\n]*"' if separator == "\t" else '"[^"]*"'
    field = rf'(?:(?:{quoted})+ *|[^"{ends}][^{ends}]*|)[{ends}]'
    offsets = pa.array([0, body.size], pa.int64()).buffers()[1]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, body])
    if pc.match_substring_regex(whole, f"^(?:{field})*$")[0].as_py():
        return True
    if separator == "\t":  # raw TSV has no quoting, and people type quotes into queries
        return False
    valid = re.compile(f"(?:{field})*+".encode()).match(data, start)
    raise LogError(
        f"Line {_line_at(data, valid.end() if valid else start)} has a quote that does not close "
        "at the end of its field. Put the whole value in quotes and double those inside it."
    )


def _line_at(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1


def _lines(cells: pa.Table, data: bytes, start: int) -> pd.Index:
    """Return the line on which each row begins."""
    lines = pd.RangeIndex(len(cells)) + _line_at(data, start)
    if data.find(b'"', start) < 0 or data.count(b"\n", start) == len(cells):
        return lines
    breaks = np.sum([pc.count_substring(c, "\n").fill_null(0) for c in cells.columns], axis=0)
    return lines + (np.cumsum(breaks) - breaks)
