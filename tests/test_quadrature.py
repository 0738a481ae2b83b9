"""Integrating relevance out, against brute force."""

import jax
import numpy as np
import pytest
from scipy.special import betaln, digamma, expit, log_expit, logsumexp

from pmclick.program.beta import log_moment
from pmclick.program.quadrature import Counts, integrate
from pmclick.program.story import Context

pytestmark = pytest.mark.usefixtures("quick_compilation")

PAIRS, CELLS = 60, 4


def random_pairs(most, *, shift, trust):
    rng = np.random.default_rng(0)
    pair = np.repeat(np.arange(PAIRS), CELLS)
    concentration, mean = np.exp(rng.uniform(0.7, 6, PAIRS)), expit(rng.normal(-1.5, 1.5, PAIRS))
    a, b = concentration * mean + 0.05, concentration * (1 - mean) + 0.3
    high, moved = rng.uniform(0.03, 1, len(pair)), rng.normal(0, 0.7, len(pair)) * shift
    low, u = high * rng.uniform(0, 0.1, len(pair)) * trust, rng.beta(a, b).clip(1e-12, 1 - 1e-12)
    shown = np.geomspace(1, most, PAIRS).round()[pair]
    clicks = rng.binomial(
        shown.astype(int), low + (high - low) * expit(np.log(u / (1 - u))[pair] + moved)
    )
    context = Context(low if trust else None, high, moved if shift else None)
    return a, b, Counts(pair, clicks * 1.0, shown - clicks), context


def brute_force(a, b, counts, context, around):
    t = np.linspace(-12, 12, 8001)
    x, log_weight = around[:, None] + 0.01 * np.sinh(t), np.log(0.01 * np.cosh(t) * (t[1] - t[0]))
    low, high, shift = (0 if values is None else values[:, None] for values in context)
    p = (low + (high - low) * expit(x[counts.pair] + shift)).clip(1e-300)
    cells = counts.clicks[:, None] * np.log(p) + counts.skips[:, None] * np.log1p(-p)
    value = cells.reshape(PAIRS, CELLS, -1).sum(axis=1) + log_weight
    value += a[:, None] * log_expit(x) + b[:, None] * log_expit(-x)
    total = logsumexp(value, axis=1)
    return total - betaln(a, b), (np.exp(value - total[:, None]) * expit(x)).sum(axis=1)


@pytest.mark.parametrize(
    ("wide", "most", "shift", "trust", "error"),
    [
        (True, 1e7, False, False, 1e-4),
        (True, 1e7, True, True, 2e-3),
        (False, 1e3, True, False, 5e-3),
    ],
)
def test_the_integral_matches_brute_force(wide, most, shift, trust, error):
    pairs = random_pairs(most, shift=shift, trust=trust)
    a, b, counts, context = pairs
    # Each pair's four cells go in two lanes of two.
    lanes = jax.tree.map(lambda cells: cells.reshape(-1, 2).T, (counts[1:], context))
    with jax.enable_x64(wide):
        result = jax.jit(integrate)(a, b, Counts(counts.pair[::2], *lanes[0]), lanes[1])
        result = jax.device_get(result)
    log_likelihood, mean = brute_force(*pairs, result.location.astype(float))
    np.testing.assert_allclose(result.log_likelihood, log_likelihood, rtol=0, atol=error)
    np.testing.assert_allclose(expit(result.location), mean, rtol=10 * error)


def test_shifted_cells_of_a_million_showings_have_the_right_slopes_in_float32():
    a, b, counts, context = random_pairs(1e6, shift=True, trust=False)
    cells, (_, high, shift) = jax.tree.map(lambda each: each[None], (counts[1:], context))

    def total(shift):
        found = integrate(a, b, Counts(counts.pair, *cells), Context(None, high, shift))
        return found.log_likelihood.sum()

    def slopes(wide):
        with jax.enable_x64(wide):
            return np.bincount(counts.pair, jax.jit(jax.grad(total))(shift)[0])

    # Moving all of a pair's cells together is felt only by its prior, so the slope is small.
    np.testing.assert_allclose(slopes(False), slopes(True), rtol=0, atol=0.3)


def test_a_strong_prior_loses_no_digits_in_float32():
    concentration = np.geomspace(1e3, 1e6, PAIRS)
    a, b, ones = 0.2 * concentration, 0.8 * concentration, np.ones((1, PAIRS))
    counts = Counts(np.arange(PAIRS), 0 * ones, ones)
    result = jax.jit(integrate)(a, b, counts, Context(None, 0.5 * ones, None))
    np.testing.assert_allclose(result.log_likelihood, np.log(1 - 0.5 * 0.2), atol=1e-5)


def test_log_beta_matches_scipy():
    def log_beta(a, b):
        return log_moment(1.0, 1.0, a - 1, b - 1)

    a, b = np.meshgrid(np.geomspace(1e-3, 1e7, 30), np.geomspace(1e-3, 1e7, 30))
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(log_beta)(a, b), betaln(a, b), rtol=1e-7, atol=1e-6)
        slopes = jax.jit(jax.grad(lambda a, b: log_beta(a, b).sum(), (0, 1)))(a, b)
    np.testing.assert_allclose(slopes, digamma([a, b]) - digamma(a + b), rtol=1e-6, atol=1e-7)


def test_log_moment_and_its_slopes_match_scipy():
    shapes, counts = np.geomspace(1e-3, 1e6, 10), np.r_[0, np.geomspace(0.1, 1e6, 8)]
    a, b, s, f = np.meshgrid(shapes, shapes, counts, counts)
    with jax.enable_x64(True):
        value = jax.jit(log_moment)(a, b, s, f)
        slopes = jax.jit(jax.grad(lambda each: log_moment(*each).sum()))((a, b, s, f))
    np.testing.assert_allclose(value, betaln(a + s, b + f) - betaln(a, b), rtol=1e-7, atol=1e-6)
    after = digamma([a + s, b + f]) - digamma(a + b + s + f)
    expected = [*(after - digamma([a, b]) + digamma(a + b)), *after]
    np.testing.assert_allclose(slopes, expected, rtol=1e-6, atol=1e-7)
