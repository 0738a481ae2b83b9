"""How terms read a log."""

import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import pmclick as pc
from pmclick.logs.fences import is_stray
from pmclick.logs.merge import half_lives
from pmclick.posterior.training import summarise
from pmclick.terms.bursts import RunLength, has_bursts
from pmclick.terms.coec import LogCOEC
from pmclick.terms.domains import Host
from pmclick.terms.frequent import Frequent, FrequentOthers
from pmclick.terms.rows import Rows
from pmclick.terms.similarity import summed_similarity

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_vectors_go_to_labels_by_their_showings_and_not_by_their_clicks():
    shown, clicks = [100, 20, 19, 40], [8, 0, 12, 0]
    frame = pd.DataFrame({"item": list("abcd"), "impressions": shown, "click": clicks})
    rows = Rows.of(pc.ClickLog(frame.assign(position=1)))
    levels = Frequent(("item",)).learn(rows)
    assert sorted(levels["item"]) == ["a", "b", "d"]
    assert FrequentOthers().learn(rows)["hash"].equals(levels["hash"])


@pytest.mark.parametrize("words", [1, 1000])
def test_similarity_is_summed_within_and_across_blocks(words, monkeypatch):
    monkeypatch.setattr("pmclick.terms.similarity._WORDS_AT_ONCE", words)
    frame = pd.DataFrame(
        {
            "page": [1, 1, 1, 2],
            "block": ["ad", "ad", "organic", "ad"],
            "position": [1, 2, 1, 1],
            "item": list("abcd"),
            "text": ["Red shoes", "red hat", "shoes", "red shoes"],
            "url": ["https://www.A.com/x", None, "a.com:80/y", "a.com"],
        }
    )
    log = pc.ClickLog(frame[::-1])
    np.testing.assert_allclose(summed_similarity(log, "text", "within")[::-1], [1 / 3, 1 / 3, 0, 0])
    np.testing.assert_allclose(summed_similarity(log, "text", "across")[::-1], [0.5, 0, 0.5, 0])
    np.testing.assert_allclose(summed_similarity(log, "url", "across")[::-1], [1, 0, 1, 0])


@pytest.mark.parametrize(
    ("texts", "overlap"),
    [
        (["काला जूता", "केला जीत"], 0),
        (["café crème", unicodedata.normalize("NFD", "CAFÉ, crème!")], 1),
        (["男士运动鞋", "女士运动鞋"], 4 / 6),
        (["a_b 4x4 don't", "don t 4x4 a b"], 3 / 6),
        (["Nike™ Air®", "nike air"], 1),
        ([None, None], 0),
    ],
)
def test_words_are_split_in_any_script(texts, overlap):
    log = pc.ClickLog(pd.DataFrame({"page": 1, "item": [1, 2], "position": [1, 2], "text": texts}))
    [source] = pc.terms.Similarity().bind(log).inputs
    np.testing.assert_allclose(source.encode(Rows.of(log), None), overlap, atol=1e-8)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([True, None, False], "Numeric"),
        ([Decimal("1.50"), None, Decimal(2)], "Numeric"),
        ([1.5, 2, None], "Numeric"),
        ([Decimal(7), Decimal(8)], "Categorical"),
        ([b"\xc8", b"a"], "Categorical"),
        ([f"免费送货的运动鞋{n}" for n in range(12)], "Text"),
        ([f"北京{n}" for n in range(12)], "Categorical"),
    ],
)
def test_a_feature_of_python_objects_goes_by_what_they_are(values, kind):
    frame = pd.DataFrame({"item": 1, "position": 1, "x": pd.Series(values, dtype=object)})
    [term] = pc.terms.Features("x").bind(pc.ClickLog(frame)).terms
    assert type(term).__name__ == kind


def standardised(values, new):
    number = pc.terms.Number("x")
    old, new = (
        Rows.of(pc.ClickLog(pd.DataFrame({"item": 1, "position": 1, "x": x})))
        for x in (values, new)
    )
    return number.encode(new, number.learn(old))[:, 0]


