"""The fast log density: what the two likelihoods share, and how inference calls them."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from pmclick.program import sharding, story
from pmclick.program.blocks import Arrays, Blocks, Share, sum_blocks
from pmclick.program.design import Design
from pmclick.program.layout import Coded, Coder, Layout, Members, extended, settled
from pmclick.program.traces import kept
from pmclick.terms import Scope
from pmclick.terms.scope import Site

# With more impressions than this in one block, float32 would blur the block's sum.
FLOAT32_IMPRESSIONS = 4e5
# Past this, the blocks' rounding could add up to more than the 0.2 nats that NUTS can bear.
_FLOAT32_IMPRESSIONS_IN_ALL = 3e7
# With this many clicks and no effects, the posterior has no corner that needs small steps.
_MANY_CLICKS = 100_000


class Kinds(NamedTuple):
    """Masks over a point's coordinates."""

    scale: np.ndarray  # shared ones that set the spread of pooled ones
    pooled: np.ndarray  # local ones that are integrated over, even by MAP
    factor: np.ndarray  # local ones that multiply each other
    width: np.ndarray  # free ones that set how wide a pair's guide is


class Data(NamedTuple):
    """All that a density reads. It is an argument, so that compiled code holds no data."""

    grid: Coded
    bags: dict[str, Members]
    groups: tuple[Blocks, ...]
    pairs: Any = None
    reference: Any = None  # each block's value near the peak, so that float32 can add the gaps


class Parameters(NamedTuple):
    """A point's values: the scalars and vectors by site, and the tables ready for look-up."""

    shared: Arrays
    tables: Arrays

    def scope(self, coded: Coded, tables: tuple[Site, ...]) -> Scope:
        rows = {site.name: self.tables[site.name][coded.codes[site.name]] for site in tables}
        return scope(self.shared, coded.numbers, rows, tables)


def scope(
    shared: Arrays, numbers: Any, rows: Arrays, tables: tuple[Site, ...], tag: str = ""
) -> Scope:
    return Scope(shared | numbers | {s.name: settled(s, rows[tag + s.name]) for s in tables})


class Stage(NamedTuple):
    """What is worked out once for all blocks."""

    log_density: Array
    shared: Arrays
    tables: Arrays


def first_stage(layout: Layout, point: Array, data: Data) -> tuple[Parameters, Array]:
    """Unpack a point. The curve becomes one more table, and its `@top` one more scalar."""
    spec, tables = layout.spec, story.sites(layout.spec).grid
    values, log_prior = layout.unpack(point[: layout.size])
    parameters = Parameters({}, {})
    for name, place in layout.places.items():
        if place.site.input is None:
            parameters.shared[name] = values[name]
        else:
            parameters.tables[name] = extended(values[name], data.bags.get(name))
    grid = parameters.scope(data.grid, tables)
    level, top = story.levels(spec, grid)
    parameters.shared["@top"] = jnp.asarray(top, point.dtype)
    parameters.tables["@curve"] = jnp.atleast_1d(story.curve(spec, grid, level)).astype(point.dtype)
    return parameters, log_prior


class Evaluation(NamedTuple):
    values: Array  # they add up to the log density
    gradient: Array
    by_noise: Array
    notes: Any


def _evaluate(
    stage: Callable,
    block: Callable,
    layout: Layout,
    point: Array,
    noise: Any,
    data: Data,
    share: Share,
) -> tuple:
    """Return the fields of an `Evaluation`."""
    (own, shared, tables), pull_back, note = jax.vjp(
        lambda point, noise: stage(layout, point, noise, data), point, noise, has_aux=True
    )
    by_shared, by_tables = jax.tree.map(jnp.zeros_like, (shared, tables))
    values, notes = [own[None]], [note]
    for blocks in data.groups:
        looked_up = {name: tables[name.removeprefix("pair ")] for name in blocks.codes}
        sums = sum_blocks(partial(block, layout.spec), shared, looked_up, blocks, share)
        by_shared = jax.tree.map(lambda a, b: a + share.parts * b, by_shared, sums.shared_gradient)
        for name, gradient in sums.table_gradient.items():
            by_tables[name.removeprefix("pair ")] += share.parts * gradient
        values.append(share.parts * sums.values)
        notes.append(sums.notes)
    gradient, by_noise = pull_back(Stage(jnp.ones_like(own), by_shared, by_tables))
    by_noise = by_noise if layout.spec.browsing.competing else gradient[:0]
    return jnp.concatenate(values), gradient, by_noise, notes


evaluate = kept(_evaluate, static=3)
# A sampler calls this in several places, which then share one trace.
_traced_once = jax.jit(_evaluate, static_argnums=(0, 1, 2))


class Measured(NamedTuple):
    value: float
    gradient: np.ndarray
    by_noise: np.ndarray


