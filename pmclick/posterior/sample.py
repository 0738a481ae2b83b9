"""Joint draws of whatever some rows need, made on demand and the same in every call."""

import zlib
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from pmclick.logs.collapse import mix
from pmclick.posterior import kernels
from pmclick.posterior.kernels import Drawn, Known
from pmclick.posterior.noise import DRAWS, noise
from pmclick.posterior.record import Posterior
from pmclick.program import story
from pmclick.program.design import Encoded, only
from pmclick.program.runtime import aligned_take, on_host
from pmclick.program.spec import RELEVANCE
from pmclick.terms.inputs import Bags, Values, find, take
from pmclick.terms.rows import MISSING
from pmclick.terms.scope import Site

# Kernels always take this many rows, so that each is compiled once.
ROWS_IN_CALL = 64
_ROWS_IN_CHUNK = 2048
_CONTEXTS_KEPT = 128


class _Lookup(NamedTuple):
    """The rows of a table are values[place], less values[without] for a bag."""

    values: np.ndarray
    place: np.ndarray
    without: np.ndarray | None = None

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        rows = aligned_take(self.values, _pick(self.place, chosen))
        if self.without is not None:
            rows -= self.values.take(self.without.take(chosen, 0), 0)
        return rows


def _pick(array: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Select on the first axis, where a length of 1 stands for any."""
    return array[chosen if len(array) > 1 else 0 * chosen]


class Sample:
    """Some of a posterior's draws. Arrays have one more column at the end, for the centre."""

    def __init__(self, posterior: Posterior, draws: np.ndarray, salt: int = 0) -> None:
        self.posterior, self.spec, self.sites = (
            posterior,
            posterior.spec,
            story.sites(posterior.spec),
        )
        self.columns, self.salt = np.append(draws, posterior.size), salt
        self.width, self.basis = len(self.columns), posterior.basis.take(self.columns, axis=1)
        # A few draws are so little work for a row that more rows make up a call.
        self.scale = max(64 // self.width, 1)
        self.rows_in_chunk = self.scale * _ROWS_IN_CHUNK
        self.known = {
            name: state["hash"].to_numpy()
            for name, state in posterior.states.items()
            if "hash" in state
        }
        shared = [site.name for site in self.sites.all if site.input is None]
        self.shared = {name: posterior.draws[name][..., self.columns] for name in shared}
        self.shared["@level"] = self.shared["@top"] = np.zeros(self.width, np.float32)
        self.shared = on_host(self.shared)
        self.curve = np.ones((1, self.width), np.float32)
        if self.spec.browsing.ratio_inputs:
            grid = self._drawn(posterior.grid_values, self.sites.grid)(
                np.arange(len(posterior.grid))
            )
            level, top, self.curve = jax.device_get(kernels.levels(self.spec, grid))
            self.shared |= {"@level": level, "@top": top}
        self._recent: dict[tuple, story.Context] = {}
        self.top = np.exp(self.shared["@top"])
        self.shared = on_host(self.shared)

    @classmethod
    def batches(cls, posterior: Posterior) -> list[np.ndarray]:
        """Split the draws into evenly spaced sets of at most `DRAWS`."""
        count = -(-posterior.size // DRAWS)
        return [np.arange(first, posterior.size, count) for first in range(count)]

    @classmethod
    def batch(cls, posterior: Posterior, number: int = 0) -> "Sample":
        return cls(posterior, np.resize(cls.batches(posterior)[number], DRAWS), number)

    @classmethod
    def every(cls, posterior: Posterior) -> list["Sample"]:
        return [cls.batch(posterior, number) for number in range(len(cls.batches(posterior)))]

    @classmethod
    def joined(cls, posterior: Posterior, parts: Iterable[np.ndarray]) -> np.ndarray:
        """Put what was drawn from `every` batch back in the order of the posterior's draws."""
        batches = cls.batches(posterior)
        kept = [part[..., : len(batch)] for part, batch in zip(parts, batches, strict=True)]
        order = np.argsort(np.concatenate(batches))
        return np.concatenate(kept, axis=-1, dtype=np.float32).take(order, axis=-1)

    def _keys(self, name: str, hashes: np.ndarray, *more: np.ndarray) -> np.ndarray:
        return mix(hashes, *more, np.array([zlib.crc32(name.encode()) + (self.salt << 32)]))

    def table(self, site: Site, hashes: np.ndarray) -> np.ndarray:
        """Return the rows of a table for these labels. An unseen one gets the prior's draws."""
        assert site.input is not None
        level = find(self.known[site.input.name], hashes)
        entries = np.arange(np.prod(site.row_shape, dtype=int)).reshape(site.row_shape)
        values = noise(
            self._keys(site.name, hashes.reshape(-1, *[1] * entries.ndim), entries), self.width
        )
        values[..., -1] = values[hashes == MISSING] = 0
        seen, level = level >= 0, level[level >= 0]
        if site.name in self.posterior.draws:
            values[seen] = self.posterior.draws[site.name][level].take(self.columns, axis=-1)
        else:
            mean, sd, loadings = self.posterior.tables[site.name]
            spread, centre = (np.full(values.shape[:-1], n, np.float32) for n in (1, 0))
            spread[seen], centre[seen] = sd[level], mean[level]
            values *= spread[..., None]
            values += centre[..., None]
            if loadings is not None:
                follows = np.zeros(values.shape[:-1] + loadings.shape[-1:], np.float32)
                follows[seen] = loadings[level]
                values += self._loaded(follows)
        return values

    def _loaded(self, loadings: np.ndarray) -> np.ndarray:
        # A matrix product would round differently for different numbers of rows.
        return np.vecmat(loadings, self.basis)

    def _lookup(self, site: Site, labels: Values) -> _Lookup:
        if not isinstance(labels, Bags):
            place, hashes = pd.factorize(labels.ravel())
            return _Lookup(self.table(site, hashes), place.reshape(labels.shape))
        place, bags = pd.factorize(labels.bag.ravel())
        members, used = _used_columns(labels.members[bags].astype(np.float32))
        both, hashes = pd.factorize(np.r_[labels.labels[used], labels.without.ravel()])
        table = self.table(site, hashes)
        sums = members @ table[both[: len(used)]].reshape(len(used), np.prod(table.shape[1:]))
        without = len(bags) + both[len(used) :].reshape(labels.without.shape)
        values = np.concatenate([sums.reshape(-1, *table.shape[1:]), table])
        return _Lookup(values, place.reshape(labels.bag.shape), without)

    def _drawn(self, values: Encoded, tables: tuple[Site, ...]) -> Callable[[np.ndarray], Drawn]:
        lookups = {s.name: self._lookup(s, values[s.input.name]) for s in tables if s.input}
        numbers = {name: np.asarray(v, np.float32) for name, v in values.items() if _is_numeric(v)}
        return lambda chosen: Drawn(
            self.shared,
            {name: lookup.rows(chosen) for name, lookup in lookups.items()},
            {name: _pick(array, chosen) for name, array in numbers.items()},
        )

    def run(
        self,
        kernel: Callable,
        values: Encoded,
        tables: tuple[Site, ...],
        rows: int,
        *more: Any,
        size: int | None = None,
    ) -> Any:
        """Call `kernel(scope, *more)` on `size` rows at a time, and join the results."""
        drawn, results = self._drawn(values, tables), []
        size = size or ROWS_IN_CALL * self.scale
        for start in range(0, rows, size):
            chosen = np.arange(start, start + size).clip(max=rows - 1)
            result = kernel(drawn(chosen), *jax.tree.map(partial(aligned_take, rows=chosen), more))
            # Waiting frees the call's inputs, so that the next call's need no fresh memory.
            results.append(jax.tree.map(np.asarray, result))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:rows], *results)

    def contexts(self, values: Encoded, rows: int) -> story.Context:
        """Return what each of these rows adds to its pair's draw. The arrays are read-only."""
        if rows > ROWS_IN_CALL or any(isinstance(v, Bags) for v in values.values()):
            return self._contexts(values, rows)
        # One page after another has the same few slots.
        key = rows, *((name, np.asarray(v).tobytes()) for name, v in values.items())
        if (found := self._recent.get(key)) is None:
            if len(self._recent) >= _CONTEXTS_KEPT:
                self._recent.clear()
            found = self._recent[key] = self._contexts(values, rows)
        return found

    def _contexts(self, values: Encoded, rows: int) -> story.Context:
        spec = self.spec
        inputs = spec.row_inputs if spec.factors else spec.shifts.inputs
        tables = tuple(s for s in self.sites.grid + self.sites.rows if s.input in inputs)
        kernel = partial(kernels.contexts, spec)
        found = self.run(kernel, only(values, inputs), tables, rows, np.ones(rows, np.float32))
        for array in jax.tree.leaves(found):
            array.flags.writeable = False
        return found

    @cached_property
    def _anchor_contexts(self) -> story.Context:
        assert self.posterior.anchors is not None
        return self.contexts(
            self.posterior.anchors.contexts, self.posterior.anchors.weights.shape[1]
        )

    def _usual(self, pair: np.ndarray, location: np.ndarray) -> story.Context:
        """Return the one context that gives each pair as many clicks as its anchors do."""
        anchors = self.posterior.anchors
        if anchors is None:
            return story.Context(None, np.ones((len(pair), 1), np.float32), None)  # type: ignore[arg-type]
        # An unseen pair has no counts, so any context serves.
        weights = anchors.weights[pair.clip(0)]
        if weights.shape[1] <= 1024:
            contexts: Any = self._anchor_contexts
        else:
            weights, used = _used_columns(weights)
            contexts = self.contexts(take(anchors.contexts, used), len(used))
        low, high = (None if c is None else weights @ c for c in contexts[:2])
        if contexts.shift is None:
            return story.Context(low, high, None)  # type: ignore[arg-type]
        odds = np.exp(location.clip(-20, 20))[:, None]
        factor = np.exp(contexts.shift.clip(-20, 20))[weights.indices]
        span = (contexts.high if low is None else contexts.high - contexts.low)[weights.indices]
        span /= 1 + np.repeat(odds, np.diff(weights.indptr), axis=0) * factor
        total = sparse.csr_array((weights.data, np.arange(weights.nnz), weights.indptr))
        return story.Context(low, high, np.log((total @ (span * factor)) / (total @ span)))  # type: ignore[arg-type]

    def latents(self, values: Encoded) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
        """Return draws of these pairs' latents, and the shift that each had in training."""
        spec, posterior = self.spec, self.posterior
        hashes: Any = values[spec.pair.name]
        pair = find(self.known[spec.pair.name], hashes)
        seen, known = (pair >= 0)[:, None], {}
        for name in spec.latents:
            *evidence, loadings = posterior.evidence[name]
            successes, failures, location, concentration = (
                column[pair, None] * seen for column in evidence
            )
            if loadings is not None:
                failures = failures * np.exp(self._loaded(loadings[pair]).clip(-10, 10))
            if not spec.factors and name == RELEVANCE:
                failures = failures * (self.top / self.top[-1])
            keys = self._keys(name, hashes)
            known[name] = Known(
                successes,
                failures,
                location,
                concentration,
                tuple(noise(keys, self.width, c) for c in range(4)),
            )
        usual: Any = self._usual(pair, known[RELEVANCE].location[:, 0])
        kernel, inputs = partial(kernels.latents, spec), only(values, spec.within.inputs)
        latents = self.run(
            kernel, inputs, self.sites.pairs, len(pair), np.arange(len(pair)), known, usual
        )
        for name in spec.latents:
            if name in posterior.draws:
                rows = np.flatnonzero(known[name].concentration)
                drawn = posterior.draws[name].take(pair.take(rows), axis=0)
                latents[name][rows] = drawn.take(self.columns, axis=1)
        return latents, usual.shift


def _is_numeric(values: Values) -> bool:
    return not isinstance(values, Bags) and values.dtype != np.uint64


def _used_columns(matrix: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    columns, used = pd.factorize(matrix.indices)
    return sparse.csr_array(
        (matrix.data, columns, matrix.indptr), (matrix.shape[0], len(used))
    ), used
