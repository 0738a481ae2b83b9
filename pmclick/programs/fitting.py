"""NumPyro's own inference for a user's program, with nothing to tune.

Each compiled function sets NumPyro up anew, and XLA drops what it does not use. Setting it up once
outside would compile every operation of the program by itself, which takes many times as long.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import handlers
from numpyro.infer import NUTS, SVI, Trace_ELBO, autoguide, init_to_mean

from pmclick.inference import progress
from pmclick.inference.guide import Outcome
from pmclick.inference.nuts import Sampling
from pmclick.program.runtime import compiled
from pmclick.programs.record import Site
from pmclick.threads import in_threads

_GUIDE_DRAWS = 512
_RANK = 10
_RATES = (0.1, 0.03, 0.01, 0.003)
_CHUNK = 10
_WINDOW = 150
_MOST_WINDOWS = 100
_STATS = {"diverging": "diverging", "energy": "energy", "num_steps": "n_steps"}


class Inferred(NamedTuple):
    """`draws` are by site, on the first axis, chain after chain."""

    draws: dict[str, np.ndarray]
    chains: int
    outcome: Outcome
    sample_stats: dict[str, np.ndarray]


def by_nuts(
    model: Callable, arguments: tuple, sites: dict[str, Site], key: Array, sampling: Sampling
) -> Inferred:
    """Run a chain on each core. `MCMC.run` is not thread-safe, but a compiled chunk is."""
    chains, warmup, draws = sampling

    def started(key: Array, arguments: tuple) -> tuple[NUTS, Any]:
        kernel = NUTS(_without_deterministic(model))
        return kernel, kernel.init(key, warmup, None, arguments, {})

    def chunk(state: Any, arguments: tuple) -> Any:
        kernel = started(state.rng_key, arguments)[0]

        def step(state: Any, _: None) -> Any:
            state = kernel.sample(state, arguments, {})
            stats = {ours: getattr(state, theirs) for theirs, ours in _STATS.items()}
            return state, (_latents(kernel.postprocess_fn(arguments, {})(state.z), sites), stats)

        return jax.lax.scan(step, state, length=_CHUNK)

    first = compiled(lambda key, arguments: started(key, arguments)[1])
    states: Any = [first(key, arguments) for key in jax.random.split(key, chains)]
    _require_finite(np.array([state.potential_energy for state in states]), share=1)
    compiled_chunk = compiled(chunk).lower(states[0], arguments).compile()

    def advance(state: Any) -> Any:
        with jax.enable_x64(True):
            state, results = compiled_chunk(state, arguments)
            return state, jax.device_get(results)

    kept = []
    with progress.bar("NUTS", chains * (warmup + draws), " draws") as bar:
        for start in range(-warmup, draws, _CHUNK):
            wanted = slice(max(-start, 0), draws - start)
            states, results = zip(*in_threads(advance, states), strict=True)
            kept.append(jax.tree.map(lambda *each: np.stack(each)[:, wanted].copy(), *results))  # noqa: B023
            bar.update(chains * _CHUNK)
    values, stats = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *kept)
    outcome = Outcome(True, f"{chains} chains of {draws:,} draws", [])
    return Inferred({n: np.concatenate(v) for n, v in values.items()}, chains, outcome, stats)


def by_guide(
    model: Callable, arguments: tuple, sites: dict[str, Site], key: Array, *, spread: bool
) -> Inferred:
    """Fit by SVI, or without `spread` by MAP."""

    def started(key: Array, arguments: tuple, rate: Any = 0.0) -> tuple[SVI, Any]:
        plain = _without_deterministic(model)
        guide = _spread_guide(plain) if spread else _peak_guide(plain, sites)
        svi = SVI(plain, guide, numpyro.optim.Adam(rate, b2=0.98), Trace_ELBO())
        return svi, svi.init(key, *arguments)

    @compiled
    def window(state: Any, rate: float, arguments: tuple) -> Any:
        svi = started(state.rng_key, arguments, rate)[0]

        def step(carry: tuple, _: None) -> Any:
            state, loss = svi.stable_update(carry[0], *arguments)
            free = svi.optim.get_params(state.optim_state)
            return (state, jax.tree.map(lambda a, b: a + b / _WINDOW, carry[1], free)), -loss

        zeros = jax.tree.map(jnp.zeros_like, svi.optim.get_params(state.optim_state))
        (state, average), bounds = jax.lax.scan(step, (state, zeros), length=_WINDOW)
        return state, svi.constrain_fn(average), bounds

    @compiled
    def draw(key: Array, parameters: dict[str, Array], arguments: tuple) -> dict[str, Array]:
        guide = started(key, arguments)[0].guide
        values = guide.sample_posterior(key, parameters, *arguments, sample_shape=(_GUIDE_DRAWS,))
        return _latents(values, sites)

    start, end = jax.random.split(key)
    state = compiled(lambda key, arguments: started(key, arguments)[1])(start, arguments)
    parameters, outcome = _descend(partial(window, arguments=arguments), state)
    return Inferred(jax.device_get(draw(end, parameters, arguments)), 1, outcome, {})


def _spread_guide(model: Callable) -> autoguide.AutoGuide:
    # Examination and relevance trade off against each other, which a diagonal guide cannot show.
    return autoguide.AutoLowRankMultivariateNormal(model, rank=_RANK, init_loc_fn=init_to_mean)


def _without_deterministic(model: Callable) -> Callable:
    # Inference would keep every draw of them, and some have a value for each row.
    return handlers.block(model, lambda site: site["type"] == "deterministic")


def _peak_guide(model: Callable, sites: dict[str, Site]) -> autoguide.AutoGuide:
    """Maximise the shared sites and integrate the tables, or their scales would fall to zero."""
    guide = autoguide.AutoGuideList(model)
    for kind, tables in ((autoguide.AutoDelta, False), (autoguide.AutoNormal, True)):
        if names := [n for n, site in sites.items() if site.latent and any(site.axes) == tables]:
            others = [name for name in sites if name not in names]
            part = handlers.block(handlers.seed(model, 0), hide=others)
            guide.append(kind(part, init_loc_fn=init_to_mean))
    return guide


def _descend(window: Callable, state: Any) -> tuple[dict[str, Array], Outcome]:
    """Run at each rate until the bound levels off. Return the last window's average."""
    trace: list[float] = []
    stage, before = 0, -np.inf
    with progress.bar("SVI") as bar:
        while stage < len(_RATES) and len(trace) < _WINDOW * _MOST_WINDOWS:
            state, parameters, bounds = window(state, _RATES[stage])
            bounds = np.asarray(bounds)
            _require_finite(bounds, share=0.5)
            trace += bounds.tolist()
            now = np.median(bounds[np.isfinite(bounds)])
            stage, before = (stage + 1, -np.inf) if now - before < 0.2 else (stage, now)
            bar.update(_WINDOW)
    if stage < len(_RATES):
        reason = f"the bound was still rising after {len(trace):,} steps"
    else:
        reason = f"the bound levelled off after {len(trace):,} steps"
    return parameters, Outcome(stage == len(_RATES), reason, trace)


def _require_finite(densities: np.ndarray, share: float) -> None:
    if np.isfinite(densities).mean() < share:
        raise FloatingPointError(
            "The program's density is not finite. Keep its probabilities between 0 and 1."
        )


def _latents(draws: dict[str, Array], sites: dict[str, Site]) -> dict[str, Array]:
    return {name: draws[name] for name, site in sites.items() if site.latent}
