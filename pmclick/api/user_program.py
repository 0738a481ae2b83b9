"""A user's whole NumPyro program as a model, and its fit."""

__lazy_modules__ = ["pmclick.diagnostics", "pmclick.storage"]

import html
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from jax import Array

from pmclick import diagnostics
from pmclick.api.model import Names
from pmclick.diagnostics.subject import Subject, subject_of
from pmclick.evaluation.compare import By, evaluate
from pmclick.inference.nuts import Sampling
from pmclick.logs import ClickLog, as_log
from pmclick.posterior.build import Method
from pmclick.posterior.noise import DRAWS
from pmclick.posterior.summaries import COLUMNS, parameters, summary
from pmclick.posterior.training import query_frequency
from pmclick.program.runtime import compile_cache
from pmclick.programs import fitting, training
from pmclick.programs.checks import check_rows_stand_alone, find_sites
from pmclick.programs.data import IDS, Coding, Data
from pmclick.programs.pinned import Pinned
from pmclick.programs.predicting import row_draws, simulated_clicks
from pmclick.programs.record import Record
from pmclick.programs.running import CLICK, Function, density, run
from pmclick.storage import StorageError, write
from pmclick.terms.base import names

_LARGEST_LISTED = 50


class Program:
    """A NumPyro program of your own, with the `fit` of a built-in model.

    Args:
        function: Takes a `pc.Program.Data`, and samples a Bernoulli site named "click".
        features: More columns for it, in `data.numbers` or `data.codes`.
        pages: Whether it takes whole lists. Arrays then have the shape (lists, depth), and "click"
            may be a `pc.browsing.PageClicks`.
    """

    Data = Data

    def __init__(self, function: Function, *, features: Names = None, pages: bool = False) -> None:
        if not callable(function):
            raise TypeError(f"Program takes a function of `data`, not {function!r:.60}.")
        self.function, self.features, self.pages = function, names(features), pages
        self.name = getattr(function, "__name__", type(function).__name__)
        if taken := set(self.features) & {*IDS, "page", "impressions", "weight"}:
            raise ValueError(f"{taken.pop()!r} has a role of its own, so it cannot be a feature.")

    def fit(
        self,
        log: Any,
        method: Method = "svi",
        seed: int = 0,
        *,
        chains: int | None = None,
        warmup: int | None = None,
        draws: int | None = None,
    ) -> "ProgramFit":
        """Fit the program. The arguments are those of `ClickModel.fit`."""
        sampling = Sampling.checked(method, chains=chains, warmup=warmup, draws=draws)
        counts, pages = training.summarise(as_log(log), self.features, pages=self.pages)
        coding = Coding.learn(counts, self.features, pages=self.pages)
        # A float32 sum over a long log is too coarse for NUTS.
        with compile_cache(), jax.enable_x64(True):
            # This generator compiles in half the time of the default one.
            sites, key = find_sites(self.function, coding), jax.random.key(seed, impl="rbg")
            check_rows_stand_alone(self.function, coding)
            model = partial(density, self.function)
            arguments = jax.device_put(training.weighted(coding, counts))
            if method == "mcmc":
                inferred = fitting.by_nuts(model, arguments, sites, key, sampling)
            else:
                inferred = fitting.by_guide(model, arguments, sites, key, spread=method == "svi")
        return ProgramFit(self, Record(method, coding, sites, *inferred, counts, pages))

    def program(self, log: Any) -> Array:
        """Run the program on a log, with the sites "ctr" and "click" of `ClickModel.program`."""
        log = as_log(log)
        training.require(log, self.features, pages=self.pages)
        log = log.take(log.lists.order) if self.pages else log
        data, at = Coding.learn(log, self.features, pages=self.pages).encode(log)
        with numpyro.handlers.block(hide=["ctr"]):
            clicks = run(self.function, jax.tree.map(jnp.asarray, data))[0]
        ctr = numpyro.deterministic("ctr", jnp.broadcast_to(clicks.mean, at.shape))
        if not clicks.event_shape:
            shown = np.asarray(log.frame.get("impressions", np.ones(len(log))), int)[at]
            clicks = numpyro.distributions.Binomial(shown * data.shown, ctr)
        seen = log.frame["click"].to_numpy(int)[at] * data.shown if "click" in log.frame else None
        return numpyro.sample(CLICK, clicks.to_event(), obs=seen)

    def restore(self, saved: dict[str, Any]) -> "ProgramFit":
        """Return the fit that `pc.load` read, if this is the program that it was fitted with."""
        record = Record.from_plain(saved["record"])
        if (saved["features"], saved["pages"]) != (self.features, self.pages):
            raise StorageError(
                f"The fit was saved with features={list(saved['features'])} and "
                f"pages={saved['pages']}. Give pc.Program the same."
            )
        with compile_cache(), jax.enable_x64(True):
            shapes = _latent_shapes(find_sites(self.function, record.coding))
            fit = ProgramFit(self, record)
            if shapes != _latent_shapes(record.sites) or not np.allclose(
                record.fingerprint(fit.function), saved["fingerprint"], rtol=1e-4
            ):
                raise StorageError(
                    f"This program differs from {saved['name']!r} as it was fitted, so the saved "
                    "draws would give wrong answers. Pass that program, or fit this one."
                )
        return fit

    def __repr__(self) -> str:
        features = f", features={list(self.features)}" * bool(self.features)
        return f"Program({self.name}{features}{', pages=True' * self.pages})"


