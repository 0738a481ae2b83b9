"""The steps from parameters to clicks. The program, the density and prediction all take these."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from pmclick.axes import barrier
from pmclick.browsing import PageClicks, Slots
from pmclick.browsing.chain import ChainClicks
from pmclick.browsing.last_click import HistoryClicks
from pmclick.browsing.position import click_probability, with_odds
from pmclick.program.spec import RELEVANCE, Spec
from pmclick.terms import Input, Scope, Term
from pmclick.terms.scope import Site

# The largest of the curve's values is taken softly, to within about 1/this on the log scale.
_SHARPNESS = 100.0
_SMALLEST_SHAPE = 1e-3


class Levels(NamedTuple):
    """Where the examination curve stands."""

    level: ArrayLike  # what to add to `log_ratios` to get log probabilities
    top: ArrayLike  # the log probability of examining the top slot


def levels(spec: Spec, grid: Scope) -> Levels:
    """Place the curve, given its distinct training inputs with the top slot's first."""
    if not spec.browsing.ratio_inputs:
        return Levels(0.0, 0.0)
    ratios = spec.browsing.log_ratios(grid)
    peak = grid.sample("examination_peak", dist.Beta(5.0, 2.0))
    level = jnp.log(peak) - jax.nn.logsumexp(_SHARPNESS * ratios) / _SHARPNESS
    return Levels(level, level + ratios[0])


def curve(spec: Spec, scope: Scope, level: ArrayLike) -> Array:
    """Return each row's probability of examination, before any effects on its odds."""
    if not spec.browsing.ratio_inputs:
        return jnp.asarray(1.0)
    # Only a slot that training never saw can pass 1.
    return jnp.exp(jnp.minimum(spec.browsing.log_ratios(scope) + level, 0))


def beta_priors(spec: Spec, pairs: Scope, top: ArrayLike) -> dict[str, tuple[Array, Array]]:
    """Return the shapes of each pair's Beta prior, for each latent.

    Clicks barely tell examination's scale from relevance's. The terms and the concentration are
    therefore stated for clicks at the top slot, which stay put when that scale moves.
    """
    if spec.uniform:
        priors = {RELEVANCE: (jnp.asarray(1.0), jnp.asarray(1.0))}
    else:
        concentration = pairs.sample("concentration", dist.LogNormal(2.5, 1.5))
        logit = barrier(spec.within.logits(pairs) - top)
        priors = {RELEVANCE: _shapes(logit, concentration * jnp.exp(top))}
    for name in spec.browsing.pair_latents:
        priors[name] = _shapes(
            pairs.sample(f"{name}_intercept", dist.Normal(0.0, 1.5)),
            pairs.sample(f"{name}_concentration", dist.LogNormal(1.5, 1.0)),
        )
    return priors


def _shapes(logit: ArrayLike, concentration: Array) -> tuple[Array, Array]:
    mean, rest = jax.nn.sigmoid(logit), jax.nn.sigmoid(-jnp.asarray(logit))
    return concentration * mean + _SMALLEST_SHAPE, concentration * rest + _SMALLEST_SHAPE


class Context(NamedTuple):
    """Rows are clicked with probability low + (high − low)·sigmoid(logit u + shift)."""

    low: Array | None
    high: Array
    shift: Array | None

    @property
    def is_plain(self) -> bool:
        """Whether the probability is just high·u."""
        return self.low is None and self.shift is None

    def probability(self, u: Array) -> Array:
        return click_probability(self.low, self.high, with_odds(u, self.shift))

    def by_history(self, u: Array, shown: Array) -> Array:
        """Return `probability` for pages whose contexts have the two axes of histories."""
        return self.probability(jnp.expand_dims(u, (2, 3))) * jnp.expand_dims(shown, (2, 3))


def context(spec: Spec, rows: Scope, examined: Array) -> Context:
    """Return what the rows add to their pairs' draws. A browsing that does not factor adds none."""
    # Without the barrier, XLA works the whole sum of terms out again in each table's gradient.
    shift = barrier(jnp.asarray(spec.shifts.logits(rows))) if spec.shifts.terms else None
    if not spec.factors:
        return Context(None, jnp.asarray(1.0), shift)
    return Context(*spec.browsing.click_range(rows, examined), shift)


def page_clicks(
    spec: Spec, rows: Scope, examined: Array, latents: Mapping[str, Array], shown: Array
) -> PageClicks:
    """Return the distribution of clicks. With histories, the scope has their two axes too."""
    added = context(spec, rows, examined)
    if spec.histories:
        probs = added.by_history(latents[RELEVANCE], shown)
        shape = *shown.shape, shown.shape[-1], spec.histories
        return HistoryClicks(jnp.broadcast_to(probs, shape))
    relevance = with_odds(latents[RELEVANCE], added.shift) * shown
    return spec.browsing.clicks(rows, Slots(relevance, shown, latents, examined))


