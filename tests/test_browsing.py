"""The fast likelihoods against the plain programs of models/, and against enumeration."""

from collections import defaultdict
from itertools import permutations, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.handlers import seed

from models import cascade, ccm, dbn, dcm, frm, pbm, tcm, trust_bias, ubm
from pmclick import browsing
from pmclick.browsing.chain import Transitions
from pmclick.browsing.last_click import HistoryClicks
from pmclick.browsing.orders import OrderedClicks, Race, Sorted, Subsets
from pmclick.browsing.position import LOG_POSITION
from pmclick.browsing.relational import POSITION, ClickTurn
from pmclick.terms import Scope

pytestmark = pytest.mark.usefixtures("quick_compilation")

VISITS = 60_000
PATTERNS = np.array(list(product([0, 1], repeat=3)))
R, E, W = np.array([[0.3, 0.6, 0.45], [0.9, 0.6, 0.4], [1.0, 0.7, 0.4]])
SIGMA, LAM = np.array([[0.7, 0.2, 0.5], [0.6, 0.3, 0.3]])
E_UBM = np.array([[0.9, 0, 0], [0.5, 0.8, 0], [0.2, 0.4, 0.7]])
TRUST = 1 / (1 + np.exp(1.0) * np.arange(1, 4))


def page(way, empty=0, **sites):
    """Return a browsing's distribution for one page, with some empty slots after it."""

    def slots(values):
        return jnp.pad(jnp.asarray(values, float), (0, empty))[None]

    position = jnp.arange(1.0, 4 + empty)[None]
    values = {POSITION.name: position, LOG_POSITION.name: jnp.log(position)}
    values |= {"continuation_position_z": 0 * position, "trust_position_z": 0 * position}
    given = browsing.Slots(slots(R), slots(R) > 0, {"satisfaction": slots(SIGMA)}, slots(E))
    return way.clicks(Scope(values | {k: jnp.asarray(v) for k, v in sites.items()}), given)


def history(empty):
    probs = np.pad(E_UBM * R[:, None], (0, empty))
    return HistoryClicks(jnp.asarray(probs)[None, ..., None])


RELATIONAL = {"c": 0.9, "t": 0.5, "w": W[1:], "tau": 0.6, "lambda": LAM[:2]}
CASES = {
    "pbm": (lambda n: page(browsing.Position(), n), lambda: pbm.browse(R, E)),
    "trust": (
        lambda n: page(browsing.Position(trust=True), n, trust=-1.0, trust_decay=1.0),
        lambda: trust_bias.browse(R, E, np.ones(3), TRUST),
    ),
    "gate": (lambda n: page(browsing.Gate(), n, gate=0.7), lambda: pbm.browse(R, E, 0.7)),
    "ubm": (history, lambda: ubm.browse(R, E_UBM)),
    "cascade": (lambda n: page(browsing.Cascade(), n, lapse=0.1), lambda: cascade.browse(R, 0.1)),
    "dcm": (
        lambda n: page(browsing.DCM(start=True), n, continuation=0.4, start=0.8),
        lambda: dcm.browse(R, np.full(3, 0.4), 0.8),
    ),
    "sdbn": (lambda n: page(browsing.SDBN(), n), lambda: dbn.browse(R, SIGMA)),
    "dbn": (lambda n: page(browsing.DBN(), n, perseverance=0.8), lambda: dbn.browse(R, SIGMA, 0.8)),
    "ccm": (
        lambda n: page(browsing.CCM(), n, alpha_1=0.8, alpha_2=0.6, alpha_3=0.2),
        lambda: ccm.browse(R, 0.8, 0.6, 0.2),
    ),
    "frm": (
        lambda n: page(browsing.FRM(slots=3), n, **RELATIONAL),
        lambda: frm.browse(R, W, LAM, 0.9, 0.5, 0.6),
    ),
    "hard frm": (
        lambda n: page(browsing.FRM(hard=True, slots=3), n, **RELATIONAL),
        lambda: frm.browse(R, W, LAM, 0.9, 0.5),
    ),
    "tcm": (
        lambda n: page(browsing.TCM(slots=3), n, start=0.8, by_position=0.4, **RELATIONAL),
        lambda: tcm.browse(R, 0.8, 0.4, LAM, 0.6),
    ),
}


def shares(clicks):
    return np.bincount(np.asarray(clicks, int).reshape(-1, 3) @ [4, 2, 1], minlength=8) / VISITS


