"""A posterior as plain data. Arrays of draws have them on the last axis."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pmclick.inference.guide import Outcome
from pmclick.logs import ClickLog
from pmclick.program.design import Encoded, States
from pmclick.program.spec import Spec


class Gaussian(NamedTuple):
    """A table whose draws are mean + loadings·basis + sd·noise, with a row for each level."""

    mean: np.ndarray
    sd: np.ndarray
    loadings: np.ndarray | None


class Evidence(NamedTuple):
    """What the log says about one latent of each pair, apart from the prior.

    It acts as `successes` clicks and `failures` skips in the pair's average context, and the log of
    the failures moves by loadings·basis. At the centre, the posterior is a Beta with log(α/β) =
    `location` and α + β = `concentration`. All are zero where the log says nothing.
    """

    successes: np.ndarray
    failures: np.ndarray
    location: np.ndarray
    concentration: np.ndarray
    loadings: np.ndarray | None


class Anchors(NamedTuple):
    """A few of the contexts in which each pair was seen. Each row of `weights` sums to 1."""

    weights: sparse.csr_array
    contexts: Encoded


@dataclass
class Posterior:
    """All that a fit knows.

    Attributes:
        states: What each input learned, by its name. A table's levels are its state's rows.
        pairs: The labels, hash, impressions and clicks of each training pair, sorted by hash.
        pair_values: The inputs of those pairs' priors.
        grid: The labels of the examination curve's distinct inputs, and `grid_values` those inputs.
        draws: By site. They run chain after chain, and one more at the end is the centre.
        tables: The tables that have no draws, and `basis` the draws that their loadings multiply.
        evidence: By latent. It is used for those that have no draws.
        centre: The guide's mean for each shared site, unconstrained, for a warm start.
        axes: A root of their covariance, whose last columns are those of `basis`, and `free` the
            parameters of the pairs' own guides, for the same purpose.
        familiar: The share of the counts that were there when that covariance was measured.
        counts: The collapsed training log, or None in a slim fit.
        pages: A sample of whole training pages, for checks. None without pages or in a slim fit.
        time: When the counts stand, on the log's clock, for fading them.
        dated: Whether that clock is of dates and not of plain numbers, if that is known.
        examination: Its labels and draws, once they have been worked out.
        parts: The variation that each part explains, once it has been worked out.
        conversion: The model of what follows a click, once it has been fitted.
        correlation: The plainer model that gives ρ, if one is needed and has been fitted.
    """

    spec: Spec
    method: str
    chains: int
    outcome: Outcome
    states: States
    pairs: pd.DataFrame
    pair_values: Encoded
    grid: pd.DataFrame
    grid_values: Encoded
    draws: dict[str, np.ndarray]
    tables: dict[str, Gaussian]
    basis: np.ndarray
    evidence: dict[str, Evidence]
    anchors: Anchors | None
    centre: dict[str, np.ndarray]
    counts: ClickLog | None
    axes: np.ndarray | None = None
    free: np.ndarray | None = None
    familiar: float = 0.0
    pages: ClickLog | None = None
    time: float | None = None
    dated: bool | None = None
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)
    examination: tuple[pd.DataFrame, np.ndarray] | None = None
    parts: pd.DataFrame | None = None
    conversion: "Posterior | None" = None
    correlation: "Posterior | None" = None

    @property
    def size(self) -> int:
        """The number of draws."""
        return self.basis.shape[-1] - 1
