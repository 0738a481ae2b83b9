"""NUTS in the coordinates that a fitted guide makes standard normal, with a chain to each core."""

from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import HMCState, hmc

from pmclick.inference import progress
from pmclick.inference.guide import Guide, Target
from pmclick.program.runtime import compiled
from pmclick.threads import in_threads

_DEEPEST_TREE = 8
# Chains return to Python this often, to report progress and to hear Ctrl-C.
_CHUNK = 5
# A shorter warm-up would estimate the variances worse than the guide has.
_WARMUP_FOR_MASS = 60


class Sampling(NamedTuple):
    chains: int = 4
    warmup: int = 200
    draws: int = 400

    @classmethod
    def checked(cls, method: str, **settings: int | None) -> "Sampling":
        """Check the method, and the settings that the user gave for it."""
        if method not in ("svi", "map", "mcmc"):
            raise ValueError(f"method is 'svi', 'map' or 'mcmc', not {method!r}.")
        given = {name: value for name, value in settings.items() if value is not None}
        for name, value in given.items():
            if method != "mcmc":
                raise ValueError(f"{name} is a setting of method='mcmc'.")
            if not isinstance(value, Integral) or value < 1:
                raise ValueError(f"{name} is a whole number from 1 up, not {value!r}.")
        return cls(**{name: int(value) for name, value in given.items()})


class Chains(NamedTuple):
    """Arrays of shape (chains, draws, ...)."""

    points: np.ndarray
    stats: dict[str, np.ndarray]
    arguments: Any  # those of the target's potential


class _Tuning(NamedTuple):
    warmup: int
    acceptance: float


class _Whitening(NamedTuple):
    mean: Array
    sd: Array
    axes: Array
    responders: Array
    loadings: Array

    def point(self, w: Array) -> Array:
        shared = w[: len(self.axes)]
        point = (self.mean + self.sd * w).at[: len(shared)].add(self.axes @ shared)
        return point.at[self.responders].add(self.loadings @ shared)


def _whitened(potential: Any, whitening: _Whitening, arguments: Any) -> Any:
    return lambda w: potential(arguments, whitening.point(w))


def _kernels(
    potential: Any, tuning: _Tuning, w: Array, key: Array, model: tuple
) -> tuple[HMCState, Any]:
    start, step = hmc(potential_fn_gen=partial(_whitened, potential), algo="NUTS")
    state = start(
        w,
        tuning.warmup,
        adapt_mass_matrix=tuning.warmup >= _WARMUP_FOR_MASS,
        step_size=0.5 * len(w) ** -0.25,
        target_accept_prob=tuning.acceptance,
        max_tree_depth=_DEEPEST_TREE,
        model_args=model,
        rng_key=key,
    )
    return state, step


@partial(compiled, static_argnums=0)
def _first_state(tuning: _Tuning, w: Array, key: Array, model: tuple) -> HMCState:
    """Leave the energy and its gradient to `_advance`, so that the potential is compiled once."""
    return _kernels(lambda _, point: point.sum(), tuning, w, key, model)[0]


@partial(compiled, static_argnums=(0, 1))
def _advance(
    potential: Any, tuning: _Tuning, state: HMCState, model: tuple
) -> tuple[HMCState, Any]:
    step = _kernels(potential, tuning, state.z, state.rng_key, model)[1]
    energy, slope = jax.lax.cond(
        state.i == 0,
        jax.value_and_grad(_whitened(potential, *model)),
        lambda w: (state.potential_energy, state.z_grad),
        state.z,
    )
    state = state._replace(potential_energy=energy, z_grad=slope)

    def draw(state: HMCState, _: None) -> tuple[HMCState, Any]:
        state = step(state, model)
        stats = {
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": -state.potential_energy,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
        }
        return state, (model[0].point(state.z).astype(jnp.float32), stats)

    return jax.lax.scan(draw, state, length=_CHUNK)


def sample(target: Target, guide: Guide, rng: np.random.Generator, sampling: Sampling) -> Chains:
    """Run chains from separate draws of the guide."""
    chains, warmup, draws = sampling
    potential, arguments, latents = target.potential(guide.mean)
    size = target.shared + target.local
    tuning = _Tuning(warmup, 0.8 if target.smooth else 0.95)
    kept = guide.responders < size
    mean, sd = np.r_[guide.mean[:size], np.zeros(latents)], np.r_[guide.sd[:size], np.ones(latents)]
    loadings = guide.responses[:, kept].T @ guide.mixing
    whitening = mean, sd, guide.axes, guide.responders[kept], loadings
    with jax.enable_x64(potential.wide):
        model = _Whitening(*jax.device_put(whitening)), arguments
        states: Any = [
            _first_state(tuning, rng.standard_normal(len(mean)), key, model)
            for key in rng.integers(2**32, size=(chains, 2), dtype=np.uint32)
        ]

    def advance(state: HMCState) -> Any:
        with jax.enable_x64(potential.wide):
            state, results = _advance(potential, tuning, state, model)
            return state, jax.device_get(results)

    points, stats = np.empty((chains, draws, len(mean)), np.float32), []
    with progress.bar("NUTS", chains * (warmup + draws), " draws") as bar:
        for first in range(-warmup, draws, _CHUNK):
            wanted = np.flatnonzero(np.isin(np.arange(first, first + _CHUNK), np.arange(draws)))
            states, results = zip(*in_threads(advance, states), strict=True)
            new, new_stats = jax.tree.map(lambda *each: np.stack(each)[:, wanted], *results)  # noqa: B023
            points[:, first + wanted] = new
            stats.append(new_stats)
            bar.update(chains * _CHUNK)
    return Chains(points, jax.tree.map(lambda *parts: np.hstack(parts), *stats), arguments)
