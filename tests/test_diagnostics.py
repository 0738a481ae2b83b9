from dataclasses import replace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import pmclick as pc
from pmclick.diagnostics import Check, Diagnosis, identification, predictive, sampling
from pmclick.inference.guide import Outcome

MARKET = {"queries": 150, "depth": 4, "spare": 3, "items": 600}
pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")


def altered(fit, **changes):
    return pc.Fit(fit.name, replace(fit.posterior, **changes))


@pytest.mark.parametrize(
    "case",
    [
        ("pbm", "position"),
        ("pbm", "position", "map"),
        ("pbm", "position", "mcmc"),
        ("dbn", "dbn"),
        ("cmma", "ads"),
        ("adonly", "organic"),
    ],
    ids="-".join,
)
def test_a_healthy_fit_is_ok(fitted, case):
    diagnosis = fitted(*case).diagnose()
    assert (diagnosis.ok, diagnosis.problems, diagnosis.skipped) == (True, [], [])
    assert diagnosis.checks[0].name == "convergence"


def test_a_healthy_fit_of_a_short_log_is_ok():
    assert pc.PBM().fit(pc.simulate.position(200, **MARKET).log).diagnose().problems == []


def test_a_gap_must_be_both_significant_and_large():
    def flagged(observed, expected):
        counts = np.array([observed]), np.array([expected]), np.array([expected])
        return predictive._gaps(*counts, out_of=10 * expected, total=observed)["flagged"][0]

    assert flagged(1300.0, 1000.0)
    assert not flagged(13.0, 10.0)
    assert not flagged(1.0, 0.01)
    assert not flagged(1.03e7, 1e7)


def test_pbm_on_a_dbn_log_is_the_wrong_family(fitted, split):
    diagnosis = fitted("pbm", "dbn").diagnose()
    [problem] = diagnosis.problems
    assert "try DBN" in problem
    clicks = split("dbn")[0].frame.groupby("page", observed=True)["click"].sum().clip(upper=3)
    shares = diagnosis["clicks per page"].table["observed"]
    np.testing.assert_allclose(shares, np.bincount(clicks) / len(clicks))


def test_a_model_with_no_items_or_positions_is_flagged(fitted, split):
    diagnosis = fitted("globalctr", "position").diagnose()
    assert diagnosis["fit quality"].status == diagnosis["CTR by position"].status == "warning"
    observed = split("position")[0].frame.groupby("position")["click"].mean()
    np.testing.assert_allclose(diagnosis["CTR by position"].table["observed"], observed)


def test_a_fit_that_is_worse_than_a_constant_is_flagged():
    frame = pd.DataFrame({"query": 0, "item": [0, 1], "impressions": 1000, "click": 100})
    assert "worse than a constant" in predictive._quality(frame, np.array([0.15, 0.15])).finding


def test_thinned_pages_are_weighted_back(split):
    frame = split("position")[0].frame
    empty = frame.groupby("page", observed=True)["click"].transform("sum") == 0
    thinned = frame.assign(weight=np.where(empty, 4, 1))[
        ~empty | (frame["page"].cat.codes % 4 == 0)
    ]
    check = pc.PBM().fit(thinned).diagnose()["clicks per page"]
    assert check.status == "pass"
    assert check.table["observed"][0] == pytest.approx(empty.mean(), abs=0.02)


def test_aggregated_rows_skip_only_the_check_of_pages(split):
    rows = split("position")[0].frame.groupby(["query", "item", "position"], observed=True)
    fit = pc.PBM().fit(rows["click"].agg(click="sum", impressions="size").reset_index())
    assert (fit.diagnose().ok, fit.diagnose().skipped) == (True, ["clicks per page"])
    showings = pc.diagnostics.loo_data(fit)["log_likelihood"]["click"]
    assert showings.sizes["impression"] == 1000
    expected = fit.evaluate(split("position")[0])["log_likelihood"]
    assert float(showings.mean()) == pytest.approx(expected, abs=0.03)


def test_a_sample_of_contexts_ignores_the_clicks(fitted):
    counts = fitted("dbn", "dbn").posterior.counts

    def impressions_by_list(frame):
        pages = frame.groupby("page", observed=True)
        return (
            pages["impressions"]
            .first()
            .groupby(
                [
                    pages["query"].first().astype(int),
                    pages["item"].agg(lambda items: str(list(items))),
                ]
            )
            .sum()
        )

    part = impressions_by_list(sampling.some_contexts(counts, 1000).frame)
    whole = impressions_by_list(counts.frame)
    assert 20 < len(part) < len(whole) / 2
    assert part.equals(whole[part.index])


