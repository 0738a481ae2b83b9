"""How alike an item is to the others on its page, by its text and by its domain."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from scipy import sparse

from pmclick.logs import ClickLog, LogError
from pmclick.logs.collapse import codes, group, ranges
from pmclick.terms.base import Term
from pmclick.terms.domains import domains
from pmclick.terms.inputs import Input, Values
from pmclick.terms.rows import Rows
from pmclick.terms.scope import Scope
from pmclick.terms.words import word_sets

type Among = Literal["within", "across"]

_PAIRS_AT_ONCE = _WORDS_AT_ONCE = 2_000_000


def summed_similarity(
    log: ClickLog, column: str, among: Among, any_script: bool = True
) -> np.ndarray:
    """Return each row's similarity to the others in its block, or to those in the other block.

    That of two `url`s is 1 if they share a host. That of two texts is their words' Jaccard index.
    """
    frame, order, starts = log.frame, log.lists.order, log.lists.starts
    own = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    tops = order.take(starts[:-1])
    page = np.append(codes(frame["page"]).take(tops).astype(int), -1)
    other = np.arange(len(starts) - 1)
    if among == "across":
        other += (page[1:] == page[:-1]).astype(int) - (np.roll(page, 1) == page)[:-1]
    partners = np.diff(starts)[other] * ((among == "within") | (other != np.arange(len(other))))
    if column == "url":
        label = domains(frame[column])[order]
    else:
        label, words, _ = word_sets(frame[column], any_script)
        label = label[order]

    total = np.zeros(len(frame))
    step = max(_PAIRS_AT_ONCE // max(int(partners.max()), 1), 1)
    for rows in np.split(np.arange(len(frame)), range(step, len(frame), step)):
        lists = own[rows]
        first = np.repeat(rows, partners[lists])
        second = ranges(starts.take(other[lists]), partners[lists])
        a, b = label[first], label[second]
        if column == "url" or not len(a):
            alike = (a == b) & (a >= 0)
        else:
            kind, one = group([np.minimum(a, b), np.maximum(a, b)], len(a))
            alike = _jaccard(words, a[one], b[one]).take(kind)
        total[order[rows]] = np.bincount(first - rows[0], alike * (first != second), len(rows))
    return total


def _jaccard(words: sparse.csr_array, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    lengths = np.diff(words.indptr)
    both = lengths[a] + lengths[b]
    cuts = np.flatnonzero(np.diff(np.cumsum(both) // _WORDS_AT_ONCE)) + 1
    batches = np.split(np.arange(len(a)), cuts)
    common = np.concatenate([(words[a[some]] * words[b[some]]).sum(axis=1) for some in batches])
    return common / np.maximum(both - common, 1)


@dataclass(frozen=True)
class Likeness(Input):
    among: Among = "within"
    any_script: bool = field(default=False, repr=False)

    def encode(self, rows: Rows, state: pd.DataFrame) -> Values:
        total = rows.remember(
            self, lambda: summed_similarity(rows.log, self.columns[0], self.among, self.any_script)
        )
        return total[rows.at].round(9)


@dataclass(frozen=True, repr=False)
class Similarity(Term):
    """b·Σ sim(a_k, a_j), with a slope for each of `text` and `url` that the log has.

    Attributes:
        among: "within" compares with the rest of the block, and "across" with the other block.
        exclusive: Whether similarity can only lower relevance.
    """

    among: Among = "within"
    exclusive: bool = False
    columns: tuple[str, ...] = ()
    any_script: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        if self.among not in ("within", "across"):
            raise ValueError(f"among is 'within' or 'across', not {self.among!r}.")

    def bind(self, log: ClickLog) -> "Similarity":
        columns = self.columns or tuple(name for name in ("text", "url") if name in log.frame)
        if not columns:
            raise LogError(
                "The log has neither 'text' nor 'url', and this model compares items by them. "
                "CMMA, AdOrg and pc.fit do without."
            )
        return replace(self, columns=tuple(columns), any_script=True)

    @property
    def inputs(self) -> tuple[Input, ...]:
        block = ("block",) * (self.among == "across")
        return tuple(
            Likeness((column, "@page", *block), self.among, self.any_script)
            for column in self.columns
        )

    def logits(self, scope: Scope) -> Array | float:
        prior, sign = (dist.HalfNormal(0.5), -1) if self.exclusive else (dist.Normal(0.0, 0.5), 1)
        return sum(
            sign * scope.sample(f"{column}_similarity_{self.among}", prior) * scope.value(source)
            for column, source in zip(self.columns, self.inputs, strict=True)
        )
