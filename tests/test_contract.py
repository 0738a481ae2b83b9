"""What every model promises. The logs are tiny, so that each model is compiled about once."""

from functools import cache
from itertools import product

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy.special import expit, log_expit, logsumexp

import pmclick as pc
from pmclick.browsing.base import Tally
from pmclick.program.cells import CellDensity
from pmclick.program.design import Design
from pmclick.program.pages import PageDensity
from pmclick.program.quadrature import Counts

pytestmark = pytest.mark.usefixtures("quick_compilation")

CASES = dict(pc.MODELS) | {
    "trust": lambda: pc.PBM(trust=True, features=["price", "device"], examination_by="device"),
    "gate": lambda: pc.CMMA("query_depth", "nir", gate=True),
    "frm.paper": pc.FRM.paper,
    "dbn with terms": lambda: pc.ClickModel(
        pc.browsing.DBN(), pc.terms.Item() + pc.terms.Neighbours(2)
    ),
}
WITH_BLOCKS = {"adonly", "adsim", "adorg", "adorgsim", "adorgsimmf"}
AGAINST_PROGRAM = ["trust", "adorg", "unified", "dbn with terms", "frm"]
# Simulating compiles kernels of its own, so one model stands for each route through them.
SIMULATED = ["pbm", "ubm", "dbn", "frm"]


@cache
def frame_for(blocks):
    market = {"queries": 2, "items": 6, "spare": 1, "periods": 1, "new_items": 0, "intercept": 0}
    if blocks:
        return pc.simulate.ads_with_organic(30, depth=2, organic_depth=2, **market).log.to_frame()
    return pc.simulate.ads(30, depth=3, **market).log.to_frame()


@cache
def case(name):
    frame = frame_for(name in WITH_BLOCKS)
    return CASES[name]().fit(frame, "svi"), frame


def grouped(names):
    return [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]


@pytest.fixture(params=grouped(CASES))
def name(request):
    return request.param


def density_of(name):
    posterior = case(name)[0].posterior
    return (CellDensity if posterior.spec.factors else PageDensity)(
        Design.of(posterior.spec, posterior.counts)
    )


def every_pattern(frame):
    """Repeat the fullest page, with one item that is new, once for each pattern of clicks."""
    page = frame[frame["page"] == frame["page"].value_counts().idxmax()]
    page = page.assign(item=[*page["item"][:-1], 999])
    patterns = np.array(list(product([0, 1], repeat=len(page))))
    pages = [page.assign(page=n, click=clicks) for n, clicks in enumerate(patterns)]
    return pd.concat(pages, ignore_index=True), patterns


def test_patterns_sum_to_one_and_give_the_marginals(name):
    fit, frame = case(name)
    pages, patterns = every_pattern(frame)
    conditional = fit.draws(pages, conditional=True).reshape(*patterns.shape, -1)
    mass = np.where(patterns[..., None], conditional, 1 - conditional).prod(axis=1)
    np.testing.assert_allclose(mass.sum(axis=0), 1, atol=1e-5)
    np.testing.assert_allclose(fit.draws(pages)[: patterns.shape[1]], patterns.T @ mass, atol=2e-5)


def test_a_page_gets_the_same_answer_in_any_company_and_order(name):
    fit, frame = case(name)
    whole = fit.predict(frame)
    shuffled = frame.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(fit.predict(shuffled), whole.loc[shuffled.index], atol=1e-6)
    shortest = frame[frame["page"] == frame["page"].value_counts().idxmin()]
    pd.testing.assert_frame_equal(fit.predict(shortest), whole.loc[shortest.index], atol=1e-6)
    assert (whole.eval("0 <= lower < upper <= 1") & (whole["sd"] > 0)).all()


def test_marginals_read_no_click_and_conditionals_only_those_above(name):
    fit, frame = case(name)
    flipped = frame.assign(click=1 - frame["click"])
    assert fit.predict(frame).equals(fit.predict(flipped))
    assert fit.predict(frame).equals(fit.predict(frame.drop(columns="click")))
    last = frame["click"].mask(frame["position"] == frame["depth"], flipped["click"])
    np.testing.assert_allclose(
        fit.ctr(frame, conditional=True), fit.ctr(frame.assign(click=last), conditional=True), 1e-6
    )


@pytest.mark.parametrize("name", grouped(SIMULATED))
def test_simulated_clicks_follow_the_predictions(name):
    fit, frame = case(name)
    page = frame[frame["page"] == frame["page"].value_counts().idxmax()]
    many = page.iloc[np.tile(np.arange(len(page)), 200)].assign(
        page=np.repeat(range(200), len(page))
    )
    many = pc.ClickLog(many, clicks=False)
    rates = np.array([fit.simulate(many, s).frame["click"].to_numpy() for s in range(12)])
    rates, expected = rates.reshape(12, 200, -1).mean(axis=1), fit.predict(page)
    error = np.sqrt((expected["sd"] ** 2 + 0.25 / 200) / 12)
    assert (abs(rates.mean(axis=0) - expected["ctr"]) < 4 * error).all()


