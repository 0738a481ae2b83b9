from decimal import Decimal
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import spearmanr

import pmclick as pc
from pmclick import decide
from pmclick.decide import draws, search

pytestmark = pytest.mark.filterwarnings("ignore:Almost no")


@pytest.fixture(scope="module")
def pbm(fitted):
    return fitted("pbm", "position")


@pytest.fixture(scope="module")
def shop(split, quickly):
    """A fit with a feature of the item and a curve for each device, and its log."""
    log = split("ads")[0]
    with quickly():
        return pc.PBM(features="price", examination_by="device").fit(log), log.to_frame()


@pytest.fixture(scope="module")
def converting(split):
    """Even items convert at 40% and odd ones at 5%."""
    frame = split("position")[0].to_frame()
    rate = np.where(frame["item"].astype(int) % 2, 0.05, 0.4)
    frame["conversion"] = frame["click"] * (np.random.default_rng(0).random(len(frame)) < rate)
    return pc.PBM().fit(frame)


def items_of(fit, query=0):
    return fit.relevance().query("query == @query")["item"].tolist()


def pages_of(orders, query=0):
    rows = [
        (n, query, item, k) for n, order in enumerate(orders) for k, item in enumerate(order, 1)
    ]
    return pd.DataFrame(rows, columns=["page", "query", "item", "position"])


def true_pairs(log, *columns):
    frame = log.to_frame().astype({"query": int, "item": int})
    return frame.groupby(["query", "item"], as_index=False)[list(columns)].first()


def test_prob_better_counts_joint_draws(pbm):
    a, b = items_of(pbm)[1:3]
    first, second = pbm.draws(pages_of([[a], [b]]))
    assert decide.prob_better(pbm, 0, a, b) == pytest.approx((first > second).mean(), abs=0.003)
    assert decide.prob_better(pbm, 0, a, b) + decide.prob_better(pbm, 0, b, a) == pytest.approx(1)
    assert decide.prob_better(pbm, 0, a, a) == 0.5
    assert 0.99 < decide.prob_better(pbm, 0, b, a, value={a: 1, b: 100}) < 1
    assert decide.prob_better(pbm, 0, "new", "newer") == pytest.approx(0.5, abs=0.1)


def test_rank_orders_each_query_and_keeps_the_index(pbm):
    known = pbm.relevance().query("query < 3").sample(frac=1, random_state=0)
    for by in ("mean", "lower"):
        ranked = decide.rank(pbm, known[["query", "item"]], by)
        np.testing.assert_allclose(ranked["score"], known.loc[ranked.index, by], rtol=1e-4)
        expected = known.groupby("query")[by].rank(ascending=False)
        assert (ranked["position"] == expected[ranked.index]).all()


def test_thompson_puts_an_item_first_as_often_as_it_is_the_best(pbm):
    items = items_of(pbm, 40)
    candidates = pages_of([items] * 2000, 40)
    ranked = decide.rank(pbm, candidates, "thompson", seed=0)
    first = ranked.query("position == 1")["item"].value_counts(normalize=True)
    best = pbm.draws(pages_of([[item] for item in items], 40)).argmax(axis=0)
    expected = np.bincount(best, minlength=len(items)) / len(best)
    np.testing.assert_allclose(first.reindex(items, fill_value=0), expected, atol=0.04)
    assert ranked.equals(decide.rank(pbm, candidates, "thompson", seed=0))


def test_every_form_of_a_bid_agrees(pbm):
    items = items_of(pbm)
    table = pd.DataFrame({"query": 0, "item": items, "bid": 3.0 ** np.arange(len(items))})
    by_item = table.set_index("item")["bid"][::-1]
    plain = decide.rank(pbm, table).sort_index()["mean"]
    by_row = table["bid"], table["bid"][::-1], list(table["bid"]), list(map(Decimal, table["bid"]))
    for bid in ("bid", *by_row, by_item, by_item.rename(str).to_dict()):
        ranked = decide.rank(pbm, table, bid=bid)
        np.testing.assert_allclose(ranked["mean"].sort_index(), plain * table["bid"], rtol=1e-5)


