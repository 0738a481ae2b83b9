"""Inputs whose rare labels count as unseen, and so keep their prior.

A vector cannot be learned from a click or two, and on a long tail such labels are most of them.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from pmclick.logs import ClickLog
from pmclick.terms.base import Term
from pmclick.terms.inputs import Key, OtherItems, find
from pmclick.terms.rows import Rows

# Clicks play no part, so that a program has the same sites for a log with them and without.
_LEAST_IMPRESSIONS = 20


@dataclass(frozen=True)
class Frequent(Key):
    """A key with a level only for the labels that were shown often."""

    def learn(self, rows: Rows) -> pd.DataFrame:
        levels = super().learn(rows)
        level = find(levels["hash"].to_numpy(), self.hashes(rows))
        shown = np.bincount(level + 1, rows.impressions, len(levels) + 1)[1:]
        return levels[shown >= _LEAST_IMPRESSIONS].reset_index(drop=True)


@dataclass(frozen=True)
class FrequentOthers(OtherItems):
    """The other items on the row's list, with a level only for those that were shown often."""

    def learn(self, rows: Rows) -> pd.DataFrame:
        return Frequent(("item",)).learn(rows)[["hash"]]


@dataclass(frozen=True, repr=False, kw_only=True)
class WithVectors(Term):
    """A term with a vector for each label, or if it is `sparing` for each frequent one."""

    sparing: bool = field(default=False, repr=False)

    def bind(self, log: ClickLog) -> Self:
        return replace(self, sparing=True)

    def labels(self, column: str) -> Key:
        return (Frequent if self.sparing else Key)((column,))
