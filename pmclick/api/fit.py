"""A fitted model."""

__lazy_modules__ = ["pmclick.diagnostics", "pmclick.scale.scoring", "pmclick.storage"]

import html
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from pmclick.api.formula import formula
from pmclick.diagnostics import Diagnosis, diagnose, inference_data
from pmclick.evaluation.compare import By, evaluate
from pmclick.inference.nuts import Sampling
from pmclick.logs import ClickLog, as_log, read_log
from pmclick.logs.collapse import Reads
from pmclick.logs.frames import is_spark
from pmclick.posterior import summaries
from pmclick.posterior.build import Method, infer
from pmclick.posterior.conversion import conversion_posterior
from pmclick.posterior.correlation import correlation
from pmclick.posterior.familiar import Familiar
from pmclick.posterior.parts import parts
from pmclick.posterior.predict import Quantity, Reduce, row_draws, simulated_clicks
from pmclick.posterior.record import Posterior
from pmclick.posterior.sample import Sample
from pmclick.posterior.sampled_skips import infer_by_counting
from pmclick.posterior.training import query_frequency
from pmclick.program.runtime import compile_cache
from pmclick.program.sharding import sharded
from pmclick.program.spec import Spec
from pmclick.program.story import sites
from pmclick.scale.scoring import predict_on_spark
from pmclick.scale.training import extend
from pmclick.storage import save
from pmclick.terms.rows import hash_labels

_PREDICTED = pd.Index(["ctr", "sd", "lower", "upper"])


def estimate(spec: Spec, *arguments: Any) -> Posterior:
    """Run the estimator that the model declares, with the arguments of `infer`."""
    return (infer_by_counting if spec.counted else infer)(spec, *arguments)


def _predict(
    name: str, posterior: Posterior, prob: float, conditional: bool, log: ClickLog
) -> pd.DataFrame:
    return Fit(name, posterior).predict(log, prob, conditional)


