"""Accuracy and calibration against known truth: python -m benchmarks.simulated_logs [study ...]"""

from itertools import product

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro import handlers
from scipy import stats

import pmclick as pc
from benchmarks.peers import boosting, em
from benchmarks.peers.common import shared_codes
from benchmarks.study import log_likelihood, main, table

FEATURES = {"ads": ["price", "device"]}


def against_boosting():
    """Marginal held-out nats below the true probabilities', on 30k pages."""
    rows = {}
    for name in "position", "dbn", "ads_with_organic", "ads":
        train, test = getattr(pc.simulate, name)(30_000, seed=1).log.split(0.2)
        features, best = FEATURES.get(name, []), log_likelihood(test, test.frame["true_ctr"])
        peer = boosting.fit_predict(train.frame, test.frame, features, conditional=False)
        rows[name] = {
            "Unified": best - log_likelihood(test, pc.fit(train, features=features).ctr(test)),
            "LightGBM": best - log_likelihood(test, peer.marginal),
        }
    return table(rows)


def position_bias():
    """Estimated over true examination ratios on 200k pages, and whether the interval holds."""
    simulation = pc.simulate.position(200_000, seed=1)
    frame, truth = simulation.log.frame, simulation.examination["ratio"]
    pair = frame.groupby(["query", "item"], observed=True).ngroup().to_numpy()
    e = em.fit(pair, frame["position"].to_numpy() - 1, frame["click"].to_numpy(), 10)[1]
    columns = {"truth": truth, "EM": e / e[0] / truth}
    for model in pc.PBM, pc.Unified:
        found = model().fit(simulation.log).examination()
        columns[model.__name__] = found["mean"] / truth
        columns[f"{model.__name__} holds"] = truth.between(found["lower"], found["upper"])
    return pd.DataFrame(columns).rename(lambda row: row + 1)


def coverage():
    """How often 90% intervals hold a held-out pair's CTR, over two logs of 10k pages."""
    cases = [("pbm", "position"), ("ubm", "ubm"), ("dbn", "dbn"), ("cmma", "ads")]
    cases += [("unified", name) for name in ("position", "dbn", "ads")]
    rows = {}
    for model, name in cases:
        pairs, every = [], []
        for seed in range(2):
            train, test = getattr(pc.simulate, name)(10_000, seed=seed).log.split(0.2)
            found = pc.MODELS[model](features=FEATURES.get(name)).fit(train).predict(test)
            seen, pair = shared_codes(train.frame, test.frame, ["query", "item"])
            held = test.frame["true_ctr"].between(found["lower"], found["upper"])
            each = pd.DataFrame({"held": held, "shown": np.bincount(seen)[pair]})
            every.append(held.mean())
            pairs.append(each[~test.frame.duplicated(["query", "item"])])
        pairs = pd.concat(pairs)
        kind = pd.cut(pairs["shown"], [-1, 0, 19, np.inf], labels=["unseen", "1-19", "20 or more"])
        rows[model, name] = {"all": pairs["held"].mean(), **pairs["held"].groupby(kind).mean()}
        rows[model, name]["rows"] = np.mean(every)
    return table(rows)


def satisfaction():
    """How often DBN's 90% intervals hold a pair's satisfaction, as the tail grows longer."""
    rows = {}
    for queries, zipf in (5_000, 1.0), (30_000, 0.8), (500_000, 0.6):
        log = pc.simulate.dbn(30_000, seed=2, queries=queries, zipf=zipf, items=2 * queries).log
        truth = log.frame.drop_duplicates(["query", "item"])
        both = pc.DBN().fit(log).relevance().merge(truth, on=["query", "item"])
        held = both.eval("satisfaction_lower <= true_satisfaction <= satisfaction_upper")
        rows[queries] = {"impressions a pair": both["impressions"].mean(), "held": held.mean()}
    return table(rows)


