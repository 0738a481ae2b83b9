"""What every part of a model declares, and how terms add up."""

from collections.abc import Hashable, Sequence
from dataclasses import Field, dataclass, fields, is_dataclass
from typing import Any, ClassVar

from jax import Array

from pmclick.logs import ClickLog
from pmclick.terms.inputs import Input
from pmclick.terms.scope import Scope


class Part:
    """A term or a browsing. It must not change once made, since compiled code is kept by it."""

    def __post_init__(self) -> None:
        if not isinstance(self, Hashable):
            raise TypeError(f"Declare {type(self).__name__} with @dataclass(frozen=True).")

    @property
    def inputs(self) -> tuple[Input, ...]:
        """All that the part reads from the log."""
        return ()

    def bind(self, log: ClickLog) -> Any:
        """Return the part as it applies to this training log's columns."""
        return self

    def __repr__(self) -> str:
        declared: tuple[Field, ...] = fields(self) if is_dataclass(self) else ()
        changed = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in declared
            if field.repr and getattr(self, field.name) != field.default
        ]
        return f"{type(self).__name__}({', '.join(changed)})"


class Term(Part):
    """One part of relevance, on the logit scale.

    A term whose inputs are constant within a pair moves the mean of the pair's Beta prior. Any
    other shifts the pair's draw, row by row.
    """

    # Whether the term replaces the hierarchical Beta prior by a uniform one.
    uniform: ClassVar[bool] = False

    def logits(self, scope: Scope) -> Array | float:
        """Return the term for each row of the scope."""
        raise NotImplementedError

    @property
    def terms(self) -> tuple["Term", ...]:
        return (self,)

    def __add__(self, other: "Term") -> "Sum":
        if not isinstance(other, Term):
            return NotImplemented
        return Sum(tuple(dict.fromkeys(self.terms + other.terms)))


@dataclass(frozen=True, repr=False)
class Sum(Term):
    """Terms added together."""

    parts: tuple[Term, ...] = ()

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.parts

    @property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(dict.fromkeys(source for term in self.parts for source in term.inputs))

    def bind(self, log: ClickLog) -> "Sum":
        return sum((term.bind(log) for term in self.parts), Sum())

    def logits(self, scope: Scope) -> Array | float:
        return sum((term.logits(scope) for term in self.parts), 0.0)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


def is_users(code: Any) -> bool:
    """Say whether a class or a function was written outside pmclick."""
    return not code.__module__.startswith("pmclick.")


def names(columns: str | Sequence[str] | None) -> tuple[str, ...]:
    """Accept one column name or several."""
    return (columns,) if isinstance(columns, str) else tuple(dict.fromkeys(columns or ()))