def test_a_number_keeps_its_scale_beside_placeholders_and_rounding():
    x = np.random.default_rng(0).normal(size=2000)
    found = standardised(np.r_[x, [99_999] * 40], [-1, 1, 99_999])
    np.testing.assert_allclose(found, [-1, 1, 0], atol=0.06)
    np.testing.assert_allclose(standardised(np.r_[x, [-9999] * 3000], [1]), 1, atol=0.06)
    assert standardised(x, [99_999]) == 0
    assert standardised([0, 1, 2, 3] * 9, [30]) > 20
    assert standardised([1, 2, 3, 4, 5, 998, 999] * 9, [5]) > 1
    assert (standardised([0, 1, 2, 3, 49, 99] * 9, [49, 99]) > 0).all()
    assert standardised([0] * 960 + [10, 20, 30] * 12 + [99_999] * 4, [30]) > 6
    assert standardised([0] * 900 + [5] * 92 + [50] * 8, [50]) > 10
    np.testing.assert_allclose(standardised(x * 1e-200, [3e-199]), standardised(x, [30]))
    assert standardised([0.3, 0.1 + 0.2], [0.31]) == 0
    assert standardised([0] * 999 + [1], [1]) > 30


def test_many_numbers_give_the_sum_of_their_own_terms():
    rng, names = np.random.default_rng(0), tuple("abcdefg")
    frame = pd.DataFrame(rng.normal(5, 3, (50, 7)), columns=names).mask(rng.random((50, 7)) < 0.1)
    rows = Rows.of(log := pc.ClickLog(frame.assign(item=1, position=1)))
    sites = {f"{name}_{part}": rng.normal() for name in names for part in ("slope", "missing")}

    features = pc.terms.Features(names)
    together, apart = features.bind(log), pc.terms.Sum(features.each(log))
    assert (len(together.terms), repr(together)) == (1, repr(apart))
    values = {s.name: s.encode(rows, s.learn(rows)) for s in together.inputs + apart.inputs}
    scope = pc.terms.Scope(sites | values)
    np.testing.assert_allclose(together.logits(scope), apart.logits(scope), atol=1e-5)
    by_part, last = together.terms[0].logits_by_part(scope), apart.terms[-1]
    np.testing.assert_allclose(by_part[repr(last)], last.logits(scope), atol=1e-5)


def test_a_feature_that_is_named_as_an_id_holds_labels():
    log = pc.ClickLog(pd.DataFrame({"item": 1, "position": 1, "shopId": [1, 2], "bid": [1, 2]}))
    terms = pc.terms.Features(("shopId", "bid", "ctr_by_id")).each(log.assign(ctr_by_id=0.1))
    assert [type(term).__name__ for term in terms] == ["Categorical", "Numeric", "Numeric"]


def test_a_short_period_after_a_gap_is_not_stray():
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.r_[:97, 5000:5003], "h")
    times, length = half_lives(
        pc.ClickLog(pd.DataFrame({"item": 1, "position": 1, "time": time})), "7D"
    )
    assert np.ptp(times) / length == pytest.approx(5002 / 168)


def test_a_stray_time_does_not_stretch_the_periods():
    time = pd.Series(pd.date_range("2026-03-01", periods=100, freq="h"))
    clean, stray = (
        pc.ClickLog(pd.DataFrame({"item": 1, "position": 1, "time": times}))
        for times in (time, [pd.Timestamp(0), *time, pd.Timestamp("2099-12-31")])
    )
    drift = pc.terms.Drift().bind(clean)
    assert pc.terms.Drift().bind(stray) == drift.after(stray) == drift
    with pytest.raises(pc.LogError, match=r"2099.*fade them all"):
        pc.ItemCTR().fit(stray.assign(click=0), half_life="7D")


def test_a_stray_time_is_told_by_its_gap():
    day, rng = 86_400, np.random.default_rng(0)
    assert not is_stray(rng.exponential(2 * day, 20_000), 3 * day).any()
    assert list(np.flatnonzero(is_stray(np.r_[[0] * 50, day, 40 * day], 3 * day))) == [51]
    time = pd.Series(["0001-01-01", "9999-12-31", *["2026-03-01"] * 60], dtype="datetime64[us]")
    log = pc.ClickLog(pd.DataFrame({"item": 1, "position": 1, "click": 0, "time": time}))
    assert summarise(pc.PBM().bind(log), log).time == pytest.approx(time[2].timestamp(), abs=1)


