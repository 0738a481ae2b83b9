"""What the checks need of a fit, so that they serve built-in models and users' programs alike."""

__lazy_modules__ = ["pmclick.posterior.idata"]

from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np

from pmclick.inference.guide import Outcome
from pmclick.logs import ClickLog
from pmclick.posterior.idata import inference_data
from pmclick.posterior.predict import row_draws, simulated_clicks
from pmclick.posterior.record import Posterior
from pmclick.posterior.sample import Sample


@dataclass(frozen=True)
class Subject:
    """A fit under examination.

    Attributes:
        fit: It has `name`, `method`, `reads_clicks` and `draws(log)`.
        counts: The collapsed training log, and `pages` a sample of its whole pages.
        idata: Returns the posterior for ArviZ, with no log likelihood.
        every_draw: Returns each row's click probability given the clicks above, in all the draws
            of `idata`, chain after chain.
        replicates: Returns so many sets of new clicks for a log, as (sets, rows).
        ads_only: Whether the clicks on organic rows went unread.
    """

    fit: Any
    outcome: Outcome
    counts: ClickLog | None
    pages: ClickLog | None
    idata: Callable[[], Any]
    every_draw: Callable[[ClickLog], np.ndarray]
    replicates: Callable[[ClickLog, int], np.ndarray]
    ads_only: bool = False

    def modelled(self, log: ClickLog) -> np.ndarray:
        """Mark the rows whose clicks the model explains."""
        frame = log.frame
        return (frame["block"] == "ad").to_numpy() if self.ads_only else np.ones(len(frame), bool)


@singledispatch
def subject_of(fit: Any) -> Subject:
    posterior = getattr(fit, "posterior", None)
    if not isinstance(posterior, Posterior):
        raise TypeError(f"This takes a fit, as in pc.PBM().fit(log), not {type(fit).__name__}.")

    def every_draw(log: ClickLog) -> np.ndarray:
        samples = Sample.every(posterior)
        parts = (
            row_draws(sample, log, lambda draws: draws, conditional=True) for sample in samples
        )
        return Sample.joined(posterior, parts)

    return Subject(
        fit,
        posterior.outcome,
        posterior.counts,
        posterior.pages,
        lambda: inference_data(posterior),
        every_draw,
        lambda log, times: simulated_clicks(posterior, log, np.random.default_rng(0), times).T,
        posterior.spec.ads_only,
    )
