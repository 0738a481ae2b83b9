"""A model's parts, and what their declarations imply for the data it needs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from pmclick.browsing import Browsing
from pmclick.logs import ClickLog, LogError, weights
from pmclick.logs.checks import AVERAGE_POSITION
from pmclick.logs.collapse import Reads
from pmclick.terms import Drift, Input, Intercept, Sum
from pmclick.terms.inputs import Key
from pmclick.terms.rounding import Rounding
from pmclick.terms.rows import DERIVED, MOST_CLICKS_COUNTED

RELEVANCE = "relevance"
# Summing over the clicks above takes time and memory in the square of a list's length.
MAX_DEPTH = 200


@dataclass(frozen=True)
class Spec:
    """A model. It is hashable, so that compiled code can be kept for it.

    Attributes:
        unit: The columns whose rows share one Beta draw. These rows are called a pair.
        ads_only: Whether organic rows are only context, and their clicks go unread.
        counted: Whether relevance is estimated by Xin et al.'s sampled counts.
        thinning: The odds on a click reaching the training log against a skip, as the
            likelihood takes them.
    """

    browsing: Browsing
    relevance: Sum
    unit: tuple[str, ...] = ("query", "item")
    priors: tuple[tuple[str, dist.Distribution], ...] = ()
    ads_only: bool = False
    counted: bool = False
    thinning: float = 1.0

    def bind(self, log: ClickLog) -> "Spec":
        """Return the model as it applies to this training log's columns."""
        relevance, unit = self.relevance.bind(log), self.unit
        if self.uniform:
            unit = "query", "@list", "position", "item"
        else:
            relevance = Intercept() + relevance
            if AVERAGE_POSITION in log.frame and self.browsing.ratio_inputs:
                relevance += Rounding()
        if "block" in log.frame and "item" in unit and "block" not in unit:
            unit = *unit, "block"
        bound = replace(self, browsing=self.browsing.bind(log), relevance=relevance, unit=unit)
        if bound.histories and not bound.factors:
            raise ValueError(
                f"{self.browsing!r} has its own account of the clicks above, so it cannot take a "
                "term that reads them."
            )
        return replace(bound, thinning=bound._thinning(log))

    def weighs(self, log: ClickLog) -> bool:
        """Say whether the log's weights bear on this model."""
        return weights.matter(log.frame, self.named)

    def _thinning(self, log: ClickLog) -> float:
        if self.counted or not self.weighs(log) or (k := weights.thinning(log.frame)) == 1:
            return 1.0
        shared = {"query", "user", "@list"}
        by_page = any(
            s.labelled and shared & set(s.columns) and "item" not in s.columns for s in self.inputs
        )
        if self.factors and by_page and "page" in log.frame:
            # An unclicked page is one chance event for an effect that its rows share, not several.
            k *= len(log) / len(log.frame["page"].cat.categories)
        return float(f"{k:.2g}")

    def after(self, log: ClickLog) -> "Spec":
        """Return the bound model once it has been updated with this log."""
        terms = (t.after(log) if isinstance(t, Drift) else t for t in self.relevance.terms)
        return replace(
            self, relevance=Sum(tuple(terms)), thinning=max(self.thinning, self._thinning(log))
        )

    @property
    def uniform(self) -> bool:
        return any(term.uniform for term in self.relevance.terms)

    @property
    def factors(self) -> bool:
        return self.browsing.factors_by_pair

    @property
    def latents(self) -> tuple[str, ...]:
        return RELEVANCE, *self.browsing.pair_latents

    @cached_property
    def pair(self) -> Key:
        return Key(self.unit)

    @cached_property
    def within(self) -> Sum:
        """The terms that are constant within a pair, and so set the mean of its Beta prior."""
        constant = [
            term
            for term in self.relevance.terms
            if all(source.constant_within(self.unit) for source in term.inputs)
        ]
        return Sum(() if self.uniform else tuple(constant))

    @cached_property
    def shifts(self) -> Sum:
        """The terms that shift a pair's draw, row by row."""
        rest = (t for t in self.relevance.terms if t not in self.within.terms and not t.uniform)
        return Sum(tuple(rest))

    @cached_property
    def row_inputs(self) -> tuple[Input, ...]:
        browsing = self.browsing
        return tuple(dict.fromkeys(browsing.ratio_inputs + browsing.inputs + self.shifts.inputs))

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(dict.fromkeys((self.pair, *self.within.inputs, *self.row_inputs)))

    @cached_property
    def histories(self) -> int:
        """How many counts of clicks above the inputs tell apart, or 0 if they read no click."""
        if all(source.reads < Reads.CLICKS for source in self.inputs):
            return 0
        counted = any("@clicks_above" in source.columns for source in self.inputs)
        return MOST_CLICKS_COUNTED if counted else 1

    @cached_property
    def reads(self) -> Reads:
        return max(source.reads for source in self.inputs) if self.factors else Reads.CLICKS

    @cached_property
    def named(self) -> tuple[str, ...]:
        """All the columns that the inputs read, with those derived from the page."""
        named = [column for source in self.inputs for column in source.columns]
        return tuple(dict.fromkeys(named + ["block"] * self.ads_only))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that must survive the collapse."""
        kept = dict.fromkeys(["query", "item", "position", *self.named])
        return tuple(column for column in kept if column not in DERIVED)

    def kept(self, log: ClickLog) -> tuple[str, ...]:
        """Return the columns to keep of this log, whose blocks tell its lists apart."""
        has_lists = self.reads > Reads.ROW and "block" in log.table
        return tuple(dict.fromkeys(self.columns + ("block",) * has_lists))

    def prepare(self, log: ClickLog, *, training: bool = False) -> ClickLog:
        """Check that the log has what the model reads, and add the columns made from those."""
        advice = "PBM, ItemCTR and pc.fit need only item and position"
        if self.reads > Reads.ROW:
            log.require("page", f"this model reads whole pages. {advice}")
            deepest = int((log.lists.starts[1:] - log.lists.starts[:-1]).max())
            if deepest > MAX_DEPTH:
                raise LogError(
                    f"A list has {deepest:,} rows, and models of whole pages take at most "
                    f"{MAX_DEPTH}. Keep the top of each list, or use PBM."
                )
        if "user" in self.columns and "user" not in log.table:
            log = log.assign(user=pd.Categorical.from_codes(np.full(len(log), -1), []))
        for column in self.columns:
            if not column.startswith("@"):
                log.require(column, "this model reads it")
        made: dict[str, np.ndarray] = {}
        for source in self.inputs:
            made |= source.observe(log) if training else source.prepare(log)
        return log.joined(made) if made else log
