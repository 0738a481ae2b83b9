"""Scoring one fit or several on a log, as a whole or in groups of rows."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd

from pmclick.evaluation.metrics import Scored, metrics
from pmclick.logs import ClickLog, as_log
from pmclick.logs.collapse import codes, impressions, require_single_showings

type By = str | Sequence[Any] | pd.Series | np.ndarray | None

_FREQUENCY_EDGES = [-1, 0, 10, 100, 1_000, 10_000, np.inf]
_FREQUENCY_NAMES = ["unseen", "1-10", "11-100", "101-1,000", "1,001-10,000", "over 10,000"]
_RHO_EDGES = np.linspace(-1, 1, 11).round(1)
_MOST_VALUES = 30


class Predicts(Protocol):
    reads_clicks: bool

    def ctr(self, log: Any, *, conditional: bool = False) -> np.ndarray: ...

    def per_query(self, what: str, log: ClickLog) -> np.ndarray | None: ...


def score(fit: Predicts, log: ClickLog) -> Scored:
    log.require("click", "a fit is scored against the clicks")
    frame = log.frame
    weight = frame["weight"].to_numpy(float) if "weight" in frame else 1.0
    clicks, shown, ctr = frame["click"].to_numpy(float), impressions(frame), fit.ctr(log)
    if not fit.reads_clicks:
        conditional = ctr
    elif ((clicks > 0) & (clicks < shown)).any():
        conditional = np.full(len(ctr), np.nan)
    else:
        conditional = fit.ctr(log, conditional=True)
    return Scored(clicks * weight, shown * weight, ctr, conditional)


def evaluate(fit: Predicts, log: Any, by: By = None) -> pd.Series | pd.DataFrame:
    """Return the metrics, or with `by` a row of them for each group."""
    log = as_log(log)
    scored = score(fit, log)
    if by is None:
        return pd.Series(metrics(scored))
    index, groups = _groups([fit], log, by)
    return pd.DataFrame([metrics(scored.take(rows)) for rows in groups], index)


def compare(
    fits: Mapping[str, Predicts], log: Any, by: By = None, *, conditional: bool = False
) -> pd.DataFrame:
    """Score several fits on one log, best first.

    Args:
        fits: The fits, by name.
        log: Held-out rows with their clicks.
        by: Compare within groups: a column, `"query_frequency"`, `"rho"`, a list of these, or a
            label for each row. A Series goes by its index, if that has the log's labels. Floats
            with many values are cut into tenths.
        conditional: Rank by the likelihood given the clicks above, and not the marginal one.

    Returns:
        The metrics; `difference`, the log likelihood less the best fit's; and `difference_se`, its
        paired standard error with a page as the unit, or a query where there are no pages.
    """
    if not (fits and isinstance(fits, Mapping) and all(hasattr(f, "ctr") for f in fits.values())):
        raise TypeError("compare takes fits by name, as in compare({'PBM': fit}, test).")
    log = as_log(log)
    if conditional and "click" in log.frame and any(fit.reads_clicks for fit in fits.values()):
        require_single_showings(log)
    scores = {name: score(fit, log) for name, fit in fits.items()}
    unit = codes(log.frame["page" if "page" in log.frame else "query"])
    if unit.min() == unit.max():
        unit = np.arange(len(log))
    if by is None:
        return _ranking(scores, unit, conditional)
    index, groups = _groups(list(fits.values()), log, by)
    tables = [
        _ranking({name: s.take(rows) for name, s in scores.items()}, unit[rows], conditional)
        for rows in groups
    ]
    table = pd.concat(tables)
    levels = index.repeat(len(fits)).to_frame(index=False).items()
    keys = [*(pd.Index(values, name=name) for name, values in levels), table.index]
    return table.set_axis(pd.MultiIndex.from_arrays(keys))


def _ranking(scores: dict[str, Scored], unit: np.ndarray, conditional: bool) -> pd.DataFrame:
    column = "conditional_log_likelihood" if conditional else "log_likelihood"
    table = pd.DataFrame(
        [metrics(s) for s in scores.values()],
        pd.Index(list(scores), name="model", tupleize_cols=False),
    )
    table = table.sort_values(column, ascending=False, kind="stable")
    unit = pd.factorize(unit)[0]
    shown = np.bincount(unit, scores[table.index[0]].shown)
    ranked = [scores[name] for name in table.index]
    sums = np.array(
        [np.bincount(unit, s.log_likelihoods(s[3 if conditional else 2])) for s in ranked]
    )
    gaps = sums - sums[0]
    difference = gaps.sum(axis=1) / shown.sum()
    spread = ((gaps - difference[:, None] * shown) ** 2).sum(axis=1)
    correction = len(shown) / (len(shown) - 1) if len(shown) > 1 else np.nan
    return table.assign(
        difference=difference, difference_se=np.sqrt(spread * correction) / shown.sum()
    )


def _groups(fits: list[Predicts], log: ClickLog, by: By) -> tuple[pd.Index, list[np.ndarray]]:
    named = isinstance(by, list | tuple) and len(by) != len(log)
    labels = [_labels(fits, log, one) for one in (by if named else [by])]  # type: ignore[union-attr]
    shown = pd.Series(impressions(log.frame))
    grouped = shown.groupby(labels, observed=True, dropna=False)
    sizes, order = grouped.size(), np.argsort(grouped.ngroup().to_numpy(), kind="stable")
    return sizes.index, np.split(order, np.cumsum(sizes.to_numpy())[:-1])


def _labels(fits: list[Predicts], log: ClickLog, by: Any) -> pd.Series:
    if not isinstance(by, str):
        if len(by) != len(log):
            raise ValueError(f"by has {len(by):,} labels for {len(log):,} rows.")
        index = log.frame.index
        if isinstance(by, pd.Series) and index.is_unique and index.isin(by.index).all():
            by = by.reindex(index)
        elif isinstance(by, pd.Series) and not by.index.is_unique and not by.index.equals(index):
            raise ValueError("by has repeats in its index. Pass an array in the log's order.")
        column = pd.Series(by, name=getattr(by, "name", None) or "group").reset_index(drop=True)
    elif by in ("query_frequency", "rho") and by not in log.frame:
        values = next((v for fit in fits if (v := fit.per_query(by, log)) is not None), None)
        if values is None:
            needs = "a fit of both blocks" if by == "rho" else "a fit that was not saved slim"
            what = by.removeprefix("query_")
            raise ValueError(f"None of these fits knows each query's {what}. That takes {needs}.")
        edges, names = (_RHO_EDGES, None) if by == "rho" else (_FREQUENCY_EDGES, _FREQUENCY_NAMES)
        return pd.Series(pd.cut(values, edges, labels=names), name=by)
    else:
        log.require(by, "it is named in by")
        column = log.frame[by].reset_index(drop=True)
    if column.dtype.kind == "f" and column.nunique() > _MOST_VALUES:
        return _tenths(column)
    return column


def _tenths(column: pd.Series) -> pd.Series:
    """Cut at the deciles. A lowest value that fills a tenth or more gets a group to itself."""
    edges = column[np.isfinite(column)].quantile(np.linspace(0, 1, 11)).to_numpy(float)
    inner = np.unique(edges[1:-1][edges[1:-1] < edges[-1]])
    if np.isfinite(column.dropna()).all() and edges[0] < edges[1]:
        return pd.qcut(column, 10, duplicates="drop")
    return pd.cut(column, [-np.inf, *inner, np.inf], include_lowest=True)
