"""Keeping traced functions on disk. JAX's cache spares a new process only the compiling."""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np
import numpyro
from jax import export

from pmclick.program import sharding
from pmclick.program.runtime import cache_folder, compiled
from pmclick.terms.base import is_users

_MOST_FILES = 200
_DIGEST = hashlib.sha256().digest_size
# Taken on import, so that it describes the code that runs even if the files then change.
_CODE = (
    jax.__version__,
    numpyro.__version__,
    np.__version__,
    *(
        (str(path), (stat := path.stat()).st_mtime_ns, stat.st_size)
        for path in sorted(Path(__file__).parents[1].rglob("*.py"))
    ),
)


class _Foreign(Exception):
    """A value whose code is not ours, so that nothing would show when it changes."""


def _described(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is tuple:
        return [_described(part) for part in value]
    named = value if isinstance(value, FunctionType) else type(value)
    if is_users(named) or "<" in named.__qualname__:
        raise _Foreign
    if is_dataclass(value):
        parts = [_described(getattr(value, field.name)) for field in fields(value)]
    elif named is not value:
        raise _Foreign
    else:
        parts = []
    return named.__module__, named.__qualname__, parts


def kept(function: Callable, static: int) -> Callable:
    """Compile a function whose first `static` arguments are hashable, and keep its traces.

    Its results must be in plain tuples, lists and dicts.
    """
    plain, lock = compiled(function, static_argnums=tuple(range(static))), threading.Lock()

    @lru_cache(maxsize=256)
    def prepared(fixed: tuple, tree: Any, shapes: tuple, wide: bool) -> Callable:
        def flat(*leaves: Any) -> Any:
            return function(*fixed, *jax.tree.unflatten(tree, leaves))

        try:
            key = _CODE, _described((function, *fixed)), tree, shapes, wide, _settings()
        except _Foreign:
            return compiled(flat)
        path = Path(cache_folder(), "traces", hashlib.sha256(repr(key).encode()).hexdigest())
        if (content := _read(path)) is None:
            abstract = (jax.ShapeDtypeStruct(*shape) for shape in shapes)
            content = export.export(jax.jit(flat))(*abstract).serialize()
            _write(path, content)
        return compiled(export.deserialize(content).call)

    def call(*arguments: Any) -> Any:
        on_one_cpu = jax.default_backend() == "cpu" and not sharding.current.get()
        if not (on_one_cpu and jax.config.jax_enable_compilation_cache):
            return plain(*arguments)
        leaves, tree = jax.tree.flatten(arguments[static:])
        shapes = tuple((kind.shape, kind.dtype) for kind in map(jax.typeof, leaves))
        with lock:
            ready = prepared(arguments[:static], tree, shapes, jax.config.jax_enable_x64)
        return ready(*leaves)

    return call


def _settings() -> list:
    return sorted(item for item in jax.config.values.items() if "cache" not in item[0])


def _read(path: Path) -> bytearray | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST:]).digest() == stored[:_DIGEST]:
            return bytearray(stored[_DIGEST:])
    return None


def _write(path: Path, content: bytearray) -> None:
    # The digest shows up a write that was cut short. A cache that fails costs only time.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[: 1 - _MOST_FILES]:
            old.unlink()
        path.write_bytes(hashlib.sha256(content).digest() + content)