def test_row_numbers_are_not_taken_for_item_ids(pbm):
    table = pd.DataFrame({"query": [0, 0, 1, 1], "item": [3, 2, 1, 0], "bid": [1, 2, 3, 4]})
    for rows in table[::-1], table[:2], table[2:]:
        with pytest.raises(ValueError, match="row numbers or item ids"):
            decide.rank(pbm, rows, bid=table["bid"])
    bids = dict(enumerate([1, 2, 3, 4]))
    as_series, as_dict = (decide.rank(pbm, [3, 2], query=0, bid=b) for b in (pd.Series(bids), bids))
    pd.testing.assert_frame_equal(as_series, as_dict)
    with pytest.raises(ValueError, match=r"item .*7.* is missing"):
        decide.rank(pbm, [3, 2, 1, 7], query=0, bid=pd.Series(bids).rename_axis("ad_id"))


def test_rank_keeps_the_columns_that_have_its_names(pbm):
    table = pd.DataFrame({"item": items_of(pbm)[:2], "score": [1.0, 50.0], "sd": ["a", "b"]})
    ranked = decide.rank(pbm, table, query=0, bid="score").sort_index()
    assert ranked["score"].equals(table["score"])
    assert ranked["input_sd"].equals(table["sd"])
    assert ranked["rank_score"].equals(ranked["mean"])


def test_an_unseen_pair_averages_over_the_logged_ranks(pbm, split):
    frame = split("position")[0].to_frame()
    ranks = np.log(frame["position"]).groupby([frame["query"], frame["item"]]).mean()
    new = pd.DataFrame({"query": 0, "item": "new", "position": 1, "logged_position": np.exp(ranks)})
    expected = pbm.ctr(new.reset_index(drop=True)).mean()
    assert expected < 0.8 * pbm.ctr(pages_of([["new"]]))[0]
    ranked = decide.rank(pbm, [f"new {n}" for n in range(10)], query=0)
    assert ranked["mean"].mean() == pytest.approx(expected, rel=0.04)
    assert decide.best_slate(pbm, 0, ["new"]).mean == pytest.approx(expected, rel=0.08)
    stated = decide.rank(pbm, pd.DataFrame({"item": ["new"], "logged_position": 1}), query=0)
    assert stated["mean"].item() == pytest.approx(pbm.ctr(pages_of([["new"]]))[0])


def test_a_lists_own_effect_is_not_credited_to_an_item(split, quick_compilation):
    # With so wide a prior, a new list's effect would drown the gap between any two items.
    fit = pc.ClickModel(relevance=pc.terms.QueryList(1.5)).fit(split("position")[0])
    items = items_of(fit)
    alone = fit.draws(pages_of([[item] for item in items]), "relevance")
    ranked = decide.rank(fit, items, query=0).sort_index()
    assert (ranked["sd"] < 0.5 * alone.std(axis=1)).all()
    assert decide.prob_better(fit, 0, items[0], items[-1]) > 0.95


def test_features_come_from_training_only_when_the_item_settles_them(shop):
    fit, frame = shop
    table = frame.query("query == 0").drop_duplicates("item")[["item", "price"]]
    given, looked_up = (decide.rank(fit, c, query=0) for c in (table, table["item"].tolist()))
    np.testing.assert_allclose(given["mean"], looked_up["mean"], rtol=1e-6)
    with pytest.raises(pc.LogError, match=r"'price'.*'new'"):
        decide.rank(fit, ["new"], query=0)
    cheap, dear = ({"item": "new", "price": price} for price in (10, 120))
    first, second = fit.draws(
        pd.DataFrame([cheap, dear]).assign(query=0, position=1, device="mobile")
    )
    assert decide.prob_better(fit, 0, cheap, dear) == pytest.approx(
        (first > second).mean(), abs=0.01
    )
    with pytest.raises(pc.LogError, match=r"context=\{'device'"):
        decide.best_slate(fit, 0, table, 2)
    slates = [
        decide.best_slate(fit, 0, table, 2, context={"device": d}) for d in ("mobile", "desktop")
    ]
    assert slates[0].mean < slates[1].mean


@pytest.mark.parametrize(("model", "log"), [("cmma", "ads"), ("frm", "frm"), ("dbn", "dbn")])
def test_best_slate_matches_brute_force(fitted, monkeypatch, model, log):
    fit = fitted(model, log)
    items = items_of(fit)[:5]
    value = dict(zip(items, [1, 0.1, 9, 0.2, 2], strict=False))
    orders = [order for depth in range(1, 5) for order in permutations(items, depth)]
    pages = pages_of(orders)
    revenue = pd.DataFrame(fit.draws(pages)).mul(pages["item"].map(value), axis=0)
    revenue = revenue.groupby(pages["page"]).sum()
    best = revenue.mean(axis=1).idxmax()

    slate = decide.best_slate(fit, 0, items, value=value)
    assert slate.exhaustive
    assert tuple(slate.items) == orders[best]
    assert slate.table["yield"].sum() == pytest.approx(revenue.loc[best].mean(), rel=1e-4)
    interval = revenue.loc[best].quantile([0.05, 0.95])
    np.testing.assert_allclose([slate.lower, slate.upper], interval, rtol=0.02)
    assert decide.best_slate(fit, 0, items, 2, value).items == slate.by_depth["items"][2]

    monkeypatch.setattr(search, "MOST_ENUMERATED", 0)
    searched = decide.best_slate(fit, 0, items, value=value)
    assert not searched.exhaustive
    assert searched.items == slate.items


