"""The examples of docs/extending.md against their known truth, and `pc.Program`."""

import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.special import expit

import pmclick as pc
from pmclick.browsing.chain import Chain, ChainClicks, Transitions
from pmclick.program.design import encode
from pmclick.storage import StorageError
from pmclick.terms.inputs import identity
from pmclick.terms.rows import Rows

# One worker takes them all, since they share slow fixtures.
pytestmark = pytest.mark.xdist_group("extending")


@pytest.fixture(scope="module")
def docs(tmp_path_factory):
    """The names that the page's examples leave behind."""
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
    names = {"__name__": __name__, "folder": tmp_path_factory.mktemp("extending")}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(names["folder"])
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def cascade(docs):
    """The page's whole-page program, by MCMC, on a log with a random order and ragged pages."""
    market = {"queries": 8, "depth": 4, "min_depth": 2, "spare": 2, "items": 40, "skill": 0}
    log = pc.simulate.ccm(3000, alpha=(0.85, 0.4, 0.4), **market).log
    return log, docs.paged.fit(log, "mcmc", chains=2, warmup=105, draws=153)


def test_a_new_term_recovers_its_effect(docs):
    slope = docs.priced.parameters().loc["price_slope"] / docs.ads.frame["price"].std()
    assert abs(slope["mean"] + 0.03) < 2.5 * slope["sd"] < 0.02


@dataclass(frozen=True, repr=False)
class Buying(Chain):
    pair_latents = ("purchase",)

    def transitions(self, scope, slots):
        return Transitions(0.9, 1 - slots.latents["purchase"])


def test_judgments_count_an_own_pair_latent(quick_compilation):
    fit = pc.ClickModel(Buying()).fit(pc.simulate.dbn(200, queries=3, depth=3, items=20).log)
    both = pc.decide.judgments(fit).merge(fit.relevance(), on=["query", "item"])
    np.testing.assert_allclose(both["mean_x"], both["product"], rtol=1e-4)


@dataclass(frozen=True)
class IsDear(pc.terms.Input):
    def encode(self, rows, state):
        return rows.numbers("price") > 0


def test_an_own_input_may_give_flags():
    rows = Rows.of(pc.ClickLog(pd.DataFrame({"item": "a", "position": 1, "price": [-1, 2, 3]})))
    source = IsDear(("price",))
    [column] = identity(encode([source], rows, {source.name: source.learn(rows)}))
    assert column[0] != column[1] == column[2]


@dataclass(frozen=True, repr=False)
class Slope(pc.terms.Term):
    source: pc.terms.Input
    site: str = "slope"
    entry: object = (..., 0)

    @property
    def inputs(self):
        return (self.source,)

    def logits(self, scope):
        return scope.sample(self.site, dist.Normal()) * scope.value(self.source)[self.entry]


@dataclass(frozen=True, repr=False)
class Scaled(pc.terms.Number):
    factor: float = 1.0


X, Y = pc.terms.Number("x"), pc.terms.Number("y")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (pc.ClickModel(relevance=Slope(X) + Slope(Y)), "site named 'slope'"),
        (pc.ClickModel(relevance=Slope(X, "intercept")), "site named 'intercept'"),
        (pc.ClickModel(relevance=Slope(Scaled("x")) + Slope(Scaled("x", 2), "b")), "repr=False"),
        (pc.ClickModel(relevance=Slope(pc.terms.Number(("x", "y")))), "takes one column"),
        (pc.ClickModel(relevance=Slope(X, entry=...)), "two values to a row"),
        (pc.ClickModel(relevance=Slope(pc.terms.Log("x"), entry=...)), "'x' has 0"),
        (pc.ClickModel(Buying(), examination_by="y"), "no rate that differs by 'y'"),
    ],
)
def test_parts_that_would_mislead_are_refused(model, message):
    rows = {"page": 1, "item": ["a", "b"], "position": [1, 2], "click": [1, 0]}
    with pytest.raises(ValueError, match=message):
        model.fit(pd.DataFrame(rows | {"x": [0, 1], "y": [2, 3]}))


def test_a_part_must_be_frozen():
    @dataclass
    class Loose(pc.terms.Term):
        column: str

    with pytest.raises(TypeError, match=r"Loose with @dataclass\(frozen=True"):
        Loose("price")


def test_a_number_can_follow_from_the_page():
    page = pd.DataFrame({"page": 1, "item": list("abc"), "position": [1, 2, 3], "click": [1, 0, 0]})
    source = pc.terms.Number("@distance")
    assert source.learn(Rows.of(pc.ClickLog(page)))["mean"][0] == pytest.approx(4 / 3)


