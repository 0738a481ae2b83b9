"""Browsing from the top down, where the user may stop after any slot."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from pmclick import axes
from pmclick.browsing.base import TINY, PageClicks, Slots, Tally
from pmclick.browsing.position import (
    DepthCurve,
    Grouped,
    click_probability,
    site_name,
    with_odds,
)
from pmclick.logs import ClickLog
from pmclick.terms.inputs import Input, key
from pmclick.terms.scope import Scope


class ChainClicks(PageClicks):
    """Start with probability g. Go on with s_k after a skip and t_k after a click."""

    pytree_data_fields = ("r", "s", "t", "g")

    def __init__(self, r: Array, s: ArrayLike, t: ArrayLike, g: ArrayLike = 1.0) -> None:
        self.r, self.s, self.t, every_g = jnp.broadcast_arrays(r, s, t, g)
        self.g = every_g[..., 0]
        super().__init__(self.r.shape)

    def conditional(self, clicks: Array) -> Array:
        def step(examined: Array, slot: tuple[Array, ...]) -> tuple[Array, Array]:
            r, s, t, clicked = slot
            p = examined * r
            return jnp.where(clicked, t, s * (examined - p) / jnp.maximum(1 - p, TINY)), p

        return self._down_the_page(step, clicks)

    @property
    def mean(self) -> Array:
        def step(examined: Array, slot: tuple[Array, ...]) -> tuple[Array, Array]:
            r, s, t = slot
            return examined * (r * t + (1 - r) * s), examined * r

        return self._down_the_page(step)

    def _down_the_page(self, step: Callable, *more: Array) -> Array:
        arrays = jnp.broadcast_arrays(self.r, self.s, self.t, *more)
        start = jnp.broadcast_to(self.g, arrays[0].shape[:-1]).astype(self.r.dtype)
        slots = tuple(jnp.moveaxis(array, -1, 0) for array in arrays)
        return jnp.moveaxis(jax.lax.scan(step, start, slots)[1], 0, -1)


def tallied_log_prob(r: Array, s: Array, t: Array, g: Array, tally: Tally) -> Array:
    """Return `ChainClicks.log_prob` summed over each list's showings. Slots are on the first axis.

    The user examined every slot down to the last click, so only what follows needs a recursion.
    """

    def step(quiet: Array, slot: tuple[Array, Array]) -> tuple[Array, Array]:
        left, passed = slot
        return left + passed * quiet, quiet

    passed = (1 - r) * s
    # The probability of no click from a slot down, for a user who examines that slot.
    from_top, from_next = jax.lax.scan(
        step, jnp.ones_like(r[0]), ((1 - r) * (1 - s), passed), reverse=True
    )
    by_slot = (
        _log_power(r * (1 - t + t * from_next), tally.last)
        + _log_power(passed, tally.passed)
        + _log_power(r * t, tally.went_on)
    )
    started = _log_power(g, (tally.passed + tally.clicks)[0])
    return axes.total(by_slot, 0)[0] + started + _log_power(1 - g + g * from_top, tally.below[0])


def _log_power(p: Array, times: Array) -> Array:
    return times * jnp.log(jnp.where(p < TINY, TINY, p))


class Transitions(NamedTuple):
    """The probabilities of going on to the next slot."""

    after_skip: ArrayLike
    after_click: ArrayLike


@dataclass(frozen=True, repr=False, kw_only=True)
class Chain(Grouped):
    """A cascade. A subclass gives `transitions`.

    Attributes:
        start: Whether to learn the probability of looking at the list at all, as for ads.
    """

    start: bool = False

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.group_inputs()

    def transitions(self, scope: Scope, slots: Slots) -> Transitions:
        raise NotImplementedError

    def bind(self, log: ClickLog) -> "Chain":
        # Users pass over a block of ads whole.
        return replace(super().bind(log), start=self.start or "block" in log.frame)

    def clicks(self, scope: Scope, slots: Slots) -> PageClicks:
        g = self.probability(scope, "start", 2.0, 1.5) if self.start else 1.0
        return ChainClicks(slots.relevance, *self.transitions(scope, slots), g)


@dataclass(frozen=True, repr=False)
class Cascade(Chain):
    """The user stops at the first click (Craswell et al.), but for a small learned lapse."""

    def transitions(self, scope: Scope, slots: Slots) -> Transitions:
        return Transitions(1.0, self.probability(scope, "lapse", 1.0, 20.0))

    def degree(self, latent: str, shown: np.ndarray, clicks: np.ndarray) -> np.ndarray:
        return shown


@dataclass(frozen=True, repr=False)
class DCM(Chain):
    """After a click at position k the user goes on with λ_k (Guo, Liu and Wang)."""

    @property
    def inputs(self) -> tuple[Input, ...]:
        return *super().inputs, key("position")

    def transitions(self, scope: Scope, slots: Slots) -> Transitions:
        typical = self.probability(scope, "continuation", 1.5, 1.5)
        by_position = scope.deviation("continuation_position", key("position"), 0.6)
        return Transitions(1.0, with_odds(typical, by_position))

    def degree(self, latent: str, shown: np.ndarray, clicks: np.ndarray) -> np.ndarray:
        return shown


@dataclass(frozen=True, repr=False)
class SDBN(Chain):
    """The user goes on until a clicked item satisfies (Chapelle and Zhang, with γ = 1)."""

    pair_latents = ("satisfaction",)

    def transitions(self, scope: Scope, slots: Slots) -> Transitions:
        return Transitions(1.0, 1 - slots.latents["satisfaction"])

    def evidence(self, latent: str, tally: Tally) -> tuple[np.ndarray, np.ndarray]:
        return tally.last / 2, tally.went_on

    def degree(self, latent: str, shown: np.ndarray, clicks: np.ndarray) -> np.ndarray:
        return clicks if latent == "satisfaction" else shown


@dataclass(frozen=True, repr=False)
class DBN(SDBN):
    """As `SDBN`, and the user also perseveres with only γ at each slot (Chapelle and Zhang)."""

    def transitions(self, scope: Scope, slots: Slots) -> Transitions:
        gamma = self.probability(scope, "perseverance", 4.0, 1.5)
        return Transitions(gamma, gamma * (1 - slots.latents["satisfaction"]))

    degree = SDBN.degree


@dataclass(frozen=True, repr=False)
class CCM(Chain):
    """Go on with α1 after a skip, and α2·(1 − r) + α3·r after a click (Guo et al.)."""

    def transitions(self, scope: Scope, slots: Slots) -> Transitions:
        r = slots.relevance
        alpha_2 = self.probability(scope, "alpha_2", 1.5, 1.5)
        alpha_3 = self.probability(scope, "alpha_3", 1.5, 1.5)
        after_click = alpha_2 * (1 - r) + alpha_3 * r
        return Transitions(self.probability(scope, "alpha_1", 4.0, 1.5), after_click)

    def degree(self, latent: str, shown: np.ndarray, clicks: np.ndarray) -> np.ndarray:
        return shown + clicks


@dataclass(frozen=True, repr=False)
class Gate(DepthCurve):
    """The user looks at the list with δ, and only then at each slot with γ_k (Yin et al.).

    δ is constant, or depends on depth, or on query and depth.
    """

    factors_by_pair = False

    @property
    def _query_keys(self) -> tuple[Input, ...]:
        return (key("query"), key("query", "depth")) if self.examination == "query_depth" else ()

    @property
    def inputs(self) -> tuple[Input, ...]:
        depth = () if self.examination == "constant" else (key("depth"),)
        return *super().inputs, *depth, *self._query_keys

    def clicks(self, scope: Scope, slots: Slots) -> PageClicks:
        shift = self.group_deviations(scope, "gate", 0.7) + sum(
            scope.effect(site_name(source, "gate"), source) for source in self._query_keys
        )
        if self.examination != "constant":
            shift += scope.deviation("gate_depth", key("depth"), 0.7)
        gate = with_odds(scope.sample("gate", dist.Beta(2.0, 1.5)), shift)
        p = click_probability(*self.click_range(scope, slots.curve), slots.relevance)
        return ChainClicks(p * slots.shown, 1.0, 1.0, gate)

    def degree(self, latent: str, shown: np.ndarray, clicks: np.ndarray) -> np.ndarray:
        return shown
