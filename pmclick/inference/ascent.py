"""Stochastic ascent from pairs of mirrored draws, for targets with local or free coordinates."""

from typing import Any

import numpy as np
from tqdm import tqdm

from pmclick.inference.guide import NOISES_KEPT, Guide, Noise, Outcome, Target, minibatches
from pmclick.inference.steps import Setting, Shared, advance_local, first_local
from pmclick.threads import in_threads

_RATES, _LARGE_RATES, _WARM_RATES = (0.4, 0.25, 0.15, 0.05), (0.3, 0.15, 0.04), (0.15, 0.1, 0.04)
_SHORT_RATES = 0.15, 0.04
_WINDOW = 12
_MOST_WINDOWS = 150
# Effects find their signal before their scales move, and factors before their noise grows.
_SCALES_HELD, _FACTORS_HELD = 8, 12
# A scale is still growing if a window adds this much to its log, and gains so many nats by it.
_GROWTH, _GAIN = 0.05, 3


class _Ascent:
    """The loop stays on the host, so that the two mirrored draws of a step can take a core each."""

    def __init__(
        self,
        target: Target,
        guide: Guide,
        rng: np.random.Generator,
        *,
        warm: bool,
        scales_held: int,
    ) -> None:
        self.target, self.rng, self.warm, self.kinds = target, rng, warm, target.kinds()
        sd = guide.sd[target.shared : target.shared + target.local]
        # Drawing millions of normals takes as long as a step, so steps cut theirs from one bank.
        self.bank = rng.standard_normal(target.local + target.noise + 2**16, np.float32)
        place, own = self.normal(target.local), self.normal(target.noise)
        self.shared = Shared(guide.mean[: target.shared], self.kinds.scale)
        self.local = first_local(guide.mean[target.shared :], sd, place, own[: target.coupled])
        self.noise, self.random = Noise(place * sd, own), sd > 0
        self.trace: list[float] = []
        self.scales_held, self.forgotten = scales_held, 0

    def normal(self, size: int) -> np.ndarray:
        return self.bank[self.rng.integers(len(self.bank) - size) :][:size]

    def move_shared(self, rate: float, part: int = 0, parts: int = 1) -> tuple[float, list]:
        """Take a step. Return the density, and both draws' gradients in the point and the noise."""
        target, mean = self.target, [self.shared.mean, self.local.mean]
        point = np.concatenate(mean, dtype=np.float32)

        def measure(noise: Noise) -> tuple:
            value, *slopes = target(noise.added_to(point, target.shared), noise.own, part, parts)
            return value, *(slope.astype(np.float32, copy=False) for slope in slopes)

        values, *slopes = zip(
            *in_threads(measure, (self.noise, self.noise.mirrored())), strict=True
        )
        gradient = np.mean([slope[: target.shared] for slope in slopes[0]], axis=0)
        self.shared.advance(gradient, rate, len(self.trace) >= self.scales_held)
        return float(np.mean(values)), slopes

    def window(self, rate: float, guide: Guide, bar: tqdm, *, coupled: bool) -> bool:
        """Move all coordinates for a window, and leave the shared ones' average in the guide.

        Return whether a scale is still growing, which the bound is too noisy to show.
        """
        target, holding = self.target, not self.warm and len(self.trace) < _FACTORS_HELD
        factor = self.kinds.factor
        # A product is far from symmetric about its mean, so factors' draws stay independent.
        chained = ~factor & (self.warm or bool(self.trace))
        masks: Any = self.random, self.random & ~(factor & holding), chained
        # Chained draws would widen the target's own guides until the dynamics became unstable.
        masks = *masks, ~(self.kinds.width & coupled)
        masks = tuple(map(self.local.mean.__array_namespace__().asarray, masks))
        means, gradients, guide.noises = [self.shared.mean.copy()], [], []
        for step in range(_WINDOW):
            value, slopes = self.move_shared(rate)
            if (step + 1) % (_WINDOW // NOISES_KEPT) == 0:
                guide.noises.append(self.noise)
            steps = len(self.trace) + 1 - self.forgotten
            setting = Setting(rate, steps, self.warm, step > 0, coupled, *masks)
            normals = self.normal(target.local), self.normal(target.coupled)
            self.local, noise, entropy = advance_local(self.local, slopes, normals, setting)
            offset, own = map(np.asarray, noise)
            self.noise = Noise(offset, own if own.size else self.normal(target.noise))
            means.append(self.shared.mean.copy())
            gradients.append(self.shared.averages.slope)
            self.trace.append(value + float(entropy))
            bar.update()
        guide.mean[: target.shared] = np.mean(means[1:], axis=0)
        growth = means[-1] - means[0]
        gain = growth * np.mean(gradients, axis=0)
        return bool((self.kinds.scale & (growth > _GROWTH) & (gain > _GAIN)).any())

    def forget(self) -> None:
        """Start Adam afresh. The factors' first gradients are huge, and would keep steps short."""
        self.shared.steps, self.forgotten = 0, len(self.trace)

    def finish(self, guide: Guide) -> None:
        """Leave the last window's average of the other coordinates in the guide."""
        shared = self.target.shared
        mean, log_sd = (np.asarray(total, float) / _WINDOW for total in self.local.total)
        guide.mean[shared:] = mean
        guide.sd[shared : shared + self.target.local] = np.exp(log_sd) * self.random


def adjust(target: Target, guide: Guide, rng: np.random.Generator, bar: tqdm) -> list[float]:
    """Climb a short way, to a peak that is near. Return the bound at each step."""
    ascent = _Ascent(target, guide, rng, warm=True, scales_held=_SCALES_HELD)
    for rate in _SHORT_RATES:
        ascent.window(rate, guide, bar, coupled=bool(target.coupled))
    ascent.finish(guide)
    return ascent.trace


def ascend(
    target: Target, guide: Guide, rng: np.random.Generator, bar: tqdm, *, warm: bool
) -> Outcome:
    """Climb at each rate until the bound levels off, and put the last steps' mean in `guide`."""
    ascent = _Ascent(target, guide, rng, warm=warm, scales_held=0 if warm else _SCALES_HELD)
    parts = minibatches(target, (4, 6, 12))
    rates: tuple[float, ...] = _WARM_RATES if warm else _RATES if parts == 1 else _LARGE_RATES
    # A minibatch says little about most effects, so it moves only the shared coordinates.
    for step in range(0 if warm or parts == 1 else 2 * _WINDOW):
        ascent.move_shared(_RATES[0], step % parts, parts)
        bar.update()

    trace, tolerance, stage = ascent.trace, 0.5 + 5e-4 * target.clicks, 0
    rough_steps = _WINDOW * (3 if ascent.kinds.factor.any() else 2)
    while stage < len(rates) and len(trace) < _WINDOW * _MOST_WINDOWS:
        rough, coupled = not (warm or stage), bool(target.coupled) and stage >= len(rates) // 2
        growing = ascent.window(rates[stage], guide, bar, coupled=coupled)
        if rough:
            stage += len(trace) >= rough_steps
            if stage and ascent.kinds.factor.any():
                ascent.forget()
        elif not growing:
            # On a large log, one window at the last rate is enough to average out the steps.
            stage += _has_levelled(trace, tolerance) or (parts > 1 and stage == len(rates) - 1)

    ascent.finish(guide)
    if stage < len(rates):
        return Outcome(False, f"the bound was still rising after {len(trace):,} steps", trace)
    return Outcome(True, f"the bound levelled off after {len(trace):,} steps", trace)


def _has_levelled(trace: list[float], tolerance: float) -> bool:
    if len(trace) < 2 * _WINDOW:
        return False
    before, now = np.reshape(trace[-2 * _WINDOW :], (2, _WINDOW))
    error = np.diff(now).std() / _WINDOW**0.5
    return bool(now.mean() - before.mean() < tolerance + error)
