"""Low-rank terms between an item and its query, and between an item and its neighbours."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from pmclick.logs import ClickLog
from pmclick.terms.frequent import FrequentOthers, WithVectors
from pmclick.terms.inputs import Input, OtherItems
from pmclick.terms.scope import Scope


@jax.custom_jvp
def _weighted_sum(values: Array, weights: Array) -> Array:
    """A dot product, which has the faster gradient. For many draws it would transpose them."""
    return (values * weights).sum(-1)


_weighted_sum.defjvp(partial(jax.jvp, partial(jnp.dot, precision="highest")))


@dataclass(frozen=True, repr=False)
class _Interaction(WithVectors):
    """θ_a times a vector for something else. Terms of one rank share θ_a."""

    rank: int = 10
    scale: float | None = None
    name: ClassVar[str]

    def __post_init__(self) -> None:
        if not (isinstance(self.rank, int) and 1 <= self.rank <= 100):
            raise ValueError(f"rank is a whole number from 1 to 100, not {self.rank!r}.")

    def bind(self, log: ClickLog) -> Self:
        # With a fixed scale this is the paper's term, in which every label has a vector.
        return super().bind(log) if self.scale is None else self

    def logits(self, scope: Scope) -> Array:
        (item, partner), pooled = self.inputs, self.scale is None
        theta = scope.normal(f"item_factors_{self.rank}", item, (self.rank,), pooled=pooled)
        other = scope.normal(f"{self.name}_z", partner, (self.rank,), pooled=pooled)
        if self.scale is not None:
            return self.scale * self.rank**-0.5 * (theta * other).sum(-1)
        # With one scale for all, the noise of unused dimensions would shrink the used ones away.
        scales = scope.sample(f"{self.name}_scale", dist.HalfNormal(0.4).expand([self.rank]))
        return _weighted_sum(theta * other, scales)


class Factors(_Interaction):
    """θ_a·ψ_q."""

    name = "query_factors"

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.labels("item"), self.labels("query")


class Neighbours(_Interaction):
    """θ_a·Σ θ̃_j over the other items on the list. They can help or harm."""

    name = "neighbours"

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.labels("item"), FrequentOthers() if self.sparing else OtherItems()
