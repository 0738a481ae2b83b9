"""From a path, a folder or a glob to one table."""

__lazy_modules__ = ["pyarrow.parquet", "urllib.parse"]

import glob
import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pmclick.logs.columns import check_width
from pmclick.logs.delimited import read_delimited
from pmclick.logs.errors import LogError, listed
from pmclick.logs.frames import as_pandas
from pmclick.logs.public import read_kdd12, read_yandex
from pmclick.logs.reading import Reading
from pmclick.logs.records import flattened, read_records
from pmclick.logs.text import OPENERS
from pmclick.logs.workbooks import read_workbook


def _read_parquet(path: Path, reading: Reading) -> pd.DataFrame:
    try:
        with pq.ParquetFile(path) as file:
            names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
            check_width(len(names))
            table = as_pandas(file.read(names))
    except (pa.ArrowException, OSError) as error:
        raise LogError(f"The file cannot be read as Parquet: {error}") from error
    return flattened(table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row")))


READERS: dict[str, Callable[[Path, Reading], pd.DataFrame]] = {
    "csv": read_delimited,
    "tsv": read_delimited,
    "parquet": _read_parquet,
    "jsonl": read_records,
    "xlsx": read_workbook,
    "yandex": read_yandex,
    "kdd12": read_kdd12,
}
_FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "xlsx"),
}


def read_table(path: str | os.PathLike[str], format: str | None, reading: Reading) -> pd.DataFrame:
    """Read the files at `path`. The index says where each row is, for messages."""
    path = Path(path).expanduser()
    tables = {}
    for file in _files(path):
        try:
            table = READERS[format or _format(file)](file, reading)
        except LogError as error:
            raise LogError(f"{file}: {error}") from error.__cause__
        partitions = {} if file == path else _partitions(file)
        tables[str(file)] = table.assign(**{k: v for k, v in partitions.items() if k not in table})
    return _stacked(tables, format)


def parquet_parts(path: str | os.PathLike[str], format: str | None) -> tuple[list[Path], int]:
    """Return the files at `path` and their rows, if all are Parquet with the same columns."""
    files = _files(Path(path).expanduser())
    if any((format or _format(file)) != "parquet" for file in files):
        return [], 0
    rows, layouts = 0, set()
    for file in files:
        try:
            metadata = pq.read_metadata(file)
        except (pa.ArrowException, OSError) as error:
            raise LogError(f"{file}: The file cannot be read as Parquet: {error}") from error
        check_width(metadata.num_columns)
        if metadata.num_rows:
            names = {*metadata.schema.to_arrow_schema().names, *_partitions(file)}
            layouts.add(frozenset(n for n in names if not n.startswith("__index_level_")))
            rows += metadata.num_rows
    return (files, rows) if len(layouts) == 1 else ([], 0)


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        # Writers leave markers and checksums such as _SUCCESS among the parts.
        parts = path.rglob("*")
        files = [f for f in parts if all(p[0] not in "._~" for p in f.relative_to(path).parts)]
    elif path.exists():
        return [path]
    else:
        files = [Path(name) for name in glob.glob(str(path), recursive=True)]
    if not (files := [file for file in files if file.is_file()]):
        raise LogError(f"There is no file at {str(path)!r}.")
    # A split goes by order, so part-2 must come before part-10.
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def _format(file: Path) -> str:
    inner = file.with_suffix("") if file.suffix.lower() in OPENERS else file
    return _FORMATS.get(inner.suffix.lower(), "csv")


def _partitions(file: Path) -> dict[str, str | None]:
    """Read the columns that Hive-style folders such as day=2024-03-31 stand for."""
    pairs = (part.split("=", 1) for part in file.parent.parts if "=" in part)
    return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def _stacked(tables: dict[str, pd.DataFrame], format: str | None) -> pd.DataFrame:
    tables = {name: table for name, table in tables.items() if len(table)} or tables
    (first_name, first), *others = tables.items()
    if not others:
        return first
    for name, table in others:
        # JSON leaves out the fields that have no value.
        if (format or _format(Path(name))) != "jsonl" and (odd := set(table) ^ set(first)):
            raise LogError(
                f"Only one of {first_name} and {name} has {listed(sorted(odd))}. Files that are "
                "read together need the same columns."
            )
    rows = np.concatenate([table.index for table in tables.values()])
    files = np.repeat(np.arange(len(tables)), [len(table) for table in tables.values()])
    index = pd.MultiIndex(
        [list(tables), pd.RangeIndex(rows.max(initial=0) + 1)],
        [files, rows],
        names=["file", first.index.name],
        verify_integrity=False,
    )
    # Integers that one file lacks or has unsigned would become floats, which cannot hold long ids.
    in_all = set(first).intersection(*tables.values())
    unsigned = {n for t in tables.values() for n, kind in t.dtypes.items() if kind == np.uint64}
    parts = []
    for table in tables.values():
        signed = {name for name, kind in table.dtypes.items() if kind in (np.int32, np.int64)}
        kinds = {name: "uint64" for name in signed & unsigned if table[name].min() >= 0}
        parts.append(table.astype(kinds | dict.fromkeys(signed - in_all, "Int64")))
    return pd.concat(parts, ignore_index=True).set_axis(index)
