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
_RESPONDERS_IN_PIECE = 4096
# A difference of two noisy curvatures cannot be trusted with less than this share of the first.
_LEAST_LEFT = 0.25


def whiten(target: Target, guide: Guide, bar: tqdm, *, rough: bool, parts: int = 1) -> np.ndarray:
    """Set the guide's axes and responses so that the target is near standard normal in w.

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
            rows = np.empty((len(directions), len(base)), np.float32)

            def fill(row: int) -> None:
                point = centre.copy()
                point[where] += step * directions[row]
                np.divide(base - slopes(point), step, out=rows[row])

            list(in_threads(fill, range(len(rows))))
            return np.split(rows, [shared, len(seen)], axis=1)

        return bends

    step = min(0.5 * (1 + target.clicks) ** -0.5, 0.01) if rough else 0.1
    bends = bends_at(guide.noises[-1])
    own, coupling, forces = bends(seen[:shared], guide.axes.T, step)
    if target.local + target.noise:
        # The tables that follow the scalars are near linear, so one draw serves for them.
        first = slice(target.scalars)
        mirrored = bends_at(guide.noises[-1].mirrored())(seen[:shared], guide.axes.T[first], step)
        mirrored[2] *= -1
        # Popping frees the mirrored rows, which are large, before the response is sought.
        for both in own[first], coupling[first], forces[first]:
            both += mirrored.pop(0)
            both /= 2
        forces[first.stop :] = 0
    inverse = np.linalg.inv(guide.axes)
    missing = inverse.T @ (forces @ forces.T * stride / 2) @ inverse
    _respond(
        guide,
        own @ guide.axes,
        coupling,
        variance[guide.responders].astype(np.float32),
        lambda directions: bends(guide.responders, directions, 0.3)[1],
    )
    return missing


def _respond(
    guide: Guide, precision: np.ndarray, coupling: np.ndarray, variance: np.ndarray, bends: Callable
) -> None:
    """Set how the responders follow w, and whiten w by the precision that is then left to it.

    The response is sought in a small space, which grows by what the last round left unexplained.
    """
    shape = _RESPONSE_ROUNDS * _RESPONSES_IN_ROUND, len(variance)
    every, every_bent = np.empty(shape, np.float32), np.empty(shape, np.float32)
    space, bent = every[:0], every_bent[:0]
    weights, root = np.zeros((len(precision), 0)), _inverse_root(precision, guide.axes)

    def unexplained(rows: np.ndarray, piece: slice) -> np.ndarray:
        left = coupling[:, piece] + weights.astype(np.float32) @ bent[:, piece]
        return rows.astype(np.float32) @ left

    def overlap(piece: slice) -> np.ndarray:
        left = unexplained(root.T, piece)
        return (left * variance[piece] @ left.T).astype(float)

    # Whole, each temporary would be as large as the coupling, which can take a gigabyte.
    pieces = [
        slice(n, n + _RESPONDERS_IN_PIECE) for n in range(0, len(variance), _RESPONDERS_IN_PIECE)
    ]
    for _ in range(_RESPONSE_ROUNDS if coupling.size else 0):
        sizes, mixes = np.linalg.eigh(sum(in_threads(overlap, pieces)))
        chosen = np.flatnonzero(sizes > 0.05)[-_RESPONSES_IN_ROUND:]
        if not len(chosen):
            break
        rows = (root @ mixes[:, chosen] / np.sqrt(sizes[chosen])).T
        new = slice(len(space), len(space) + len(chosen))
        for piece in pieces:
            every[new, piece] = unexplained(rows, piece) * variance[piece]
        every_bent[new] = bends(every[new])
        space, bent = every[: new.stop], every_bent[: new.stop]
        within, pull = (space @ bent.T).astype(float), (coupling @ space.T).astype(float)
        sizes, mixes = np.linalg.eigh((within + within.T) / 2)
        weights = -pull @ (mixes / np.maximum(np.abs(sizes), 0.02)) @ mixes.T
        root = _inverse_root(precision + weights @ pull.T, guide.axes)
    guide.responses, guide.mixing = space, weights.T
    guide.transform(root)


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
