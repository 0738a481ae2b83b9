"""Where each parameter lies in the one vector that inference sees, and each label in its table."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions.transforms import Transform, biject_to

from pmclick.axes import IN_BOUNDS, run_totals
from pmclick.logs.collapse import inverted
from pmclick.program.design import Encoded, States
from pmclick.program.spec import Spec
from pmclick.program.story import sites
from pmclick.terms.inputs import Bag, Bags, find
from pmclick.terms.scope import Site, unstretch

# Shared parameters get a full covariance, at the cost of one gradient each.
_MOST_SHARED = 160


def size_class(size: int, smallest: int = 64) -> int:
    """Round up to one of a few sizes, so that compiled code serves many logs."""
    step = max(2 ** int(size - 1).bit_length() // (2 if size <= 256 else 8), 1)
    return max(smallest, -(-int(size) // step) * step)


class Place(NamedTuple):
    site: Site
    span: slice
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """The vector holds the shared parameters, and then the local tables, which are padded.

    A parameter's coordinate is unconstrained, and 0 at the centre of its prior.
    """

    spec: Spec
    shared_tables: tuple[tuple[str, int], ...]
    local_tables: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, spec: Spec, states: States) -> "Layout":
        tables = [(site, len(states[site.input.name])) for site in sites(spec).all if site.input]
        shared, local, room = [], [], _MOST_SHARED
        for site, levels in sorted(tables, key=lambda table: table[1]):
            if site.pooled or site.row_shape or levels > room:
                local.append((site.name, size_class(levels)))
            else:
                shared.append((site.name, levels))
                room -= levels
        return cls(spec, tuple(sorted(shared)), tuple(sorted(local)))

    @classmethod
    def exact(cls, spec: Spec, states: States) -> "Layout":
        """Return a layout with no padding."""
        tables = [
            (site.name, len(states[site.input.name])) for site in sites(spec).all if site.input
        ]
        return cls(spec, tuple(tables), ())

    @cached_property
    def places(self) -> dict[str, Place]:
        named = {site.name: site for site in sites(self.spec).all}
        shapes = {name: site.prior.shape() for name, site in named.items() if site.input is None}
        for name, levels in self.shared_tables + self.local_tables:
            shapes[name] = levels, *named[name].row_shape
        places, start = {}, 0
        for name, shape in shapes.items():
            size = 0 if _is_fixed(named[name]) else math.prod(shape)
            places[name] = Place(named[name], slice(start, start + size), shape)
            start += size
        return places

    @property
    def size(self) -> int:
        return max((place.span.stop for place in self.places.values()), default=0)

    @property
    def shared(self) -> int:
        return self.places[self.local_tables[0][0]].span.start if self.local_tables else self.size

    def is_straightened(self, name: str) -> bool:
        """Whether a table's coordinate is `stretch` of its value.

        Deviations trade off against slopes, along ridges that are straight only in this form.
        """
        return self.places[name].site.stretched and name in dict(self.shared_tables)

    def unpack(self, point: Array) -> tuple[dict[str, Array], Array]:
        """Return the value of each site that `point` reaches, and the point's log prior."""
        values, log_prior = {}, jnp.zeros(())
        # The gradient of a split is one concatenation. That of slices adds up padded copies.
        pieces = jnp.split(point, [min(p.span.stop, len(point)) for p in self.places.values()])
        for (name, (site, span, shape)), piece in zip(self.places.items(), pieces, strict=False):
            if _is_fixed(site):
                values[name] = jnp.broadcast_to(site.prior.mean, shape).astype(point.dtype)
            elif span.stop > len(point):
                continue
            elif site.input is not None:
                values[name] = piece.reshape(shape)
                if self.is_straightened(name):
                    log_prior -= jnp.log1p(values[name] ** 2 / 4).sum() / 2
                    values[name] = unstretch(values[name])
                log_prior -= (values[name] ** 2).sum() / 2
            else:
                transform = biject_to(site.prior.support)
                free = _centre(site.prior, transform).astype(point.dtype) + piece.reshape(shape)
                values[name] = transform(free).astype(point.dtype)
                log_prior += site.prior.log_prob(values[name]).sum()
                log_prior += jnp.sum(transform.log_abs_det_jacobian(free, values[name]))
        return values, log_prior


def _is_fixed(site: Site) -> bool:
    return isinstance(getattr(site.prior, "base_dist", site.prior), dist.Delta)


