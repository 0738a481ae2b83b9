"""What rounding a report's average positions leaves out."""

from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist
from jax import Array

from pmclick.logs import ClickLog
from pmclick.logs.checks import AVERAGE_POSITION
from pmclick.terms.base import Term
from pmclick.terms.inputs import Input, Raw
from pmclick.terms.scope import Scope


@dataclass(frozen=True)
class Remainder(Raw):
    """The log of a row's average position over its rounded one, or 0 if it has only the second."""

    columns: tuple[str, ...] = ("@remainder",)

    def prepare(self, log: ClickLog) -> dict[str, np.ndarray]:
        if AVERAGE_POSITION not in log.table:
            return {} if "@remainder" in log.table else {"@remainder": np.zeros(len(log))}
        average, position = log.table[AVERAGE_POSITION], log.table["position"]
        # An average mixes two slots, whose rates are about as 1/position.
        part, above = np.modf(average)
        effective = 1 / ((1 - part) / above + part / (above + 1))
        # A row that was moved since it was read stands at its new slot.
        remainder = np.log(effective / position) * (abs(average - position) <= 0.5)
        return {"@remainder": np.nan_to_num(remainder).round(2)}


@dataclass(frozen=True, repr=False)
class Rounding(Term):
    """A slope within each slot. Without it, a move from 1.49 to 1.51 passes for a whole slot."""

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Remainder(),)

    def logits(self, scope: Scope) -> Array:
        return scope.sample("rounding", dist.Normal(-1.0, 1.0)) * scope.value(Remainder())