def test_a_new_browsing_recovers_its_rates(docs):
    means = docs.two_rates.parameters()["mean"]
    np.testing.assert_allclose(means[["after_skip", "after_click"]], [0.85, 0.4], atol=0.04)
    assert docs.two_rates.diagnose().ok


def test_a_program_recovers_examination_and_rivals_pbm(docs):
    assert docs.fit.parameters().eval("lower < mean < upper").all()
    examination = docs.fit.idata["posterior"]["examination"]
    assert list(examination["position_level"]) == [1, 2, 3, 4]
    truth = docs.shuffled.examination["ratio"]
    np.testing.assert_allclose(examination.mean(["chain", "draw"]), truth, atol=0.09)
    fits = {"mine": docs.fit, "PBM": pc.PBM().fit(docs.train)}
    assert pc.compare(fits, docs.test)["difference"].min() > -0.002
    assert docs.fit.diagnose().ok
    frequent = docs.fit.evaluate(docs.test, by="query_frequency")["impressions"]
    assert frequent.equals(fits["PBM"].evaluate(docs.test, by="query_frequency")["impressions"])


def test_predictions_are_the_programs_own_formula(docs):
    draws = docs.fit.idata["posterior"].to_dataset()
    label = draws["pair_level"].item(0)
    query, item = label.split(", ")
    row = pd.DataFrame({"query": [query], "item": [item], "position": [2]}, index=["a"])
    relevance = expit(draws["intercept"] + draws["scale"] * draws["z"].sel(pair_level=label))
    expected = (draws["examined"].sel(position_level=2) * relevance).to_numpy()[0, ::2]
    np.testing.assert_allclose(docs.fit.draws(row)[0], expected, rtol=1e-5)
    assert docs.fit.predict(row).loc["a", "ctr"] == pytest.approx(expected.mean(), rel=1e-5)


def test_new_ids_get_the_priors_answer(docs):
    rows = pd.DataFrame({"query": "new", "item": ["x", "y", "x"], "position": [1, 1, 40]})
    predicted = docs.fit.predict(rows)
    draws = docs.fit.idata["posterior"].to_dataset().isel(chain=0)
    z = np.random.default_rng(0).standard_normal((200, 1))
    relevance = expit(draws["intercept"].to_numpy() + draws["scale"].to_numpy() * z)
    top = relevance * draws["examined"].sel(position_level=1).to_numpy()
    np.testing.assert_allclose(predicted.loc[0, ["ctr", "sd"]], [top.mean(), top.std()], rtol=0.2)
    # The prior of a new position is uniform, whatever the last known one has.
    assert predicted.loc[2, "ctr"] == pytest.approx(relevance.mean() / 2, rel=0.2)
    pd.testing.assert_frame_equal(docs.fit.predict(rows[1:2]), predicted[1:2])


def test_a_saved_program_predicts_the_same(docs, tmp_path):
    pd.testing.assert_frame_equal(docs.loaded.predict(docs.test), docs.fit.predict(docs.test))
    assert docs.loaded.diagnose().checks[-1].status == "pass"
    docs.fit.save(tmp_path / "slim.nc", slim=True)
    slim = pc.load(tmp_path / "slim.nc", model=docs.program)
    np.testing.assert_array_equal(slim.ctr(docs.test), docs.fit.ctr(docs.test))
    assert len(slim.diagnose().skipped) == 4


def test_loading_refuses_another_program(docs):
    def same_sites(data):
        docs.logistic_pbm(type(data)(**vars(data) | {"codes": data.codes | {"position": 0}}))

    for other in (pc.Program(same_sites), pc.Program(by_item), docs.paged, None):
        with pytest.raises(StorageError, match=r"differs|pages=False|own program"):
            pc.load(docs.folder / "mine.nc", model=other)


def test_whole_pages_by_mcmc(cascade):
    log, fit = cascade
    posterior = fit.idata["posterior"]
    assert dict(posterior["after_skip"].sizes) == {"chain": 2, "draw": 153}
    assert float(posterior["after_skip"].mean()) == pytest.approx(0.85, abs=0.05)
    assert float(posterior["after_click"].mean()) == pytest.approx(0.4, abs=0.06)
    for column, conditional in (("true_ctr", False), ("true_conditional_ctr", True)):
        assert np.abs(fit.ctr(log, conditional=conditional) - log.frame[column]).mean() < 0.02
    assert fit.diagnose()["clicks per page"].status == "pass"
    assert np.isfinite(az.loo(fit.idata).elpd)


def test_whole_pages_read_no_click_and_ignore_row_order(cascade):
    log, fit = cascade
    shuffled = log.take(np.random.default_rng(0).permutation(len(log))).without_clicks()
    pd.testing.assert_frame_equal(fit.predict(shuffled).sort_index(), fit.predict(log))