def test_unified_reads_no_depth_that_only_repeats_the_position():
    frame = pd.DataFrame({"page": range(6), "item": 1, "position": [1, 2, 3] * 2})
    assert pc.Unified().bind(pc.ClickLog(frame)).browsing.examination == "constant"


def test_coec_says_nothing_of_a_pair_s_own_clicks_when_items_are_alike():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"query": range(6000), "item": np.arange(6000) // 3, "position": 1})
    rows = Rows.of(pc.ClickLog(frame.assign(click=rng.random(6000) < 0.3)))
    coec = LogCOEC().encode(rows, LogCOEC().learn(rows))
    assert coec.std() > 0.1
    assert abs(np.corrcoef(coec, rows.clicks)[0, 1]) < 0.04


@pytest.fixture(scope="module")
def featured():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "item": rng.integers(10, size=6000),
            "position": 1,
            "price": rng.choice([10.0, 20.0, 30.0, np.nan], 6000),
            "device": rng.choice(["phone", "desktop"], 6000),
            "text": rng.choice(["free red shoes", "plain red shoes", "free blue hat"], 6000),
        }
    )
    logit = -0.06 * frame["price"].fillna(20) + 0.8 * (frame["device"] == "phone")
    truth = 1 / (1 + np.exp(-logit - 0.7 * frame["text"].str.contains("free")))
    frame["click"] = rng.random(6000) < truth
    return frame, truth, pc.ItemCTR(features=["price", "device", "text"])


def test_features_are_learned_whatever_their_units(featured):
    frame, truth, model = featured
    fit = model.fit(frame)
    assert abs(fit.ctr(frame) - truth).mean() < 0.025
    cents = frame.assign(price=100 * frame["price"] + 7)
    np.testing.assert_allclose(model.fit(cents).ctr(cents), fit.ctr(frame), atol=2e-3)
    np.testing.assert_allclose(fit.ctr(frame[:3]), fit.ctr(frame)[:3], rtol=1e-6)
    new = frame[:1].assign(device="watch", text="words never seen")
    assert fit.predict(new)["sd"].item() > 2 * fit.predict(frame[:1])["sd"].item()
    with pytest.warns(UserWarning, match="Almost no device"):
        fit.ctr(frame.assign(device=frame["device"].str.upper()))
    with pytest.raises(pc.LogError, match="it has times"):
        fit.ctr(frame.assign(price=pd.Timestamp("2026")))
    with pytest.raises(pc.LogError, match="holds lists"):
        model.fit(frame.assign(device=[["a", "b"]] * len(frame)))


def test_unified_takes_what_the_columns_support_and_follows_drift():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"item": rng.integers(5, size=8000), "position": 1, "time": range(8000)})
    frame["user"] = pd.Series(rng.integers(40, size=8000)).where(rng.random(8000) < 0.8)
    frame["click"] = rng.random(8000) < np.linspace(0.1, 0.4, 8000)
    fit = pc.fit(frame)
    assert fit.parts().index[0] == "Drift()"
    assert "User()" in repr(fit)
    assert "QueryList()" not in repr(fit)
    assert fit.ctr(frame[["item", "position"]]).mean() == pytest.approx(0.38, abs=0.04)

    with pytest.raises(pc.LogError, match="had plain numbers"):
        fit.ctr(frame.assign(time=pd.Timestamp("2026-03-01")))

    later = frame.assign(time=frame["time"] + 12_000, click=rng.random(8000) < 0.7)
    updated = fit.update(later)
    assert updated.ctr(frame[["item", "position"]]).mean() == pytest.approx(0.7, abs=0.04)
    assert updated.ctr(frame[:500]).mean() < 0.2


@pytest.mark.parametrize(
    ("story", "settings", "kept", "dropped"),
    [
        ("position", {}, set(), {"AfterItem", "QueryList", "ListSlot", "Drift"}),
        ("dbn", {}, {"AfterItem", "ClicksSoFar"}, {"Drift"}),
        ("ads", {}, {"QueryList", "Neighbours", "Domain"}, set()),
        ("position", {"pages": 200}, {"AfterItem", "QueryList", "ListSlot"}, set()),
    ],
)
def test_unified_drops_a_part_only_if_the_log_rules_it_out(story, settings, kept, dropped):
    log = getattr(pc.simulate, story)(**{"pages": 20_000, "queries": 100} | settings).log
    parts = {type(term).__name__ for term in pc.Unified().bind(log).relevance.terms}
    assert kept <= parts
    assert not dropped & parts


