"""Saving a click model's fit."""

import os
from typing import Any

from pmclick.posterior.conversion import conversion_posterior, has_conversions
from pmclick.posterior.correlation import correlation_posterior
from pmclick.posterior.idata import inference_data
from pmclick.posterior.parts import parts
from pmclick.posterior.record import Posterior
from pmclick.posterior.sample import Sample
from pmclick.posterior.summaries import examination_draws
from pmclick.storage.netcdf import write
from pmclick.storage.slim import slimmed


def save(
    path: str | os.PathLike,
    name: str,
    posterior: Posterior,
    *,
    slim: bool = False,
    reading: dict[str, Any] | None = None,
) -> None:
    """Write a fit. `reading` holds options of `read_log` for the command line to use again."""
    # The posterior keeps what these return, which a slim fit could not work out later.
    examination_draws(posterior)
    if has_conversions(posterior):
        conversion_posterior(posterior)
    if slim:
        parts(Sample.batch(posterior))
        correlation_posterior(posterior)
        posterior = slimmed(posterior)
    record = {"name": name, "posterior": posterior, "reading": reading or {}}
    write(path, "fit", record, inference_data(posterior))