@pytest.mark.parametrize("click", [0, 1])
def test_gradients_stay_finite_with_all_clicks_or_none(name, click):
    density = density_of(name)
    [blocks] = density._data.groups
    # Changing the clicks in place keeps the shapes, and so the compiled code.
    if density.spec.factors:
        pair, clicks, skips = blocks.data.counts
        shown = np.add(clicks, skips)
        data = blocks.data._replace(counts=Counts(pair, shown * click, shown * (1 - click)))
    elif isinstance(tally := blocks.data.clicks, Tally):
        shown, none = np.asarray(tally.showings), 0 * tally.last
        last = shown * (np.cumsum(shown[:, ::-1] > 0, axis=1)[:, ::-1] == 1)
        fates = (none, last, none, shown - last) if click else (shown, none, none, none)
        data = blocks.data._replace(clicks=Tally(*fates))
    else:
        data = blocks.data._replace(clicks=np.asarray(blocks.data.shown) & bool(click))
    density._data = density._data._replace(groups=(blocks._replace(data=jax.device_put(data)),))
    for spread in 0, 2:
        point = np.random.default_rng(0).normal(0, spread, density.layout.size + density.free)
        value, gradient, _ = density(point, np.zeros(density.noise))
        assert np.isfinite([value, *gradient]).all()


@pytest.mark.parametrize("click", [0, 1])
@pytest.mark.parametrize("name", grouped(["pbm", "dbn"]))
def test_logs_of_all_clicks_or_none_stay_finite(name, click):
    frame = frame_for(name in WITH_BLOCKS).assign(click=click)
    fit = CASES[name]().fit(pc.ClickLog(frame, complete=True), "map")
    predicted = fit.predict(frame)
    assert np.isfinite(fit.posterior.outcome.trace).all()
    assert predicted[["sd", "lower", "upper"]].isna().all(axis=None)
    top = (frame["position"] == 1) & (frame.get("block", "ad") == "ad")
    assert abs(predicted["ctr"][top].mean() - click) < 0.45


def test_tables_are_labelled_and_finite(name):
    fit, frame = case(name)
    relevance, examination = fit.relevance(), fit.examination()
    read = frame[frame["block"] == "ad"] if name in ("adonly", "adsim") else frame
    assert relevance[["impressions", "clicks"]].sum().tolist() == [len(read), read["click"].sum()]
    assert np.isfinite(relevance["mean"]).all()
    assert np.isfinite(examination["upper"]).all()
    assert (examination.query("position == 1")["mean"] == 1).all()
    assert "relevance:" in repr(CASES[name]())


def program_sites(name, density, point, **latents):
    """Run the generative program at a point of the fast density."""
    values = density.layout.unpack(point[: density.layout.size])[0]
    for site, _, _ in density.layout.places.values():
        if site.input is not None:
            values[site.name] = values[site.name][density.coder.rows[site.name]]
    run = handlers.substitute(CASES[name]().program, values | latents)
    return handlers.trace(run).get_trace(case(name)[1])


@pytest.mark.parametrize("name", grouped(AGAINST_PROGRAM))
def test_the_fast_density_is_that_of_the_program(name):
    density = density_of(name)
    design = density.design
    rng = np.random.default_rng(0)
    if design.spec.factors:
        point = rng.normal(0, 0.4, density.layout.size).astype(np.float32)
        fast = density(point, np.zeros(0))[0] - jax.jit(density.layout.unpack)(point)[1]
        assert fast == pytest.approx(integrated_by_brute_force(name, density, point), abs=0.01)
        return
    potential, arguments, latents = density.potential(np.zeros(density.layout.size + density.free))
    point = rng.normal(0, 0.4, density.layout.size + latents)
    x = density.latents(point, arguments)
    with jax.enable_x64(True):
        stage = jax.jit(potential.stage, static_argnums=0)(density.layout, point, *arguments)[0]
        fast = -jax.jit(lambda *both: potential(*both))(arguments, point) - stage.log_density
        u = dict(zip(design.spec.latents, expit(x), strict=True))

        @jax.jit
        def plain(point, u):
            click = program_sites(name, density, point, **u)["click"]
            return click["fn"].log_prob(click["value"]).sum()

        np.testing.assert_allclose(fast, plain(point, u), atol=1e-3)


def integrated_by_brute_force(name, density, point):
    log, design = pc.ClickLog(case(name)[1]), density.design
    pair = np.searchsorted(
        design.pairs["hash"], design.spec.pair.hashes(pc.terms.rows.Rows.of(log))
    )
    t = np.linspace(-6, 3.4, 400)
    x, log_weight = np.sinh(t), np.log(np.cosh(t) * (t[1] - t[0]))

    def one(point, u):
        sites = program_sites(name, density, point, relevance=jax.numpy.full(len(design.pairs), u))
        clicks, prior = sites["click"], sites["relevance"]["fn"]
        p = sites["ctr"]["value"]
        if design.spec.histories:
            p = clicks["fn"].conditional(clicks["value"])
        return p, prior.concentration1, prior.concentration0

    p, a, b = jax.device_get(
        jax.jit(jax.vmap(one, (None, 0)))(point, expit(x).clip(1e-30, 1 - 1e-7))
    )
    if design.spec.histories:
        p = p[:, np.arange(p.shape[-1]) < np.diff(log.lists.starts)[:, None]]
    rows = np.log(np.where(log.frame["click"], p, 1 - p).clip(1e-300).astype(float))
    prior = a * log_expit(x)[:, None] + b * log_expit(-x)[:, None] + log_weight[:, None]
    likelihood = rows @ np.eye(len(design.pairs))[pair]
    return (logsumexp(prior + likelihood, axis=0) - logsumexp(prior, axis=0)).sum()
