"""Bursts: runs of pages with one query, as reloads and robots make them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmclick.logs import ClickLog
from pmclick.logs.collapse import codes
from pmclick.logs.merge import clock
from pmclick.terms.inputs import Input, Values, find
from pmclick.terms.rows import MISSING, MOST_CLICKS_COUNTED, Rows

# The shortest run in each class.
_LENGTHS = np.array([1, 2, 3, 5, 9, 17])
_CLASSES = np.eye(len(_LENGTHS))
_UNKNOWN = -1
# Deeper slots share the evidence of this one, and a class needs so many rows to have its own.
_DEEPEST, _FEW_ROWS = 10, 50


class _Runs(NamedTuple):
    """Runs of consecutive pages with one query, by time and then by page id."""

    query: np.ndarray
    length: np.ndarray
    of_page: np.ndarray  # by the page's code

    @classmethod
    def of(cls, log: ClickLog) -> "_Runs":
        frame, heads = log.frame, log.lists.rows(log.lists.starts[:-1])
        pages = frame["page"].array
        heads = np.asarray(heads)[np.diff(pages.codes[heads], prepend=-1) != 0]
        page = pages.codes[heads]
        keys = [pages.categories.to_numpy()[page] if pages.categories.dtype.kind in "iu" else page]
        keys += [clock(frame["time"].take(heads))] if "time" in frame else []
        order = np.lexsort(keys)
        query = codes(frame["query"])[heads[order]]
        begins = np.diff(query, prepend=-1) != 0
        of_page = np.zeros(len(pages.categories), np.intp)
        of_page[page[order]] = run = np.cumsum(begins) - 1
        return cls(query[begins], np.bincount(run), of_page)

    @property
    def kind(self) -> np.ndarray:
        return np.searchsorted(_LENGTHS, self.length, "right") - 1


def _shows_runs(log: ClickLog) -> bool:
    aggregated = "impressions" in log.frame and log.frame["impressions"].max() > 1
    return "page" in log.frame and log.is_continuous and not aggregated


def has_bursts(log: ClickLog) -> bool:
    """Say whether queries repeat far more than by chance, and not because the log is sorted."""
    if not _shows_runs(log):
        return False
    query, length, _ = runs = _Runs.of(log)
    pages = length.sum()
    by_chance = ((np.bincount(query, length) / pages) ** 2).sum()
    recurring = length[np.bincount(query)[query] > 1].sum() / pages
    commonest = np.bincount(runs.kind, length).max() / pages
    repeats = 1 - len(length) / pages
    return bool(repeats > 0.05 + 2 * by_chance and recurring > 0.5 and commonest < 0.95)


@dataclass(frozen=True)
class RunLength(Input):
    """The chance of each class of run length. Only a training page's own is known.

    Any other page gets its query's shares of the classes, pooled with `pooling` rows' worth of runs
    from the whole log.
    """

    columns: tuple[str, ...] = ("query", "@run")
    pooling: float = 1.0
    shape = (len(_LENGTHS),)

    @classmethod
    def of(cls, log: ClickLog) -> "RunLength":
        """Choose the pooling by how well a query's other runs foretell each run's length."""
        log.require("page", "a burst is a run of pages")
        query, length, _ = runs = _Runs.of(log)
        kind = _CLASSES[runs.kind]
        pages = np.zeros((query.max() + 1, len(_LENGTHS)))
        np.add.at(pages, query, kind * length[:, None])
        others, overall = pages[query] - kind * length[:, None], _shares(pages.sum(axis=0))

        def error(pooling: float) -> float:
            gaps = _pooled(others, overall, pooling) - kind
            return length @ (gaps @ np.log(_LENGTHS)) ** 2

        best = min((0.01, 0.3, 1, 3, 10, 30, 100), key=error)
        return cls(pooling=float(best * len(log) / length.sum()))

    def prepare(self, log: ClickLog) -> dict[str, np.ndarray]:
        return {"@run": np.full(len(log), _UNKNOWN, np.int8)}

    def observe(self, log: ClickLog) -> dict[str, np.ndarray]:
        if not _shows_runs(log):
            return self.prepare(log)
        runs = _Runs.of(log)
        return {"@run": runs.kind.astype(np.int8)[runs.of_page][codes(log.frame["page"])]}

    def learn(self, rows: Rows) -> pd.DataFrame:
        """Return each query's shares, after those of the whole log."""
        query, hashes = pd.factorize(rows.hashes("query"), sort=True)
        kind, shown = rows.column("@run"), np.zeros((len(hashes), len(_LENGTHS)))
        np.add.at(shown, (query, kind), rows.impressions * (kind != _UNKNOWN))
        overall = _shares(shown.sum(axis=0))
        shares = np.r_[[overall], _pooled(shown, overall, self.pooling)]
        return pd.DataFrame(shares, columns=_LENGTHS.astype(str)).assign(
            hash=np.r_[MISSING, hashes]
        )

    def encode(self, rows: Rows, state: pd.DataFrame) -> Values:
        query = find(state["hash"].to_numpy(), rows.hashes("query")).clip(0)
        table = np.r_[_CLASSES, state.drop(columns="hash").to_numpy()]
        kind = rows.column("@run")
        return table[np.where(kind == _UNKNOWN, len(_CLASSES) + query, kind)]


@dataclass(frozen=True)
class RunEvidence(Input):
    """The chance, in each class of run length, of so many clicks above a row at its position."""

    columns: tuple[str, ...] = ("position", "@clicks_above", "@run")
    shape = (len(_LENGTHS),)

    def learn(self, rows: Rows) -> pd.DataFrame:
        kind = rows.column("@run")
        shown = np.zeros((MOST_CLICKS_COUNTED + 1, _DEEPEST, *self.shape))
        np.add.at(shown, (*self._place(rows), kind), rows.impressions * (kind != _UNKNOWN))
        overall = shown.sum(axis=-1, keepdims=True) + 1e-3
        shown += _FEW_ROWS * overall / overall.sum(axis=0)
        chances = (shown / shown.sum(axis=0)).reshape(-1, *self.shape)
        return pd.DataFrame(chances, columns=_LENGTHS.astype(str))

    def encode(self, rows: Rows, state: pd.DataFrame) -> Values:
        return state.to_numpy().reshape(-1, _DEEPEST, *self.shape)[self._place(rows)]

    def _place(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        return rows.column("@clicks_above"), rows.column("position").clip(max=_DEEPEST) - 1


def _shares(counts: np.ndarray) -> np.ndarray:
    return (counts + 1e-9) / (counts + 1e-9).sum(axis=-1, keepdims=True)


def _pooled(counts: np.ndarray, overall: np.ndarray, pooling: float) -> np.ndarray:
    runs = (counts / _LENGTHS).sum(axis=1, keepdims=True)
    return overall + runs / (runs + pooling) * (_shares(counts) - overall)