def test_search_solves_a_large_position_model_within_its_budget():
    rng, scored = np.random.default_rng(0), []
    relevance, examination = rng.random(2000), rng.random(40)

    def yields(orders):
        scored.extend(map(len, orders))
        return [relevance[list(order)] * examination[: len(order)] for order in orders]

    winner = search.Search(yields, 2000, range(1, 41)).winner
    assert sum(scored) < 150_000
    assert yields([winner])[0].sum() == pytest.approx(
        np.sort(relevance)[-40:] @ np.sort(examination)
    )


def test_search_shows_fewer_items_when_they_harm_each_other():
    def yields(orders):
        return [(1 + np.array(order) / 100) * 0.65 ** len(order) for order in orders]

    assert set(search.Search(yields, 50, range(1, 7)).winner) == {48, 49}


def test_a_slate_reads_the_other_block_and_counts_only_its_own(fitted, split):
    fit, frame = fitted("adorgsim", "organic"), split("organic")[0].to_frame()
    known = frame.query("query == 0").drop_duplicates(["block", "item"])
    ads, organic = (known[known["block"] == block].set_index("item") for block in ("ad", "organic"))
    slate = decide.best_slate(fit, 0, ads.index, beside=organic.index[:3])
    assert len(slate.by_depth) == 3
    page = pd.concat([ads.loc[slate.items], organic[:3]]).reset_index().drop(columns="depth")
    page = page.assign(page=0, position=page.groupby("block").cumcount() + 1)
    np.testing.assert_allclose(slate.table["ctr"], fit.ctr(page)[: len(slate.items)], rtol=1e-4)
    with pytest.raises(ValueError, match="share a block"):
        decide.best_slate(fit, 0, known)


def test_influence_finds_the_planted_effects(fitted, simulated, pbm):
    fit, truth = fitted("cmma", "ads"), simulated("ads").parameters
    items = fit.relevance().groupby("item")["impressions"].sum().nlargest(8).index
    table = decide.influence(fit, 0, items)
    planted = np.vecdot(truth["theta"][table["item"]], truth["theta_neighbour"][table["neighbour"]])
    assert spearmanr(table["mean"], planted).statistic > 0.6
    np.testing.assert_allclose(decide.influence(pbm, 0, items_of(pbm))["mean"], 0, atol=1e-6)


def test_what_if_covers_the_true_change(pbm, split, simulated):
    old = split("position")[1].to_frame()
    new = old.assign(position=5 - old["position"])
    examination = simulated("position").examination.set_index("position")["probability"]
    truth = (new["true_relevance"] * new["position"].map(examination) - old["true_ctr"]).sum()
    change = decide.what_if(pbm, old, new, prob=0.99)
    assert change["lower"] < truth < change["upper"] < 0
    assert change["prob_better"] < 0.01
    same = decide.what_if(pbm, old, old.sample(frac=1, random_state=0))
    assert same[["change", "sd", "prob_better"]].tolist() == [0, 0, 0.5]


def test_what_if_refuses_to_close_the_gaps_that_sampling_left(pbm, split):
    frame = split("position")[1].to_frame().drop(columns="depth")
    kept = frame.assign(weight=3 - 2 * frame["click"])[
        (frame["click"] > 0) | (frame.index % 3 == 0)
    ]
    with pytest.raises(pc.LogError, match="rows were sampled"):
        decide.what_if(pbm, kept, decide.rank(pbm, kept))
    assert decide.what_if(pbm, kept, kept)["change"] == 0


def test_what_if_freezes_the_opinion_of_an_unseen_pair(pbm):
    old = pd.DataFrame(
        {"query": [0], "item": "new", "position": 4, "impressions": 100, "weight": 2}
    )
    change = decide.what_if(pbm, old, old.assign(position=1), 3.0)
    assert change["before"] == pytest.approx(600 * pbm.ctr(old)[0])
    assert change["before"] / change["after"] == pytest.approx(
        pbm.examination()["mean"][3], rel=0.02
    )