def _centre(prior: dist.Distribution, transform: Transform) -> Array:
    try:
        centre = transform.inv(jnp.asarray(prior.mean))
    except NotImplementedError:
        return jnp.zeros(())
    return jnp.nan_to_num(centre, posinf=0, neginf=0)


class Members(NamedTuple):
    """Entry i puts `weight[i]` of level `member[i]` in bag `owner[i]`."""

    owner: np.ndarray
    member: np.ndarray
    weight: np.ndarray
    bags: np.ndarray  # only its length counts


class Coded(NamedTuple):
    """Rows for the device: each numeric input's floats, and for each table the rows to look up."""

    numbers: dict[str, np.ndarray]
    codes: dict[str, np.ndarray]

    def take(self, rows: np.ndarray) -> "Coded":
        return jax.tree.map(lambda array: array[rows], self)


class Coder:
    """Turns labels into rows of `extended` tables.

    Attributes:
        rows: For each table, the row of each level. The first call that uses a table fixes it.
        bags: What extends each table.
    """

    def __init__(self, layout: Layout, states: States) -> None:
        self.layout, self.states = layout, states
        self.rows: dict[str, np.ndarray] = {}
        self.bags: dict[str, Members] = {}

    def __call__(self, values: Encoded, tables: tuple[Site, ...], turn: Any = None) -> Coded:
        """Encode some rows. Given the `turn` of each, lay out a local table in its order of use.

        Look-ups at random would miss the cache, and take up to half of a gradient's time.
        """
        labelled = {source.name for source in self.layout.spec.inputs if source.labelled}
        numbers = {name: np.asarray(v) for name, v in values.items() if name not in labelled}
        return Coded(numbers, {site.name: self._codes(site, values, turn) for site in tables})

    def _codes(self, site: Site, values: Encoded, turn: Any) -> np.ndarray:
        assert site.input is not None
        known, labels = self.states[site.input.name]["hash"].to_numpy(), values[site.input.name]
        nothing = self.layout.places[site.name].shape[0]
        turn = turn if site.name in dict(self.layout.local_tables) else None

        def rows(level: np.ndarray, turn: Any = None) -> np.ndarray:
            if site.name not in self.rows:
                first = np.zeros(len(known)) if turn is None else earliest(level, turn, len(known))
                self.rows[site.name] = inverted(np.argsort(first, kind="stable"))
            return np.append(self.rows[site.name], nothing).astype(np.int32)[level]

        if not isinstance(labels, Bags):
            return rows(find(known, labels), turn)
        members, place = labels.members, labels.bag
        if turn is not None:
            turn = earliest(place, turn, members.shape[0])
            order = np.argsort(turn, kind="stable")
            members, place, turn = members[order], inverted(order)[place], turn[order]
        entries = members.tocoo()
        level = find(known, labels.labels)[entries.col]
        member = rows(level, None if turn is None else turn[entries.row])
        some = np.flatnonzero(member != nothing)
        # Bags with no known member share the row of zeros, so that the table stays in cache.
        filled, owner = np.unique(entries.row[some], return_inverse=True)
        bags, padding = size_class(len(filled)), (0, size_class(len(some)) - len(some))
        self.bags[site.name] = Members(
            np.pad(owner.astype(np.int32), padding, constant_values=bags - 1),
            np.pad(member[some], padding),
            np.pad(entries.data[some], padding),
            np.zeros(bags, bool),
        )
        bag = nothing + 1 + find(filled, place).astype(np.int32)
        return np.stack([bag, rows(find(known, labels.without))], axis=-1)


def earliest(level: np.ndarray, turn: np.ndarray, levels: int) -> np.ndarray:
    """Return the first turn at which each level is used. A level of -1 is none."""
    first = np.full(levels + 1, turn.max(initial=0))
    np.minimum.at(first, level, turn)
    return first[:-1]


def extended(table: Array, members: Members | None) -> Array:
    """Append a row of zeros for a missing label, and then each bag's sum."""
    table = jnp.concatenate([table, jnp.zeros((1, *table.shape[1:]), table.dtype)])
    if members is None:
        return table
    entries = (table.at[members.member].get(**IN_BOUNDS).T * members.weight).T
    return jnp.concatenate([table, run_totals(entries, members.owner, len(members.bags))])


def settled(site: Site, rows: Array) -> Array:
    """Finish a look-up: a bag's sum loses the label that it was to leave out."""
    if not isinstance(site.input, Bag):
        return rows
    both = jnp.moveaxis(rows, -1 - len(site.row_shape), 0)
    return both[0] - both[1]
