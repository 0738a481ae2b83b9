"""Which of two items is better, and in what order to put many."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from pmclick.decide.candidates import Context, as_table, candidate_rows
from pmclick.decide.draws import ROWS_IN_CHUNK, relevance_alone, share, summarised
from pmclick.decide.values import Worth
from pmclick.logs.collapse import codes
from pmclick.logs.columns import find_roles
from pmclick.logs.errors import shown
from pmclick.posterior.noise import DRAWS

if TYPE_CHECKING:
    from pmclick.api.fit import Fit


def prob_better(
    fit: "Fit", query: Any, a: Any, b: Any, *, value: Any = None, context: Context = None
) -> float:
    """Return the probability that `a` earns more than `b` in the same slot.

    Args:
        query: None if the log had no queries.
        a, b: Item ids, or dicts such as `{"item": "ad_1", "price": 20}`.
        value: What a click is worth: see `rank`.
        context: Columns of the page, such as `{"device": "mobile"}`.
    """

    def score(item: Any) -> np.ndarray:
        row = dict(item) if isinstance(item, Mapping | pd.Series) else {"item": item}
        rows = candidate_rows(fit, pd.DataFrame([row]), query, context, alone=True)
        worth = Worth.of(fit, rows, value)
        _require_uncertainty(worth, "prob_better")
        return (relevance_alone(fit, rows) * worth.draws())[0]

    return float(share((np.sign(score(a) - score(b)) + 1) / 2))


def rank(
    fit: "Fit",
    candidates: Any,
    by: Literal["mean", "lower", "thompson"] = "mean",
    *,
    bid: Any = None,
    value: Any = None,
    query: Any = None,
    context: Context = None,
    prob: float = 0.9,
    seed: int | np.random.Generator | None = None,
) -> pd.DataFrame:
    """Order the candidates of each page, query and block by relevance × bid × value.

    Args:
        candidates: A frame with `query`, `item` and the model's features, or ids with `query=`.
        by: The posterior mean; the interval's lower end; or one posterior draw for each list.
        bid, value: A column's name, a dict by item, a number for each row, "conversion",
            "satisfaction", a fit such as `fit.conversion`, or a list of these to multiply.
        context: Columns that all the candidates share, such as `{"device": "mobile"}`.
        seed: For "thompson". By default each call explores afresh.

    Returns:
        The candidates with their index, best first in each list, and with `position`, the `score`
        that ordered them, `mean`, `sd`, `lower` and `upper`.
    """
    if by not in ("mean", "lower", "thompson"):
        raise ValueError(f"by is 'mean', 'lower' or 'thompson', not {by!r}.")
    table = as_table(candidates)
    rows = candidate_rows(fit, table, query, context, alone=True)
    worth = Worth.of(fit, rows, bid, value)
    if by != "mean":
        _require_uncertainty(worth, f"Ranking by {by!r}")
    lists = _lists(table, rows)
    drawn = np.random.default_rng(seed).integers(DRAWS, size=lists.max() + 1)[lists]

    def summarise(at: np.ndarray) -> pd.DataFrame:
        draws = relevance_alone(fit, rows.iloc[at]) * worth.draws(at)
        part = summarised(draws, prob, worth.method)
        score = draws[np.arange(len(at)), drawn[at]] if by == "thompson" else part[by]
        return part.assign(score=score)

    parts = np.split(np.arange(len(rows)), range(ROWS_IN_CHUNK, len(rows), ROWS_IN_CHUNK))
    scores = pd.concat(map(summarise, parts))
    order = np.lexsort([-scores["score"], lists])
    position = np.arange(len(order)) - np.searchsorted(lists[order], lists[order]) + 1
    given = dict(context or {}) | ({} if query is None else {"query": query})
    columns = {name: scores[name].to_numpy()[order] for name in ["score", *scores.columns[:-1]]}
    read = {*fit.posterior.spec.columns, *(v for v in (bid, value) if isinstance(v, str))}
    return _joined(table.assign(**given).take(order).assign(position=position), columns, read)


def _joined(table: pd.DataFrame, results: dict[str, np.ndarray], read: set[str]) -> pd.DataFrame:
    """Add the results. A column that was `read` keeps its name, for the next call to read too."""
    added: dict[str, Any] = {}
    for name, values in results.items():
        if name in table and name not in read and f"input_{name}" not in table:
            added[f"input_{name}"] = table[name].array
        added[f"rank_{name}" if name in read else name] = values
    return table.assign(**added)


def _lists(table: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """Number the lists that the candidates belong to, in order of appearance."""
    page = find_roles(table.columns).get("page")
    keys = [rows[name] for name in ("query", "block") if name in rows]
    keys += [] if page is None else [table[page]]
    grouped = pd.Series(np.arange(len(rows))).groupby(
        list(map(codes, keys)), sort=False, dropna=False
    )
    lists = grouped.ngroup().to_numpy()
    if page is not None:
        return lists
    if (repeated := pd.DataFrame({"list": lists, "item": codes(rows["item"])}).duplicated()).any():
        raise ValueError(
            f"Item {shown(rows['item'].iloc[repeated.argmax()])} is a candidate twice for one "
            "query. Keep one row of each, or add a 'page' column that tells the lists apart."
        )
    return lists


def _require_uncertainty(worth: Worth, what: str) -> None:
    if worth.method == "map":
        raise ValueError(
            f"{what} needs a posterior, and a MAP fit is only its peak. Fit with method='svi'."
        )
