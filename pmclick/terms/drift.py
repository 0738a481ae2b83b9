"""Relevance that wanders over time, as a random walk from period to period."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse

from pmclick.logs import ClickLog, LogError
from pmclick.logs.collapse import group, mix, ranges
from pmclick.logs.fences import is_stray
from pmclick.logs.merge import clock
from pmclick.terms.base import Term, names
from pmclick.terms.inputs import Bag, Bags
from pmclick.terms.rows import MISSING, Rows
from pmclick.terms.scope import Scope

PERIODS = 6


@dataclass(frozen=True)
class Steps(Bag):
    """The steps that the row's labels have taken up to its period. The last column is the period.

    The training log is cut into `PERIODS` equal periods. Later ones grow longer and longer.
    A row with no time is in the `latest`: just after that log, or at the end of an update.
    """

    start: float = 0.0
    span: float = 1.0
    # Kept out of the name, under which a fit has what it learned.
    latest: int = field(default=PERIODS, repr=False)

    def prepare(self, log: ClickLog) -> dict[str, np.ndarray]:
        if "time" not in log.frame and "@period" in log.frame:
            return {}
        if "time" not in log.frame:
            return {"@period": np.full(len(log), self.latest, np.int8)}
        return {"@period": self.periods(clock(log.frame["time"]))}

    def periods(self, times: np.ndarray) -> np.ndarray:
        elapsed = (times - self.start) / self.span
        later = PERIODS + 3 * np.log2(elapsed.clip(1, 1e3))
        period = np.where(elapsed > 1, later, (elapsed * PERIODS).clip(0, PERIODS - 1))
        return np.nan_to_num(period, nan=self.latest).astype(np.int8)

    def bags(self, rows: Rows) -> Bags:
        period = rows.column("@period").ravel().astype(np.int64)
        label = mix(period * 0, *(rows.hashes(column).ravel() for column in self.columns[:-1]))
        bag, one = group([label, period], len(period))
        steps = mix(np.repeat(label[one], period[one]), ranges(0 * one, period[one]))
        step, labels = pd.factorize(steps)
        ends = np.r_[0, np.cumsum(period[one])]
        members = sparse.csr_array((np.ones(len(step)), step, ends), (len(one), len(labels)))
        return Bags(bag.reshape(rows.at.shape), np.full(rows.at.shape, MISSING), members, labels)


@dataclass(frozen=True, repr=False)
class Drift(Term):
    """A random walk over `time`, with a learned step size, for the log or for each `by`."""

    by: tuple[str, ...] = ()
    start: float = field(default=0.0, repr=False)
    span: float = field(default=1.0, repr=False)
    latest: int = field(default=PERIODS, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "by", names(self.by))

    def bind(self, log: ClickLog) -> "Drift":
        log.require("time", "drift is over time")
        if not has_duration(log):
            raise LogError("Column 'time' never changes, so the log shows no drift. Leave it out.")
        times = _plausible_times(log)
        start, end = times.min(), times.max()
        return replace(self, start=float(start), span=float(end - start), latest=PERIODS)

    @property
    def inputs(self) -> tuple[Steps]:
        return (Steps((*self.by, "@period"), self.start, self.span, self.latest),)

    def after(self, log: ClickLog) -> "Drift":
        """Return the term once it has seen this log too."""
        if "time" not in log.frame or not len(times := _plausible_times(log)):
            return self
        return replace(self, latest=int(self.inputs[0].periods(times).max(initial=self.latest)))

    def logits(self, scope: Scope) -> Array:
        name = "_".join([*self.by, "drift"])
        return scope.scale(name, 0.15) * scope.normal(f"{name}_z", self.inputs[0], pooled=True)


def _plausible_times(log: ClickLog) -> np.ndarray:
    """Leave out stray times. One in 1970 would put all the rest into one period."""
    times = clock(log.frame["time"])
    if not len(times := times[~np.isnan(times)]):
        return times
    usual = times[~is_stray(times)]
    return usual if np.ptp(usual) else times


def has_duration(log: ClickLog) -> bool:
    return "time" in log.frame and bool(log.frame["time"].max() > log.frame["time"].min())
