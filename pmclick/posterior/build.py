"""Running inference on a collapsed log, and keeping the result as prediction reads it."""

from typing import Any, Literal

import jax
import numpy as np
from scipy import sparse
from scipy.special import expit

from pmclick.inference import nuts
from pmclick.inference.guide import Guide
from pmclick.inference.svi import first_guide, fit_guide
from pmclick.logs.collapse import group
from pmclick.posterior.noise import DRAWS
from pmclick.posterior.record import Anchors, Evidence, Gaussian, Posterior
from pmclick.posterior.training import Training
from pmclick.posterior.warm import warm_start
from pmclick.program.cells import CellDensity
from pmclick.program.density import Density
from pmclick.program.design import Design, only
from pmclick.program.layout import Layout
from pmclick.program.pages import PageDensity
from pmclick.program.runtime import on_host
from pmclick.program.spec import RELEVANCE, Spec
from pmclick.program.traces import kept
from pmclick.terms.inputs import identity, take
from pmclick.terms.scope import unstretch

type Method = Literal["svi", "map", "mcmc"]

_SVI_BATCHES = 4
_BASIS = 8
_ANCHORS = 24
_CANDIDATES = 32


def infer(
    spec: Spec,
    training: Training,
    method: Method,
    seed: int,
    sampling: nuts.Sampling | None = None,
    earlier: Posterior | None = None,
) -> Posterior:
    """Fit a bound model to its collapsed log, starting from an `earlier` posterior if given."""
    rng, design = np.random.default_rng(seed), Design.of(spec, training.counts)
    density = (CellDensity if spec.factors else PageDensity)(design, snug=method == "mcmc")
    guide = first_guide(density, rng)
    familiar = 0.0 if earlier is None else earlier.familiar * training.familiar
    warm = earlier is not None and warm_start(guide, density, earlier, familiar)
    outcome = fit_guide(density, guide, rng, spread=method != "map", warm=warm)

    stats: dict[str, np.ndarray] = {}
    if method == "mcmc":
        sampling = sampling or nuts.Sampling()
        chains = nuts.sample(density, guide, rng, sampling)
        if isinstance(density, CellDensity) and density.local:
            guide.mean = _typical_point(density, chains)
        draws, stats = _sampled(density, guide, chains), chains.stats
        tables, basis = {}, np.zeros((0, sampling.chains * sampling.draws + 1), np.float32)
        loadings, axes = None, guide.axes
    else:
        w = (
            _standard_draws(rng, density.shared)
            if method == "svi"
            else np.zeros((1, density.shared))
        )
        w = np.r_[w, np.zeros((1, density.shared))]
        draws = _site_draws(density, guide.mean[: density.shared] + w @ guide.axes.T)
        loadings, basis, axes = _compressed(guide, w)
        tables = _gaussian_tables(density, guide, loadings)

    places = density.layout.places.items()
    return Posterior(
        spec=spec,
        method=method,
        chains=sampling.chains if sampling and method == "mcmc" else 1,
        outcome=outcome,
        states=design.states,
        pairs=design.pairs,
        pair_values=design.pair_values | {spec.pair.name: design.pairs["hash"].to_numpy()},
        grid=design.grid,
        grid_values=design.grid_values,
        draws=draws,
        tables=tables,
        basis=basis,
        evidence=_evidence(density, guide.mean, loadings),
        anchors=_anchors(design),
        centre={name: guide.mean[span] for name, (site, span, _) in places if site.input is None},
        axes=axes,
        free=_free(density, guide),
        **training._replace(familiar=1.0 if guide.earlier is None else familiar)._asdict(),
        sample_stats=stats,
    )


