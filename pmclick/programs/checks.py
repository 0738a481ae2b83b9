"""Trying a user's program on made-up rows, to learn its sites and refuse its mistakes."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.experimental import checkify
from numpyro import handlers

from pmclick.browsing import PageClicks
from pmclick.programs.data import Coding, Data
from pmclick.programs.record import Site
from pmclick.programs.running import CLICK, Function, mean_under_any_draw, run, under_any_draw

_NO_CLICKS = (
    "data.click is None in prediction. Clicks that depend on those above need pages=True and a "
    "pc.browsing.PageClicks."
)


def find_sites(function: Function, coding: Coding) -> dict[str, Site]:
    """Check the program, and learn what its axes run over by changing every size at once."""
    sizes, rows, depth = coding.sizes, 3, coding.depth
    grown = {name: size + step for step, (name, size) in enumerate(sizes.items(), 2)}
    step = len(sizes) + 2
    before = _shapes(function, coding.example(rows))
    after = _shapes(function, coding.example(rows + step, depth + step, grown))
    names = {0: ""} | {grown[name] - size: name for name, size in sizes.items()}

    sites = {}
    for name, (latent, shape) in before.items():
        new = after.get(name, (latent, shape))[1]
        axes = tuple(names.get(b - a, "") for a, b in zip(shape, new, strict=True))
        by_row = any(a in (rows, depth) and b - a == step for a, b in zip(shape, new, strict=True))
        if by_row and latent:
            raise ValueError(
                f"Site {name!r} has a value for each row or slot, which new rows would lack. Size "
                "it by data.queries, data.items, data.pairs, data.positions or data.sizes."
            )
        if not by_row:
            sites[name] = Site(latent, shape, axes)
    if not any(site.latent for site in sites.values()):
        raise ValueError("The program has nothing to learn. Give it a numpyro.sample with a prior.")
    _check_indices(function, coding)
    return sites


def _shapes(function: Function, data: Data) -> dict[str, tuple[bool, tuple[int, ...]]]:
    found = {}

    def look(data: Data) -> None:
        with handlers.seed(rng_seed=0):
            clicks, sites = run(function, data)
        _check_clicks(clicks, data)
        for name, site in sites.items():
            latent = site["type"] == "sample" and not site["is_observed"] and name != CLICK
            if site["type"] == "param":
                raise ValueError(f"Site {name!r} is a numpyro.param. Sample it from a prior.")
            if latent and site["fn"].support.is_discrete:
                raise ValueError(
                    f"Site {name!r} is discrete. Sum it out, so that the program gives the "
                    "probability of a click, as pc.browsing.chain.ChainClicks does for a cascade."
                )
            if latent or site["type"] == "deterministic":
                found[name] = latent, jnp.shape(site["value"])

    try:
        jax.eval_shape(look, data)
    except (AttributeError, TypeError) as error:
        if "None" in str(error):
            error.add_note(_NO_CLICKS)
        raise
    except KeyError as error:
        error.add_note("data has only the columns named in pc.Program(function, features=[...]).")
        raise
    return found


def _check_clicks(clicks: dist.Distribution, data: Data) -> None:
    if isinstance(clicks, PageClicks):
        if data.shown.ndim == 1:
            raise ValueError("A distribution over a page needs pc.Program(function, pages=True).")
    elif clicks.event_shape or not isinstance(clicks.support, type(dist.constraints.boolean)):
        raise ValueError(
            "Site 'click' must be a Bernoulli, or a pc.browsing.PageClicks outside any plate or "
            f"mask, not {type(clicks).__name__}. Impressions and weights are counted for you."
        )
    if clicks.shape() not in ((), data.shown.shape):
        raise ValueError(
            f"Site 'click' has the shape {clicks.shape()} for rows of the shape {data.shown.shape}."
        )


def _check_indices(function: Function, coding: Coding) -> None:
    """Refuse a table that is smaller than its codes, since JAX would clamp them in silence."""
    data = coding.example(3)
    last = {name: np.full(data.shown.shape, size - 1) for name, size in coding.sizes.items()}
    look = partial(mean_under_any_draw, function)
    checked = jax.jit(checkify.checkify(look, checkify.index_checks))
    if problem := checked(replace(data, codes=last))[0].get():  # type: ignore[arg-type]
        raise ValueError(
            f"The program indexes past the end of an array ({problem.strip()}). Size each table by "
            "its own code's size, such as data.items for data.item."
        )


def check_rows_stand_alone(function: Function, coding: Coding) -> None:
    """Refuse a program that would mean one thing in training and another in prediction."""
    data = coding.example(7)
    clicked = replace(data, click=np.ones(data.shown.shape, np.int32))  # type: ignore[arg-type]
    fewer = jax.tree.map(lambda array: array[:3], data)

    def observed(data: Data) -> dict[str, Array]:
        return {
            name: site["fn"].log_prob(site["value"])
            for name, site in under_any_draw(function, data)[1].items()
            if site["type"] == "sample" and site["is_observed"] and name != CLICK
        }

    shapes = jax.eval_shape(observed, clicked)
    other = jax.eval_shape(observed, jax.tree.map(lambda array: array[:3], clicked))
    if by_row := [name for name in shapes if shapes[name].shape != other[name].shape]:
        raise ValueError(
            f"Site {by_row[0]!r} is observed for each row, but equal rows are merged and only "
            "'click' is counted with their impressions. Model it apart from the clicks."
        )
    means = jax.jit(lambda *each: [mean_under_any_draw(function, data) for data in each])
    usual, with_clicks, of_fewer = jax.device_get(means(data, clicked, fewer))
    if not np.allclose(usual, with_clicks, equal_nan=True):
        raise ValueError(f"The program's probabilities depend on data.click. {_NO_CLICKS}")
    if not np.allclose(usual[:3], of_fewer, equal_nan=True):
        raise ValueError(
            "A row's probability depends on the other rows, as with a mean over them. Those "
            "differ in prediction. Use a constant: data.numbers is standardised already."
        )