def test_new_items_on_one_list_are_different_things(cascade):
    page = pd.DataFrame({"page": 0, "query": "new", "item": ["x", "y"], "position": [1, 2]})
    assert abs(np.corrcoef(cascade[1].draws(page))[0, 1]) < 0.5


def by_item(data):
    scale = numpyro.sample("scale", dist.HalfNormal(1.0))
    with numpyro.plate("items", data.items):
        logit = numpyro.sample("item", dist.Normal(-1.0, scale))[data.item]
    for name, values in data.numbers.items():
        logit += numpyro.sample(name, dist.Normal()) * values
    if "device" in data.codes:
        prior = dist.Normal(0, 0.5).expand([data.sizes["device"]])
        logit += numpyro.sample("device", prior)[data.codes["device"]]
    with numpyro.plate("rows", len(data.item)):
        numpyro.sample("click", dist.Bernoulli(logits=logit), obs=data.click)


def test_map_with_features_and_aggregated_rows(quick_compilation):
    rng = np.random.default_rng(0)
    item, price, phone = rng.integers(30, size=300), rng.normal(50, 10, 300), rng.random(300) < 0.5
    ctr = expit(rng.normal(-1, 0.6, 30)[item] - 0.05 * (price - 50) + 0.5 * phone)
    frame = pd.DataFrame({"item": item, "position": 1, "impressions": 500, "price": price})
    frame = frame.assign(device=np.where(phone, "phone", "desk"), click=rng.binomial(500, ctr))
    fit = pc.Program(by_item, features=["price", "device"]).fit(frame, "map")
    predicted = fit.predict(frame)
    np.testing.assert_allclose(predicted["ctr"], ctr, atol=0.03)
    assert predicted[["sd", "lower", "upper"]].isna().all(axis=None)
    assert fit.idata["posterior"]["scale"].item() == pytest.approx(0.6, abs=0.25)
    assert fit.diagnose().ok
    with pytest.raises(pc.LogError, match="'price'"):
        fit.predict(frame.drop(columns="price"))


def rate(shape=()):
    return numpyro.sample("rate", dist.Uniform().expand(shape))


def click(clicks):
    numpyro.sample("click", clicks)


def second_outcome(data):
    numpyro.sample("top", dist.Bernoulli(p := rate()), obs=data.position == 0)
    click(dist.Bernoulli(p))


def test_a_fit_is_held_to_the_code_that_it_was_fitted_with(quick_compilation):
    @dataclass  # and so is not hashable
    class Decay:
        power: float

        def __call__(self, data):
            click(dist.Bernoulli(rate() / data.rank**self.power))

    log = pd.DataFrame({"item": "a", "position": [1, 2], "impressions": 100, "click": [40, 15]})
    function, fits = Decay(0.0), []
    for function.power in (1.0, 2.0):
        fits.append(pc.Program(function).fit(log, "map"))
        top, second = fits[-1].ctr(log)
        assert top / second == pytest.approx(2**function.power)
    with pytest.raises(ValueError, match="something else than when it was fitted"):
        fits[0].simulate(log)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda data: rate(), "no sample site named 'click'"),
        (lambda data: click(dist.Bernoulli(0.1)), "nothing to learn"),
        (lambda data: click(dist.Poisson(rate())), "must be a Bernoulli"),
        (lambda data: click(dist.Bernoulli(rate(data.item.shape))), "for each row"),
        (lambda data: click(dist.Bernoulli(rate([data.items])[data.item, None])), "has the shape"),
        (lambda data: click(dist.Bernoulli(rate([data.queries])[data.pair])), "past the end"),
        (lambda data: click(dist.Bernoulli(numpyro.param("p", 0.1))), r"numpyro\.param"),
        (lambda data: click(dist.Bernoulli(numpyro.sample("x", dist.Bernoulli(0.5)))), "discrete"),
        (lambda data: click(ChainClicks(rate() * data.shown, 1.0, 1.0)), "pages=True"),
        (lambda data: click(dist.Bernoulli(rate() / data.rank.mean())), "the other rows"),
        (lambda data: click(dist.Bernoulli(rate() / (2 - (data.click is None)))), "on data.click"),
        (second_outcome, "'top' is observed for each row"),
    ],
)
def test_programs_that_would_mislead_are_refused(split, function, message):
    with pytest.raises(ValueError, match=message):
        pc.Program(function).fit(split("position")[1])


def test_a_program_cannot_read_the_click_that_it_predicts(split):
    def peeks(data):
        click(dist.Bernoulli(jax.nn.sigmoid(rate() + data.click)))

    with pytest.raises(TypeError, match="is None in prediction"):
        pc.Program(peeks).fit(split("position")[1])
    with pytest.raises(pc.LogError, match="follows from the click"):
        pc.Program(by_item, features="click").fit(split("position")[1])
