"""What inference is given, and the Gaussian approximation that it builds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from pmclick.program.density import Kinds, Measured

NOISES_KEPT = 3
_BLOCKS_IN_BATCH = 16


class Target(Protocol):
    """A log density over `shared`, then `local`, then `free` coordinates.

    Shared ones are few and get a full covariance. Local ones are many. Free ones are not random:
    they tighten a bound that the target estimates from `noise` standard normal numbers.
    """

    shared: int
    scalars: int  # how many of the shared ones come before their tables
    local: int
    free: int
    noise: int
    coupled: int  # `noise` if its draws should be correlated, and it has a gradient; else 0
    blocks: int  # the most parts that the data can be taken in
    clicks: float  # roughly the largest curvature
    wide: bool  # whether it works in float64
    smooth: bool  # whether a sampler can take long steps everywhere

    def __call__(
        self, point: np.ndarray, noise: np.ndarray, part: int = 0, parts: int = 1
    ) -> Measured: ...

    def kinds(self) -> Kinds: ...

    def free_variance(self, point: np.ndarray) -> np.ndarray: ...

    def potential(self, point: np.ndarray) -> tuple[Any, Any, int]: ...


def minibatches(target: Target, choices: Iterable[int]) -> int:
    """Return the most parts, of these or 1, that leave enough data in each."""
    return max((n for n in choices if n * _BLOCKS_IN_BATCH <= target.blocks), default=1)


def principal_axes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `eigh`, with signs that rounding cannot flip: a flip would change every draw."""
    sizes, axes = np.linalg.eigh(matrix)
    return sizes, axes * np.where(np.sqrt(np.arange(2, len(axes) + 2)) @ axes < 0, -1, 1)


class Outcome(NamedTuple):
    """Why an optimiser stopped. Running out of steps is not convergence."""

    converged: bool
    reason: str
    trace: list[float]  # the objective at each step


class Noise(NamedTuple):
    """One draw of all that is random beside the shared coordinates."""

    offset: np.ndarray  # of the local coordinates from their mean
    own: np.ndarray  # the target's

    def mirrored(self) -> "Noise":
        return Noise(-self.offset, -self.own)

    def added_to(self, point: np.ndarray, shared: int) -> np.ndarray:
        point = point.copy()
        point[shared : shared + len(self.offset)] += self.offset
        return point


NO_NOISE = Noise(np.zeros(0), np.zeros(0))


class Spread(NamedTuple):
    """The fields of these names in `Guide`."""

    axes: np.ndarray
    responders: np.ndarray
    responses: np.ndarray
    mixing: np.ndarray


@dataclass
class Guide:
    """A point is mean + sd·noise, plus axes·w if shared or loadings·w if a responder.

    The loadings are kept as responsesᵀ·mixing, since there may be millions of responders and they
    follow only a few directions of w.

    `noises` are a few draws of all else that is random, with their correlations. `earlier` has
    the spread of a fit to most of the same data, for as long as it serves.
    """

    mean: np.ndarray
    sd: np.ndarray
    axes: np.ndarray
    responders: np.ndarray
    responses: np.ndarray
    mixing: np.ndarray
    noises: list[Noise] = field(default_factory=lambda: [NO_NOISE] * NOISES_KEPT)
    earlier: Spread | None = None

    @classmethod
    def at(cls, mean: np.ndarray, sd: np.ndarray, shared: int) -> "Guide":
        responders, responses = np.zeros(0, int), np.zeros((0, 0), np.float32)
        return cls(mean, sd, np.eye(shared), responders, responses, np.zeros((0, shared)))

    def following(self, w: np.ndarray) -> np.ndarray:
        """Return how far the responders move for this w, or for each column of it."""
        return self.responses.T @ (self.mixing @ w).astype(np.float32)

    def moved(self, start: np.ndarray, w: np.ndarray) -> np.ndarray:
        point = start.copy()
        point[: len(w)] += self.axes @ w
        point[self.responders] += self.following(w)
        return point

    def slope(self, gradient: np.ndarray) -> np.ndarray:
        """Return the gradient in w."""
        local = self.responses @ gradient[self.responders].astype(np.float32) @ self.mixing
        return gradient[: len(self.axes)] @ self.axes + local

    def transform(self, matrix: np.ndarray) -> None:
        """Change to coordinates w' with w = matrix·w'."""
        self.axes, self.mixing = self.axes @ matrix, self.mixing @ matrix
