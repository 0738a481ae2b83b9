"""What a fit keeps of its training log, and how a later log is added to that."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from pmclick.logs import ClickLog, LogError
from pmclick.logs.collapse import codes, collapse, impressions
from pmclick.logs.fences import is_stray
from pmclick.logs.merge import MOST_HALF_LIVES, clock, concatenate, half_lives, scaled, some_pages
from pmclick.logs.weights import effective_weights
from pmclick.posterior.record import Posterior
from pmclick.program.spec import Spec
from pmclick.terms.rows import hash_labels

PAGES_KEPT = 5000
_ROLES_KEPT = ("page", "block", "depth", "click", "impressions", "weight")


class Training(NamedTuple):
    """Four fields of `Posterior`, and the share of the counts that an earlier fit saw."""

    counts: ClickLog
    pages: ClickLog | None
    time: float | None
    dated: bool | None = None
    familiar: float = 0.0


def summarise(spec: Spec, log: ClickLog, half_life: Any = None) -> Training:
    """Collapse a log. With `half_life`, rows count for less the further they are from its end."""
    frame, time, pages, fading = log.frame, None, None, None
    if half_life is not None:
        times, length = half_lives(log, half_life)
        time = float(times.max())
        fading = 0.5 ** ((time - times) / length).clip(max=MOST_HALF_LIVES)
    elif "time" in frame and (known := frame["time"].notna().to_numpy()).any():
        rows = slice(None) if known.all() else known
        times = clock(frame["time"])[rows]
        usual = ~is_stray(times)
        if "impressions" in frame:
            time = float(np.average(times, weights=(impressions(frame)[rows] + 1e-9) * usual))
        else:
            time = float(times.mean(where=usual))
    if "page" in frame:
        names = [*_ROLES_KEPT, *spec.columns, *["time"] * ("@period" in spec.columns)]
        kept = frame[frame.columns.intersection(names)]
        if fading is not None:
            kept = kept.assign(weight=fading * frame.get("weight", 1))
        pages = some_pages(ClickLog.unchecked(kept), PAGES_KEPT)
    log = spec.prepare(log, training=True)
    log = log if fading is None else scaled(log, fading)
    dated = None if time is None else frame["time"].dtype.kind == "M"
    weight = None
    if spec.weighs(log):
        # The rows of a page must keep one weight if its clicks are modelled together.
        unit = [name for name in spec.unit if name in log.frame] if spec.factors else ["query"]
        weight = effective_weights(log.frame, unit, spec.named, thinned=spec.thinning > 1)
    return Training(collapse(log, spec.kept(log), spec.reads, weight), pages, time, dated)


def extend(earlier: Posterior, log: ClickLog, half_life: Any = None) -> Training:
    """Add a log to what an earlier fit saw. Without times, `half_life` counts updates."""
    if earlier.counts is None:
        raise ValueError("A slim fit has no training counts to update. Save it without slim=True.")
    spec, old = earlier.spec, earlier.counts
    if "conversion" in old.frame:
        log.require("conversion", "the fit has seen conversions, and they would be lost")
    if "block" in spec.kept(old):
        log.require("block", "the fit has seen blocks")
    elif "item" in spec.unit and "block" in log.frame and log.frame["block"].nunique() > 1:
        raise LogError(
            "This log has ads and organic results, and the fit's had no 'block', so it would mix "
            "them. Fit both logs afresh, or update with the rows of one block."
        )
    timed = earlier.time is not None and "time" in log.frame
    if (
        half_life is not None
        and not timed
        and not (isinstance(half_life, Real) and float(half_life) > 0)
    ):
        raise LogError(
            f"half_life={half_life!r} needs a 'time' in both logs. Without it, give a positive "
            "number of updates."
        )
    new = summarise(spec, log, half_life if timed else None)
    counts, time = new.counts, new.time
    reads_clock = half_life is not None or "@period" in spec.columns
    if reads_clock and {earlier.dated, new.dated} == {True, False}:
        raise LogError(
            "One log's 'time' has dates and the other's plain numbers, so their rows cannot be put "
            "in order. Write the times as they were for the fit."
        )
    if half_life is not None and not timed:
        old = scaled(old, 0.5 ** (1 / half_life))
    sizes = [float(part.frame["impressions"].sum()) for part in (old, counts)]
    if earlier.time is not None and time is not None:
        if half_life is None:
            time = float(np.average([earlier.time, time], weights=sizes))
        else:
            age = np.clip(
                (time - earlier.time) / half_lives(log, half_life)[1],
                -MOST_HALF_LIVES,
                MOST_HALF_LIVES,
            )
            old, counts = scaled(old, 0.5 ** max(age, 0)), scaled(counts, 0.5 ** max(-age, 0))
            time, sizes[0] = max(time, earlier.time), sizes[0] * 0.5**age

    pages = new.pages
    if earlier.pages is not None and pages is not None:
        shares = np.ceil(PAGES_KEPT * np.array(sizes) / sum(sizes)).astype(int)
        pages = concatenate(*map(some_pages, (earlier.pages, pages), shares))
    both = concatenate(old, counts)
    before, kept, after = (part.frame["impressions"].sum() for part in (earlier.counts, old, both))
    dated = earlier.dated if new.dated is None else new.dated
    familiar = float(kept / max(before, after))
    return Training(collapse(both, spec.kept(both), spec.reads), pages, time, dated, familiar)


def query_frequency(counts: ClickLog, log: ClickLog) -> np.ndarray:
    """Return, for each row of the log, the number of training pages that its query had."""
    frame = counts.frame
    slot = [codes(frame[name]) for name in ("position", "block") if name in frame]
    shown = frame["impressions"].groupby([hash_labels(frame["query"]), *slot]).sum()
    pages = shown.groupby(level=0).max()
    return pages.reindex(hash_labels(log.frame["query"]), fill_value=0).to_numpy()