def test_a_log_in_which_nothing_moves_is_not_ok():
    log = pc.simulate.position(4800, ranker_noise=0, new_items=0, **MARKET).log
    [problem] = pc.PBM().fit(log).diagnose().problems
    assert "no item ever changes position" in problem
    assert "Swap" in problem


def counts(*moves, shown=1000):
    """Fifty pairs stay at each of four positions, and one more makes each move."""
    rows = [(f"{k}-{i}", k, 1000) for k in range(1, 5) for i in range(50)]
    rows += [(str(move), k, shown) for move in moves for k in move]
    frame = pd.DataFrame(rows, columns=["item", "position", "impressions"])
    return frame.assign(query=0, click=frame["impressions"] / 10)


def test_the_graph_of_positions():
    chain = (1, 2), (2, 3), (3, 4)
    linked = identification.check(counts(*chain))
    assert linked.status == "pass"
    # Each link is a log ratio of two counts of 100, and variances add along the chain.
    np.testing.assert_allclose(linked.table["error"] ** 2, [0, 0.02, 0.04, 0.06], rtol=1e-3)
    assert "barely link positions 2-4" in identification.check(counts(*chain, shown=20)).finding
    apart = counts((1, 2), (3, 4))
    assert "no items that changed position link positions 3-4" in identification.check(apart).text
    blocks = pd.concat([counts(*chain).assign(block="organic"), counts().assign(block="ad")])
    finding = identification.check(blocks).finding
    assert "ad block" in finding
    assert "organic" not in finding


def test_a_rare_position_and_a_lone_position_are_no_fault():
    frame = counts((1, 2), (2, 3), (3, 4))
    rare = pd.concat([frame, frame[:1].assign(item="deep", position=90)])
    assert identification.check(rare).status == "pass"
    assert identification.check(frame[frame["position"] == 2]).status == "pass"


def test_chains_that_have_not_mixed_stop_the_other_checks(fitted):
    fit = fitted("pbm", "position", "mcmc")
    draws = fit.posterior.draws
    apart = draws["intercept"] + (np.arange(1001) < 500)
    diagnosis = altered(fit, draws=draws | {"intercept": apart}).diagnose()
    assert "have not mixed" in diagnosis.problems[0]
    assert "'intercept'" in diagnosis.problems[0]
    assert diagnosis["convergence"].numbers["r_hat"] == pytest.approx(
        az.rhat(apart[:-1].reshape(2, -1))
    )
    assert "clicks per page" in diagnosis.skipped
    one_chain = {name: v.reshape(1, -1) for name, v in fit.posterior.sample_stats.items()}
    assert altered(fit, chains=1, sample_stats=one_chain).diagnose()["convergence"].status == "pass"
    assert (
        not altered(fit, chains=1, sample_stats=one_chain, draws=draws | {"intercept": apart})
        .diagnose()
        .ok
    )


def test_divergences_are_reported(fitted):
    fit = fitted("pbm", "position", "mcmc")
    stats = fit.posterior.sample_stats | {"diverging": np.arange(1000).reshape(2, -1) < 30}
    [problem] = altered(fit, sample_stats=stats).diagnose().problems
    assert problem.startswith("30 of 1,000 draws diverged")


def test_running_out_of_steps_is_a_failure(fitted):
    outcome = Outcome(False, "the bound was still rising", [-1.0])
    diagnosis = altered(fitted("pbm", "position"), outcome=outcome).diagnose()
    assert [check.status for check in diagnosis.checks] == ["failure"] + ["skipped"] * 4


def test_a_slim_fit_says_what_it_skipped(fitted, split, tmp_path):
    fitted("pbm", "position").save(tmp_path / "slim.nc", slim=True)
    slim = pc.load(tmp_path / "slim.nc")
    assert "4 of 5 checks skipped" in repr(slim.diagnose())
    assert "slim" in slim.diagnose()["position bias"].finding
    with pytest.raises(ValueError, match="log="):
        pc.diagnostics.loo_data(slim)
    assert az.loo(pc.diagnostics.loo_data(slim, split("position")[0], 50)).n_data_points == 50


def test_the_notebook_view_escapes_text():
    check = Check("<a>", "warning", "<script>", "<img>", table=pd.DataFrame({"site": ["<i>"]}))
    view = Diagnosis("<u>", [check])._repr_html_()
    for tag in ("a", "script", "img", "i", "u"):
        assert f"<{tag}>" not in view
        assert f"&lt;{tag}&gt;" in view


