"""A training log as a program takes it: distinct rows or lists, each with a weight."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from pmclick.logs import ClickLog, LogError
from pmclick.logs.collapse import Reads, collapse
from pmclick.logs.merge import some_pages
from pmclick.logs.weights import effective_weights
from pmclick.posterior.training import PAGES_KEPT
from pmclick.programs.data import Coding, Data
from pmclick.terms import Features


def require(log: ClickLog, features: tuple[str, ...], *, pages: bool) -> None:
    Features(features).bind(log)
    if pages:
        log.require("page", "the program has pages=True")


def summarise(
    log: ClickLog, features: tuple[str, ...], *, pages: bool
) -> tuple[ClickLog, ClickLog | None]:
    """Return the collapsed log, and a sample of its pages if it has any."""
    log.require("click", "a model is fitted to clicks")
    require(log, features, pages=pages)
    frame = log.frame
    columns = frame.columns.intersection(["query", "item", "position", "block", *features])
    counts = collapse(
        log, list(columns), Reads.CLICKS if pages else Reads.ROW, effective_weights(log.frame)
    )
    if not counts.frame["impressions"].any():
        raise LogError("The log has no impressions to fit.")
    if "page" not in frame:
        return counts, None
    kept = frame.columns.intersection([*columns, "page", "click", "impressions", "weight"])
    return counts, some_pages(ClickLog.unchecked(frame[kept]), PAGES_KEPT)


def weighted(coding: Coding, counts: ClickLog) -> tuple[Data, np.ndarray]:
    """Return data in which each click is 0 or 1, and the number of showings behind each entry."""
    data, at = coding.encode(counts)
    clicks, shown = (counts.frame[name].to_numpy(float)[at] for name in ("click", "impressions"))
    if coding.depth:
        clicked: Any = ((clicks > 0) & data.shown).astype(np.int32)
        return replace(data, click=clicked), shown * data.shown
    weight = np.r_[shown - clicks, clicks]
    used = np.flatnonzero(weight > 0)
    clicked, row = np.divmod(used, len(at))
    return replace(jax.tree.map(lambda array: array[row], data), click=clicked), weight[used]