class Potential(NamedTuple):
    """Minus the exact log density, as a hashable function of the data and a point.

    It is to be called in float64 if it is `wide`, and otherwise in float32.
    """

    stage: Callable
    block: Callable
    layout: Layout
    wide: bool = True

    def __call__(self, arguments: tuple[Any, Data], point: Array) -> Array:
        def with_gradient(point: Array, arguments: tuple[Any, Data]) -> tuple[Array, Array]:
            values, gradient, *_ = _traced_once(*self[:3], point, *arguments, Share())
            return -(values if self.wide else values - arguments[1].reference).sum(), -gradient

        energy = jax.custom_vjp(lambda *both: with_gradient(*both)[0])
        energy.defvjp(with_gradient, lambda gradient, weight: (weight * gradient, None))
        return energy(point, arguments)


class Density:
    """A model's posterior on one log, up to a constant.

    A point is the layout's vector, followed by `free` parameters of the pairs' own guides. With
    any, the density is a lower bound that is estimated from `noise` standard normal numbers.

    Short logs are padded to one shape, which costs less than compiling for each. `snug` forgoes
    that, for a sampler's many gradients.
    """

    stage: ClassVar[Callable]
    block: ClassVar[Callable]
    free = noise = 0

    def __init__(self, design: Design, *, snug: bool = False) -> None:
        self.design, self.spec = design, design.spec
        self.layout = Layout.of(design.spec, design.states)
        self.shared, self.local = self.layout.shared, self.layout.size - self.layout.shared
        self.scalars = self.shared - sum(levels for _, levels in self.layout.shared_tables)
        self.clicks = float(design.cells.clicks.sum())
        # Tables of effects have sizes of their own, so such a model is compiled anyway.
        self.roomy = not (snug or self.local)
        self.coder = Coder(self.layout, design.states)
        self.grid = self.coder(design.grid_values, story.sites(self.spec).grid)
        self._host, self.blocks, self.wide = self.arrange()
        self.smooth = self.clicks > _MANY_CLICKS and not self.local + self.free
        self.coupled = self.noise * self.spec.browsing.competing
        self._devices = sharding.current.get()
        if self._devices is not None:
            self._devices.require_same(self._host, "model and log")
        self._data = self.data(self.wide)

    def arrange(self) -> tuple[Data, int, bool]:
        """Return the data, the number of blocks and whether they need float64."""
        raise NotImplementedError

    def data(self, wide: bool) -> Data:
        with jax.enable_x64(wide):
            if self._devices is None:
                return jax.device_put(self._host)
            copied = jax.tree.map(self._devices.repeat, self._host._replace(groups=()))
            return copied._replace(groups=tuple(g.spread(self._devices) for g in self._host.groups))

    def run(self, point: np.ndarray, noise: np.ndarray, share: Share = Share()) -> Evaluation:  # noqa: B008
        dtype, kind = np.float64 if self.wide else np.float32, type(self)
        with jax.enable_x64(self.wide):
            arguments = point.astype(dtype, copy=False), noise.astype(dtype, copy=False)
            parts = kind.stage, kind.block, self.layout
            return Evaluation(*evaluate(*parts, *arguments, self._data, share))

    def __call__(
        self, point: np.ndarray, noise: np.ndarray, part: int = 0, parts: int = 1
    ) -> Measured:
        """Return the log density and its gradient, or their estimate from one part of the data."""
        values, *gradients = map(np.asarray, self.run(point, noise, Share(part, parts))[:3])
        return Measured(float(values.sum(dtype=float)), *gradients)

    def kinds(self) -> Kinds:
        scale, pooled, factor = np.zeros((3, self.layout.size), bool)
        for name, (site, span, _) in self.layout.places.items():
            scale[span] = name.endswith("_scale") and site.prior.support is constraints.positive
            pooled[span] = site.pooled
            factor[span] = bool(site.row_shape) and site.row_shape[-1] > 1
        width = np.arange(self.free) < self.free // 2
        return Kinds(scale[: self.shared], pooled[self.shared :], factor[self.shared :], width)

    def free_variance(self, point: np.ndarray) -> np.ndarray:
        """Return the inverse curvature of each free parameter, or 0 if it need not respond."""
        return np.zeros(0)

    def potential(self, point: np.ndarray) -> tuple[Potential, Any, int]:
        """Return the exact potential, its arguments, and how many latents follow the layout."""
        kind = type(self)
        too_many = self.design.cells.impressions.sum() > _FLOAT32_IMPRESSIONS_IN_ALL
        wide = bool(self.wide or too_many or not self.smooth or self._devices is not None)
        if wide:
            data = self.data(True)
        else:
            # A result is committed to its device, which would make the sampler compile twice.
            reference = np.asarray(self.run(point, np.zeros(0)).values)
            data = self._data._replace(reference=jax.device_put(reference))
        return Potential(kind.stage, kind.block, self.layout, wide), (None, data), 0
