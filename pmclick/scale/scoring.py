"""Predicting for a Spark DataFrame on its executors."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmclick.logs import ClickLog
from pmclick.logs.frames import as_pandas
from pmclick.logs.lazy import LazyLog

_ROWS_AT_ONCE = 200_000


def predict_on_spark(
    predict: Callable[[ClickLog], pd.DataFrame], log: LazyLog, *, whole_pages: bool
) -> Any:
    """Return the log's columns followed by those of `predict`, which is sent to the executors."""
    from pyspark import cloudpickle  # an extra
    from pyspark.sql.types import DoubleType, StructField, StructType

    ours = list(predict(log.head).columns)  # a missing column is refused here and now
    columns, page = list(log.names), log.page if whole_pages else None
    frame = log.plan.select(*dict.fromkeys(filter(None, [*columns, page]))).to_native()
    if page:
        frame = frame.repartition(page).sortWithinPartitions(page)
    names, roles, check = list(log.names.values()), log.roles, log.check
    # The closure's pickler can send a term that was defined in a notebook, and broadcast's cannot.
    sent = frame.sparkSession.sparkContext.broadcast(cloudpickle.dumps(predict))

    def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        predict = cloudpickle.loads(sent.value)
        for chunk in _chunks(batches, page):
            table = chunk.select(columns)
            scores = predict(check(as_pandas(table.rename_columns(names)), roles, complete=True))
            for name in ours:
                table = table.append_column(name, pa.array(scores[name].to_numpy(float)))
            yield from table.to_batches()

    added = [StructField(name, DoubleType()) for name in ours]
    schema = StructType([*frame.select(columns).schema, *added])
    return frame.mapInArrow(score, schema).toDF(*_apart(names, ours), *ours)


def _chunks(batches: Iterable[pa.RecordBatch], page: str | None) -> Iterator[pa.Table]:
    """Join batches into larger tables. Rows are sorted by `page`, and no page is cut."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= _ROWS_AT_ONCE:
            table = pa.Table.from_batches(held)
            end = max(pc.index(table[page], table[page][-1]).as_py(), 0) if page else len(table)
            if end:
                yield table.slice(0, end)
            held = table.slice(end).to_batches()
    if sum(map(len, held)):
        yield pa.Table.from_batches(held)


def _apart(names: list[str], ours: list[str]) -> list[str]:
    """Rename the input's columns that have our names. Spark ignores their case."""
    taken = {name.casefold() for name in names + ours}

    def free(name: str) -> str:
        return free(f"input_{name}") if name.casefold() in taken else name

    return [free(name) if name.casefold() in ours else name for name in names]