def test_drift_is_kept_where_no_pair_outlives_its_period():
    rng, time = np.random.default_rng(0), np.arange(60_000)
    frame = pd.DataFrame({"item": time // 100, "position": 1, "time": time})
    log = pc.ClickLog(frame.assign(click=rng.random(len(time)) < np.linspace(0.1, 0.4, len(time))))
    assert "Drift()" in repr(pc.Unified().bind(log).relevance)


def test_a_new_item_inherits_the_effect_of_its_domain():
    item = np.arange(200)
    urls = [f"https://www.shop{n % 2}.example/{n}" for n in item]
    frame = pd.DataFrame({"item": item, "position": 1, "impressions": 100, "url": urls})
    fit = pc.fit(frame.assign(click=np.where(item % 2, 30, 5)), "map")
    new = pd.DataFrame(
        {"item": -1, "position": 1, "url": ["SHOP0.example", "shop1.example/x", None]}
    )
    poor, good, unknown = fit.ctr(new)
    assert [poor, good] == pytest.approx([0.05, 0.3], abs=0.02)
    assert poor < unknown < good
    assert set(fit.posterior.states[Host().name]["url"]) == {"shop0.example", "shop1.example"}


def bursty(persistent, runs=2500):
    """Return pages of two alike items, in runs that are clicked less the longer they are."""
    rng = np.random.default_rng(0)
    query = np.cumsum(rng.integers(1, 100, runs)) % 100
    long = query < 15 if persistent else rng.random(runs) < 0.15
    query, long = (np.repeat(values, np.where(long, 12, 2)) for values in (query, long))
    return pd.DataFrame(
        {
            "page": np.arange(len(query)) // 2,
            "query": query,
            "item": np.arange(len(query)) % 2,
            "position": np.arange(len(query)) % 2 + 1,
            "click": rng.binomial(1, np.where(long, 0.05, 0.4)),
        }
    )


def test_bursts_are_found_in_any_row_order_but_not_in_a_sorted_or_lazy_log(split, tmp_path):
    frame = bursty(False)
    shuffled = frame.sample(frac=1, random_state=0)
    runs = [RunLength().observe(pc.ClickLog(f))["@run"] for f in (frame, shuffled)]
    np.testing.assert_array_equal(runs[0][shuffled.index], runs[1])
    assert set(runs[0]) == {0, 3}
    assert has_bursts(pc.ClickLog(shuffled))
    assert not has_bursts(pc.ClickLog(frame.assign(time=frame["query"])))
    assert not has_bursts(split("position")[0])
    frame.to_parquet(tmp_path / "log.parquet")
    assert not has_bursts(pc.read_log(tmp_path / "log.parquet", lazy=True).sample)


def test_a_query_keeps_its_own_run_lengths_only_if_they_persist():
    assert RunLength.of(pc.ClickLog(bursty(True))).pooling < 1
    assert RunLength.of(pc.ClickLog(bursty(False))).pooling > 50


def test_bursts_do_not_pass_for_dull_queries(tmp_path):
    frame = bursty(False)
    pc.fit(frame).save(tmp_path / "fit.nc")
    fit = pc.load(tmp_path / "fit.nc")
    ctr = fit.ctr(frame)
    assert "bursts" in repr(fit)
    assert ctr.mean() == pytest.approx(frame["click"].mean(), rel=0.05)
    assert ctr.std() < 0.4 * frame.groupby("query")["click"].mean().std()
    np.testing.assert_allclose(fit.ctr(frame[200:202]), ctr[200:202], rtol=1e-5)
    second = frame.assign(ctr=fit.ctr(frame, conditional=True), above=frame["click"].shift())[1::2]
    means = second.groupby("above").mean()
    np.testing.assert_allclose(means["ctr"], means["click"], rtol=0.1)
