"""The model as a NumPyro program, with every pair's Beta draw as a sample site."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from pmclick.logs import ClickLog
from pmclick.logs.collapse import inverted
from pmclick.program import story
from pmclick.program.density import Parameters
from pmclick.program.design import Design, encode, only
from pmclick.program.layout import Coder, Layout, extended
from pmclick.program.spec import RELEVANCE, Spec


def program(spec: Spec, log: ClickLog) -> Array:
    """Draw the parameters, each pair's relevance, and then the clicks, unless the log has them.

    If the rows are independent, `click` has one entry for each row of the log. Otherwise it has the
    shape (lists, depth), with the lists in the order of `log.lists`.
    """
    observed, by_row = "click" in log.frame, spec.factors and not spec.histories
    log = spec.prepare(log if observed else log.assign(click=0), training=True)
    order = log.lists.order if "page" in log.frame else np.arange(len(log))
    design, tables = Design.of(spec, log.take(order)), story.sites(spec)
    coder = Coder(Layout.exact(spec, design.states), design.states)
    grid, pairs = coder(design.grid_values, tables.grid), coder(design.pair_values, tables.pairs)

    if by_row:
        rows = design.rows.select(inverted(order))
        shown = design.cell[rows.at] >= 0
    else:
        starts = design.rows.log.lists.starts
        rows, shown = design.rows.slots(np.arange(len(starts) - 1), int(np.diff(starts).max()))
    spread = rows.every_history(spec.histories) if spec.histories else rows
    values = encode(spec.row_inputs, spread, design.states)
    slots = coder(only(values, spec.row_inputs), tables.grid + tables.rows)

    parameters = Parameters({}, {})
    for name, (site, _, shape) in coder.layout.places.items():
        value = numpyro.sample(name, site.prior.expand(shape).to_event())
        if site.input is None:
            parameters.shared[name] = value
        else:
            parameters.tables[name] = extended(value, coder.bags.get(name))
    level, top = story.levels(spec, parameters.scope(grid, tables.grid))
    latents, pair = {}, design.pair.take(design.cell[rows.at])
    with numpyro.plate("pairs", len(design.pairs)):
        for name, (a, b) in story.beta_priors(
            spec, parameters.scope(pairs, tables.pairs), top
        ).items():
            latents[name] = numpyro.sample(name, dist.Beta(a, b))[pair]

    scope = parameters.scope(slots, tables.grid + tables.rows)
    examined = story.curve(spec, scope, level)
    if by_row:
        ctr = story.context(spec, scope, examined).probability(latents[RELEVANCE])
        clicks = dist.Binomial(rows.impressions, numpyro.deterministic("ctr", ctr)).mask(shown)
    else:
        clicks = story.page_clicks(spec, scope, examined, latents, jnp.asarray(shown))
        numpyro.deterministic("ctr", clicks.mean)
    with numpyro.plate("rows" if by_row else "lists", len(shown)):
        seen = rows.clicks if by_row else (rows.clicks > 0) & shown
        return numpyro.sample("click", clicks, obs=jnp.asarray(seen, int) if observed else None)