def widths():
    """SVI's interval widths over NUTS's, on 5k pages of up to four results."""
    rows = {}
    stories = {"pbm": "position", "ubm": "ubm", "dbn": "dbn", "frm": "frm", "cmma": "ads"}
    for model, name in stories.items():
        train, test = getattr(pc.simulate, name)(5_000, queries=100, depth=4, items=40).log.split(
            0.2
        )
        fits = [pc.MODELS[model]().fit(train), pc.MODELS[model]().fit(train, "mcmc", chains=2)]
        ctr = np.divide(*(fit.predict(test).eval("upper - lower") for fit in fits))
        ratio = np.divide(
            *(fit.examination().query("sd > 0").eval("upper - lower") for fit in fits)
        )
        ours, exact = (fit.parameters() for fit in fits)
        rows[model] = {
            **{f"CTR {share:.0%}": ctr.quantile(share) for share in (0.05, 0.5, 0.95)},
            "least ratio": ratio.min(),
            "greatest ratio": ratio.max(),
            "least site": (ours["sd"] / exact["sd"]).min(),
            "largest gap in sd": (abs(ours["mean"] - exact["mean"]) / exact["sd"]).max(),
            "mean CTR": fits[0].ctr(test).mean() / fits[1].ctr(test).mean(),
            "divergences": fits[1].posterior.sample_stats["diverging"].sum(),
        }
    return table(rows)


def sbc(replications=140):
    """Simulation-based calibration of NUTS for PBM: the p-value of each site's uniform ranks."""
    layout = pc.simulate.position(150, queries=6, depth=3, spare=1, items=40).log.without_clicks()
    model, ranks = pc.PBM(priors={"intercept": dist.Normal(-1.0, 0.7)}), []

    @jax.jit
    def prior_draw(key):
        trace = handlers.trace(handlers.seed(model.program, key)).get_trace(layout)
        return {name: site["value"] for name, site in trace.items() if site["type"] != "plate"}

    for seed in range(replications):
        truth = jax.device_get(prior_draw(jax.random.key(seed)))
        log = layout.assign(click=truth["click"])
        fit = model.fit(log, "mcmc", seed, chains=2, warmup=100, draws=130)
        draws = {name: values[..., :-1:13] for name, values in fit.posterior.draws.items()}
        draws["ctr"] = fit.draws(log)[:, :-1:13]
        ranks.append(
            {n: (np.atleast_2d(v)[0] < np.ravel(truth[n])[0]).sum() for n, v in draws.items()}
        )
    counts = {name: np.bincount(r // 3, minlength=7) for name, r in pd.DataFrame(ranks).items()}
    return table({name: {"p": stats.chisquare(c).pvalue, "bins": c} for name, c in counts.items()})


def sampled():
    """Fits to 40,000 pages, of which all the clicked ones and 1 in 20 of the others are kept."""
    rows = {}
    for queries in 50, 5000:
        market = {"queries": queries, "depth": 6, "intercept": -3.5}
        simulation = pc.simulate.position(40_000, seed=1, **market)
        frame, truth = simulation.log.to_frame(), simulation.log.frame["true_ctr"]
        clicked = frame.groupby("page", observed=True)["click"].transform("max") > 0
        kept = frame.assign(weight=20 - 19 * clicked)[
            clicked | (frame["page"].astype(int) % 20 == 0)
        ]
        for model, (name, log) in product(
            ("pbm", "unified"), {"whole": frame, "kept": kept}.items()
        ):
            fit = pc.MODELS[model]().fit(log)
            found, last = fit.predict(frame), fit.examination()["mean"].iloc[-1]
            rows[queries, model, name] = {
                "CTR / truth": found["ctr"].mean() / truth.mean(),
                "last examination / truth": last / simulation.examination["ratio"].iloc[-1],
                "coverage": truth.between(found["lower"], found["upper"]).mean(),
            }
    return table(rows)


if __name__ == "__main__":
    main(against_boosting, position_bias, coverage, satisfaction, widths, sampled, sbc)
