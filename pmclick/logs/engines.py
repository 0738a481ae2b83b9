"""The few things that Narwhals cannot say for both DuckDB and Spark."""

import glob
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import narwhals as nw
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pmclick.logs.errors import LogError

type Plan = nw.LazyFrame[Any]

# A row's number is its file's, followed by this many bits for its place in the file.
_ROW_BITS = 40
_MEMORY_FOR_THREAD = 170_000_000


class Engine:
    """A table that is too large to read.

    Attributes:
        names: The table's column names.
        plan: Its columns as `c0`, `c1`, ..., so that no name reaches SQL, and a number `row`.
    """

    names: list[str]
    plan: Plan
    has_order: ClassVar[bool]

    def derive(self, plan: Plan, **sql: str) -> Plan:
        """Add columns that are written in SQL."""
        raise NotImplementedError

    def hash(self, columns: Sequence[str]) -> str:
        """Return SQL for a 64-bit hash, from 0 up, that can be summed without overflow."""
        raise NotImplementedError

    def seconds(self, sql: str, zoned: bool) -> str:
        """Return SQL for the seconds since 1970 of a time, a date or ISO 8601 text."""
        raise NotImplementedError

    def send(self, table: pa.Table) -> Plan:
        raise NotImplementedError

    def fetch(self, plan: Plan) -> pa.Table:
        return plan.collect("pyarrow").to_native()

    def count(self, plan: Plan) -> int:
        return self.fetch(plan.select(nw.len()))[0][0].as_py()

    def index(self, rows: pd.Series) -> pd.Index:
        """Name rows for messages."""
        return pd.Index(rows)


class DuckDB(Engine):
    """Parquet files. What does not fit in `PMCLICK_MEMORY` spills to a temporary folder."""

    has_order = True

    def __init__(self, files: list[Path]) -> None:
        import duckdb

        self._files = [str(file) for file in files]
        self._spill = tempfile.TemporaryDirectory(prefix="pmclick-")
        self._connection = duckdb.connect(
            config={
                "memory_limit": os.environ.get("PMCLICK_MEMORY", "1500MB"),
                "temp_directory": self._spill.name,
                "autoinstall_known_extensions": False,
            }
        )
        limit = "SELECT parse_formatted_bytes(current_setting('memory_limit'))"
        [[memory]] = self._connection.sql(limit).fetchall()
        threads = min(pa.cpu_count(), max(memory // _MEMORY_FOR_THREAD, 1))
        self._connection.execute(f"SET threads = {threads}")
        self._connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        paths = (glob.escape(str(file.absolute())).replace("'", "''") for file in files)
        source = (
            f"read_parquet([{', '.join(f"'{path}'" for path in paths)}], union_by_name = true, "
            "hive_types_autocast = false)"
        )
        self.names = self._connection.sql(f"FROM {source}").columns
        # DuckDB gives every time in UTC, but a bound such as "2024-03-31" is on the files' clock.
        zones = {field.name: getattr(field.type, "tz", None) for field in pq.read_schema(files[0])}
        self._zones = {f"c{n}": zones.get(name) for n, name in enumerate(self.names)}
        columns = ", ".join(f"#{n + 1} AS c{n}" for n in range(len(self.names)))
        row = f"(file_index::BIGINT << {_ROW_BITS}) + file_row_number"
        self.plan = nw.from_native(
            self._connection.sql(f"SELECT {columns}, {row} AS row FROM {source}")
        )

    def derive(self, plan: Plan, **sql: str) -> Plan:
        added = (f"{text} AS {name}" for name, text in sql.items())
        return nw.from_native(plan.to_native().project(", ".join(["*", *added])))

    def hash(self, columns: Sequence[str]) -> str:
        # The inner hash combines its arguments almost linearly, which a sum would cancel.
        return f"hash(hash({', '.join(columns)}))"

    def seconds(self, sql: str, zoned: bool) -> str:
        return f"epoch_us(try_cast({sql} AS {'TIMESTAMPTZ' if zoned else 'TIMESTAMP'})) / 1e6"

    def send(self, table: pa.Table) -> Plan:
        return nw.from_native(self._connection.from_arrow(table))

    def fetch(self, plan: Plan) -> pa.Table:
        import duckdb

        try:
            table = plan.to_native().to_arrow_table()
        except duckdb.OutOfMemoryException as error:
            raise MemoryError(
                "DuckDB ran out of memory or of disk. Set PMCLICK_MEMORY to more, as in 8GB, or "
                "TMPDIR to a larger disk."
            ) from error
        except duckdb.ConversionException as error:
            raise LogError(
                "A column has types in two files that cannot be merged. Give it one type, or pass "
                f"lazy=False. {str(error).splitlines()[0]}"
            ) from error
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            raise LogError(f"The files cannot be read as Parquet: {error}") from error
        for n, name in enumerate(table.column_names):
            if (zone := self._zones.get(name)) and pa.types.is_timestamp(table[name].type):
                table = table.set_column(n, name, table[name].cast(pa.timestamp("us", zone)))
        return table

    def index(self, rows: pd.Series) -> pd.Index:
        file, row = divmod(rows.to_numpy(), 2**_ROW_BITS)
        return pd.MultiIndex(
            [self._files, pd.RangeIndex(1, row.max(initial=0) + 2)],
            [file, row],
            names=["file", "row"],
            verify_integrity=False,
        )


class Spark(Engine):
    has_order = False

    def __init__(self, frame: Any) -> None:
        self.names, self._session = frame.columns, frame.sparkSession
        renamed = frame.toDF(*(f"c{n}" for n in range(len(self.names))))
        self.plan = self.derive(nw.from_native(renamed), row="monotonically_increasing_id()")

    def derive(self, plan: Plan, **sql: str) -> Plan:
        added = (f"{text} AS {name}" for name, text in sql.items())
        return nw.from_native(plan.to_native().selectExpr("*", *added))

    def hash(self, columns: Sequence[str]) -> str:
        # Spark's hash passes over nulls, so it could not tell which column had one.
        values = ", ".join(f"{column}, isnull({column})" for column in columns)
        return f"(cast(xxhash64({values}) AS DECIMAL(20, 0)) + {2**63})"

    def seconds(self, sql: str, zoned: bool) -> str:
        if zoned:
            return f"unix_micros(try_cast({sql} AS TIMESTAMP)) / 1e6"
        # timestampdiff goes through the session's zone, which lacks an hour in spring.
        since = f"try_cast({sql} AS TIMESTAMP_NTZ) - TIMESTAMP_NTZ'1970-01-01'"
        return f"cast(cast({since} AS DECIMAL(20, 6)) AS DOUBLE)"

    def send(self, table: pa.Table) -> Plan:
        return nw.from_native(self._session.createDataFrame(table))
