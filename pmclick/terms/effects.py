"""Terms that give each label its own pooled effect."""

from dataclasses import dataclass
from typing import ClassVar

import numpyro.distributions as dist
from jax import Array

from pmclick.logs import ClickLog
from pmclick.terms.base import Term
from pmclick.terms.inputs import Input, Key
from pmclick.terms.scope import Scope


@dataclass(frozen=True, repr=False)
class Intercept(Term):
    """μ0. Every model has it, unless its relevance is `Uninformative`."""

    def logits(self, scope: Scope) -> Array:
        return scope.sample("intercept", dist.Normal(-2.0, 2.5))


@dataclass(frozen=True, repr=False)
class Uninformative(Term):
    """Yin et al.'s NIR: an independent Uniform(0, 1) for each query, list and slot."""

    uniform = True

    def logits(self, scope: Scope) -> float:
        return 0.0


@dataclass(frozen=True, repr=False)
class Effect(Term):
    """An effect for each level of `columns`. Their spread is learned unless `scale` fixes it."""

    scale: float | None = None
    columns: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        if isinstance(self.scale, str | list | tuple):
            raise TypeError(
                f"{type(self).__name__} takes a scale, not {self.scale!r}. For an effect of "
                "another column, name it in features."
            )

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Key(self.columns),)

    def logits(self, scope: Scope) -> Array:
        name = "_".join(column.lstrip("@") for column in self.columns)
        return scope.effect(name, self.inputs[0], self.scale)


class Query(Effect):
    """μ_q."""

    columns = ("query",)


class Item(Effect):
    """μ_a, shared by all of the item's queries."""

    columns = ("item",)


class User(Effect):
    """μ_u. Rows with no user get none."""

    columns = ("user",)

    def bind(self, log: ClickLog) -> "User":
        log.require("user", "this model has an effect for each user")
        return self


class List(Effect):
    """μ_list, for each ordered list of items."""

    columns = ("@list",)


class Position(Effect):
    """μ_k. It duplicates examination, so only `CMMA.paper()` has it."""

    columns = ("position",)


class QueryList(Effect):
    """An effect for each list of a query. Pages that repeat one are not independent evidence."""

    columns = ("query", "@list")


class ListSlot(Effect):
    """An effect for each slot of a query's list: what its neighbours do to it, with no pattern."""

    columns = ("query", "@list", "position")


class ClicksSoFar(Effect):
    """An effect for each query before a click, and after one, two, or more."""

    columns = ("query", "@clicks_above")


class AfterItem(Effect):
    """An effect on a pair of the item that was last clicked above it."""

    columns = ("query", "item", "@last_item")
