"""A posterior that still predicts, without the training counts and the users."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from pmclick.logs.collapse import group
from pmclick.posterior.record import Anchors, Gaussian, Posterior
from pmclick.program.story import sites
from pmclick.storage.errors import StorageError
from pmclick.terms.inputs import Bags, Values, identity, take
from pmclick.terms.rows import MISSING

_COUNTS = ["impressions", "clicks"]


def slimmed(posterior: Posterior) -> Posterior:
    """Return a slim copy. What needs the counts must have been worked out already."""
    return replace(
        _without_users(posterior),
        counts=None,
        pages=None,
        free=None,
        pairs=posterior.pairs.drop(columns=_COUNTS, errors="ignore"),
        grid=posterior.grid.drop(columns=_COUNTS, errors="ignore"),
        conversion=posterior.conversion and slimmed(posterior.conversion),
        correlation=posterior.correlation and slimmed(posterior.correlation),
    )


def _without_users(posterior: Posterior) -> Posterior:
    spec = posterior.spec
    sources = [source for source in spec.inputs if "user" in source.columns]
    if not sources:
        return posterior
    essential = spec.pair, *spec.browsing.ratio_inputs
    if "user" in spec.browsing.reported or any(
        source in essential or (not source.labelled and len(posterior.states[source.name]))
        for source in sources
    ):
        raise StorageError(
            "This model cannot predict without its user ids, so it cannot be saved slim. Give "
            "users their effects with pc.terms.User(), or save the whole fit."
        )
    inputs = {source.name for source in sources if source.labelled}
    tables = {site.name for site in sites(spec).all if site.input and site.input.name in inputs}
    return replace(
        posterior,
        states={n: s.iloc[:0] if n in inputs else s for n, s in posterior.states.items()},
        draws={n: d[:0] if n in tables else d for n, d in posterior.draws.items()},
        tables={
            n: Gaussian(t.mean[:0], t.sd[:0], None) if n in tables else t
            for n, t in posterior.tables.items()
        },
        anchors=posterior.anchors and _anonymous(posterior.anchors, inputs),
    )


def _anonymous(anchors: Anchors, inputs: set[str]) -> Anchors:
    """Blank the users, and merge the contexts: a shared one would link the pairs of one user."""
    contexts = {n: _blank(v) if n in inputs else v for n, v in anchors.contexts.items()}
    count = anchors.weights.shape[1]
    merged, example = group(identity(contexts), count)
    weights = anchors.weights @ sparse.csr_array(
        (np.ones(count, np.float32), (range(count), merged))
    )
    weights.sort_indices()
    return Anchors(weights, take(contexts, example))


def _blank(labels: Values) -> Values:
    if not isinstance(labels, Bags):
        return np.full_like(labels, MISSING)
    nobody = np.full_like(labels.without, MISSING)
    return Bags(np.zeros_like(labels.bag), nobody, sparse.csr_array((1, 1)), np.array([MISSING]))