def test_what_if_recounts_depth_and_does_not_depend_on_chunks(fitted, split, monkeypatch):
    fit, old = fitted("cmma", "ads"), split("ads")[1]
    kept = old.frame["position"] <= 2
    fresh = old.to_frame()[kept].drop(columns="depth")
    expected = decide.what_if(fit, old, fresh, "price")
    assert expected["after"] == pytest.approx(fit.ctr(fresh) @ fresh["price"], rel=0.01)
    monkeypatch.setattr(draws, "ROWS_IN_CHUNK", 2500)
    for stale in (old.to_frame()[kept], old.take(kept)):
        np.testing.assert_allclose(decide.what_if(fit, old, stale, "price"), expected, rtol=1e-4)
    page = pages_of([[0, 4, 9]]).rename(columns={"page": "search_id"}).assign(depth=2)
    longer = decide.what_if(fit, page[:2], pl.from_pandas(page))
    assert longer["after"] == pytest.approx(fit.ctr(page.assign(depth=3)).sum(), rel=0.02)


@pytest.mark.parametrize(("model", "log"), [("pbm", "position"), ("dbn", "dbn")])
def test_weighted_clicks_are_unbiased_at_every_position(fitted, split, model, log):
    frame = split(log)[0].to_frame()
    weights = decide.propensity_weights(fitted(model, log), frame)
    means = frame.assign(weighted=frame["true_ctr"] * weights["weight"]).groupby("position")
    ratio = means["weighted"].mean() / means["true_relevance"].mean()
    np.testing.assert_allclose(ratio / ratio[1], 1, atol=0.25)
    np.testing.assert_allclose(weights["weight"][frame["position"] == 1], 1, rtol=1e-4)
    assert (
        decide.propensity_weights(fitted(model, log), frame, max_weight=1.5)["weight"].max() == 1.5
    )


def test_propensities_with_trust_or_with_position_as_a_term(split, quick_compilation):
    log = split("position")[1]
    trusting = pc.PBM(trust=True).fit(log)
    weight = decide.propensity_weights(trusting, log, max_weight=1e9)["weight"]
    relevance = trusting.draws(log, "relevance").mean(axis=1)
    np.testing.assert_allclose(trusting.ctr(log) * weight, relevance, rtol=1e-4)

    additive = pc.ClickModel(pc.browsing.Everything(), pc.terms.Position(0.5)).fit(log)
    weight = decide.propensity_weights(additive, log)["weight"]
    at_top = additive.ctr(log.to_frame().drop(columns="page").assign(position=1))
    np.testing.assert_allclose(additive.ctr(log) * weight, at_top, rtol=1e-3)


def test_grades_work_at_a_ctr_of_one_percent():
    log = pc.simulate.position(
        150_000, queries=40, depth=4, spare=3, items=600, intercept=-4.4, concentration=200
    ).log
    assert log.frame["click"].mean() < 0.012
    table = decide.judgments(pc.PBM().fit(log)).merge(true_pairs(log, "true_relevance"))
    assert table["grade"].dtype.kind == "i"
    assert table.groupby("grade")["true_relevance"].mean().is_monotonic_increasing
    assert set(table["grade"]) == {0, 1, 2, 3, 4}
    assert table["grade"].between(table["grade_lower"], table["grade_upper"]).all()
    assert spearmanr(table["impressions"], table["confidence"]).statistic > 0.2
    assert (table["query"].diff() != 0).sum() == table["query"].nunique()


def test_judgments_count_satisfaction(fitted):
    fit = fitted("dbn", "dbn")
    table = decide.judgments(fit).merge(fit.relevance(), on=["query", "item"], suffixes=("", "_"))
    np.testing.assert_allclose(table["mean"], table["product"], rtol=1e-4)
    fixed = decide.judgments(fit, cuts=[0.05, 0.1, 0.2, 0.4])
    assert (fixed.query("lower > 0.1 and upper < 0.2")["grade"] == 2).all()
    assert fixed.attrs["cuts"] == [0.05, 0.1, 0.2, 0.4]
    assert decide.judgments(fit, "satisfaction").equals(decide.judgments(fit))


def test_the_cuts_of_blocks_can_be_passed_back(fitted):
    grades = decide.judgments(fit := fitted("adorgsim", "organic"))
    assert set(grades.attrs["cuts"]) == {"ad", "organic"}
    assert decide.judgments(fit, cuts=grades.attrs["cuts"]).equals(grades)


