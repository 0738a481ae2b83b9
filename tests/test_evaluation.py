"""Metrics and comparisons, against direct sums over single impressions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pmclick as pc


class Column:
    """A stand-in for a fit, which predicts a column of the log."""

    reads_clicks = False

    def __init__(self, name):
        self.name = name

    def ctr(self, log, conditional=False):
        return log.frame[self.name].to_numpy()


@pytest.fixture(scope="module")
def frame(simulated):
    frame = simulated("position").log.to_frame()
    return frame.assign(rough=frame["true_ctr"].round(1).clip(0.05, 0.95), flat=0.2)


def test_metrics_match_their_definitions(frame):
    found, p, click = (
        pc.compare({"m": Column("rough")}, frame).iloc[0],
        frame["rough"],
        frame["click"],
    )
    ll = stats.bernoulli.logpmf(click, p).mean()
    wins = stats.mannwhitneyu(p[click == 1], p[click == 0]).statistic
    assert found["log_likelihood"] == pytest.approx(ll)
    assert found["rig"] == pytest.approx(
        1 - ll / stats.bernoulli.logpmf(click, click.mean()).mean()
    )
    assert found["auc"] == pytest.approx(wins / click.sum() / (1 - click).sum())
    assert found["rmse"] == pytest.approx(np.sqrt(((p - click) ** 2).mean()))

    summed = frame.groupby(["item", "position", "rough"], observed=True)["click"]
    aggregated = summed.agg(click="sum", impressions="size").reset_index()
    pd.testing.assert_series_equal(pc.compare({"m": Column("rough")}, aggregated).iloc[0], found)


def test_the_standard_error_is_paired_by_page(frame):
    table = pc.compare({"flat": Column("flat"), "true": Column("true_ctr")}, frame)
    gain = stats.bernoulli.logpmf(frame["click"], 0.2)
    gain -= stats.bernoulli.logpmf(frame["click"], frame["true_ctr"])
    by_page = pd.Series(gain).groupby(frame["page"]).mean()
    assert table.index.tolist() == ["true", "flat"]
    assert table["difference"].tolist() == pytest.approx([0, by_page.mean()])
    assert table["difference_se"].tolist() == pytest.approx([0, by_page.sem()])


@pytest.mark.parametrize("by", ["position", "query_frequency", ["position", "depth"], "true_ctr"])
def test_groups_add_up_to_the_whole(fitted, split, by):
    fit, test = fitted("pbm", "position"), split("position")[1]
    table = fit.evaluate(test, by=by)
    assert len(table) > 1
    whole = np.average(table["log_likelihood"], weights=table["impressions"])
    assert whole == pytest.approx(fit.evaluate(test)["log_likelihood"])
    assert pc.compare({"a": fit}, test, by=by).index.names[:-1] == table.index.names


def test_a_series_of_groups_goes_by_its_index():
    frame = pd.DataFrame({"item": range(6), "position": [1, 1, 1, 2, 2, 2], "p": 0.3})
    rows, fits = frame.assign(click=[1, 1, 0, 0, 0, 0])[::-1], {"a": Column("p")}
    expected = pc.compare(fits, rows, by="position")["log_likelihood"].tolist()
    for by in frame["position"], rows["position"].to_numpy():
        assert pc.compare(fits, rows, by=by)["log_likelihood"].tolist() == expected


def test_what_cannot_be_compared_is_refused(fitted):
    totals = {"page": 1, "item": ["a", "b"], "position": [1, 2], "impressions": 9, "click": 2}
    with pytest.raises(TypeError, match="takes fits"):
        pc.compare({"PBM": pc.PBM()}, pd.DataFrame(totals))
    with pytest.raises(pc.LogError, match="aggregated row"):
        pc.compare({"DBN": fitted("dbn", "dbn")}, pd.DataFrame(totals), conditional=True)


def test_groups_survive_gaps_zeros_and_infinities(fitted, split):
    fit, frame = fitted("pbm", "position"), split("position")[1].to_frame()
    row = np.arange(len(frame))
    frame["device"] = np.where(row % 3, "phone", None)
    table = pc.compare({("PBM", 1): fit}, frame, by=["device", "position"])
    assert (
        table["impressions"].tolist()
        == fit.evaluate(frame, ["device", "position"])["impressions"].tolist()
    )
    rare = np.where(row % 20, 0, np.r_[np.inf, row[1:]])
    assert fit.evaluate(frame, rare)["impressions"].tolist() == [
        (rare == 0).sum(),
        (rare > 0).sum(),
    ]
    with pytest.raises(ValueError, match="repeats"):
        fit.evaluate(frame.set_axis(row // 2), pd.Series(row % 2, row[::-1] // 2))
