"""How much of the variation in click-through rate each part of a model accounts for."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from pmclick.posterior import kernels
from pmclick.posterior.sample import Sample
from pmclick.posterior.summaries import examination_draws
from pmclick.program import story
from pmclick.program.design import encode
from pmclick.program.spec import RELEVANCE, Spec
from pmclick.terms import Scope
from pmclick.terms.features import Numerics
from pmclick.terms.rows import Rows

_ROWS = 2048


@dataclass(frozen=True)
class _Contributions:
    spec: Spec

    def __call__(self, scope: Scope) -> tuple[dict[str, Array], Array, Array]:
        spec, terms = self.spec, dict[str, Array | float]()
        for term in spec.relevance.terms:
            if isinstance(term, Numerics):
                terms |= term.logits_by_part(scope)
            elif term.inputs:
                terms[repr(term)] = term.logits(scope)
        a, b = story.beta_priors(spec, scope, scope.values["@top"])[RELEVANCE]
        examined = story.context(spec, scope, story.curve(spec, scope, scope.values["@level"])).high
        shape = scope.values["@rows"].shape
        return terms, jnp.broadcast_to(a / (a + b), shape), jnp.broadcast_to(examined, shape)  # type: ignore[return-value]


def parts(sample: Sample) -> pd.DataFrame:
    """Return the spread in log CTR that each part causes over the training impressions."""
    posterior, spec = sample.posterior, sample.spec
    if posterior.parts is not None:
        return posterior.parts
    if posterior.counts is None:
        raise ValueError("A slim fit has no training counts to work this out from.")
    rows = Rows.of(posterior.counts)
    shown = rows.impressions * (rows.column("block") == "ad" if spec.ads_only else 1)
    rows = rows.select(np.random.default_rng(0).choice(len(shown), _ROWS, p=shown / shown.sum()))
    values = encode(spec.inputs, rows, posterior.states)
    tables = tuple(site for site in sample.sites.all if site.input)
    kernel = partial(kernels.row_terms, _Contributions(spec))
    terms, mean, examined = sample.run(kernel, values | {"@rows": np.zeros(_ROWS)}, tables, _ROWS)

    u = sample.latents(values)[0][RELEVANCE]
    variance = {
        name: logits.var(axis=0).mean() * (1 - u.mean()) ** 2 for name, logits in terms.items()
    }
    variance["each pair's own draw"] = np.log1p(((u - mean) ** 2).mean() / (mean**2).mean())
    if spec.factors:
        variance["examination"] = np.log(examined).var(axis=0).mean()
    else:
        labels, draws = examination_draws(posterior)
        position = draws.mean(axis=1).clip(1e-9)
        by_position = pd.Series(np.log(position)).groupby(labels["position"].to_numpy()).mean()
        variance["examination"] = by_position.reindex(rows.column("position")).var()
    spread = pd.Series(variance, dtype=float).sort_values(ascending=False).rename_axis("part")
    posterior.parts = pd.DataFrame({"sd": spread**0.5, "share": spread / spread.sum()})
    return posterior.parts