class Fit:
    """A posterior, and the questions that it answers. `ClickModel.fit` and `pc.load` make one."""

    def __init__(self, name: str, posterior: Posterior) -> None:
        self.name, self.posterior, self.method = name, posterior, posterior.method
        self.reads_clicks = posterior.spec.reads == Reads.CLICKS

    @cached_property
    def sample(self) -> Sample:
        """The draws behind every prediction."""
        with compile_cache():
            return Sample.batch(self.posterior)

    def predict(self, log: Any, prob: float = 0.9, conditional: bool = False) -> pd.DataFrame:
        """Return `ctr`, `sd`, `lower` and `upper` for each row, with the log's index.

        The interval holds the click probability with probability `prob`. No click is read unless
        `conditional` is set, and then only those above the row.

        A Spark DataFrame is scored on its executors, and comes back with these columns added.
        """
        # Read into memory, a Spark DataFrame would get scores that nothing joins to its rows.
        read = partial(read_log, lazy=True) if is_spark(log) else as_log
        log = read(log, clicks=conditional)
        if log.on_spark:
            spec, light = self.posterior.spec, replace(self.posterior, counts=None, pages=None)
            whole_pages = spec.reads > Reads.ROW or "depth" in spec.columns
            predict = partial(_predict, self.name, light, prob, conditional)
            return predict_on_spark(predict, cast(Any, log), whole_pages=whole_pages)
        values = self._rows(log, summaries.summary(prob, self.method), "ctr", conditional)
        return pd.DataFrame(values, log.table.index, _PREDICTED.copy(), copy=False)

    def ctr(self, log: Any, *, conditional: bool = False) -> np.ndarray:
        """Return only the posterior mean of each row's click probability."""
        log = as_log(log, clicks=conditional)
        return self._rows(log, lambda draws: draws.mean(axis=1).astype(float), "ctr", conditional)

    def draws(self, log: Any, what: Quantity = "ctr", *, conditional: bool = False) -> np.ndarray:
        """Return 256 joint posterior draws for each row, as (rows, draws).

        A column is the same draw in every call. `what` is "ctr"; "examination", the probability of
        being examined; "relevance", the click probability at the top slot; or "satisfaction".
        """
        return self._rows(as_log(log, clicks=conditional), lambda draws: draws, what, conditional)

    def _rows(self, log: ClickLog, reduce: Reduce, what: Quantity, conditional: bool) -> np.ndarray:
        self._familiar.check(log)
        with compile_cache():
            return row_draws(self.sample, log, reduce, what=what, conditional=conditional)

    def relevance(self, prob: float = 0.9) -> pd.DataFrame:
        """Return each training pair's click probability at the top slot, in its usual context.

        The two DBNs also give `attractiveness`, `satisfaction` and their `product`.
        """
        with compile_cache():
            return summaries.relevance(self.sample, prob)

    def examination(self, prob: float = 0.9, *, common: bool = False) -> pd.DataFrame:
        """Return examination relative to the top position of its curve, draw by draw.

        With `common`, all curves are relative to the first row, so that their heights compare.
        """
        with compile_cache():
            labels, ratios = summaries.examination_ratios(self.posterior, common=common)
        values = summaries.summary(prob, self.method)(ratios.astype(float))
        return labels.assign(**dict(zip(summaries.COLUMNS, values.T, strict=True)))

    def correlation(self, prob: float = 0.9) -> pd.DataFrame:
        """Return ρ_q for each query. The first row, whose query is missing, is the pooled ρ.

        If a query has other effects too, as in `Unified`, the first call fits `AdOrg` for ρ.
        """
        with compile_cache():
            return correlation(self.posterior, prob)

    def parameters(self, prob: float = 0.9) -> pd.DataFrame:
        """Return the parameters that all rows share, by site name."""
        shared = [site.name for site in sites(self.posterior.spec).all if site.input is None]
        draws = {name: self.posterior.draws[name][..., :-1] for name in shared}
        return summaries.parameters(draws, prob, self.method)

    def parts(self) -> pd.DataFrame:
        """Return the `sd` in log CTR that each part causes in training, and its `share`."""
        with compile_cache():
            return parts(self.sample).copy()

    def evaluate(self, log: Any, by: By = None) -> pd.Series | pd.DataFrame:
        """Score the fit on a log with clicks. See `pc.compare` for `by`."""
        return evaluate(self, log, by)

    def simulate(self, log: Any, seed: int | None = None) -> ClickLog:
        """Return the log with new clicks, drawn under one posterior draw."""
        rng, log = np.random.default_rng(seed), as_log(log, clicks=False)
        with compile_cache():
            clicks = simulated_clicks(self.posterior, log, rng, 1)[:, 0]
        simulated = log.assign(click=clicks)
        simulated.mapping = log.mapping | {"click": "click"}
        return simulated

    def update(
        self,
        log: Any,
        *,
        half_life: Any = None,
        seed: int = 0,
        devices: Sequence[Any] | None = None,
    ) -> "Fit":
        """Return a new fit, by the same method, that has seen this log too.

        `half_life` fades old data. It is a duration such as "7D", or a number if `time` is one. If
        the logs have no times, it is a number of updates.
        """
        log, earlier = as_log(log), self.posterior
        log.require("click", "a model is fitted to clicks")
        sampling = Sampling(earlier.chains, draws=earlier.size // earlier.chains)
        training, method = extend(earlier, log, half_life), cast(Method, self.method)
        with compile_cache(), sharded(devices, (method, seed, sampling)):
            spec = earlier.spec.after(log.sample)
            return Fit(self.name, estimate(spec, training, method, seed, sampling, earlier))

    def diagnose(self) -> Diagnosis:
        """Check the inference, the log and the fit. The result has `.ok` and `.problems`."""
        return diagnose(self)

    def save(self, path: str | os.PathLike, *, slim: bool = False) -> None:
        """Write one netCDF file. `slim` leaves out the training counts and the user ids."""
        with compile_cache():
            save(path, self.name, self.posterior, slim=slim)

    @cached_property
    def conversion(self) -> "Fit":
        """The pooled rate of conversion after a click. Its `ctr` is that rate."""
        with compile_cache():
            return Fit("Conversion", conversion_posterior(self.posterior))

    @cached_property
    def idata(self) -> Any:
        """The posterior as an ArviZ `DataTree`, labelled with the log's ids."""
        with compile_cache():
            return inference_data(self)

    def per_query(self, what: str, log: ClickLog) -> np.ndarray | None:
        """Return each row's `query_frequency` in training pages or its `rho`, if the fit has it."""
        if what == "query_frequency" and self.posterior.counts is not None:
            return query_frequency(self.posterior.counts, log)
        if what != "rho" or "atanh_rho" not in self.posterior.draws:
            return None
        table = self.correlation()
        each = pd.Series(table["mean"][1:].to_numpy(), hash_labels(table["query"][1:]))
        return each.reindex(hash_labels(log.frame["query"]), fill_value=table["mean"][0]).to_numpy()

    @cached_property
    def _familiar(self) -> Familiar:
        return Familiar(self.posterior)

    def __repr__(self) -> str:
        posterior = self.posterior
        title = f"{self.name} fitted by {self.method.upper()}, {len(posterior.pairs):,} pairs"
        if self.method == "mcmc":
            state = f"{posterior.chains} chains of {posterior.size // posterior.chains:,} draws"
        else:
            state = "not converged: " * (not posterior.outcome.converged) + posterior.outcome.reason
        lines = [formula(title, posterior.spec, priors=False), state]
        if len(posterior.spec.relevance.terms) > 2:
            lines.append("share of the variation in log CTR:")
            lines += [f"  {share:4.0%}  {name}" for name, share in self.parts()["share"].items()]
        return "\n  ".join(lines)

    def _repr_html_(self) -> str:
        table = self.parameters().to_html(float_format="{:.3g}".format, max_rows=30)
        return f"<pre>{html.escape(repr(self))}</pre>{table}"
