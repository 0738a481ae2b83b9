"""Examination that learns how much the query and the clicks so far matter."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from pmclick.browsing.last_click import LOG_DISTANCE
from pmclick.browsing.position import Position
from pmclick.terms.bursts import RunEvidence, RunLength
from pmclick.terms.inputs import Input, key
from pmclick.terms.scope import Scope

CLICKS_ABOVE = key("@clicks_above")
HISTORY = key("position", "@last_click", "@clicks_above")
# How readily a query's users look before any click, which is its page-level gate, and after one.
QUERY_GATE = key("query", "@clicked_above")
SATISFACTION = key("query", "@last_item")
_SHARPNESS = 20.0


@dataclass(frozen=True, repr=False)
class Adaptive(Position):
    """`Position`, with pooled effects of the clicks above, the query and the last clicked pair.

    Gates and cascades act on a slot through the clicks above it. Stating that effect directly keeps
    each row a Bernoulli given those clicks, so relevance can still be integrated out.

    Attributes:
        runs: With this, examination is scaled by the length of the burst that a page is in.
        run_evidence: With this too, the clicks above a row make some lengths likelier.
    """

    runs: RunLength | None = field(default=None, repr=False, kw_only=True)
    run_evidence: RunEvidence | None = field(default=None, repr=False, kw_only=True)

    @property
    def averaged(self) -> bool:
        return True

    @property
    def ratio_inputs(self) -> tuple[Input, ...]:
        return *super().ratio_inputs, LOG_DISTANCE, CLICKS_ABOVE, HISTORY

    @property
    def inputs(self) -> tuple[Input, ...]:
        bursts = filter(None, [self.runs, self.run_evidence])
        return *super().inputs, QUERY_GATE, SATISFACTION, *bursts

    def log_ratios(self, scope: Scope) -> Array:
        decay = scope.sample("examination_distance_decay", dist.Normal(0.0, 0.5))
        return (
            super().log_ratios(scope)
            - decay * scope.value(LOG_DISTANCE)
            + scope.deviation("examination_clicks_above", CLICKS_ABOVE, 0.5)
            + scope.effect("examination_history", HISTORY)
        )

    def click_range(self, scope: Scope, curve: Array) -> tuple[Array | None, Array]:
        low, high = super().click_range(scope, curve)
        if self.runs is None:
            return low, high
        steps = scope.sample("burst_steps", dist.Normal(0.0, 0.7).expand([self.runs.shape[0] - 1]))
        levels = jnp.append(0, jnp.cumsum(steps))
        # A factor averages exactly over the lengths that a page may have. A shift in odds does not.
        factors = jnp.exp(levels - jax.nn.logsumexp(_SHARPNESS * levels) / _SHARPNESS)
        chances = scope.value(self.runs)
        if self.run_evidence is not None:
            chances = chances * scope.value(self.run_evidence)
        # XLA would not vectorise a sum along so short an axis.
        each, factors = jnp.unstack(chances, axis=-1), jax.lax.optimization_barrier([*factors])
        factor = sum(map(jnp.multiply, each, factors)) / (sum(each) + 1e-30)
        return None if low is None else low * factor, high * factor

    def __repr__(self) -> str:
        return super().__repr__() + ", scaled down in bursts" * (self.runs is not None)

    def odds_shift(self, scope: Scope) -> Array:
        shift = scope.effect("query_gate", QUERY_GATE) + scope.effect("satisfied", SATISFACTION)
        return shift if (more := super().odds_shift(scope)) is None else shift + more
