"""Running a user's program: its click site and its density."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from pmclick.browsing import PageClicks
from pmclick.programs.data import Data

CLICK = "click"

type Function = Callable[[Data], Any]


def run(function: Function, data: Data) -> tuple[dist.Distribution, dict[str, Any]]:
    """Return the distribution of the clicks, and the trace. Outer handlers see all but `click`."""
    placeholder = handlers.substitute(data={CLICK: jnp.zeros(data.shown.shape, int)})
    with handlers.block(hide=[CLICK]), handlers.trace() as sites, placeholder:
        function(data)
    if sites.get(CLICK, {}).get("type") != "sample":
        raise ValueError(
            "The program has no sample site named 'click'. End it with "
            "numpyro.sample('click', dist.Bernoulli(p), obs=data.click)."
        )
    clicks = sites[CLICK]["fn"]
    while isinstance(clicks, dist.Independent):
        clicks = clicks.base_dist
    return clicks, sites


def density(function: Function, data: Data, weight: Array) -> None:
    """The program, with each distinct row counted `weight` times."""
    clicks, sites = run(function, data)
    if sites[CLICK]["scale"] is not None:
        weight = weight * sites[CLICK]["scale"]
    if isinstance(clicks, PageClicks):
        log_prob = clicks.weighted_log_prob(data.click, weight)  # type: ignore[arg-type]
    else:
        log_prob = weight * clicks.log_prob(data.click)
    numpyro.factor("@likelihood", log_prob.sum())


def mean_under_any_draw(function: Function, data: Data) -> Array:
    return jnp.broadcast_to(under_any_draw(function, data)[0].mean, data.shown.shape)


def under_any_draw(function: Function, data: Data) -> tuple[dist.Distribution, dict[str, Any]]:
    with handlers.block(), handlers.seed(rng_seed=0), handlers.substitute(substitute_fn=_any_value):
        return run(function, data)


def _any_value(site: Any) -> Any:
    """Stand in for a draw, which would take far longer to compile."""
    if site["type"] != "sample" or site["is_observed"]:
        return None
    prior = site["fn"]
    constrain = dist.biject_to(prior.support)
    shape = constrain.inverse_shape(prior.shape(site["kwargs"]["sample_shape"]))
    return constrain(0.3 * jnp.cos(jnp.arange(np.prod(shape, dtype=int))).reshape(shape))
