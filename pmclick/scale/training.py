"""`posterior.training` for any log: a lazy one is first collapsed by its engine."""

__lazy_modules__ = ["pmclick.logs.lazy_collapse"]

from typing import Any

import numpy as np
import pandas as pd

from pmclick.logs import ClickLog
from pmclick.logs.checks import AVERAGE_POSITION
from pmclick.logs.collapse import Reads, impressions
from pmclick.logs.lazy_collapse import LazyLog, collapse_lazily
from pmclick.logs.merge import concatenate, half_lives, some_pages
from pmclick.posterior import training
from pmclick.posterior.record import Posterior
from pmclick.posterior.training import PAGES_KEPT, Training
from pmclick.program.spec import Spec

# The columns of the log that each prepared column is made from.
_MADE_FROM = {
    "@period": (),
    "@run": (),
    "@remainder": (AVERAGE_POSITION,),
    "@logged_position": ("logged_position",),
    "@click_turn": ("click_time",),
}


def summarise(spec: Spec, log: ClickLog, half_life: Any = None) -> Training:
    if not log.is_lazy:
        return training.summarise(spec, log, half_life)
    pages = training.summarise(spec, log.sample, half_life).pages
    counted = training.summarise(spec, _collapsed(spec, log, half_life), half_life)
    return counted._replace(pages=pages)


def extend(earlier: Posterior, log: ClickLog, half_life: Any = None) -> Training:
    if not log.is_lazy:
        return training.extend(earlier, log, half_life)
    fading = half_life if earlier.time is not None and "time" in log.mapping else None
    pages = training.summarise(earlier.spec, log.sample, fading).pages
    small = _collapsed(earlier.spec, log, fading)
    both = training.extend(earlier, small, half_life)
    if earlier.pages is not None and pages is not None:
        share = min(impressions(small.frame).sum() / impressions(both.counts.frame).sum(), 1)
        new = int(np.clip(PAGES_KEPT * share, 1, PAGES_KEPT - 1))
        pages = concatenate(some_pages(earlier.pages, PAGES_KEPT - new), some_pages(pages, new))
    return both._replace(pages=pages)


def _collapsed(spec: Spec, log: Any, half_life: Any) -> ClickLog:
    columns = [name for column in spec.columns for name in _sources(column, log)]
    length = None
    if half_life is not None:
        length = half_lives(log.sample, half_life)[1]
        log.require_times()
    edges = _period_edges(spec, log) if "@period" in spec.columns else []
    collapsed = collapse_lazily(
        log, columns, pages=spec.reads > Reads.ROW, edges=edges, half_life=length
    )
    collapsed.is_continuous = False
    return collapsed


def _sources(column: str, log: LazyLog) -> tuple[str, ...]:
    # A user's own input may prepare its column from any other.
    return _MADE_FROM.get(column, tuple(log.columns)) if column.startswith("@") else (column,)


def _period_edges(spec: Spec, log: LazyLog) -> list[float]:
    """Find by bisection the first moment of each of the model's periods."""
    if log.survey.start is None:
        return []
    edges = set()
    for source in (source for source in spec.inputs if "@period" in source.columns):

        def period(times: Any, source: Any = source) -> np.ndarray:
            return source.prepare(ClickLog.unchecked(pd.DataFrame({"time": times})))["@period"]

        first, last = period([log.survey.start, log.survey.end])
        wanted = np.arange(first + 1, last + 1)
        low, high = (np.full(len(wanted), end) for end in (log.survey.start, log.survey.end))
        for _ in range(80):
            middle = (low + high) / 2
            reached = period(middle) >= wanted
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        edges |= set(high.tolist())
    return sorted(edges)
