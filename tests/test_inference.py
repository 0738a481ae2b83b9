"""Inference against known truth, and the methods against each other."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import Predictive
from scipy import stats
from scipy.special import expit

import pmclick as pc
from pmclick.inference import nuts, steps
from pmclick.logs.merge import concatenate
from pmclick.posterior import build
from pmclick.posterior.training import summarise
from pmclick.program import pages, thinning
from pmclick.program.blocks import deal
from pmclick.program.cells import CellDensity
from pmclick.program.design import Design
from pmclick.program.quadrature import Counts
from pmclick.program.story import Context
from pmclick.program.tallies import tallied


def covered(fit, test):
    truth, predicted = test.frame["true_ctr"], fit.predict(test)
    once = ~test.frame.duplicated(["query", "item"])
    return truth.between(predicted["lower"], predicted["upper"])[once].mean()


def width(table):
    return (table["upper"] - table["lower"]).to_numpy()


@pytest.mark.parametrize(
    ("model", "log"), [("pbm", "position"), ("dbn", "dbn"), ("frm", "frm"), ("cmma", "ads")]
)
def test_intervals_hold_the_truth(fitted, split, simulated, model, log):
    fit = fitted(model, log)
    assert fit.posterior.outcome.converged
    assert 0.82 < covered(fit, split(log)[1]) < 0.96
    both = fit.examination().merge(simulated(log).examination)
    assert (abs(both["mean"] - both["ratio"]) <= 4 * both["sd"] + 1e-6).all()


def test_browsing_parameters_are_recovered(fitted, simulated):
    found = pd.concat([fitted(name, name).parameters() for name in ("dbn", "frm")])
    frm = simulated("frm").parameters
    truth = {
        "perseverance": 0.85,
        "t": frm["t"],
        "w[0]": frm["w"][1],
        "lambda[0]": frm["lambda"][0],
    }
    for site, value in truth.items():
        assert abs(found.loc[site, "mean"] - value) < 4 * found.loc[site, "sd"], site


def test_the_methods_agree(fitted, split):
    test = split("position")[1]
    svi, mcmc, peak = (fitted("pbm", "position", method) for method in ("svi", "mcmc", "map"))
    assert mcmc.posterior.sample_stats["diverging"].mean() <= 0.005
    for fit in svi, peak:
        np.testing.assert_allclose(fit.ctr(test), mcmc.ctr(test), atol=0.015)
    assert np.median(width(svi.predict(test)) / width(mcmc.predict(test))) == pytest.approx(
        1, abs=0.1
    )
    np.testing.assert_allclose(width(svi.examination()), width(mcmc.examination()), rtol=0.25)
    assert peak.examination()["lower"].isna().all()


def test_nuts_samples_latent_pairs_as_svi_approximates_them(quick_compilation):
    log = pc.simulate.dbn(1500, queries=4, depth=3, spare=1, items=30).log
    svi, mcmc = pc.DBN().fit(log), pc.DBN().fit(log, "mcmc", chains=2, warmup=100, draws=200)
    ours, exact = svi.predict(log), mcmc.predict(log)
    assert (abs(ours["ctr"] - exact["ctr"]) / exact["sd"]).mean() < 0.3
    assert np.median(width(ours) / width(exact)) == pytest.approx(1, abs=0.2)


def test_a_conjugate_case_has_the_exact_interval_from_1_impression_to_10_million():
    shown = np.array([1, 1, 30, 10**4, 10**7])
    clicks = np.array([0, 1, 4, 250, 123_456])
    frame = pd.DataFrame({"item": range(5), "position": 1, "impressions": shown, "click": clicks})
    fixed = {"intercept": dist.Delta(np.log(2 / 8)), "concentration": dist.Delta(10.0)}
    found = pc.ItemCTR(priors=fixed).fit(frame).predict(frame)
    exact = stats.beta(2 + clicks, 8 + shown - clicks)
    np.testing.assert_allclose(found["ctr"], exact.mean(), rtol=2e-3)
    for end, share in ("lower", 0.05), ("upper", 0.95):
        assert (abs(found[end] - exact.ppf(share)) < 0.12 * exact.std()).all()


def test_aggregating_reordering_and_the_seed_change_nothing(fitted, split):
    train, test = split("position")
    expected, frame = fitted("pbm", "position").predict(test), train.to_frame()
    assert pc.PBM().fit(train).predict(test).equals(expected)
    summed = frame.groupby(["query", "item", "position"], observed=True)["click"]
    for same in summed.agg(click="sum", impressions="size").reset_index(), frame[::-1]:
        pd.testing.assert_frame_equal(pc.PBM().fit(same).predict(test), expected, atol=1e-3)


def test_the_order_of_the_rows_does_not_change_the_draws_of_effects(fitted, split):
    train, test = split("ads")
    expected = fitted("cmma", "ads").predict(test)
    gaps = pc.CMMA().fit(train.to_frame()[::-1]).ctr(test) - expected["ctr"]
    assert (abs(gaps) / expected["sd"]).mean() < 0.02


@pytest.mark.parametrize("blocks", [1, 3, 7])
def test_blocks_are_even_and_keep_queries_together(blocks):
    rng = np.random.default_rng(blocks)
    sizes, query = rng.geometric(0.3, 500), rng.integers(40, size=500)
    hands = [hand[hand >= 0] for hand in deal(sizes, query, blocks)[:blocks]]
    dealt = np.concatenate(hands)
    assert sorted(dealt) == list(range(500))
    assert np.ptp([len(hand) for hand in hands]) <= 1
    assert np.ptp([sizes[hand].sum() for hand in hands]) <= sizes.max()
    assert pd.Series(query[dealt]).groupby(sizes[dealt]).is_monotonic_increasing.all()


@pytest.mark.parametrize(("model", "kind"), [("pbm", CellDensity), ("dbn", pages.PageDensity)])
def test_short_logs_have_one_shape(split, model, kind):
    def shapes(log, **options):
        spec = pc.MODELS[model]().bind(log)
        density = kind(Design.of(spec, summarise(spec, log).counts), **options)
        return density.layout, jax.tree.map(np.shape, density._host)

    long = split("dbn")[0]
    short = long.split(0.98)[0]
    assert shapes(short) == shapes(long)
    assert shapes(short, snug=True) != shapes(long, snug=True)


def test_weights_undo_the_thinning_of_skips(fitted, split):
    train, test = split("position")
    frame = train.to_frame().drop(columns="depth")
    kept = frame[(frame["click"] > 0) | (np.random.default_rng(0).random(len(frame)) < 0.5)]
    log = pc.ClickLog(kept.assign(weight=2 - kept["click"]))
    assert not {"page", "depth"} & set(pc.Unified().bind(log).named + tuple(log.frame))
    with pytest.raises(pc.LogError, match="Export whole pages"):
        pc.DBN().fit(log)
    assert "page" in pc.ClickLog(log.source, complete=True).frame
    weighted = pc.PBM().fit(log)
    assert weighted.ctr(test).mean() == pytest.approx(
        fitted("pbm", "position").ctr(test).mean(), 0.03
    )


def test_the_weights_say_how_far_skips_were_thinned():
    patterns = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    frame = pd.DataFrame({"page": np.repeat(range(4), 2), "click": patterns.ravel()})
    frame = frame.assign(item=[0, 1] * 4, position=[1, 2] * 4, weight=[9, 9] + [1] * 6)
    spec = pc.PBM().bind(log := pc.ClickLog(frame))
    assert spec.thinning == pytest.approx((2 * 81 + 2) / (2 * 9 + 2))
    assert summarise(spec, log).counts.frame["click"].sum() == 4
    assert pc.ClickModel(relevance=pc.terms.Query()).bind(log).thinning == 16


def test_a_thinned_log_has_the_likelihood_of_what_was_kept():
    k, mass = 9, np.array([0.7, 0.1, 0.15, 0.05])
    kept = mass * [1 / k, 1, 1, 1]
    weighted = np.array([k, 1, 1, 1]) @ np.log(mass)
    found = weighted + thinning.page_correction(np.log(mass[0]), 3, k, k)
    assert found == pytest.approx(np.log(kept / kept.sum()).sum() + np.log(k), rel=1e-5)

    context, u = Context(0.05, 0.6, 0.3), np.array([0.01, 0.4, 0.9])
    p = context.probability(u)
    counts, sampled = thinning.as_sampled(Counts(0, 1, k), context, k)
    assert counts.skips == 1
    np.testing.assert_allclose(sampled.probability(u), p / (p + (1 - p) / k), rtol=1e-5)


@pytest.mark.parametrize("model", ["pbm", "dbn"])
def test_sampling_the_unclicked_pages_does_not_inflate_rare_pairs(model, quick_compilation):
    market = {"queries": 20_000, "depth": 3, "spare": 1, "items": 80_000, "intercept": -3.5}
    frame = pc.simulate.dbn(20_000, **market).log.to_frame()
    clicked = frame.groupby("page", observed=True)["click"].transform("max") > 0
    kept = frame.assign(weight=10 - 9 * clicked)[clicked | (frame["page"].astype(int) % 10 == 0)]
    fit = pc.MODELS[model]().fit(kept)
    # Weighted counts give twice the truth. The rest is from which pairs reach the log at all.
    most = {"pbm": 1.12, "dbn": 1.25}[model]
    assert 0.95 < fit.ctr(frame).mean() / frame["true_ctr"].mean() < most
    assert not {"@list", "@clicked_above"} & set(pc.Unified().bind(pc.ClickLog(kept)).named)


def test_pairs_that_were_sampled_once_give_the_true_mean():
    k, a, b = 20, 0.8, 30.0
    clicked = k * a / (k * a + b)
    counts = Counts(np.arange(2), np.array([[1.0, 0]]), np.array([[0.0, k]]))
    shapes = np.full(2, a, np.float32), np.full(2, b, np.float32)
    found = jax.jit(thinning.integrate_sampled, static_argnums=4)(
        *shapes, counts, Context(None, np.float32(1), None), k
    )
    np.testing.assert_allclose(np.exp(found.log_likelihood), [clicked, 1 - clicked], rtol=0.1)


@pytest.mark.parametrize("sampled", ["skips of a few queries", "steeper pages", "by conversion"])
def test_weights_that_bear_on_an_outcome_keep_their_proportions(sampled):
    rng, page = np.random.default_rng(0), np.arange(60_000) // 2
    frame = pd.DataFrame({"query": page // 3, "item": [0, 1] * 30_000, "position": [1, 2] * 30_000})
    tilt = 0.1 * (page % 2) * (3 - 2 * frame["position"]) * (sampled == "steeper pages")
    frame["click"] = rng.random(len(frame)) < 0.2 + tilt
    frame["conversion"] = frame["click"] & (rng.random(len(frame)) < 0.1)
    is_thinned = {
        "skips of a few queries": (frame["query"] < 500) & ~frame["click"],
        "steeper pages": page % 2 == 1,
        "by conversion": ~frame["conversion"] & (frame["click"] | (rng.random(len(frame)) < 0.9)),
    }[sampled]
    kept = frame.assign(weight=1 + 2 * is_thinned)[~is_thinned | (rng.random(len(frame)) < 1 / 3)]
    log = pc.ClickLog(kept)
    counts = summarise(pc.PBM().bind(log), log).counts.frame
    for name in "click", "conversion":
        scale = counts.groupby("position")[name].sum() / counts["impressions"].sum()
        weighted = (kept[name] * kept["weight"]).groupby(kept["position"]).sum()
        np.testing.assert_allclose(scale, weighted / kept["weight"].sum())


def test_weights_that_ignore_the_clicks_leave_rare_pairs_their_evidence():
    frame = pc.simulate.position(4000, queries=4000, depth=3).log.to_frame()
    frame["bucket"] = frame["page"].astype(int) % 5 == 0
    log = pc.ClickLog(frame.assign(weight=np.where(frame["bucket"], 20, 1)))
    counts = summarise(pc.PBM().bind(log), log).counts.frame
    shown = counts.groupby(["query", "item"])["impressions"].sum()
    rows = frame.groupby(["query", "item"]).size().reindex(shown.index)
    np.testing.assert_allclose(shown[rows <= 2], rows[rows <= 2], rtol=0.01)
    assert shown.max() < 0.6 * rows.max()
    assert not pc.PBM(features=["bucket"]).bind(log).weighs(log)
    by_position = pc.ClickLog(frame.assign(weight=frame["position"]))
    assert not pc.PBM().bind(by_position).weighs(by_position)


def test_a_query_that_was_sampled_takes_no_evidence_from_the_others(split):
    frame = split("position")[0].to_frame()
    log = pc.ClickLog(frame.assign(weight=np.where(frame["query"] == 0, 1000, 1)))
    by_pair, overall = (summarise(m.bind(log), log).counts.frame for m in (pc.PBM(), pc.RankCTR()))
    assert by_pair["impressions"].sum() == len(frame)
    rate = overall["click"].sum() / overall["impressions"].sum()
    assert rate == pytest.approx(np.average(frame["click"], weights=log.frame["weight"]))


def test_average_positions_keep_their_fractions(quick_compilation, tmp_path):
    rng, item = np.random.default_rng(0), np.arange(2000) % 200
    position = rng.uniform(1, 5, 200)[item] * rng.lognormal(0, 0.15, 2000)
    part, above = np.modf(position.clip(1).round(1))
    ctr = rng.uniform(0.1, 0.4, 200)[item] * ((1 - part) / above + part / (above + 1))
    frame = pd.DataFrame({"item": item, "position": above + part, "impressions": 1000})
    frame.assign(click=rng.binomial(1000, ctr)).to_parquet(path := tmp_path / "report.parquet")
    fit = pc.PBM().fit(path)
    np.testing.assert_allclose(fit.examination()["mean"][:3], [1, 1 / 2, 1 / 3], rtol=0.1)
    assert fit.diagnose()["CTR by position"].status == "pass"
    lazily = pc.PBM().fit(pc.read_log(path, lazy=True))
    np.testing.assert_allclose(lazily.ctr(frame), fit.ctr(frame), rtol=0.01)


def test_what_is_unseen_gets_a_wider_interval(fitted, split):
    fit, frame = fitted("pbm", "position"), split("position")[0].to_frame()
    top = frame[frame["position"] == 1].value_counts(["query", "item"]).index[0]
    rows = pd.DataFrame({"query": [top[0], "new", top[0]], "item": [top[1], "new", top[1]]})
    seen, new, deep = fit.predict(rows.assign(position=[1, 1, 30])).itertuples()
    assert new.sd > 3 * seen.sd
    assert deep.ctr < seen.ctr / 2
    assert fit.ctr(rows.assign(position=1, logged_position=np.nan))[1] == pytest.approx(new.ctr)
    assert deep.sd / deep.ctr > 3 * seen.sd / seen.ctr


def test_ids_match_across_types_and_strange_ones_are_reported(fitted, split):
    fit, frame = fitted("pbm", "position"), split("position")[1].to_frame()
    item = frame["item"].astype(int)
    for same in item.astype(str), item.astype(float):
        assert fit.predict(frame.assign(item=same)).equals(fit.predict(frame))
    with pytest.warns(UserWarning, match="Almost no item"):
        fit.predict(frame.assign(item="0" + item.astype(str)))


@pytest.mark.parametrize(("model", "log"), [("pbm", "position"), ("dbn", "dbn")])
def test_an_update_agrees_with_a_refit(fitted, split, simulated, model, log):
    whole = simulated(log).log
    new = split(log)[1].to_frame().astype({"item": str})
    updated, refit = fitted(model, log).update(new), pc.MODELS[model]().fit(whole)
    ours, expected = updated.predict(whole), refit.predict(whole)
    assert (abs(ours["ctr"] - expected["ctr"]) / expected["sd"]).mean() < 0.1
    assert updated.relevance()["impressions"].sum() == len(whole)


@pytest.mark.parametrize(("model", "log"), [("dbn", "dbn"), ("cmma", "ads")])
def test_a_short_update_follows_its_pairs_and_keeps_their_intervals(fitted, split, model, log):
    (old, new), fit = split(log), fitted(model, log)
    new = new.split(0.6)[0]
    updated = fit.update(new)
    assert "small step" in updated.posterior.outcome.reason
    both = concatenate(old, new)
    ours, expected = updated.predict(new), pc.MODELS[model]().fit(both).predict(new)
    gap, before = (
        abs(ctr - expected["ctr"]) / expected["sd"] for ctr in (ours["ctr"], fit.ctr(new))
    )
    assert gap.mean() < 0.6 * before.mean()
    # Two refits alone can differ by nearly this much, so each side averages two seeds.
    ours += pc.MODELS[model]().fit(old, seed=1).update(new, seed=1).predict(new)
    expected += pc.MODELS[model]().fit(both, seed=1).predict(new)
    assert (ours["sd"] / expected["sd"]).quantile([0.05, 0.95]).between(0.85, 1.15).all()


def test_vectors_start_afresh_once_the_log_has_grown(fitted, split):
    fit, (old, new) = fitted("cmma", "ads"), split("ads")
    expected = pc.CMMA().fit(concatenate(old, old)).predict(new)
    assert (abs(fit.update(old).ctr(new) - expected["ctr"]) / expected["sd"]).mean() < 0.02


def test_the_covariance_is_measured_again_after_a_change_or_much_growth(fitted, split):
    fit, new = fitted("dbn", "dbn"), split("dbn")[1].split(0.3)[0]
    changed = pc.ClickLog(new.to_frame().assign(click=1), complete=True)
    assert "levelled off" in fit.update(changed).posterior.outcome.reason
    once = fit.update(new)
    assert "small step" in once.posterior.outcome.reason
    assert "levelled off" in once.update(new).posterior.outcome.reason


def test_nuts_in_float32_is_exact_enough_with_many_clicks(quick_compilation):
    rng = np.random.default_rng(0)
    clicks = rng.binomial(100, rng.beta(7, 13, 3900))
    frame = pd.DataFrame({"item": range(3900), "position": 1, "click": clicks, "impressions": 100})
    fit = pc.ItemCTR().fit(frame, "mcmc", chains=2, warmup=200, draws=100)
    stats, concentration = fit.posterior.sample_stats, fit.parameters().loc["concentration"]
    assert stats["lp"].dtype == np.float32
    assert not stats["diverging"].any()
    assert stats["n_steps"].mean() < 8
    assert abs(concentration["mean"] - 20) < 3 * concentration["sd"] < 2.2


def test_a_small_update_keeps_the_covariance_unless_it_brings_a_new_position(fitted, split):
    fit, new = fitted("pbm", "position"), split("position")[1].to_frame()[:400]
    updated = fit.update(new)
    assert "small step" in updated.posterior.outcome.reason
    np.testing.assert_allclose(width(updated.examination()), width(fit.examination()), rtol=0.15)
    deeper = fit.update(new.assign(position=new["position"] + 1, depth=5))
    assert "peak" in deeper.posterior.outcome.reason
    assert list(deeper.examination()["position"]) == [1, 2, 3, 4, 5]


def test_old_data_fade_by_their_half_life():
    def day(date, clicks):
        row = {"item": ["a", "b"], "position": 1, "impressions": 10_000, "click": [clicks, 500]}
        return pd.DataFrame(row).assign(time=pd.Timestamp(date))

    fit, new = pc.ItemCTR().fit(day("2026-03-01", 1000)), day("2026-03-15", 3000)
    assert fit.update(new).ctr(new)[0] == pytest.approx(0.2, abs=0.002)
    assert fit.update(new, half_life="7D").ctr(new)[0] == pytest.approx(0.26, abs=0.002)
    untimed = new.drop(columns="time")
    assert fit.update(untimed, half_life=0.5).ctr(new)[0] == pytest.approx(0.26, abs=0.002)
    with pytest.raises(pc.LogError, match="7D"):
        fit.update(new, half_life=7)
    with pytest.raises(pc.LogError, match="dates and the other's plain numbers"):
        fit.update(new.assign(time=5), half_life=7)
    with pytest.raises(pc.LogError, match="would mix"):
        fit.update(new.assign(block=["ad", "organic"]))
    gap = pc.ItemCTR().fit(day("2026-03-01", 1000).assign(time=[pd.Timestamp("2026-03-01"), None]))
    assert gap.update(new, half_life="7D").ctr(new)[0] == pytest.approx(0.26, abs=0.002)


def test_the_correlation_of_ads_and_organic_results_is_recovered(fitted):
    table = fitted("adorg", "organic").correlation()
    assert table["mean"][0] == pytest.approx(-0.8, abs=0.15)
    assert table["query"][1:].notna().all()


def test_other_effects_of_a_query_leave_the_correlation_alone(fitted, split, quickly, tmp_path):
    with quickly():
        model = pc.ClickModel(relevance=pc.terms.AdOrganic() + pc.terms.QueryList())
        fit = model.fit(split("organic")[0])
    fit.save(tmp_path / "slim.nc", slim=True)
    plain = fitted("adorg", "organic")
    for each in fit, pc.load(tmp_path / "slim.nc"):
        pd.testing.assert_frame_equal(each.correlation(), plain.correlation(), atol=0.01)
    assert "clicks" not in each.posterior.correlation.pairs
    assert plain.posterior.correlation is None


def test_the_scale_of_a_weak_effect_survives_a_strong_one_that_overlaps_it():
    rng = np.random.default_rng(0)
    query, item = np.repeat(np.arange(3000), 2), rng.integers(1500, size=6000)
    logit = rng.normal(-1, 1.2, 3000)[query] + rng.normal(0, 0.4, 1500)[item]
    frame = pd.DataFrame({"query": query, "item": item, "position": 1, "impressions": 10})
    model = pc.ClickModel(
        pc.browsing.Everything(),
        pc.terms.Query() + pc.terms.Item(),
        priors={"concentration": dist.Delta(1000.0)},
    )
    found = model.fit(frame.assign(click=rng.binomial(10, expit(logit)))).parameters()["mean"]
    assert found[["query_scale", "item_scale"]].tolist() == pytest.approx([1.2, 0.4], abs=0.06)


def test_the_program_works_with_numpyro(split, quick_compilation):
    log = split("position")[1].without_clicks()
    prior = Predictive(pc.PBM().program, num_samples=20, parallel=True)
    draws = jax.jit(lambda key: prior(key, log))(jax.random.key(0))
    assert draws["click"].shape == (20, len(log))
    assert float(draws["click"].mean()) == pytest.approx(float(draws["ctr"].mean()), abs=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: pc.PBM().fit(log, "em"), "method is"),
        (lambda log: pc.PBM().fit(log, chains=2), "method='mcmc'"),
        (lambda log: pc.PBM(priors={"kappa": dist.Normal()}).fit(log), "concentration"),
        (lambda log: pc.PBM(priors={"concentration": dist.Normal()}).fit(log), "stay within"),
        (lambda log: pc.PBM(features="price").fit(log), "no column 'price'"),
        (lambda log: pc.PBM(features="click").fit(log), "follows from the click"),
        (lambda log: pc.DBN().fit(log.drop(columns="page")), "PBM"),
        (lambda log: pc.AdOrg().fit(log), "block"),
        (lambda log: pc.CMMA(relevance="nir+fm"), "relevance is"),
    ],
)
def test_mistakes_are_explained(split, call, message):
    with pytest.raises(ValueError, match=message):
        call(split("position")[1].to_frame())


def test_fitting_leaves_jax_as_it_was(fitted):
    fitted("pbm", "position", "mcmc")
    assert not jax.config.jax_enable_x64
    assert jax.config.jax_compilation_cache_dir is None


def test_cheaper_forms_for_short_and_unclicked_pages_change_nothing(fitted, monkeypatch, quickly):
    posterior = fitted("frm", "frm").posterior
    design = Design.of(posterior.spec, posterior.counts)
    whole = pages.PageDensity(design)
    monkeypatch.setattr(pages, "_MANY_LISTS", 1)
    split = pages.PageDensity(design)
    assert len(split._data.groups) == 3
    rng = np.random.default_rng(0)
    point, noise = rng.normal(0, 0.3, whole.layout.size + whole.free), rng.normal(size=whole.noise)
    with quickly():
        cheaply = split(point, noise)
    for ours, expected in zip(cheaply, whole(point, noise), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=0.01)


@pytest.mark.parametrize("model", ["dbn", "ccm"])
def test_tallying_a_chain_changes_nothing(model, monkeypatch, quick_compilation):
    frame = pc.simulate.dbn(800, queries=20, depth=5, min_depth=1, items=60).log.to_frame()
    log = pc.ClickLog(frame.assign(weight=1 + frame["page"].astype(int) % 3))
    spec = pc.MODELS[model](start=True).bind(log)
    design = Design.of(spec, summarise(spec, log).counts)
    merged = pages.PageDensity(design, snug=True)
    monkeypatch.setattr(pages, "tallied", lambda design, merge: tallied(design, merge=False))
    apart = pages.PageDensity(design, snug=True)
    assert merged._host.groups[0].data.shown.size < apart._host.groups[0].data.shown.size
    rng = np.random.default_rng(0)
    point, noise = rng.normal(0, 0.3, apart.layout.size + apart.free), rng.normal(size=apart.noise)
    for ours, expected in zip(merged(point, noise), apart(point, noise), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=0.01)


def test_an_unclicked_pair_keeps_the_prior_of_its_satisfaction(fitted):
    fit = fitted("dbn", "dbn")
    table, sites = fit.relevance(), fit.parameters()["mean"]
    unclicked = table[table["clicks"] == 0]
    assert len(unclicked) > 100
    np.testing.assert_allclose(
        unclicked["satisfaction"], expit(sites["satisfaction_intercept"]), atol=0.01
    )
    assert (
        table.nlargest(20, "clicks")["satisfaction_sd"].max() < unclicked["satisfaction_sd"].min()
    )


def test_a_page_with_several_weights_is_not_tallied(split):
    frame = split("dbn")[1].to_frame()
    log = pc.ClickLog(frame.assign(weight=1 + frame.index % 3))
    spec = pc.DBN().bind(log)
    assert not tallied(Design.of(spec, summarise(spec, log).counts), merge=True).merged


def test_the_scales_of_crossed_effects_are_found_when_every_pair_is_well_measured():
    rng = np.random.default_rng(1)
    query, item = np.arange(9000) // 3, rng.permutation(9000) // 2
    mean = expit(rng.normal(0, 0.5, 3000)[query] + rng.normal(0, 0.5, 4500)[item] - 2)
    clicks = rng.binomial(300, rng.beta(100 * mean, 100 * (1 - mean)))
    frame = pd.DataFrame({"query": query, "item": item, "click": clicks})
    model = pc.ClickModel(pc.browsing.Everything(), pc.terms.Query() + pc.terms.Item())
    truth = pd.Series({"concentration": 100, "query_scale": 0.5, "item_scale": 0.5})
    found = model.fit(frame.assign(position=1, impressions=300)).parameters().loc[truth.index]
    assert ((found["mean"] - truth).abs() < 3 * found["sd"]).all()


def test_compiled_steps_reach_the_same_fit_as_numpy(fitted, split, monkeypatch):
    (train, test), expected = split("ads"), fitted("cmma", "ads")
    monkeypatch.setattr(steps, "_MOST_UNCOMPILED", 0)
    found, expected = pc.CMMA().fit(train).ctr(test), expected.predict(test)
    assert 0 < (abs(found - expected["ctr"]) / expected["sd"]).mean() < 0.1


def is_wide(**columns):
    frame = pd.DataFrame(columns)
    log = pc.ClickLog(frame.assign(item=frame.index, position=1))
    spec = pc.ItemCTR().bind(log)
    return CellDensity(Design.of(spec, summarise(spec, log).counts)).wide


def test_a_log_of_many_equal_pairs_is_integrated_in_float64():
    assert is_wide(click=np.arange(20_000) % 2)
    assert not is_wide(click=np.arange(2000) % 2)


def test_a_common_query_is_spread_over_blocks_so_that_float32_serves():
    shown, clicks = np.tril_indices(130, -1)
    shown[:60] = 15_000 + np.arange(60)
    assert not is_wide(query=np.arange(len(shown)) // 60, impressions=shown, click=clicks)


def test_pairs_that_were_shown_once_say_nothing_of_the_concentration(quick_compilation):
    frame = pc.simulate.dbn(600, depth=3).log.to_frame()
    fit = pc.DBN(logged_rank=False).fit(frame.assign(item=range(len(frame))))
    for site, prior in ("concentration", (2.5, 1.5)), ("satisfaction_concentration", (1.5, 1.0)):
        draws = np.log(fit.posterior.draws[site])
        np.testing.assert_allclose([draws.mean(), draws.std()], prior, atol=0.05)


def test_the_centre_of_sampled_effects_is_a_typical_draw(fitted):
    posterior = fitted("pbm", "position").posterior
    density = CellDensity(Design.of(posterior.spec, posterior.counts))
    points = np.zeros((1, 5, density.shared))
    points[..., density.layout.places["concentration"].span] = np.c_[[0, 6, 3, 1, 5]]
    centre = build._typical_point(density, nuts.Chains(points, {}, None))
    np.testing.assert_array_equal(centre, points[0, 2])
