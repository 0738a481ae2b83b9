"""A click model: a way of browsing with a sum of relevance terms."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpyro.distributions as dist
from jax import Array

from pmclick.api.fit import Fit, estimate
from pmclick.api.formula import formula
from pmclick.browsing import Browsing, Position
from pmclick.browsing.position import Grouped
from pmclick.inference.nuts import Sampling
from pmclick.logs import ClickLog, as_log
from pmclick.posterior.build import Method
from pmclick.program.generative import program
from pmclick.program.mistakes import refuse_mistakes
from pmclick.program.runtime import compile_cache
from pmclick.program.sharding import sharded
from pmclick.program.spec import Spec
from pmclick.scale.training import summarise
from pmclick.terms import Features, LoggedRank, Sum, Term
from pmclick.terms.base import names

type Priors = Mapping[str, dist.Distribution] | None
type Names = str | Sequence[str] | None


class ClickModel:
    """A way of browsing, combined with a sum of relevance terms.

    Args:
        browsing: One of `pc.browsing`. The default is examination by position.
        relevance: Terms of `pc.terms`, joined by `+`. An intercept is always there.
        features: Columns that shift relevance: numbers, categories or text.
        priors: NumPyro distributions by site name. Printing the model lists the sites.
        examination_by: Columns whose labels each get a curve, pooled towards the common one.
        logged_rank: Adds or removes `pc.terms.LoggedRank()`.
        unit: The columns whose rows share one Beta draw of relevance.
        ads_only: Whether organic rows are only context, and their clicks go unread.
    """

    default_method: Method = "svi"

    def __init__(
        self,
        browsing: Browsing | None = None,
        relevance: Term | None = None,
        *,
        features: Names = None,
        priors: Priors = None,
        examination_by: Names = None,
        logged_rank: bool | None = None,
        unit: Names = ("query", "item"),
        ads_only: bool = False,
    ) -> None:
        browsing, relevance = browsing or Position(), relevance or Sum()
        if not isinstance(browsing, Browsing) or not isinstance(relevance, Term):
            raise TypeError(
                "A model takes a browsing and terms, as in "
                "ClickModel(pc.browsing.DBN(), pc.terms.Query() + pc.terms.Item())."
            )
        if examination_by:
            if not isinstance(browsing, Grouped):
                raise ValueError(f"{browsing!r} has no examination to group with examination_by.")
            browsing = replace(browsing, by=browsing.by + names(examination_by))
        terms = [t for t in relevance.terms if logged_rank is not False or t != LoggedRank()]
        terms += [LoggedRank()] * bool(logged_rank) + [Features(names(features))] * bool(features)
        for name, prior in (priors or {}).items():
            if not isinstance(prior, dist.Distribution):
                raise TypeError(f"The prior for {name!r} must be a NumPyro distribution.")
        priors_by_name = tuple(sorted((priors or {}).items()))
        self.spec = Spec(browsing, Sum() + sum(terms, Sum()), names(unit), priors_by_name, ads_only)
        self.name = type(self).__name__

    def bind(self, log: ClickLog) -> Spec:
        """Return the model as it applies to a training log."""
        return self.spec.bind(log)

    def fit(
        self,
        log: Any,
        method: Method | None = None,
        seed: int = 0,
        *,
        chains: int | None = None,
        warmup: int | None = None,
        draws: int | None = None,
        half_life: Any = None,
        devices: Sequence[Any] | None = None,
    ) -> Fit:
        """Fit the model to a log, a frame or a file.

        Args:
            method: "svi" (the default), "map" or "mcmc".
            seed: The same seed gives the same result.
            chains, warmup, draws: For MCMC: 4 chains, each of 200 warm-up and 400 kept draws.
            half_life: The age at which a row counts half: "7D", or a number if `time` is one.
            devices: JAX devices to share the likelihood among, such as `jax.devices()`.
        """
        method = method or self.default_method
        sampling = Sampling.checked(method, chains=chains, warmup=warmup, draws=draws)
        log = as_log(log)
        log.require("click", "a model is fitted to clicks")
        with compile_cache(), sharded(devices, (method, seed, sampling)):
            spec = self.bind(log.sample)
            refuse_mistakes(spec)
            return Fit(
                self.name, estimate(spec, summarise(spec, log, half_life), method, seed, sampling)
            )

    def program(self, log: Any) -> Array:
        """The model as a NumPyro program. The log's clicks, if it has any, are observed."""
        log = as_log(log)
        return program(self.bind(log), log)

    def __repr__(self) -> str:
        return formula(self.name, self.spec)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"
