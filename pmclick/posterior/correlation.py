"""The correlation between a query's effect on its ads and its effect on its organic results."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from pmclick import browsing, terms
from pmclick.logs import ClickLog
from pmclick.posterior import kernels
from pmclick.posterior.build import infer
from pmclick.posterior.record import Posterior
from pmclick.posterior.sample import Sample
from pmclick.posterior.summaries import COLUMNS, sorted_by, summary
from pmclick.posterior.training import summarise
from pmclick.program.spec import Spec
from pmclick.terms import blocks
from pmclick.threads import in_threads

_QUERIES_IN_CHUNK = 8192


def correlation_posterior(posterior: Posterior) -> Posterior:
    """Return a posterior in which `AdOrganic` is all that a query does, fitting one if need be.

    Any other effect of the query takes up what the blocks do not share, and pushes ρ towards ±1.
    """
    spec, counts = posterior.spec, posterior.counts
    own = [term for term in spec.relevance.terms if isinstance(term, terms.AdOrganic)]
    columns = [set(source.columns) for source in spec.inputs]
    has_rivals = any({"query"} < each and "item" not in each for each in columns)
    if own and has_rivals and counts is not None and posterior.correlation is None:
        log = ClickLog.unchecked(
            counts.frame[["query", "item", "block", "position", "impressions", "click"]]
        )
        relevance = terms.Block() + own[0] + terms.Item() + terms.LoggedRank()
        priors = tuple(prior for prior in spec.priors if prior[0] in ("atanh_rho", "rho_scale"))
        plain = Spec(browsing.Position(), relevance, priors=priors).bind(log)
        plain = replace(plain, thinning=spec.thinning)
        fitted = infer(plain, summarise(plain, log), posterior.method, 0)  # type: ignore[arg-type]
        posterior.correlation = replace(fitted, counts=None)
    return posterior.correlation or posterior


def correlation(posterior: Posterior, prob: float) -> pd.DataFrame:
    """Summarise each query's ρ_q. The first row, with no query, is the pooled ρ."""
    summarised = summary(prob, posterior.method)
    if "atanh_rho" not in posterior.draws:
        raise ValueError(
            "This fit has no ad-organic correlation. That takes AdOrg or pc.fit, and a log with "
            "both ads and organic results."
        )
    posterior = correlation_posterior(posterior)
    sample, queries = Sample.batch(posterior), posterior.states[blocks.QUERY.name]
    tables = tuple(site for site in sample.sites.all if site.name == "rho_z")
    kernel = partial(kernels.row_terms, blocks.correlation)

    def work(start: int) -> np.ndarray:
        hashes = queries["hash"].to_numpy()[start : start + _QUERIES_IN_CHUNK]
        draws = sample.run(kernel, {blocks.QUERY.name: hashes}, tables, len(hashes))
        return summarised(draws[:, :-1])

    values = np.vstack(list(in_threads(work, range(0, len(queries), _QUERIES_IN_CHUNK))))
    each = pd.concat([queries[["query"]], pd.DataFrame(values, columns=COLUMNS)], axis=1)
    each = sorted_by(each, ["query"]).astype({"query": object})
    pooled = summarised(np.tanh(posterior.draws["atanh_rho"][None, :-1]))
    table = pd.concat([pd.DataFrame(pooled, columns=COLUMNS), each], ignore_index=True)
    return table[["query", *COLUMNS]]
