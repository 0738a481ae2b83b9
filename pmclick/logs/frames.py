"""Frames of any library as pandas frames."""

from typing import Any

import pandas as pd
import pyarrow as pa

# What Arrow raises for values of mixed types, integers past 64 bits and broken text.
NOT_ONE_TYPE = (pa.ArrowException, OverflowError, UnicodeError)


def is_spark(frame: Any) -> bool:
    """Say whether this is a Spark DataFrame, without importing Spark."""
    return hasattr(type(frame), "mapInArrow")


def as_pandas(frame: Any) -> pd.DataFrame:
    """Accept a pandas frame, or any that speaks Arrow, such as a Polars frame."""
    if isinstance(frame, pd.DataFrame):
        return frame
    if hasattr(frame, "collect_schema") and hasattr(frame, "collect"):
        frame = frame.collect()
    if not hasattr(frame, "__arrow_c_stream__"):
        raise TypeError(
            f"Expected a pandas or Polars frame, not {type(frame).__name__}. "
            "For a file, use read_log(path)."
        )
    table = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
    return pd.DataFrame(
        {number: as_series(column) for number, column in enumerate(table.columns)},
        copy=False,
    ).set_axis(table.column_names, axis="columns")


def is_list_type(kind: pa.DataType) -> bool:
    """Say whether an Arrow type is a list of any kind."""
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def first_value(values: pd.Series) -> Any:
    """Return the first value that is present in a column of Python objects, or None."""
    cells = values.to_numpy() if values.dtype == object else ()
    return next((cell for cell in cells if pd.isna(cell) is not True), None)


def as_text(value: Any) -> str | None:
    """Write a Python value as text that Arrow accepts, even if it has half of an emoji."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


def without_bytes[T: (pd.Series, pd.Index)](values: T) -> T:
    """Write a column of bytes, such as UUIDs, as text. pandas would need them to be UTF-8."""
    has_bytes = values.dtype == object and pd.api.types.infer_dtype(values) == "bytes"
    return values.map(as_text, na_action="ignore") if has_bytes else values


def as_series(column: pa.Array | pa.ChunkedArray) -> pd.Series:
    """Convert an Arrow column. Lists stay Arrow lists."""
    if is_list_type(column.type):
        return column.to_pandas(types_mapper=pd.ArrowDtype)
    if pa.types.is_decimal(column.type) and column.type.scale:
        column = column.cast(pa.float64())
    # Integers with gaps would become floats, which cannot hold long ids.
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return column.to_pandas(
        types_mapper=nullable.get if column.null_count else None, date_as_object=False
    )
