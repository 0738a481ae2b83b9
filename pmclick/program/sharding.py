"""Spreading a density's blocks over devices, which may belong to several processes."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pmclick.threads import one_thread

AXIS = "blocks"
# Block i lies at [i // devices, i % devices], so that each device gets as many real ones.
DEALT = PartitionSpec(None, AXIS)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Devices:
    mesh: Mesh

    def deal(self, array: np.ndarray) -> jax.Array:
        """Give each device its share of an array whose first axis runs over blocks."""
        padding = [(0, -len(array) % self.mesh.size)] + [(0, 0)] * (array.ndim - 1)
        array = np.pad(array, padding)
        rounds = len(array) // self.mesh.size
        return self._put(array.reshape(rounds, self.mesh.size, *array.shape[1:]), DEALT)

    def repeat(self, array: np.ndarray) -> jax.Array:
        """Give each device a copy."""
        return self._put(np.asarray(array), PartitionSpec())

    def require_same(self, values: Any, what: str) -> None:
        """Refuse to go on if the processes differ, since each holds only its own share."""
        if not self.mesh.is_multi_process:
            return
        digest = 0
        for leaf in jax.tree.leaves(values):
            digest = zlib.crc32(np.ascontiguousarray(leaf).tobytes(), digest)
        if np.ptp(multihost_utils.process_allgather(np.uint32(digest))):
            raise ValueError(f"Every process must fit with the same {what}, and these differ.")

    def _put(self, array: np.ndarray, spec: PartitionSpec) -> jax.Array:
        array = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        sharding = NamedSharding(self.mesh, spec)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


current: ContextVar[Devices | None] = ContextVar("devices", default=None)


@contextmanager
def sharded(devices: Sequence[Any] | None, settings: Any) -> Iterator[None]:
    """Spread the densities that are made inside over `devices`. Processes share `settings`."""
    if devices is None:
        yield
        return
    if not isinstance(devices, Sequence) or {type(d) for d in devices} != {jax.Device}:
        raise TypeError(f"devices is a list such as jax.devices(), not {devices!r:.60}.")
    chosen = Devices(Mesh(np.array(list(dict.fromkeys(devices))), (AXIS,)))
    chosen.require_same(np.frombuffer(repr(settings).encode(), np.uint8), "method and seed")
    # Devices wait for each other in every call, so all must get the calls in one order.
    tokens = current.set(chosen), one_thread.set(True)
    try:
        yield
    finally:
        current.reset(tokens[0])
        one_thread.reset(tokens[1])