def _standard_draws(rng: np.random.Generator, size: int) -> np.ndarray:
    """Return normal draws whose every batch has exactly the right mean and covariance."""
    half = rng.standard_normal((_SVI_BATCHES, DRAWS // 2, size))
    if 0 < size <= DRAWS // 2:
        left, _, right = np.linalg.svd(half, full_matrices=False)
        half = left @ right
    half /= np.sqrt((half**2).mean(axis=1, keepdims=True))
    batches = np.concatenate([half, -half], axis=1)[:, rng.permutation(DRAWS)]
    return batches.swapaxes(0, 1).reshape(_SVI_BATCHES * DRAWS, size)


def _unpack(layout: Layout, points: Any) -> dict[str, Any]:
    values = jax.vmap(lambda point: layout.unpack(point)[0], out_axes=-1)(points)
    return {name: v for name, v in values.items() if layout.places[name].site.input is None}


_constrained = kept(_unpack, static=1)


def _table(density: Density, name: str, values: np.ndarray) -> np.ndarray:
    """Cut a table's part out of an array whose first axis runs along the layout."""
    _, span, shape = density.layout.places[name]
    table = values[span].reshape(shape + values.shape[1:])
    return np.ascontiguousarray(table[density.coder.rows[name]], np.float32)


def _site_draws(density: Density, points: np.ndarray) -> dict[str, np.ndarray]:
    layout = density.layout
    shared = on_host(points[:, : density.shared].astype(np.float32))
    draws = jax.device_get(_constrained(layout, shared))
    for name, (site, span, _) in layout.places.items():
        if site.input is not None and span.stop <= points.shape[1]:
            table = _table(density, name, points.T)
            draws[name] = unstretch(table) if layout.is_straightened(name) else table
    return draws


def _typical_point(density: CellDensity, chains: nuts.Chains) -> np.ndarray:
    """Return a draw to serve as the centre: the one with the pairs' most usual concentrations.

    A pair's posterior is exact at the centre, and errs the more the further a draw is from it. With
    effects, the guide's mean can be far from every draw.
    """
    points = chains.points.reshape(-1, chains.points.shape[-1])
    points = points[:: -(-len(points) // _CANDIDATES)].astype(float)
    logs = np.log([density.moments(point)[1] for point in points], dtype=np.float32)
    return points[((logs - logs.mean(axis=0)) ** 2).sum(axis=1).argmin()]


def _sampled(density: Density, guide: Guide, chains: nuts.Chains) -> dict[str, np.ndarray]:
    points = chains.points.reshape(-1, chains.points.shape[-1])
    centre = np.zeros((1, points.shape[1]), np.float32)
    centre[0, : density.layout.size] = guide.mean[: density.layout.size]
    points = np.r_[points, centre]
    draws = _site_draws(density, points)
    if isinstance(density, PageDensity):
        logits = np.stack([density.latents(p, chains.arguments) for p in points], axis=-1)
        draws |= dict(zip(density.spec.latents, expit(logits.clip(-25, 15)), strict=True))
    return draws


def _compressed(guide: Guide, w: np.ndarray) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """Keep the few directions of w that move the local coordinates most.

    Return the loadings on them, their draws, and axes that end with them.
    """
    if not guide.responders.size or not w.any():
        return None, np.zeros((0, len(w)), np.float32), guide.axes
    sd = guide.sd[guide.responders]
    scaled = guide.responses / np.where(sd > 0, sd, 0.3).astype(np.float32)
    turn = np.linalg.eigh(guide.mixing.T @ (scaled @ scaled.T) @ guide.mixing)[1]
    directions = turn[:, -_BASIS:]
    loadings = np.zeros((len(guide.mean), directions.shape[1]), np.float32)
    loadings[guide.responders] = guide.following(directions)
    return loadings, (w @ directions).T.astype(np.float32), guide.axes @ turn


def _free(density: Density, guide: Guide) -> np.ndarray | None:
    if not isinstance(density, PageDensity):
        return None
    halves = np.split(guide.mean[density.layout.size :], 2)
    return np.array([density.by_pair(half) for half in halves], np.float32)


def _gaussian_tables(density: Density, guide: Guide, loadings: Any) -> dict[str, Gaussian]:
    tables = {}
    for name, _ in density.layout.local_tables:
        follows = loadings is not None and loadings[density.layout.places[name].span].any()
        mean, sd = (_table(density, name, values) for values in (guide.mean, guide.sd))
        tables[name] = Gaussian(mean, sd, _table(density, name, loadings) if follows else None)
    return tables


def _evidence(density: Density, centre: np.ndarray, loadings: Any) -> dict[str, Evidence]:
    if isinstance(density, CellDensity):
        pairs = density.design.pairs
        skips = (pairs["impressions"] - pairs["clicks"]).clip(0)
        columns = np.array([pairs["clicks"], skips, *density.moments(centre)], np.float32)
        return {RELEVANCE: Evidence(*columns, None)}  # type: ignore[call-arg]
    assert isinstance(density, PageDensity)
    prior, counts = density.guides(centre)
    alpha, beta = prior + counts
    fields = *counts, np.log(alpha / beta), alpha + beta
    columns = np.array([density.by_pair(field) for field in fields], np.float32)
    latents, follows = density.spec.latents, [None] * len(density.spec.latents)
    if loadings is not None:
        follows = list(density.by_pair(loadings[len(centre) - density.free // 2 :]))
    return {name: Evidence(*columns[:, i], follows[i]) for i, name in enumerate(latents)}  # type: ignore[call-arg]


def _anchors(design: Design) -> Anchors | None:
    """Keep all of a pair's contexts if they are few, and otherwise a systematic sample."""
    spec = design.spec
    if not spec.factors and not spec.shifts.terms:
        return None
    values = only(design.values, spec.row_inputs if spec.factors else spec.shifts.inputs)
    context, example = (
        design.contexts if spec.factors else group(identity(values), len(design.pair))
    )
    share = design.cells.impressions / design.pairs["impressions"].to_numpy()[design.pair]
    weights = sparse.csr_array((share, (design.pair, context)))
    many = np.repeat(np.diff(weights.indptr) > _ANCHORS, np.diff(weights.indptr))
    picks = np.diff(np.floor(np.r_[0, np.cumsum(weights.data)] * _ANCHORS + 0.5))
    weights.data = np.where(many, picks / _ANCHORS, weights.data).astype(np.float32)
    weights.eliminate_zeros()
    used, weights.indices = np.unique(weights.indices, return_inverse=True)
    weights = sparse.csr_array(
        (weights.data, weights.indices, weights.indptr), (len(design.pairs), len(used))
    )
    return Anchors(weights, take(values, example[used]))
