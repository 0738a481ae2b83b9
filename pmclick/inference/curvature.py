"""The shared coordinates' covariance, and how the others follow them, by differences of gradients.

Differences reuse the compiled gradient, where second derivatives would need a compilation of
their own that costs more than the rest of a small fit.
"""

from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from pmclick.inference.guide import Guide, Noise, Target, principal_axes
from pmclick.threads import in_threads

# Priors alone give about this much precision, so less is rounding or a point short of the peak.
_LEAST_PRECISION = 0.3
_RESPONSE_ROUNDS = 3
_RESPONSES_IN_ROUND = 12
_MOST_FORCES = 100_000
# A difference of two noisy curvatures cannot be trusted with less than this share of the first.
_LEAST_LEFT = 0.25


def whiten(target: Target, guide: Guide, bar: tqdm, *, rough: bool, parts: int = 1) -> np.ndarray:
    """Set the guide's axes and loadings so that the target is near standard normal in w.

    `rough` says that the axes are still those of the raw coordinates. One of `parts` of the data is
    used. Returns the precision that `widen` gives back.
    """
    shared, local = target.shared, slice(target.shared, target.shared + target.local)
    variance = np.r_[guide.sd[: local.stop] ** 2, target.free_variance(guide.mean)]
    variance[local] *= ~target.kinds().factor
    guide.responders = np.flatnonzero(variance)
    stride = -(-(target.local + target.coupled) // _MOST_FORCES) or 1
    seen, dtype = np.r_[np.arange(shared), guide.responders], float if target.wide else np.float32
    sd = guide.sd[local][::stride].astype(np.float32)

    def bends_at(noise: Noise) -> Callable:
        def slopes(point: np.ndarray) -> np.ndarray:
            bar.update()
            _, gradient, by_noise = target(point, noise.own, 0, parts)
            return np.r_[gradient[seen], gradient[local][::stride] * sd, by_noise[::stride]]

        centre = noise.added_to(guide.mean.astype(dtype), shared)
        base = slopes(centre)

        def bends(where: np.ndarray, directions: np.ndarray, step: float) -> list[np.ndarray]:
            """Return how the gradient and the forces on the noise fall, a row to a direction."""

            def along(direction: np.ndarray) -> np.ndarray:
                point = centre.copy()
                point[where] += step * direction
                return ((base - slopes(point)) / step).astype(np.float32)

            rows = np.reshape(list(in_threads(along, directions)), (-1, len(base)))
            return np.split(rows, [shared, len(seen)], axis=1)

        return bends

    step = min(0.5 * (1 + target.clicks) ** -0.5, 0.01) if rough else 0.1
    bends = bends_at(guide.noises[-1])
    own, coupling, forces = bends(seen[:shared], guide.axes.T, step)
    if target.local + target.noise:
        # The tables that follow the scalars are near linear, so one draw serves for them.
        first = slice(target.scalars)
        mirrored = bends_at(guide.noises[-1].mirrored())(seen[:shared], guide.axes.T[first], step)
        own[first], coupling[first] = (
            (own[first] + mirrored[0]) / 2,
            (coupling[first] + mirrored[1]) / 2,
        )
        forces[first], forces[first.stop :] = (forces[first] - mirrored[2]) / 2, 0
    inverse = np.linalg.inv(guide.axes)
    missing = inverse.T @ (forces @ forces.T * stride / 2) @ inverse
    precision = own @ guide.axes

    # The response is sought in a small space, which grows by what the last round left unexplained.
    spread = np.sqrt(variance[guide.responders], dtype=np.float32)
    space, bent = np.zeros((2, 0, len(spread)), np.float32)
    weights, root = np.zeros((shared, 0), np.float32), _inverse_root(precision, guide.axes)
    for _ in range(_RESPONSE_ROUNDS if len(spread) and shared else 0):
        left = root.T.astype(np.float32) @ (coupling + weights @ bent) * spread
        sizes, mixes = np.linalg.eigh(left @ left.T)
        chosen = np.flatnonzero(sizes > 0.05)[-_RESPONSES_IN_ROUND:]
        if not len(chosen):
            break
        new = (mixes[:, chosen] / np.sqrt(sizes[chosen])).T @ left * spread
        space, bent = np.r_[space, new], np.r_[bent, bends(guide.responders, new, 0.3)[1]]
        within, pull = (space @ bent.T).astype(float), (coupling @ space.T).astype(float)
        sizes, mixes = np.linalg.eigh((within + within.T) / 2)
        exact = -pull @ (mixes / np.maximum(np.abs(sizes), 0.02)) @ mixes.T
        weights = exact.astype(np.float32)
        root = _inverse_root(precision + exact @ pull.T, guide.axes)

    guide.loadings = space.T @ weights.T
    guide.transform(root)
    return missing


def widen(guide: Guide, missing: np.ndarray) -> None:
    """Allow for the spread of the other coordinates following the shared ones, as their means do.

    This is the second-order term of Louis's missing information. It halves a scale's precision.
    """
    sizes, mixes = principal_axes(guide.axes.T @ missing @ guide.axes)
    guide.transform(mixes / np.sqrt(np.maximum(1 - sizes, _LEAST_LEFT)))


def restrain(guide: Guide, scales: np.ndarray) -> None:
    """Give each log scale the precision of 2 that it has when the data say nothing about it.

    Its posterior has a long tail to the left only. A Gaussian that wide would draw huge scales.
    """
    rows = guide.axes[scales]
    lacking = np.maximum(2 - 1 / (rows**2).sum(axis=1), 0)
    sizes, mixes = np.linalg.eigh(rows.T * lacking @ rows)
    guide.transform(mixes / np.sqrt(1 + sizes) @ mixes.T)


def _inverse_root(precision: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return the change of w that whitens this precision along the raw principal axes."""
    inverse = np.linalg.inv(axes)
    values, vectors = principal_axes(inverse.T @ (precision + precision.T) @ inverse / 2)
    return inverse @ vectors / np.sqrt(np.maximum(np.abs(values), _LEAST_PRECISION))