@pytest.mark.parametrize("method", ["svi", "mcmc"])
def test_arviz_reads_a_fit(fitted, split, method):
    fit = fitted("pbm", "position", method)
    data = pc.diagnostics.loo_data(fit, pages=300)
    means = az.summary(data, var_names="examination", kind="stats", round_to="none")["mean"]
    np.testing.assert_allclose(means, fit.examination()["mean"], rtol=1e-4)
    plt.switch_backend("agg")
    plots = az.plot_trace(data, var_names="intercept", backend="matplotlib")
    assert len(plots.viz["figure"].item().axes[0].lines) == fit.posterior.chains
    plt.close("all")
    loo = az.loo(data)
    held_out = 4 * fit.evaluate(split("position")[1])["log_likelihood"]
    assert abs(loo.elpd - 300 * held_out) < 3 * loo.se
    assert 0 < loo.p < 60


def test_a_pages_likelihood_is_the_product_of_its_conditionals(fitted, split):
    fit, log = fitted("dbn", "dbn"), split("dbn")[0]
    values = pc.diagnostics.loo_data(fit, log, pages=20)["log_likelihood"]["click"]
    pages = log.take(log.frame["page"].isin(values["page"].to_numpy()))
    p = fit.draws(pages, conditional=True)
    rows = pd.DataFrame(np.log(np.where(pages.frame[["click"]], p, 1 - p)))
    expected = rows.groupby(pages.frame["page"].to_numpy()).sum().loc[values["page"].to_numpy()]
    np.testing.assert_allclose(values[0, ::4].T, expected, rtol=1e-4)


def test_loo_prefers_the_true_family(fitted):
    data = {name: fitted(name, "dbn").idata for name in ("pbm", "dbn")}
    assert az.compare(data).index[0] == "dbn"
    with pytest.raises(ValueError, match="MAP"):
        pc.diagnostics.loo_data(fitted("pbm", "position", "map"))


def test_prior_predictive_follows_the_priors(split):
    log = split("position")[1]
    priors = {"intercept": dist.Normal(-4.0, 0.01), "concentration": dist.Delta(1e3)}
    table = pc.diagnostics.prior_predictive(pc.ItemCTR(priors=priors), log)
    ctr = 1 / (1 + np.exp(4))
    np.testing.assert_allclose(table["median"], [ctr] * 5 + [(1 - ctr) ** 4], rtol=0.06)
    assert table["observed"][0] == pytest.approx(log.frame["click"].mean())
    assert not table["covered"].any()


def test_default_priors_cover_a_log(split):
    table = pc.diagnostics.prior_predictive(pc.DBN(), split("dbn")[1])
    assert table["covered"].all()
    assert table["median"][1:5].is_monotonic_decreasing


def test_svi_and_mcmc_agree(fitted):
    svi, mcmc = fitted("pbm", "position"), fitted("pbm", "position", "mcmc")
    both = pc.diagnostics.compare_posteriors(svi, mcmc)
    np.testing.assert_allclose(both.examination["mean_b"], mcmc.examination()["mean"])
    assert both.summary.loc["relevance", "rows"] == len(svi.relevance())
    assert both.summary["correlation"].min() > 0.99
    np.testing.assert_allclose(both.summary["sd_ratio"], 1, atol=0.2)
    assert (
        pc.diagnostics.compare_posteriors(svi, fitted("pbm", "position", "map"))
        .relevance["z"]
        .abs()
        .max()
        < 1
    )


def test_the_largest_disagreement_is_the_planted_one(fitted, split):
    frame = split("position")[0].frame
    query, item = frame[frame["click"] == 1].value_counts(["query", "item"]).index[0]
    planted = (frame["query"] == query) & (frame["item"] == item)
    other = frame.assign(click=frame["click"].mask(planted, 0), item=frame["item"].astype(str))
    both = pc.diagnostics.compare_posteriors(fitted("pbm", "position"), pc.PBM().fit(other))
    worst = both.disagreements(1).to_dict("records")[0]
    assert (worst["query"], worst["item"]) == (query, item)
    assert worst["z"] < -5
    assert "Largest disagreements" in both._repr_html_()


def test_curves_with_other_keys_are_averaged_to_the_common_ones(fitted):
    fits = fitted("pbm", "position"), fitted("ubm", "position")
    curves = pc.diagnostics.compare_posteriors(*fits).examination
    assert list(curves["position"]) == [1, 2, 3, 4]
    np.testing.assert_allclose(curves["difference"], 0, atol=0.03)


def test_a_slim_fit_has_no_log_to_average_its_curve_over(fitted, tmp_path):
    fitted("ubm", "position").save(tmp_path / "slim.nc", slim=True)
    both = pc.diagnostics.compare_posteriors(
        fitted("pbm", "position"), pc.load(tmp_path / "slim.nc")
    )
    assert both.examination.empty
    assert both.summary.loc["relevance", "correlation"] > 0.99
    assert "Largest disagreements" in repr(both)
