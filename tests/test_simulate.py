from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from pmclick import simulate

NAMES = ["position", "ubm", "dbn", "ccm", "ads", "frm", "ads_with_organic"]


@cache
def default(name):
    return getattr(simulate, name)(20_000)


def assert_calibrated(frame, column, by):
    p = frame[column]
    sums = frame.assign(error=frame["click"] - p, variance=p * (1 - p)).groupby(by)
    sums = sums[["error", "variance"]].sum().query("variance > 10")
    assert len(sums) > 3
    assert (sums["error"] / np.sqrt(sums["variance"])).abs().max() < 4


@pytest.mark.parametrize("name", NAMES)
def test_clicks_agree_with_the_marginal_truth(name):
    frame = default(name).log.frame
    assert_calibrated(frame, "true_ctr", ["position", pd.qcut(frame["true_ctr"], 5)])


@pytest.mark.parametrize("name", [name for name in NAMES if name != "frm"])
def test_clicks_agree_with_the_truth_given_the_clicks_above(name):
    frame = default(name).log.frame
    clicks = frame.groupby("page")["click"]
    history = [clicks.shift(fill_value=0).rename("previous"), clicks.cumsum() > frame["click"]]
    assert_calibrated(frame, "true_conditional_ctr", ["position", *history])


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("position", []),
        ("dbn", []),
        ("ccm", []),
        ("frm", []),
        ("ads", ["depth"]),
        ("ads_with_organic", ["block"]),
    ],
)
def test_examination_is_the_mean_ratio_of_ctr_to_relevance(name, keys):
    simulation, keys = default(name), [*keys, "position"]
    frame = simulation.log.frame.query("true_relevance > 0")
    frame = frame.assign(
        depth=frame.groupby("page")["position"].transform("max"),
        examined=frame["true_ctr"] / frame["true_relevance"],
    )
    table = simulation.examination.set_index(keys)
    np.testing.assert_allclose(frame.groupby(keys)["examined"].mean(), table["probability"])
    np.testing.assert_allclose(table.query("position == 1")["ratio"], 1)


def test_ubm_examination_follows_the_last_click():
    frame = default("ubm").log.frame
    clicked_at = (frame["position"] * frame["click"]).groupby(frame["page"]).cummax()
    frame = frame.assign(last_click=clicked_at.groupby(frame["page"]).shift(fill_value=0))
    frame = frame.merge(default("ubm").examination, validate="many_to_one")
    np.testing.assert_allclose(
        frame["true_conditional_ctr"], frame.eval("probability * true_relevance")
    )


@pytest.mark.parametrize("name", NAMES)
def test_the_seed_fixes_the_log_and_no_page_repeats_an_item(name):
    first, same, other = (getattr(simulate, name)(50, seed=s).log.frame for s in (1, 1, 2))
    pd.testing.assert_frame_equal(first, same)
    assert not first.equals(other)
    assert not first.duplicated(["page", "item"]).any()


@pytest.mark.parametrize("name", NAMES)
def test_one_page_of_one_slot(name):
    frame = getattr(simulate, name)(1, depth=1).log.frame
    assert frame["true_ctr"].between(0, 1).all()


def test_the_last_fifth_has_unseen_rare_and_frequent_pairs():
    train, test = (part.frame for part in default("position").log.split(0.2))
    seen = train.groupby(["query", "item"]).size()
    seen = seen.reindex(test.groupby(["query", "item"]).size().index, fill_value=0)
    assert min((seen == 0).sum(), seen.between(1, 5).sum(), (seen > 100).sum()) > 100
    for column in ("query", "item"):
        assert 0.01 < 1 - test[column].isin(train[column]).mean() < 0.3


def test_head_queries_repeat_their_lists_and_a_long_tail_does_not():
    def distinct_lists(simulation):
        lists = simulation.log.frame["item"].to_numpy().reshape(-1, 10)
        return len(np.unique(lists, axis=0)) / len(lists)

    assert distinct_lists(simulate.position(5_000, queries=20)) < 0.15
    assert distinct_lists(simulate.position(5_000, queries=100_000, zipf=0.3)) > 0.95


