"""Terms in the log's other columns: numbers, categories and text."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import jax.numpy as jnp
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jax.scipy.special import log_ndtr

from pmclick.logs import ClickLog, LogError
from pmclick.logs.columns import OUTCOMES, is_id
from pmclick.logs.frames import without_bytes
from pmclick.logs.numerals import holds_numbers
from pmclick.terms.base import Sum, Term, names
from pmclick.terms.inputs import Category, Input, Number, Numbers, Words
from pmclick.terms.scope import Scope
from pmclick.terms.words import are_phrases

type Penalty = Literal["normal", "laplace"]

# Fewer levels than this say too little about their own spread to learn it.
_LEVELS_TO_POOL = 12
_COEFFICIENT_SD = 0.5
_MANY_NUMBERS = 6


@dataclass(frozen=True, repr=False)
class Numeric(Term):
    """A slope for each standard deviation of a column, and an effect of its being missing."""

    column: str
    prior: Penalty = "normal"

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Number((self.column,)),)

    def coefficients(self, scope: Scope) -> list[Array]:
        prior = (dist.Normal if self.prior == "normal" else dist.Laplace)(0.0, _COEFFICIENT_SD)
        return [scope.sample(f"{self.column}_{part}", prior) for part in ("slope", "missing")]

    def logits(self, scope: Scope) -> Array:
        (slope, missing), values = self.coefficients(scope), scope.value(self.inputs[0])
        return slope * values[..., 0] + missing * values[..., 1]


@dataclass(frozen=True, repr=False)
class Numerics(Term):
    """Many `Numeric` terms as one product, which is faster to trace and to run."""

    parts: tuple[Numeric, ...]

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Numbers(tuple(part.column for part in self.parts)),)

    def _coefficients(self, scope: Scope) -> Array:
        return jnp.stack([value for part in self.parts for value in part.coefficients(scope)])

    def logits(self, scope: Scope) -> Array:
        return scope.value(self.inputs[0]) @ self._coefficients(scope)

    def logits_by_part(self, scope: Scope) -> dict[str, Any]:
        each = scope.value(self.inputs[0]) * self._coefficients(scope)
        sums = jnp.unstack(each[..., ::2] + each[..., 1::2], axis=-1)
        return dict(zip(map(repr, self.parts), sums, strict=True))

    def __repr__(self) -> str:
        return repr(Sum(self.parts))


@dataclass(frozen=True, repr=False)
class Categorical(Term):
    """An effect for each label in a column. Their spread is learned unless `scale` fixes it."""

    column: str
    prior: Penalty = "normal"
    scale: float | None = None

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Category((self.column,)),)

    def logits(self, scope: Scope) -> Array:
        z = scope.normal(f"{self.column}_z", self.inputs[0], pooled=self.scale is None)
        if self.prior == "laplace":
            z = -jnp.where(z < 0, -1, 1) * (jnp.log(2) + log_ndtr(jnp.where(z < 0, z, -z)))
        return z * (scope.scale(self.column) if self.scale is None else self.scale)


@dataclass(frozen=True, repr=False)
class Text(Term):
    """An effect for each word in a column, with a learned spread."""

    column: str
    any_script: bool = field(default=False, repr=False)

    def bind(self, log: ClickLog) -> "Text":
        return replace(self, any_script=True)

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Words((self.column,), self.any_script),)

    def logits(self, scope: Scope) -> Array:
        return scope.effect(self.column, self.inputs[0])


@dataclass(frozen=True, repr=False)
class Features(Term):
    """b·x. Each column becomes `Numeric`, `Categorical` or `Text`, by what it holds in training."""

    columns: tuple[str, ...]
    prior: Penalty = "normal"

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", names(self.columns))
        if self.prior not in ("normal", "laplace"):
            raise ValueError(f"prior is 'normal' or 'laplace', not {self.prior!r}.")

    def bind(self, log: ClickLog) -> Term:
        parts = self.each(log)
        numeric = tuple(part for part in parts if isinstance(part, Numeric))
        if len(numeric) < _MANY_NUMBERS:
            return Sum(parts)
        return Sum((Numerics(numeric), *(part for part in parts if part not in numeric)))

    def each(self, log: ClickLog) -> tuple[Term, ...]:
        return tuple(self._term(log, column) for column in self.columns)

    def logits(self, scope: Scope) -> float:
        return 0.0

    def _term(self, log: ClickLog, name: str) -> Term:
        if name in OUTCOMES:
            raise LogError(f"{name!r} follows from the click, so it cannot be a feature.")
        log.require(name, "it is named in features")
        column = log.frame[name]
        if holds_numbers(column) and not (is_id(name) and (column.dropna() % 1 == 0).all()):
            return Numeric(name, self.prior)
        if column.dtype.kind in "mM":
            raise LogError(
                f"Feature {name!r} holds times, which never recur. Add a column such as the hour "
                "or the weekday and name that."
            )
        if not pd.api.types.is_hashable(next(iter(column.iloc[[column.notna().argmax()]]))):
            raise LogError(
                f"Feature {name!r} holds lists. Join each into one text, with spaces between."
            )
        levels = without_bytes(pd.Series(column.dropna().unique())).astype("str")
        if len(levels) < _LEVELS_TO_POOL and name != "text":
            return Categorical(name, self.prior, _COEFFICIENT_SD)
        if name == "text" or are_phrases(levels):
            return Text(name).bind(log)
        return Categorical(name, self.prior)
