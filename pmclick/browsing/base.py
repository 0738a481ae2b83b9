"""What a way of browsing declares, and the distribution of clicks that it gives a page."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from pmclick.terms.base import Part
from pmclick.terms.inputs import Input
from pmclick.terms.scope import Scope

# Keeps logarithms and their gradients finite when a probability rounds to 0 or 1.
TINY = 1e-30


def bernoulli_log_prob(clicks: ArrayLike, p: Array) -> Array:
    return jnp.log(jnp.maximum(jnp.where(clicks, p, 1 - p), TINY))


class Tally(NamedTuple):
    """How many showings of a list gave each slot each of four fates."""

    below: Any  # skipped, with no click further down
    last: Any  # clicked, with no click further down
    passed: Any  # skipped, above a click
    went_on: Any  # clicked, above another click

    @property
    def clicks(self) -> Any:
        return self.last + self.went_on

    @property
    def showings(self) -> Any:
        return self.below + self.passed + self.clicks


class PageClicks(dist.Distribution):
    """The clicks on a page, with the slots on the last axis.

    A subclass gives `conditional` and `mean`. An empty slot has relevance 0, comes after the
    others, and is never clicked.
    """

    support = dist.constraints.independent(dist.constraints.boolean, 1)

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape[:-1], shape[-1:], validate_args=False)

    def conditional(self, clicks: Array) -> Array:
        """Return the probability of a click on each slot, given the clicks above it."""
        raise NotImplementedError

    def log_prob(self, value: Any) -> Array:
        return self.weighted_log_prob(value, 1.0)

    def weighted_log_prob(self, clicks: Array, weight: ArrayLike) -> Array:
        """Return the log probability of the clicks, with each slot counted `weight` times."""
        return (weight * bernoulli_log_prob(clicks, self.conditional(clicks))).sum(-1)

    def unclicked_log_prob(self, weight: Array) -> Array:
        """Return `weighted_log_prob` of pages with no click."""
        return self.weighted_log_prob(jnp.zeros(weight.shape, bool), weight)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        coins = jax.random.uniform(key, self.shape(sample_shape))
        clicks = jax.vmap(self.settle)(coins.reshape(-1, *self.shape()))
        return clicks.reshape(coins.shape).astype(jnp.int32)

    def settle(self, coins: Array) -> Array:
        """Turn a uniform number for each slot into clicks."""

        def one_pass(_: int, clicks: Array) -> Array:
            # A slot depends only on those above, so each pass settles one more.
            return coins < self.conditional(clicks)

        return jax.lax.fori_loop(0, coins.shape[-1], one_pass, jnp.zeros(coins.shape, bool))


class Slots(NamedTuple):
    """What a browsing is told about pages. Arrays have the shape (pages, depth)."""

    relevance: Array
    shown: Array
    latents: Mapping[str, Array]  # the browsing's own probabilities for each slot's pair
    curve: Array  # the probability of examination that `log_ratios` implies, or 1


class Browsing(Part):
    """A way of moving down a page."""

    # Whether each row is a Bernoulli in its own pair's relevance, given the clicks above.
    factors_by_pair: ClassVar[bool] = False
    # Whether a page's pairs compete, so that treating them as independent would bias the fit.
    competing: ClassVar[bool] = False
    # The names of the browsing's own probabilities for each pair, each with a pooled Beta prior.
    pair_latents: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A parent's degrees need not hold for a child that tells the story in another way.
        names = {"clicks", "transitions", "click_range", "degree"}
        if "degree" not in next(vars(base) for base in cls.__mro__ if names & set(vars(base))):
            cls.degree = Browsing.degree  # type: ignore[method-assign]

    @property
    def ratio_inputs(self) -> tuple[Input, ...]:
        """What `log_ratios` reads. With none, the browsing has no curve of its own."""
        return ()

    @property
    def reported(self) -> tuple[str, ...]:
        """The keys of the table that `fit.examination()` returns."""
        return ("position",)

    @property
    def averaged(self) -> bool:
        """Whether that table is an average over training pages, and not the curve itself."""
        return not self.factors_by_pair

    def depth_class(self, depth: int) -> int:
        """Return the depth to which a list is padded for prediction, so that few are compiled."""
        return next(size for size in (4, 10, 16, 24, 32, 50, 100, 200) if size >= depth)

    def log_ratios(self, scope: Scope) -> Array:
        """Return log examination up to a constant, which the clicks barely identify."""
        raise NotImplementedError

    def click_range(self, scope: Scope, curve: Array) -> tuple[Array | None, Array]:
        """Where the likelihood factors, return P(click) at relevance 0 (None for 0) and at 1."""
        raise NotImplementedError

    def clicks(self, scope: Scope, slots: Slots) -> PageClicks:
        """Return the distribution of the clicks on each page."""
        raise NotImplementedError

    def degree(self, latent: str, shown: np.ndarray, clicks: np.ndarray) -> np.ndarray:
        """Return the likelihood's degree in each pair's latent, or inf if it is no polynomial."""
        return np.full(len(shown), np.inf)

    def evidence(self, latent: str, tally: Tally) -> tuple[np.ndarray, np.ndarray]:
        """Guess how far each slot counts for and against a pair latent, to start a fit."""
        return tally.clicks / 2, tally.clicks / 2
