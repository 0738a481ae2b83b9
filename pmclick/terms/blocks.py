"""Terms for pages that have both ads and organic results."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from pmclick.terms.base import Term
from pmclick.terms.frequent import WithVectors
from pmclick.terms.inputs import Input, IsAd, key
from pmclick.terms.scope import Scope

QUERY = key("query")


@dataclass(frozen=True, repr=False)
class Block(Term):
    """How far the ad block's intercept is from the organic one's."""

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (IsAd(),)

    def logits(self, scope: Scope) -> Array:
        return scope.sample("ad_intercept", dist.Normal(0.0, 1.5)) * scope.value(IsAd())


def correlation(scope: Scope) -> Array:
    """Return ρ_q, whose inverse tanh is pooled over the queries."""
    return jnp.tanh(scope.sample("atanh_rho", dist.Normal(0.0, 1.0)) + scope.effect("rho", QUERY))


@dataclass(frozen=True, repr=False)
class AdOrganic(WithVectors):
    """θ_q^block·ψ_a, where [θ_q^ad, θ_q^org] is matrix normal with correlation ρ_q.

    The first coordinate of every ψ is 1, so rank 1 is a pair of correlated query effects.
    """

    rank: int = 1

    @property
    def inputs(self) -> tuple[Input, ...]:
        return IsAd(), QUERY, *[self.labels("query"), self.labels("item")] * (self.rank > 1)

    def logits(self, scope: Scope) -> Array:
        is_ad, rho = scope.value(IsAd()) > 0, correlation(scope)

        def theta(name: str, query: Input = QUERY, shape: tuple[int, ...] = ()) -> Array:
            organic = scope.normal(f"organic_{name}_z", query, shape, pooled=True)
            own = scope.normal(f"ad_{name}_z", query, shape, pooled=True)
            r, ad = (rho[..., None], is_ad[..., None]) if shape else (rho, is_ad)
            ad_theta = scope.scale(f"ad_{name}", 0.7) * (
                r * organic + jnp.sqrt(1.000001 - r**2) * own
            )
            return jnp.where(ad, ad_theta, scope.scale(f"organic_{name}", 0.7) * organic)

        if self.rank == 1:
            return theta("query")
        shape = (self.rank - 1,)
        psi = scope.normal("psi_z", self.labels("item"), shape, pooled=True) * shape[0] ** -0.5
        return theta("query") + (theta("factors", self.labels("query"), shape) * psi).sum(axis=-1)
