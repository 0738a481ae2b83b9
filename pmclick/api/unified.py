"""The default model, which takes every part that the log's columns support."""

from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from pmclick import browsing, terms
from pmclick.api.fit import Fit
from pmclick.api.model import ClickModel
from pmclick.browsing.adaptive import HISTORY, QUERY_GATE, SATISFACTION
from pmclick.logs import ClickLog
from pmclick.logs.collapse import codes, varies_within
from pmclick.logs.merge import some_pages
from pmclick.posterior.build import Method
from pmclick.program.spec import MAX_DEPTH, Spec
from pmclick.terms.bursts import RunEvidence, RunLength, has_bursts
from pmclick.terms.drift import has_duration
from pmclick.terms.rows import Rows
from pmclick.terms.screening import Screen

# Predicting from histories takes time in the square of the depth.
_DEEPEST_HISTORY = 50
# On longer lists, the neighbours' sum says little that an effect for each slot does not.
_DEEPEST_NEIGHBOURS = 6
_RANK = 6
_PAGES_SCREENED = 100_000


class Unified(ClickModel):
    """Every part that the log's columns support, each with a learned scale.

    `**options` are those of `ClickModel`. The parts are chosen when it is fitted.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(browsing.Adaptive(), terms.LoggedRank(), **options)

    def bind(self, log: ClickLog) -> Spec:
        frame = log.frame

        def varies(column: str) -> bool:
            return column in frame and bool(np.ptp(codes(frame[column])))

        longest = int(np.diff(log.lists.starts).max()) if "page" in frame else 0
        aggregated = "impressions" in frame and frame["impressions"].max() > 1
        # An effect that a page's rows share would take the sampling of unclicked pages for spread.
        shares = longest < 2 or "weight" not in frame or self.spec.bind(log).thinning == 1
        has_lists = shares and 1 < longest <= MAX_DEPTH
        has_histories = has_lists and longest <= _DEEPEST_HISTORY and not aggregated

        parts: list[terms.Term] = []
        if varies("block"):
            parts += [terms.Block(), *[terms.AdOrganic()] * shares, terms.Item()]
        elif varies("query"):
            parts += [*[terms.Query()] * shares, terms.Item()]
        if varies("url"):
            parts.append(terms.Domain())
        if shares and _users_return(log):
            parts.append(terms.User())
        costly: list[terms.Term] = [terms.Drift(), terms.Drift(("item",))] * has_duration(log)
        if has_lists:
            costly.append(terms.QueryList())
        if has_lists and longest > _DEEPEST_NEIGHBOURS:
            costly.append(terms.ListSlot())
        runs = RunLength.of(log) if has_histories and has_bursts(log) else None
        has_histories, costly = _screened(log, has_histories, costly)
        parts += costly
        if has_lists and longest <= _DEEPEST_NEIGHBOURS:
            parts += [terms.Neighbours(_RANK)] + [terms.Factors(_RANK)] * varies("query")
        if has_lists and ("text" in frame or "url" in frame):
            parts += [terms.Similarity()] + [terms.Similarity("across")] * varies("block")
        if has_histories:
            parts += [terms.ClicksSoFar(), terms.AfterItem()]

        evidence = RunEvidence() if runs else None
        adaptive = partial(browsing.Adaptive, runs=runs, run_evidence=evidence)
        kind = adaptive if has_histories or runs else browsing.Position
        by_depth: Any = "query_depth" if shares and varies("query") else "depth"
        way = kind(by_depth if _depths_differ(log) else "constant", by=self.spec.browsing.by)  # type: ignore[attr-defined]
        relevance = sum(parts, terms.Sum()) + self.spec.relevance
        return replace(self.spec, browsing=way, relevance=relevance).bind(log)

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n  and every other part that the log's columns support"


def _screened(
    log: ClickLog, histories: bool, costly: list[terms.Term]
) -> tuple[bool, list[terms.Term]]:
    """Leave out the parts that multiply the cells, if the log shows that they do nothing."""
    if "click" not in log.frame or not (histories or costly):
        return histories, costly
    sources = [term.bind(log).inputs[0] for term in costly]
    if "page" in log.frame:
        log = some_pages(log, _PAGES_SCREENED)
        log = log.take(log.lists.order)
    rows = Rows.of(
        log.assign(**{n: v for source in sources for n, v in source.prepare(log).items()})
    )
    slot = [name for name in ("query", "item", "block", "position", "depth") if name in log.frame]
    screen = Screen(rows, slot)
    histories = histories and not all(
        screen.rules_out(*source.columns) for source in (HISTORY, QUERY_GATE, SATISFACTION)
    )
    if histories:
        screen = Screen(rows, [*slot, *HISTORY.columns])
    kept = (not screen.rules_out(*source.columns) for source in sources)
    return histories, list(compress(costly, kept))


def _depths_differ(log: ClickLog) -> bool:
    """Say whether some position is on lists of several depths, so that depth adds to it."""
    if "depth" not in log.frame:
        return False
    return varies_within(log.table["depth"], log.table["position"])


def _users_return(log: ClickLog) -> bool:
    """Say whether a tenth of the rows with a user come from one who has other pages."""
    if "user" not in log.frame:
        return False
    user = codes(log.frame["user"])
    if "page" in log.frame:
        user = user[np.unique(codes(log.frame["page"]), return_index=True)[1]]
    visits = np.bincount(user[user >= 0])
    return bool(np.count_nonzero(visits) > 1 and visits[visits > 1].sum() >= 0.1 * visits.sum())


def fit(log: Any, method: Method = "svi", seed: int = 0, **options: Any) -> Fit:
    """Fit `Unified` to a log, a frame or a file. `options` go to the model or to its `fit`."""
    settings = {
        n: options.pop(n)
        for n in ("chains", "warmup", "draws", "half_life", "devices")
        if n in options
    }
    return Unified(**options).fit(log, method, seed, **settings)
