"""One step of the ascent: for the shared coordinates, and for the rest and their draws.

Independent draws of the local coordinates would give a mean-field bound, which drives an effect's
scale to zero wherever a stronger effect overlaps it. The draws therefore follow Langevin dynamics,
and so take on the posterior's correlations with no further gradients.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pmclick.inference.guide import Noise
from pmclick.program.runtime import compiled

# A walk is stable while no direction is over 11 times stiffer than one coordinate alone.
_STRIDE, _PERSISTENCE = 0.6, 0.6
# NumPy takes all the steps for this many coordinates in less time than compiling one would.
_MOST_UNCOMPILED = 30_000


class _Averages(NamedTuple):
    """Adam's running averages of the gradient and of its square."""

    slope: Any = 0.0
    square: Any = 0.0

    def add(self, gradient: Any, square: Any, steps: Any) -> "_Averages":
        # The past weighs exactly nothing at step 1, or rounding could leave a negative square.
        near, far = (kept * (1 - kept ** (steps - 1)) / (1 - kept**steps) for kept in (0.7, 0.9))
        return _Averages(
            gradient + near * (self.slope - gradient), square + far * (self.square - square)
        )

    def step(self, rate: Any, curvature: Any) -> Any:
        """Return Adam's step far from the peak, and Newton's near it."""
        return self.slope / (self.square**0.5 / rate + curvature)


class Shared:
    """The few shared coordinates are badly conditioned, so their Adam has a full matrix."""

    def __init__(self, mean: np.ndarray, scales: np.ndarray) -> None:
        self.mean, self.scales = mean.copy(), scales
        self.averages, self.steps = _Averages(), 0

    def advance(self, gradient: np.ndarray, rate: float, scales_too: bool) -> None:
        self.steps += 1
        gradient = np.nan_to_num(gradient).clip(-1e12, 1e12).astype(float)
        gradient[self.scales & (not scales_too)] = 0
        # A scale's gradient is mostly noise, which must not leak into the others.
        together = np.outer(~self.scales, ~self.scales) | np.diag(self.scales)
        square = np.outer(gradient, gradient) * together
        self.averages = self.averages.add(gradient, square, self.steps)
        sizes, axes = np.linalg.eigh(self.averages.square)
        step = axes @ _Averages(self.averages.slope @ axes, np.abs(sizes)).step(rate, 1.0)
        self.mean += np.where(self.scales, 0.7, 1) * step


class _Walk(NamedTuple):
    """Langevin dynamics in coordinates that are near standard normal."""

    place: Any
    velocity: Any

    def advanced(self, force: Array, normal: Array, chained: Any) -> "_Walk":
        """Take a BAOAB step, which is exact for a Gaussian, or draw afresh if not `chained`."""
        kicked = self.velocity + _STRIDE * force.clip(-4, 4)
        velocity = _PERSISTENCE * kicked + (1 - _PERSISTENCE**2) ** 0.5 * normal
        where = kicked.__array_namespace__().where
        place = where(chained, self.place + _STRIDE * (kicked + velocity) / 2, normal)
        return _Walk(place, velocity * chained)


class Local(NamedTuple):
    """`mean` runs over the local and the free coordinates, and `log_sd` over the local ones."""

    mean: Any
    log_sd: Any
    by_mean: _Averages
    by_log_sd: _Averages
    effects: _Walk
    own: _Walk
    total: tuple[Any, Any]  # of the means and the log sds in this window


class Setting(NamedTuple):
    rate: float
    steps: int
    warm: bool
    continued: bool  # false as a window begins
    coupled: bool  # whether the target's own draws are chained
    random: Any  # three masks over the local coordinates
    adapting: Any
    chained: Any
    moving: Any  # a mask over the free ones


def _advance(state: Local, slopes: tuple, normals: tuple, setting: Setting) -> tuple:
    """Return the next state, its noise, and the entropy at the last draw."""
    rate, steps, warm, continued, coupled, random, adapting, chained, moving = setting
    xp = state.mean.__array_namespace__()
    (up, down), (own_up, own_down) = jax.tree.map(
        lambda slope: xp.nan_to_num(slope).clip(-1e12, 1e12), slopes
    )
    place, size, shared = state.effects.place, len(random), len(up) - len(state.mean)
    gradient = ((up + down) / 2)[shared:]
    force = ((up - down) / 2)[shared : shared + size] * xp.exp(state.log_sd) * random
    entropy = ((state.log_sd - force * place / 2) * random).sum()
    # Each form vanishes on average where sd is one over the root of the curvature.
    widening = (force + place) * xp.where(chained, -force, place) * adapting
    by_mean = state.by_mean.add(gradient, gradient**2, steps)
    by_log_sd = state.by_log_sd.add(widening, widening**2, steps)
    curvature = xp.append(xp.exp(-2 * state.log_sd) * random / 2, xp.where(moving, 0, np.inf))
    mean = state.mean + by_mean.step(rate, curvature + 1e-6)
    # A spread that follows its own walk closely biases it. A warm fit has few steps for new levels.
    pace = xp.where(chained, xp.where(warm, 1.5, 0.6), 1.5)
    log_sd = xp.minimum(state.log_sd + by_log_sd.step(pace * rate, 1.5), 0.3)

    effects = state.effects.advanced(force - place * ~random, normals[0], chained)
    # Were the draw to stretch with its spread, the two would feed each other along a ridge.
    effects = effects._replace(place=effects.place * xp.exp((state.log_sd - log_sd) * chained))
    own = state.own.advanced((own_up - own_down) / 2 - state.own.place, normals[1], coupled)
    total = jax.tree.map(lambda old, new: old * continued + new, state.total, (mean, log_sd))
    noise = Noise(effects.place * xp.exp(log_sd) * random, own.place)
    return Local(mean, log_sd, by_mean, by_log_sd, effects, own, total), noise, entropy


_compiled_advance = compiled(_advance, donate_argnums=0)


def advance_local(state: Local, *arguments: Any) -> tuple:
    advance = _advance if isinstance(state.mean, np.ndarray) else _compiled_advance
    return advance(state, *arguments)


def first_local(mean: np.ndarray, sd: np.ndarray, place: np.ndarray, own: np.ndarray) -> Local:
    both, local = np.zeros(len(mean)), np.zeros(len(sd))
    averages = _Averages(both, both), _Averages(local, local)
    walks = _Walk(place, local), _Walk(own, 0 * own)
    state = Local(mean, np.log(np.where(sd > 0, sd, 1)), *averages, *walks, (both, local))
    xp = np if len(mean) <= _MOST_UNCOMPILED else jnp
    return jax.tree.map(lambda values: xp.array(values.astype(np.float32)), state)