def test_timed_clicks_add_up_to_untimed_ones_beside_an_empty_slot():
    orders = np.array([[1, 0, 2], [2, 0, 1]])

    @jax.jit
    def mass(turn):
        way = browsing.FRM(slots=3, timed=True)
        padded = jnp.pad(turn, (0, 1), "edge")[None]
        clicks = page(way, 1, **RELATIONAL | {ClickTurn().name: padded})
        return jnp.exp(clicks.log_prob(np.array([[1, 0, 1, 0]])))[0]

    untimed, *timed = (float(mass(turn)) for turn in (0 * orders[0], *orders))
    assert min(timed) > 0.1 * untimed
    assert sum(timed) == pytest.approx(untimed, rel=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_likelihood_and_samples_match_the_plain_program(name):
    fast, plain = CASES[name]

    @jax.jit
    def run(key):
        padded = np.pad(PATTERNS, ((0, 0), (0, 1)))
        return (
            jnp.exp(fast(0).log_prob(PATTERNS[:, None]))[:, 0],
            jnp.exp(fast(1).log_prob(padded[:, None]))[:, 0],
            fast(0).mean[0],
            fast(0).sample(key, (VISITS,)),
            jax.vmap(lambda key: seed(plain, key)())(jax.random.split(key, VISITS)),
        )

    exact, padded, mean, own, told = run(jax.random.key(0))
    assert exact.sum() == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(padded, exact, atol=1e-6)
    np.testing.assert_allclose(mean, exact @ PATTERNS, atol=1e-6)
    for clicks in own, told:
        assert (abs(shares(clicks) - exact) < 4.5 * np.sqrt(exact / VISITS) + 1e-6).all()


def masses(r, order, stay, patterns):
    clicks = OrderedClicks(jnp.asarray(r)[None], jnp.ones(1), jnp.asarray(stay), [(1.0, order)])
    return np.exp(jax.jit(lambda: clicks.log_prob(patterns[:, None]))())[:, 0]


def test_subsets_sum_over_every_order():
    r, score, stay = np.random.default_rng(0).uniform(0.1, 0.9, (3, 4))
    patterns, expected = np.array(list(product([0, 1], repeat=4))), 0
    walk = jax.jit(
        lambda rank: OrderedClicks(
            jnp.asarray(r)[None], jnp.ones(1), stay, [(1.0, Sorted(-rank[:, None]))]
        ).log_prob(patterns[:, None])
    )
    for order in map(list, permutations(range(4))):
        chance = np.prod(score[order] / score[order][::-1].cumsum()[::-1])
        expected += chance * np.exp(walk(np.argsort(order)))[:, 0]
    np.testing.assert_allclose(
        masses(r, Subsets(np.log(score)[:, None]), stay, patterns), expected, 1e-4
    )


def test_the_orders_of_the_clicks_add_up_to_the_pattern():
    log_score, both = np.log(W * R)[:, None], np.array([[1, 0, 1]])
    turns = [np.array(turn)[:, None] for turn in ([1, 0, 2], [2, 0, 1])]
    down, up = (masses(R, Subsets(log_score, turn), LAM, both) for turn in turns)
    assert down > up
    assert down + up == pytest.approx(masses(R, Subsets(log_score), LAM, both), 1e-5)


def test_the_race_is_a_distribution_close_to_the_exact_one():
    r = np.random.default_rng(1).uniform(0.05, 0.6, 7)
    log_score, stay = (np.log(r / np.arange(1, 8) ** 0.6) / 0.5)[:, None], np.linspace(0.6, 0.3, 7)
    patterns = np.array(list(product([0, 1], repeat=7)))
    race = masses(r, Race(log_score, np.ones((7, 1), bool)), stay, patterns)
    assert race.sum() == pytest.approx(1, abs=1e-5)
    assert abs(race - masses(r, Subsets(log_score), stay, patterns)).sum() / 2 < 0.05


@pytest.mark.parametrize("name", ["Cascade", "DCM", "SDBN", "DBN", "CCM", "Gate"])
def test_the_likelihood_has_no_higher_degree_than_is_declared(name):
    way, grid = getattr(browsing, name)(), np.linspace(0.05, 0.95, 4)
    scope = Scope(defaultdict(lambda: jnp.asarray(0.4)))

    @jax.jit
    def probabilities(draws):
        r, sigma = jnp.broadcast_to(draws[:, None], (2, *PATTERNS.shape))
        slots = browsing.Slots(r, r > 0, {"satisfaction": sigma}, 0.8)
        return jnp.exp(way.clicks(scope, slots).log_prob(PATTERNS > 0))

    for n, latent in enumerate(["relevance", *way.pair_latents]):
        draws = np.full((len(grid), 2, 3), 0.3)
        draws[:, n, 1] = grid
        values = np.array([probabilities(each) for each in draws]).T
        degrees = way.degree(latent, np.ones(len(PATTERNS)), PATTERNS[:, 1])
        for along, degree in zip(values, degrees, strict=True):
            np.testing.assert_allclose(np.diff(along, int(degree) + 1), 0, atol=1e-6)


def test_a_child_with_its_own_transitions_does_not_inherit_the_degrees():
    class Tired(browsing.DBN):
        def transitions(self, scope, slots):
            return Transitions(1 - slots.latents["satisfaction"], 0.5)

    class Tiring:
        transitions = Tired.transitions

    class Mixed(Tiring, browsing.DBN):
        pass

    class Renamed(browsing.DBN):
        pass

    unclicked = "satisfaction", np.ones(1), np.zeros(1)
    assert Tired().degree(*unclicked) == Mixed().degree(*unclicked) == np.inf
    assert Renamed().degree(*unclicked) == 0
