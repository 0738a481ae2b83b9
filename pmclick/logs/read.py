"""Get a ClickLog from whatever the user has."""

__lazy_modules__ = ["pmclick.logs.engines", "pmclick.logs.lazy"]

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from pmclick.logs.cells import with_numbers
from pmclick.logs.clicklog import ClickLog
from pmclick.logs.columns import Columns, find_roles
from pmclick.logs.engines import DuckDB, Engine, Spark
from pmclick.logs.errors import LogError, listed
from pmclick.logs.files import READERS, parquet_parts, read_table
from pmclick.logs.frames import as_pandas, is_spark
from pmclick.logs.joins import join_events
from pmclick.logs.lazy import HEAD_ROWS, MAX_ROWS, Check, LazyLog, flat_plan, named_table
from pmclick.logs.page_lists import has_lists, unpack_lists
from pmclick.logs.public import is_expedia, kdd12_table, yandex_tables
from pmclick.logs.reading import Reading
from pmclick.logs.slots import find_slots, unpack_slots
from pmclick.logs.ubi import is_ubi, ubi_tables

FORMATS = (*READERS, "ubi")
# A smaller folder is read at once, which is faster and finds its faults sooner.
LAZY_ROWS = 1_000_000


def read_log(
    path: Any,
    format: str | None = None,
    columns: Columns | None = None,
    *,
    events: Any = None,
    event_columns: Columns | None = None,
    complete: bool = False,
    clicks: bool = True,
    first_position: int = 1,
    excess_clicks: Literal["error", "cap"] | None = None,
    dayfirst: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    list_separator: str | None = None,
    click_lists: Literal["flags", "items", "positions"] | None = None,
    lazy: bool | None = None,
) -> ClickLog:
    """Read and check a log. `ClickLog` describes the options that are not listed here.

    Args:
        path: A file, a folder, a glob, or a pandas, Polars or Spark frame.
        format: One of `FORMATS`. By default the extension decides.
        events: A table of clicks, as a path or a frame, to join on page and item.
        event_columns: What `columns` is to the log, for `events`.
        separator: The character between the fields of a text file.
        decimal: "." or ",", where the file does not show which it uses.
        encoding: For a file that is not UTF-8, UTF-16 or Windows-1252.
        sheet: The name of the workbook's sheet that holds the log.
        list_separator: What separates the items of a page that share one field.
        click_lists: What a page's list of clicks holds, where the values do not show it.
        lazy: Whether the rows stay in their Parquet files or on Spark. By default those of a Spark
            DataFrame do, and those of a folder or a glob with over a million rows.
    """
    if format not in (None, *FORMATS):
        raise LogError(f"There is no format {format!r}. The formats are {listed(FORMATS)}.")
    reading = Reading(
        columns=dict(columns or {}),
        clicks=clicks,
        first_position=first_position,
        dayfirst=dayfirst,
        joined=events is not None,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        sheet=sheet,
        list_separator=list_separator,
        click_lists=click_lists,
    )
    rules: dict[str, Any] = {
        "complete": complete,
        "clicks": clicks,
        "first_position": first_position,
        "excess_clicks": excess_clicks or "error",
        "dayfirst": dayfirst,
    }
    if lazy is not False and (engine := _engine(path, format, lazy)):
        check = partial(_checked, reading if _is_path(path) or decimal else None, **rules)
        if (lazy_log := _lazily(engine, reading, check, bool(lazy))) is not None:
            return lazy_log
    event_reading = replace(reading, columns=dict(event_columns or {}), sheet=None)
    table = given = _table(path, format, reading)
    if events is not None:
        events = _table(events, format, event_reading)
    if format == "yandex":
        table, events = yandex_tables(table)
    elif format == "kdd12":
        table = kdd12_table(table)
    elif format == "ubi" or is_ubi(table) or (events is not None and is_ubi(events)):
        table, events = ubi_tables(table, events, reading)
    elif is_expedia(table):
        reading.columns.setdefault("query", "destination_id")
        rules["excess_clicks"] = excess_clicks or "cap"  # its counts include repeated clicks

    if has_lists(table, reading):
        table = unpack_lists(table, reading)
    elif slots := find_slots(table, reading):
        table = unpack_slots(table, slots, reading)
    keeps_index = table is given and not _is_path(path)
    text, table = table, with_numbers(table, reading) if _is_path(path) or decimal else table
    if events is not None and clicks:
        table = join_events(table, events, event_reading, reading)

    log = ClickLog(table, reading.columns, **rules)
    log.notes = (*reading.sentences(), *log.notes)
    if text is not table:
        roles = reading.roles(table).values()
        log.feature_text = tuple(
            (n, text.iloc[:, n].array)
            for n, (before, after) in enumerate(zip(text.dtypes, table.dtypes, strict=False))
            if before == "str" and after != "str" and table.columns[n] not in roles
        )
    if not keeps_index:
        # Line numbers served the messages, but would misalign with the user's own frames.
        log.frame.index = pd.RangeIndex(len(log))
    return log


def as_log(log: Any, *, clicks: bool = True) -> ClickLog:
    """Accept a ClickLog, a frame or a path. With `clicks=False`, no outcome is read or kept."""
    if isinstance(log, ClickLog):
        return log if clicks else log.without_clicks()
    return read_log(log, clicks=clicks)


def _engine(source: Any, format: str | None, lazy: bool | None) -> Engine | None:
    if is_spark(source) and format is None:
        return Spark(source)
    if _is_path(source) and (lazy or not Path(source).expanduser().is_file()):
        files, rows = parquet_parts(source, format)
        if files and (lazy or rows > LAZY_ROWS):
            return DuckDB(files)
    if lazy:
        raise LogError(
            "lazy=True is for a Spark DataFrame, or Parquet files with rows and the same columns. "
            "If the files may differ, lazy=False says how."
        )
    return None


def _lazily(engine: Engine, reading: Reading, check: Check, required: bool) -> LazyLog | None:
    """Return a lazy log, or None for a table that must be read whole and is small enough."""
    plan, names = flat_plan(engine)
    head = named_table(engine, engine.fetch(plan.head(HEAD_ROWS)), names)
    if reading.joined or is_ubi(head) or has_lists(head, reading) or find_slots(head, reading):
        problem = "it must have one row for each item shown, with its click"
    else:
        checked = check(head, reading.columns, complete=True)
        log = LazyLog(engine, plan, names, find_roles(head, reading.columns), checked, check)
        time = checked.mapping.get("time")
        # The engine would take the text 1.500 for one and a half.
        grouped = reading.decimal == "," and time and head[time].dtype != checked.source[time].dtype
        if not grouped and log.reads_own_head():
            return log
        problem = (
            "its positions must be plain numbers, and its times numbers or ISO 8601 like "
            "2024-03-31T14:05"
        )
    if required or engine.count(plan) > MAX_ROWS:
        raise LogError(
            f"To read this log lazily, {problem}. Write it so, or pass lazy=False to read it all "
            "into memory."
        )
    return None


def _checked(
    reading: Reading | None, table: pd.DataFrame, columns: Columns, **rules: Any
) -> ClickLog:
    if reading is not None:
        table = with_numbers(table, replace(reading, columns=dict(columns), notes={}))
    return ClickLog(table, columns, **rules)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _table(source: Any, format: str | None, reading: Reading) -> pd.DataFrame:
    if _is_path(source):
        return read_table(source, None if format == "ubi" else format, reading)
    if format not in (None, "ubi"):
        raise LogError(f"format={format!r} is for files. Leave it out for a frame.")
    return as_pandas(source)