def test_conversion_is_an_independent_value(converting):
    fit = converting
    table = decide.judgments(fit, "conversion").query("clicks >= 30")
    grades = table.groupby(table["item"].astype(int) % 2)["grade"].mean()
    assert grades[0] > grades[1] + 1

    pairs = fit.relevance().query("0 < clicks < 10")[["query", "item"]]
    clicks, rates = (each.draws(pairs.assign(position=1)) for each in (fit, fit.conversion))
    ranked = decide.rank(fit, pairs, value=fit.conversion, bid=2).loc[pairs.index]
    expected = 2 * clicks.mean(axis=1) * rates.mean(axis=1)
    assert (ranked["mean"] / expected).mean() == pytest.approx(1, abs=0.02)


def test_placement_lists_items_that_truly_belong_elsewhere(pbm, split):
    table = decide.placement(pbm).merge(true_pairs(split("position")[0], "true_relevance"))
    moved = (table["deserved"] - table["position"]) * table["impressions"]
    np.testing.assert_allclose(moved.groupby(table["query"]).sum(), 0, atol=1e-6)
    by_query = table.groupby("query")
    truly_lower = by_query["true_relevance"].rank(ascending=False) - by_query["position"].rank()
    assert (truly_lower[table["prob_too_high"] > 0.9] > 0).mean() > 0.8
    assert (truly_lower[table["prob_too_low"] > 0.9] < 0).mean() > 0.8


def test_a_map_fit_claims_no_certainty(fitted, split):
    fit, log = fitted("pbm", "position", "map"), split("position")[1].to_frame()
    items = items_of(fit)
    assert decide.rank(fit, items, query=0)["lower"].isna().all()
    assert np.isnan(decide.best_slate(fit, 0, items, 2).upper)
    assert decide.what_if(fit, log, log.query("position < 4"))[["sd", "prob_better"]].isna().all()
    grades = decide.judgments(fit)
    assert grades[["grade_lower", "confidence"]].isna().all(axis=None)
    assert grades["grade"].nunique() == 5
    assert decide.placement(fit)["prob_too_low"].isna().all()
    with pytest.raises(ValueError, match="MAP"):
        decide.prob_better(fit, 0, *items[:2])
    with pytest.raises(ValueError, match="MAP"):
        decide.rank(fit, items, "thompson", query=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: decide.rank(fit, [1, 2]), "several queries"),
        (lambda fit: decide.rank(fit, [], query=0), "no candidates"),
        (lambda fit: decide.rank(fit, [1], "best", query=0), "by is"),
        (lambda fit: decide.rank(fit, [1, 2], query=0, bid={1: 2}), "item .*2.* is missing"),
        (lambda fit: decide.rank(fit, [1, 2], query=0, bid=[1]), "1 values for 2 rows"),
        (lambda fit: decide.rank(fit, [1, 2], query=0, bid=[3, None]), "2.* is missing"),
        (lambda fit: decide.rank(fit, [1, 1], query=0), "twice"),
        (
            lambda fit: decide.rank(fit, pages_of([[1, 2]], 1).eval("query = item"), query=0),
            "several",
        ),
        (lambda fit: decide.what_if(fit, (p := pages_of([[1, 2]])), p, [1, 2]), "different rows"),
        (lambda fit: decide.placement(fit, top=1e3), "whole number"),
        (lambda fit: decide.rank(fit, [1], query=0, bid="cpc"), "no column 'cpc'"),
        (lambda fit: decide.rank(fit, [1, 0], query=0, bid=pd.Series([1, 2])), "row numbers or"),
        (lambda fit: decide.rank(fit, [1], query=0, value="conversion"), "no conversions"),
        (lambda fit: decide.rank(fit, [1], query=0, value="satisfaction"), "no satisfaction"),
        (lambda fit: decide.best_slate(fit, 0, [1, 1]), "twice"),
        (lambda fit: decide.best_slate(fit, 0, [1], 2), "needs that many"),
        (lambda fit: decide.best_slate(fit, 0, [1], 0), "whole number"),
        (lambda fit: decide.best_slate(fit, 0, range(10_001)), "limit"),
        (lambda fit: decide.judgments(fit, cuts=[3, 2, 1, 0]), "rising"),
        (lambda fit: decide.what_if(fit, (p := pages_of([[1]])), p.assign(weight=2)), "'weight'"),
    ],
)
def test_bad_input_names_its_cause(pbm, call, message):
    with pytest.raises(ValueError, match=message):
        call(pbm)
