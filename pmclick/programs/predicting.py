"""A program's click probabilities under its posterior draws, for each distinct row or list."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers

from pmclick.browsing import PageClicks
from pmclick.logs import ClickLog
from pmclick.logs.collapse import Reads, distinct, require_single_showings
from pmclick.programs.data import Coding, Data
from pmclick.programs.pinned import Pinned
from pmclick.programs.running import run

type Draws = dict[str, np.ndarray]
type Kind = Literal["marginal", "conditional", "sample"]

# Calls take one of these numbers of slots, so that few shapes are compiled. Larger tables get the
# larger one, since a program may work through them in every call.
_SLOTS_IN_CALL = 2048, 16384
_DRAWS_AT_ONCE = 16


def _under(function: Pinned, draw: dict[str, Array], data: Data) -> tuple:
    with handlers.substitute(data=draw):
        return run(function, data)


@partial(jax.jit, static_argnums=(0, 1))
def slot_draws(function: Pinned, kind: Kind, draws: Draws, data: Data, given: Array) -> Array:
    """Return each slot's result with the draws last. `given` has clicks, or coins to sample."""
    function.require_unchanged()

    def one(draw: dict[str, Array]) -> Array:
        clicks = _under(function, draw, data)[0]
        if kind != "marginal" and isinstance(clicks, PageClicks):
            result = clicks.settle(given) if kind == "sample" else clicks.conditional(given > 0)
        else:
            result = given < clicks.mean if kind == "sample" else clicks.mean
        return jnp.broadcast_to(result, data.shown.shape).astype(jnp.float32)

    return jnp.moveaxis(jax.lax.map(one, draws, batch_size=_DRAWS_AT_ONCE), 0, -1)


def deterministic_draws(function: Pinned, coding: Coding, draws: Draws, names: list[str]) -> Draws:
    function.require_unchanged()

    def one(draw: dict[str, Array]) -> dict[str, Array]:
        sites = _under(function, draw, jax.tree.map(jnp.asarray, coding.example(3)))[1]
        return {name: sites[name]["value"] for name in names}

    with jax.enable_x64(True):
        return jax.device_get(jax.jit(partial(jax.lax.map, one))(draws))


def row_draws(
    function: Pinned,
    coding: Coding,
    draws: Draws,
    log: ClickLog,
    reduce: Callable[[np.ndarray], np.ndarray],
    *,
    conditional: bool = False,
) -> np.ndarray:
    """Return `reduce` of each row's draws, in the log's order."""
    require_columns(coding, log)
    conditional = conditional and bool(coding.depth)
    if conditional:
        log.require("click", "conditional predictions read the clicks above each row")
        require_single_showings(log)
    reads = Reads.CLICKS if conditional else Reads.LIST if coding.depth else Reads.ROW
    blocks = ("block",) * ("block" in log.frame)
    kept, place = distinct(log, tuple(dict.fromkeys(coding.columns + blocks)), reads)
    given = kept.frame["click"].to_numpy(float) if conditional else np.zeros(len(kept))
    kind: Kind = "conditional" if conditional else "marginal"
    return _in_calls(function, coding, kind, draws, kept, given, reduce)[place]


def simulated_clicks(
    function: Pinned, coding: Coding, draw: Draws, log: ClickLog, rng: np.random.Generator
) -> np.ndarray:
    """Return new clicks for the log's rows under one draw."""
    shown = np.asarray(log.frame.get("impressions", 1), np.int64)
    if not coding.depth:
        return rng.binomial(shown, row_draws(function, coding, draw, log, np.ravel).clip(0, 1))
    require_columns(coding, log)
    require_single_showings(log.assign(click=np.minimum(shown, 1)))
    order, clicks, coins = log.lists.order, np.empty(len(log), np.int64), rng.random(len(log))
    clicks[order] = _in_calls(function, coding, "sample", draw, log.take(order), coins, np.ravel)
    return clicks * shown


def require_columns(coding: Coding, log: ClickLog) -> None:
    for column in coding.columns + ("page",) * bool(coding.depth):
        log.require(column, "this program reads it")


def _in_calls(
    function: Pinned,
    coding: Coding,
    kind: Kind,
    draws: Draws,
    log: ClickLog,
    given: np.ndarray,
    reduce: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    data, at = coding.encode(log)
    slots = _SLOTS_IN_CALL[max(coding.sizes.values()) > _SLOTS_IN_CALL[1]]
    size, results = slots // at[0].size, []
    with jax.enable_x64(True):
        draws = jax.device_put(draws)
        for start in range(0, len(at), size):
            chosen = np.arange(start, start + size)
            take = partial(np.take, indices=chosen, axis=0, mode="clip")
            part = jax.tree.map(take, data)
            values = np.asarray(slot_draws(function, kind, draws, part, given[take(at)]))
            results.append(reduce(values[(part.shown.T & (chosen < len(at))).T]))
    return np.concatenate(results)
