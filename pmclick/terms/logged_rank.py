"""The old ranker's opinion of a pair, as a term."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax import Array

from pmclick.logs import ClickLog
from pmclick.terms.base import Term
from pmclick.terms.inputs import Input, Values, find, key
from pmclick.terms.rows import Rows
from pmclick.terms.scope import Scope

PAIR = key("query", "item")


def logged_positions(frame: pd.DataFrame, default: np.ndarray | float) -> np.ndarray:
    """Return the column `logged_position`, with `default` wherever it is missing."""
    given = frame.get("logged_position", pd.Series(np.nan, frame.index))
    values = given.to_numpy(float, na_value=np.nan)
    if (values < 1).any() or np.isinf(values).any():
        raise ValueError("logged_position counts from 1, like position. Leave it empty if unknown.")
    return np.where(np.isnan(values), default, values)


@dataclass(frozen=True)
class MeanLogPosition(Input):
    """A pair's mean log position in training. An unseen pair gets its row's own."""

    columns: tuple[str, ...] = ("query", "item", "position", "@logged_position")

    def prepare(self, log: ClickLog) -> dict[str, np.ndarray]:
        # The override lets a caller move an unseen pair without changing what is thought of it.
        position = np.asarray(log.table["position"])
        if "logged_position" in log.table:
            position = logged_positions(log.frame, position)
        return {"@logged_position": position}

    def constant_within(self, columns: tuple[str, ...]) -> bool:
        return PAIR.constant_within(columns)

    def learn(self, rows: Rows) -> pd.DataFrame:
        pair, hashes = pd.factorize(PAIR.hashes(rows), sort=True)
        shown = rows.impressions
        total = np.bincount(pair, shown * np.log(rows.numbers("position")))
        # Rounding lets pairs with the same history merge whatever order it was summed in.
        return pd.DataFrame({"hash": hashes, "rank": (total / np.bincount(pair, shown)).round(9)})

    def encode(self, rows: Rows, state: pd.DataFrame) -> Values:
        pair = find(state["hash"].to_numpy(), PAIR.hashes(rows))
        own = np.log(rows.numbers("@logged_position"))
        return np.where(pair < 0, own, state["rank"].to_numpy()[pair])


@dataclass(frozen=True, repr=False)
class LoggedRank(Term):
    """A curve in the pair's mean log position.

    Rankers put better items higher, and without this term position is credited with what is
    relevance. With it, relevance includes the old ranker's opinion.
    """

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (MeanLogPosition(),)

    def logits(self, scope: Scope) -> Array:
        rank = scope.value(MeanLogPosition())
        slope = scope.sample("logged_rank", dist.Normal(0.0, 1.0))
        bend = scope.sample("logged_rank_bend", dist.Normal(0.0, 0.3).expand([2]))
        # The bends are bounded, so that a rank far below any seen extrapolates along the slope.
        bumps = [jnp.exp(-2 * (rank - centre) ** 2) for centre in (0.0, 1.4)]
        return sum(map(jnp.multiply, bend, bumps), slope * rank)