@pytest.mark.parametrize(("skill", "low", "high"), [(0, 0.9, 1.1), (1, 2, 4)])
def test_a_skilled_ranker_puts_better_items_higher(skill, low, high):
    frame = simulate.position(5_000, skill=skill, zipf=0).log.frame
    relevance = frame.groupby("position")["true_relevance"].mean()
    assert low < relevance[1] / relevance[10] < high


@pytest.mark.parametrize("kappa", [5, np.inf])
def test_without_effects_relevance_is_one_beta(kappa):
    flat = {"query_scale": 0, "item_scale": 0, "skill": 0, "zipf": 0}
    r = simulate.position(3_000, concentration=kappa, **flat).log.frame["true_relevance"]
    m = expit(-1.5)
    np.testing.assert_allclose([r.mean(), r.var()], [m, m * (1 - m) / (kappa + 1)], 0.05, 1e-12)


@pytest.mark.parametrize("influence", [0, 0.8])
def test_neighbours_and_device_shift_an_ads_relevance(influence):
    simulation = simulate.ads(50, influence=influence)
    theta, neighbour = (simulation.parameters[name] for name in ("theta", "theta_neighbour"))
    assert neighbour.std() == pytest.approx(influence, abs=0.1)
    for _, page in simulation.log.frame.groupby("page"):
        for ad in page.itertuples():
            shift = sum(theta[ad.item] @ neighbour[j] for j in page["item"] if j != ad.item)
            shift += {"desktop": 0.3, "mobile": -0.3, "tablet": 0}[ad.device]
            assert ad.true_relevance == pytest.approx(expit(logit(ad.true_pair_relevance) + shift))


def test_frm_click_times_follow_a_nearly_hard_sort():
    simulation = simulate.frm(2_000, tau=1e-6, click_time=True)
    frame = simulation.log.frame
    assert (frame["click_time"].notna() == (frame["click"] == 1)).all()
    clicked = frame.query("click == 1").sort_values(["page", "click_time"])
    score = simulation.parameters["w"][clicked["position"] - 1] * clicked["true_relevance"]
    change = score.groupby(clicked["page"]).diff().dropna()
    assert len(change) > 100
    assert (change < 0).all()


@pytest.mark.parametrize("rho", [-0.8, 0, 1])
def test_ad_and_organic_relevance_correlate_by_query(rho):
    frame = simulate.ads_with_organic(2_000, rho=rho, item_scale=0, concentration=np.inf).log.frame
    by_block = logit(frame.pivot_table("true_relevance", "query", "block"))
    assert by_block["ad"].corr(by_block["organic"]) == pytest.approx(rho, abs=0.06)


def test_same_domain_shifts_only_rows_that_share_a_domain_across_blocks():
    plain, shifted = (simulate.ads_with_organic(200, same_domain=b).log.frame for b in (0, -1))
    shared = plain.groupby(["page", "url"])["block"].transform("nunique") == 2
    assert shared.any()
    expected = expit(logit(plain["true_relevance"]) - shared)
    np.testing.assert_allclose(shifted["true_relevance"], expected)


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        ("position", "pages", 0),
        ("position", "pages", 1e3),
        ("position", "items", 5),
        ("position", "query_scale", -1),
        ("position", "concentration", 0),
        ("ubm", "top", 1.5),
        ("dbn", "gamma", np.nan),
        ("ccm", "alpha", (0.5, 0.5)),
        ("dbn", "satisfaction", 3),
        ("dbn", "satisfaction", (np.inf, 1)),
        ("frm", "continuation", (0.5,)),
        ("ads", "depth", 5),
        ("frm", "tau", 0),
        ("frm", "tau", "1"),
        ("ads_with_organic", "rho", "high"),
        ("ads_with_organic", "rho", 2),
    ],
)
def test_a_bad_argument_is_named(name, argument, value):
    with pytest.raises(ValueError, match=f"^{argument} must"):
        getattr(simulate, name)(**{argument: value})