class Sites(NamedTuple):
    """A model's sample sites, and the tables that each kind of scope looks up."""

    all: tuple[Site, ...]
    grid: tuple[Site, ...]
    pairs: tuple[Site, ...]
    rows: tuple[Site, ...]  # those of the grid are left out, unless the rows use them too
    chained: bool  # whether the clicks on a page are `ChainClicks`


@dataclass(frozen=True)
class _Recorder(Scope):
    """Notes the sites that a part declares, and answers with placeholders."""

    placeholder: Array
    sources: tuple[Input, ...]
    sites: dict[str, Site]
    tables: dict[str, Site] = field(default_factory=dict)

    def value(self, numbers: Input) -> Array:
        return self._rows(numbers, numbers.shape)

    def declare(self, site: Site) -> Array:
        if self.sites.setdefault(site.name, site)[2:4] != site[2:4]:
            raise ValueError(
                f"Two parts of the model have a site named {site.name!r}. Rename the feature or "
                "leave one of them out."
            )
        if site.input is None:
            return jnp.full(site.prior.shape(), self.placeholder.ravel()[0])
        self.tables[site.name] = site
        return self._rows(site.input, site.row_shape)

    def _rows(self, source: Input, shape: tuple[int, ...]) -> Array:
        if source not in self.sources:
            raise ValueError(
                f"A part reads {source!r}, and must list it in its `inputs`, or in `ratio_inputs` "
                "if `log_ratios` reads it."
            )
        return jnp.full(self.placeholder.shape + shape, self.placeholder.ravel()[0])


@lru_cache(maxsize=256)
def sites(spec: Spec) -> Sites:
    """Find the sites by telling the story once, on shapes alone."""
    found: dict[str, Site] = {}
    told: list[Any] = []

    def tell(slots: Array) -> None:
        grid = _Recorder({}, slots[0], spec.browsing.ratio_inputs, found)
        pairs = _Recorder({}, slots[0], spec.within.inputs, found)
        rows = _Recorder({}, slots, spec.row_inputs, found)
        # Priors outlive this trace, so they must hold real numbers.
        with jax.ensure_compile_time_eval():
            beta_priors(spec, pairs, levels(spec, grid).top)
            if spec.factors:
                clicks: Any = context(spec, rows, slots)
            else:
                latents = dict.fromkeys(spec.latents, slots)
                clicks = page_clicks(spec, rows, slots, latents, slots > 0)
        told.extend(tuple(scope.tables.values()) for scope in (grid, pairs, rows))
        told.append(type(clicks) is ChainClicks)

    jax.eval_shape(tell, jax.ShapeDtypeStruct((1, 2), jnp.float32))
    for name, prior in spec.priors:
        found[name] = _with_prior(found, name, prior)
    # JAX keeps a NumPy constant at the precision that it first met, which breaks a float64 trace.
    with jax.ensure_compile_time_eval(), jax.enable_x64(False):
        every = [s._replace(prior=jax.tree.map(_off_numpy, s.prior)) for s in found.values()]
    return Sites(tuple(every), *told)


def site_names(term: Term) -> set[str]:
    """Return the names of a term's sites, and check that it gives one number to a row."""
    found: dict[str, Site] = {}

    def tell(slots: Array) -> None:
        shape = jnp.shape(term.logits(_Recorder({}, slots, term.inputs, found)))
        if shape not in ((), slots.shape):
            raise ValueError(
                f"{term!r} gives the shape {shape} for rows of the shape {slots.shape}. A Number "
                "has two values to a row, of which [..., 0] is the column."
            )

    jax.eval_shape(tell, jax.ShapeDtypeStruct((3, 5), jnp.float32))
    return set(found)


def _off_numpy(value: Any) -> Any:
    return jnp.asarray(value) if isinstance(value, np.ndarray) else value


def _with_prior(found: dict[str, Site], name: str, prior: dist.Distribution) -> Site:
    shared = [site.name for site in found.values() if site.input is None]
    if name not in shared:
        raise ValueError(f"priors names {name!r}, but this model's are {', '.join(shared)}.")
    site = found[name]
    if prior.is_discrete:
        raise ValueError(f"The prior for {name!r} must be continuous.")
    if not isinstance(prior, dist.Delta):
        for end, sign in (("lower_bound", 1), ("upper_bound", -1)):
            limit = getattr(site.prior.support, end, None)
            given = getattr(prior.support, end, -sign * float("inf"))
            if limit is not None and bool(jnp.any(sign * given < sign * limit)):
                raise ValueError(f"The prior for {name!r} must stay within {site.prior.support}.")
    shape = site.prior.shape()
    return site._replace(prior=prior if prior.shape() == shape else prior.expand(shape))
