"""Browsing in which the better ads are read first."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax import Array

from pmclick.browsing.base import PageClicks, Slots
from pmclick.browsing.orders import EXACT_DEPTH, Order, OrderedClicks, Race, Sorted, Subsets
from pmclick.browsing.position import Grouped
from pmclick.logs import ClickLog
from pmclick.terms.inputs import Input, Raw
from pmclick.terms.scope import Scope

POSITION = Raw(("position",))
# The lowest log score of a slot, next to the page's best, and that of an empty slot.
_LOWEST, _EMPTY = -22.0, -38.0


@dataclass(frozen=True)
class ClickTurn(Raw):
    """A click's rank in time on its page, or 0 for a skip or a click with no time."""

    columns: tuple[str, ...] = ("@click_turn",)

    def prepare(self, log: ClickLog) -> dict[str, np.ndarray]:
        frame, turn = log.frame, np.zeros(len(log), np.int16)
        if "click_time" in frame and "click" in frame:
            timed = ((frame["click"] > 0) & frame["click_time"].notna()).to_numpy(bool)
            times = pd.Series(frame["click_time"].array[timed])
            turn[timed] = times.groupby(frame["page"].array.codes[timed]).rank("dense")
        return {"@click_turn": turn}


@dataclass(frozen=True, repr=False, kw_only=True)
class ByAppeal(Grouped):
    """A walk as in DCM, with λ by step, along an order that follows relevance.

    Attributes:
        slots: M, the deepest training position. It and `timed` are read from the log.
    """

    competing = True
    slots: int = field(default=0, repr=False)
    timed: bool = field(default=False, repr=False)

    def bind(self, log: ClickLog) -> Self:
        slots = self.slots or max(int(log.frame["position"].max()), 2)
        timed = "click_time" in log.frame and slots <= EXACT_DEPTH
        return replace(super().bind(log), slots=slots, timed=timed)

    @property
    def inputs(self) -> tuple[Input, ...]:
        return *self.group_inputs(), *[ClickTurn()] * self.timed

    def depth_class(self, depth: int) -> int:
        return self.slots if depth <= self.slots <= EXACT_DEPTH else super().depth_class(depth)

    def stay(self, scope: Scope, slots: Slots) -> Array:
        """Return λ for each step of these pages. Past the training depth, the last one holds."""
        stay = scope.sample("lambda", dist.Beta(1.5, 1.5).expand([max(self.slots - 1, 1)]))
        return stay[np.arange(slots.shown.shape[-1]).clip(max=len(stay) - 1)]

    def soft_order(self, scope: Scope, slots: Slots, log_appeal: Array) -> Order:
        """Return the Plackett-Luce order with scores appeal^(1/τ)."""
        tau, shown = scope.sample("tau", dist.LogNormal(-0.7, 0.7)), slots.shown.T
        best = jnp.where(shown, log_appeal.T, -jnp.inf).max(axis=0)
        log_score = jnp.where(shown, jnp.maximum((log_appeal.T - best) / tau, _LOWEST), _EMPTY)
        if max(self.slots, len(shown)) > EXACT_DEPTH:
            return Race(log_score, shown)
        # An empty slot repeats the last row's inputs, and must not repeat its click's turn.
        return Subsets(log_score, scope.value(ClickTurn()).T * shown if self.timed else None)


def _log_relevance(slots: Slots) -> Array:
    return jnp.log(jnp.maximum(slots.relevance, 1e-20))


@dataclass(frozen=True, repr=False)
class FRM(ByAppeal):
    """The user is drawn in with c·Σ r^t / M, and reads in descending w·r (Xin et al.).

    Attributes:
        hard: Whether the order is the paper's exact sort, and not a Plackett-Luce draw.
    """

    hard: bool = False

    @property
    def inputs(self) -> tuple[Input, ...]:
        return *super().inputs, POSITION

    def clicks(self, scope: Scope, slots: Slots) -> PageClicks:
        log_r, most = _log_relevance(slots), max(self.slots, 2)
        c = self.probability(scope, "c", 2.0, 1.2)
        t = scope.sample("t", dist.Beta(1.2, 1.5))
        # XLA vectorises along the last axis, which should be that of the pages.
        drawn_in = jnp.transpose(c) * jnp.exp(t * log_r.T) * slots.shown.T
        gate = jnp.minimum(drawn_in.sum(axis=0) / most, 1)
        w = scope.sample("w", dist.LogNormal(-0.5 * np.log(np.arange(2, most + 1)), 0.7))
        place = jnp.minimum(scope.value(POSITION), most).astype(int) - 1
        log_appeal = jnp.log(jnp.append(1.0, w))[place] + log_r
        if self.hard:
            order: Order = Sorted(jnp.where(slots.shown, log_appeal, -jnp.inf).T)
        else:
            order = self.soft_order(scope, slots, log_appeal)
        return OrderedClicks(slots.relevance, gate, self.stay(scope, slots), [(1.0, order)])


@dataclass(frozen=True, repr=False)
class TCM(ByAppeal):
    """The user looks with a fixed probability, and reads by position or by quality (Xu et al.)."""

    def bind(self, log: ClickLog) -> Self:
        return replace(super().bind(log), timed=False)

    def clicks(self, scope: Scope, slots: Slots) -> PageClicks:
        gate = jnp.broadcast_to(self.probability(scope, "start", 2.0, 1.5), slots.shown.shape)
        by_position = scope.sample("by_position", dist.Beta(2.0, 1.5))
        orders: list = [
            (by_position, Sorted(jnp.zeros(slots.shown.T.shape))),
            (1 - by_position, self.soft_order(scope, slots, _log_relevance(slots))),
        ]
        return OrderedClicks(slots.relevance, gate[:, 0], self.stay(scope, slots), orders)
