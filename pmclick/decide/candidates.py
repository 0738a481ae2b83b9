"""The items that a caller asks about, as rows that a fit can read."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from pmclick.logs import ClickLog, LogError
from pmclick.logs.checks import BLOCKS
from pmclick.logs.collapse import Reads, codes, group
from pmclick.logs.errors import shown
from pmclick.logs.frames import as_pandas
from pmclick.terms.inputs import Key
from pmclick.terms.rows import Rows

if TYPE_CHECKING:
    from pmclick.api.fit import Fit

type Context = Mapping[str, Any] | None

# Candidates have no place on a page yet, and stand for no showings.
_UNPLACED = dict.fromkeys(["page", "depth", "impressions", "weight"])
_OWNERS = ("item",), ("query",), ("query", "item")
_remembered: WeakKeyDictionary["Fit", dict[str, list[tuple[Key, pd.Series]]]] = WeakKeyDictionary()


def as_table(candidates: Any) -> pd.DataFrame:
    """Accept a frame, a log or a sequence of item ids."""
    if isinstance(candidates, ClickLog):
        table = candidates.frame
    elif isinstance(candidates, str | bytes | Mapping | PathLike) or np.isscalar(candidates):
        raise TypeError("The candidates are a list of item ids, or a frame with a row for each.")
    elif hasattr(candidates, "columns"):
        table = as_pandas(candidates)
    else:
        table = pd.DataFrame({"item": list(candidates)})
    if not len(table):
        raise ValueError("There are no candidates. Give at least one item.")
    return table


def candidate_rows(
    fit: "Fit", table: pd.DataFrame, query: Any, context: Context, *, alone: bool = False
) -> pd.DataFrame:
    """Return the candidates under our names, with every column that the model reads.

    With `alone`, only their own relevance is wanted, so what bears on the rest may be missing.
    """
    if not isinstance(context, Mapping | None):
        raise TypeError("context gives the page's columns, as in {'device': 'mobile'}.")
    page = dict(context or {}) | ({} if query is None else {"query": query})
    if query is not None and "query" in table and table["query"].nunique() > 1:
        raise ValueError("The candidates have several queries. Keep those of the one you name.")
    log = ClickLog(table.assign(**page | {"position": 1}), _UNPLACED, clicks=False)
    posterior, rows = fit.posterior, log.frame
    if "query" not in log.mapping and "query" in posterior.pairs:
        rows = rows.assign(query=pd.Categorical([only_query(fit)] * len(rows)))
    spec = posterior.spec
    inputs = [s for s in spec.relevance.inputs if s.reads == Reads.ROW] if alone else spec.inputs
    needed = {"block", *spec.unit, *(column for source in inputs for column in source.columns)}
    for column in spec.columns:
        if column not in rows and column != "depth" and not column.startswith("@"):
            known = column in needed and column != "user"
            rows = rows.assign(**{column: _from_training(fit, rows, column) if known else None})
    return rows


def only_query(fit: "Fit") -> Any:
    """Return the query of a fit that has just one."""
    queries = fit.posterior.pairs["query"]
    if (queries != queries.iloc[0]).any():
        raise LogError("The fit knows several queries. Say which one, or add a 'query' column.")
    return queries.iloc[0]


def on_pages(rows: pd.DataFrame, page: np.ndarray, **columns: Any) -> ClickLog:
    """Return the rows as a log, on pages that are numbered from 0."""
    pages = pd.Categorical.from_codes(page, pd.RangeIndex(page.max() + 1))
    return ClickLog.unchecked(rows.reset_index(drop=True).assign(page=pages, **columns))


def hashes(frame: pd.DataFrame, key: Key) -> np.ndarray:
    return key.hashes(Rows.of(ClickLog.unchecked(frame)))


def _from_training(fit: "Fit", rows: pd.DataFrame, column: str) -> Any:
    """Look up what the training log says of each candidate, such as its text or its price."""
    remembered = _remembered.setdefault(fit, {})
    if column not in remembered:
        remembered[column] = _fixed_values(fit, column)
    values, found = np.full(len(rows), None), np.zeros(len(rows), bool)
    for key, known in remembered[column]:
        at = known.index.get_indexer(hashes(rows, key))
        values[at >= 0] = known.iloc[at[at >= 0]].to_numpy(object)
        found |= at >= 0
    # A new item with no text is like no other item, which is a fair default.
    if not found.all() and not (column in ("text", "url") and remembered[column]):
        raise LogError(
            f"This model reads {column!r}, and the training log does not settle its value for item "
            f"{shown(rows['item'].iloc[found.argmin()])}. Give the candidates as a frame with that "
            f"column, or pass context={{{column!r}: ...}} if it is the same for the whole page."
        )
    return pd.Categorical(values, BLOCKS) if column == "block" else pd.array(values.tolist())


def _fixed_values(fit: "Fit", column: str) -> list[tuple[Key, pd.Series]]:
    """Return the column's value by item, query or pair, wherever the log has only one."""
    counts = fit.posterior.counts
    frame = fit.posterior.pairs if counts is None else counts.frame
    if not {column, "query", "item"} <= set(frame):
        return []
    tables = []
    for key in map(Key, _OWNERS):
        owner = hashes(frame, key)
        example = group([owner, codes(frame[column])], len(frame))[1]
        values = frame[column].take(example).set_axis(owner[example])
        # A device that one rare item happens to have been shown on is not that item's own.
        if values.index.is_unique or (column in ("block", "text", "url") and "item" in key.columns):
            tables.append((key, values[~values.index.duplicated(keep=False)]))
    return tables