def _latent_shapes(sites: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: site.shape for name, site in sites.items() if site.latent}


class ProgramFit:
    """The posterior of a `Program`. Its methods are those of `Fit` with the same names."""

    def __init__(self, model: Program, record: Record) -> None:
        self.model, self.record = model, record
        self.function = Pinned(model.function, record.coding)
        self.name, self.method, self.reads_clicks = model.name, record.method, model.pages

    @cached_property
    def _spaced_draws(self) -> dict[str, np.ndarray]:
        return self.record.some(np.arange(DRAWS) * self.record.size // DRAWS)

    def _rows(self, log: ClickLog, reduce: Callable, conditional: bool, draws: Any = None) -> Any:
        parts = self.function, self.record.coding, draws or self._spaced_draws
        with compile_cache():
            return row_draws(*parts, log, reduce, conditional=conditional)

    def predict(self, log: Any, prob: float = 0.9, conditional: bool = False) -> pd.DataFrame:
        """Return `ctr`, `sd`, `lower` and `upper` for each row, with the log's index."""
        log = as_log(log, clicks=conditional)
        values = self._rows(log, summary(prob, self.method), conditional)
        return pd.DataFrame(values, log.frame.index, ["ctr", *COLUMNS[1:]])

    def ctr(self, log: Any, *, conditional: bool = False) -> np.ndarray:
        mean = partial(np.mean, axis=1, dtype=float)
        return self._rows(as_log(log, clicks=conditional), mean, conditional)

    def draws(self, log: Any, *, conditional: bool = False) -> np.ndarray:
        """Return 256 posterior draws of each row's click probability, as (rows, draws)."""
        return self._rows(as_log(log, clicks=conditional), np.asarray, conditional)

    def parameters(self, prob: float = 0.9) -> pd.DataFrame:
        """Return the latent sites, except those with over 50 entries."""
        record = self.record
        small = {name: v for name, v in record.draws.items() if v[0].size <= _LARGEST_LISTED}
        return parameters({n: np.moveaxis(v, 0, -1) for n, v in small.items()}, prob, self.method)

    def evaluate(self, log: Any, by: By = None) -> pd.Series | pd.DataFrame:
        return evaluate(self, log, by)

    def per_query(self, what: str, log: ClickLog) -> np.ndarray | None:
        counts = self.record.counts
        if what != "query_frequency" or counts is None:
            return None
        return query_frequency(counts, log)

    def simulate(self, log: Any, seed: int | None = None) -> ClickLog:
        rng, log, record = np.random.default_rng(seed), as_log(log, clicks=False), self.record
        draw = record.some(rng.integers(record.size, size=1))
        with compile_cache():
            clicks = simulated_clicks(self.function, record.coding, draw, log, rng)
        simulated = log.assign(click=clicks)
        simulated.mapping = log.mapping | {"click": "click"}
        return simulated

    def diagnose(self) -> "diagnostics.Diagnosis":
        return diagnostics.diagnose(self)

    @cached_property
    def idata(self) -> Any:
        """The posterior as an ArviZ `DataTree`, labelled with the log's ids."""
        return diagnostics.inference_data(self)

    def save(self, path: str | os.PathLike, *, slim: bool = False) -> None:
        """Write one netCDF file for `pc.load(path, model=program)`. `slim` omits the counts."""
        record, model = self.record, self.model
        if slim:
            if "user" in model.features:
                raise StorageError("This program reads user ids, so it cannot be saved slim.")
            record = replace(record, counts=None, pages=None)
        saved = {"name": self.name, "features": model.features, "pages": model.pages}
        with compile_cache():
            saved |= {"record": record.plain(), "fingerprint": record.fingerprint(self.function)}
            write(path, "program", saved, record.inference_data(self.function))

    def __repr__(self) -> str:
        outcome, sites = self.record.outcome, ", ".join(self.record.draws)
        state = "not converged: " * (not outcome.converged) + outcome.reason
        return f"{self.model!r} fitted by {self.method.upper()}\n  sites: {sites}\n  {state}"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


@subject_of.register
def _subject(fit: ProgramFit) -> Subject:
    record = fit.record
    return Subject(
        fit,
        record.outcome,
        record.counts,
        record.pages,
        partial(record.inference_data, fit.function),
        lambda log: fit._rows(log, np.asarray, True, record.draws),
        lambda log, times: np.array([fit.simulate(log, n).frame["click"] for n in range(times)]),
    )
