"""Starting a fit where an earlier one ended."""

import numpy as np
import pandas as pd

from pmclick.inference.guide import Guide, Spread
from pmclick.posterior.record import Posterior
from pmclick.program.density import Density
from pmclick.program.pages import PageDensity
from pmclick.terms.inputs import find
from pmclick.terms.scope import stretch

# A covariance that was measured on this share of the counts is within 12% in standard deviation.
_LEAST_FAMILIAR = 0.8


def warm_start(guide: Guide, density: Density, earlier: Posterior, familiar: float) -> bool:
    """Move the guide to the earlier posterior, if that is a safe start. Return whether it was.

    `familiar` is the share of the counts that were there when its covariance was measured.
    """
    # A dimension that less data could not support has shrunk to a saddle, and would stay there.
    if familiar < _LEAST_FAMILIAR and density.kinds().factor.any():
        return False
    keeps_spread = earlier.axes is not None and len(earlier.axes) == density.shared
    if density.local + density.free:
        keeps_spread &= earlier.method == "svi" and familiar >= _LEAST_FAMILIAR
    else:
        keeps_spread &= earlier.method != "map"
    loadings = np.zeros((len(guide.mean), len(earlier.basis)), np.float32)

    for name, (site, span, shape) in density.layout.places.items():
        if site.input is None:
            guide.mean[span] = earlier.centre[name]
            continue
        old = _matching(earlier.states[site.input.name], density.design.states[site.input.name])
        seen = np.flatnonzero(old >= 0)
        rows, before = density.coder.rows[name].take(seen), old.take(seen)
        if name in earlier.tables:
            mean, sd, follows = earlier.tables[name]
            if follows is not None:
                loadings[span].reshape(*shape, -1)[rows] = follows[before]
        else:
            mean, sd = earlier.draws[name][..., -1], earlier.draws[name].std(axis=-1)
        if density.layout.is_straightened(name):
            mean = stretch(mean)
        guide.mean[span].reshape(shape)[rows] = mean[before]
        if span.start >= density.shared:
            spread = guide.sd[span].reshape(shape)
            spread[:] = 0.9
            spread[rows] = np.where(sd > 0, sd, 0.1)[before]
        else:
            keeps_spread &= len(seen) == len(old) and name not in earlier.tables

    if earlier.free is not None and isinstance(density, PageDensity):
        old = _matching(earlier.pairs, density.design.pairs)
        free = guide.mean[density.layout.size :].reshape(2, -1)
        failures = loadings[len(loadings) - density.free // 2 :]
        for n, (name, place) in enumerate(zip(density.spec.latents, density.site, strict=True)):
            seen = np.flatnonzero((old >= 0) & (place >= 0))
            free[:, place.take(seen)] = earlier.free[:, n, old.take(seen)]
            if (follows := earlier.evidence[name].loadings) is not None:
                failures[place.take(seen)] = follows[old.take(seen)]

    if keeps_spread:
        assert earlier.axes is not None
        responders = np.flatnonzero(loadings.any(axis=1))
        mixing = np.eye(density.shared)[density.shared - loadings.shape[1] :]
        guide.earlier = Spread(earlier.axes, responders, loadings[responders].T, mixing)
    return True


def _matching(old: pd.DataFrame, new: pd.DataFrame) -> np.ndarray:
    return find(old["hash"].to_numpy(), new["hash"].to_numpy())
