"""The programs in models/ against closed forms for the probability of each click pattern."""

import runpy
import sys
from itertools import permutations, product
from pathlib import Path

import jax
import numpy as np
import pytest
from numpyro.handlers import seed
from scipy.special import expit, logit

from models import (
    ad_organic,
    cascade,
    ccm,
    cmma,
    dbn,
    dcm,
    frm,
    pbm,
    prior_clicks,
    tcm,
    trust_bias,
    ubm,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

MODELS = Path(__file__).parents[1] / "models"
VISITS = 40_000
PATTERNS = np.array(list(product([0, 1], repeat=3)))
R, E, W = np.array([[0.3, 0.6, 0.45], [0.9, 0.6, 0.4], [1.0, 0.7, 0.4]])
SIGMA, LAM = np.array([[0.7, 0.2, 0.5], [0.6, 0.3, 0.5]])
E_UBM = np.array([[0.9, 0, 0], [0.5, 0.8, 0], [0.2, 0.4, 0.7]])
THETA, THETA_TILDE = np.random.default_rng(0).normal(size=(2, 3, 2))
SHIFT = (THETA @ THETA_TILDE.T * (1 - np.eye(3))).sum(axis=1)
INTEREST = 0.9 * np.sqrt(R).sum() / 4


def draw(program, *args):
    keys = jax.random.split(jax.random.key(0), VISITS)
    return np.asarray(jax.vmap(lambda key: seed(program, key)(*args))(keys))


def independent(p):
    return np.where(PATTERNS, p, 1 - p).prod(axis=1)


def gated(g, probabilities):
    return g * probabilities + (1 - g) * ~PATTERNS.any(axis=1)


def chain(s, t, order=(0, 1, 2)):
    eps, probabilities = 1.0, 1.0
    for step, k in enumerate(order):
        click = PATTERNS[:, k]
        probabilities *= np.where(click, eps * R[k], 1 - eps * R[k])
        eps = np.where(click, t[step], s * eps * (1 - R[k]) / (1 - eps * R[k]))
    return probabilities


def plackett_luce(score):
    return sum(
        score[a] / score.sum() * score[b] / (score[b] + score[c]) * chain(1, LAM, (a, b, c))
        for a, b, c in permutations(range(3))
    )


def by_last_click():
    last = np.maximum.accumulate(PATTERNS * [1, 2, 3], axis=1)
    return independent(E_UBM[[0, 1, 2], np.pad(last[:, :2], [(0, 0), (1, 0)])] * R)


CASES = {
    "pbm": (pbm, (R, E), independent(E * R)),
    "gate": (pbm, (R, E, 0.6), gated(0.6, independent(E * R))),
    "trust": (trust_bias, (R, E, W, LAM / 3), independent(E * (R * W + (1 - R) * LAM / 3))),
    "ubm": (ubm, (R, E_UBM), by_last_click()),
    "cascade": (cascade, (R,), chain(1, np.zeros(3))),
    "lapse": (cascade, (R, 0.1, 0.7), gated(0.7, chain(1, np.full(3, 0.1)))),
    "dcm": (dcm, (R, LAM), chain(1, LAM)),
    "sdbn": (dbn, (R, SIGMA), chain(1, 1 - SIGMA)),
    "dbn": (dbn, (R, SIGMA, 0.8, 0.7), gated(0.7, chain(0.8, 0.8 * (1 - SIGMA)))),
    "ccm": (ccm, (R, 0.8, 0.6, 0.2), chain(0.8, 0.6 * (1 - R) + 0.2 * R)),
    "cmma": (
        cmma,
        (R, THETA, THETA_TILDE, E, 0.6),
        gated(0.6, independent(E * expit(logit(R) + SHIFT))),
    ),
    "ad_organic": (ad_organic, (R, E), independent(E * R)),
    "frm": (frm, (R, W, LAM, 0.9, 0.5, 0.5, 4), gated(INTEREST, plackett_luce((W * R) ** 2))),
    "frm_hard": (frm, (R, W, LAM, 0.9, 0.5, 0, 4), gated(INTEREST, chain(1, LAM, (1, 0, 2)))),
    "tcm": (
        tcm,
        (R, 0.7, 0.4, LAM),
        gated(0.7, 0.4 * chain(1, LAM) + 0.6 * chain(1, LAM, (1, 2, 0))),
    ),
    "tcm_soft": (tcm, (R, 1.0, 0.0, LAM, 0.5), plackett_luce(R**2)),
}


@pytest.mark.parametrize(("module", "args", "exact"), CASES.values(), ids=CASES)
def test_a_story_gives_each_pattern_its_probability(module, args, exact):
    observed = np.bincount(draw(module.browse, *args) @ [4, 2, 1], minlength=8) / VISITS
    assert exact.sum() == pytest.approx(1)
    assert np.all(abs(observed - exact) <= 4 * np.sqrt(exact * (1 - exact) / VISITS))


def test_query_factors_correlate_across_blocks_only():
    theta = draw(ad_organic.query_factors, -0.8, np.array([1.0, 0.5]), 2)
    omega = [[1, -0.4], [-0.4, 0.25]]
    np.testing.assert_allclose(np.cov(theta.reshape(-1, 4).T), np.kron(np.eye(2), omega), atol=0.03)


@pytest.mark.parametrize("name", sorted({case[0].__name__ for case in CASES.values()}))
def test_a_script_builds_its_whole_model(name, monkeypatch):
    shapes = []

    # Compiling every model's priors would take a minute, so they are only traced.
    def trace_only(title, model, *args, **kwargs):
        shapes.append(jax.eval_shape(lambda: seed(model, 0)(*args, **kwargs)).shape)

    monkeypatch.setitem(sys.modules, "prior_clicks", prior_clicks)
    monkeypatch.setattr(prior_clicks, "show", trace_only)
    runpy.run_path(MODELS / f"{name.removeprefix('models.')}.py", run_name="__main__")
    assert {pages for pages, _ in shapes} == {len(prior_clicks.PAIR)}


def test_the_prior_ctr_of_a_cascade_falls_with_position(capsys):
    prior_clicks.show("DCM", dcm.model, prior_clicks.PAIR)
    ctr = np.array(capsys.readouterr().out.splitlines()[1].split(":")[1].split(), float)
    np.testing.assert_allclose(ctr, 0.25 * 0.875 ** np.arange(5), atol=0.02)
