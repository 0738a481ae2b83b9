"""Speed, with the peers in the same run: python -m benchmarks.speed [study ...]

PAGES=10000,100000 sets the sizes of `nuts`, `against_clax`, `against_boosting`, `scaling` and
`sweep`, and MODELS=pbm,dbn their models. METHODS=svi,map,mcmc and SHAPES=head,tail are for `sweep`.
"""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import arviz as az
import numpy as np

import pmclick as pc
from benchmarks import datasets
from benchmarks.peers import boosting, clax_peer, em, plain_numpyro
from benchmarks.study import log_likelihood, main, table
from benchmarks.timed import cold_and_warm

STORIES = {"pbm": "position", "ubm": "ubm", "dbn": "dbn", "ccm": "ccm"}
SHAPES = {"head": {}, "tail": {"queries": 500_000, "zipf": 0.6, "items": 1_000_000}}


def _sizes(*default):
    return [int(n) for n in os.environ["PAGES"].split(",")] if "PAGES" in os.environ else default


def _chosen(name, default):
    return os.environ[name].split(",") if name in os.environ else default


def _models(default):
    return _chosen("MODELS", default)


def _seconds(work, *arguments, **options):
    start = perf_counter()
    work(*arguments, **options)
    return perf_counter() - start


def _split(simulate, pages, **market):
    """Return `pages` for training, and 20,000 more."""
    return simulate(pages + 20_000, seed=2, **market).log.split(20_000 / (pages + 20_000))


def _race(model, train, test, peer):
    ours = cold_and_warm(model, train, test)
    return ours | {
        "peer": peer.seconds,
        "peer nats": log_likelihood(test, peer.marginal),
        "× cold": peer.seconds / ours["cold"],
        "× warm": peer.seconds / ours["warm"],
    }


def against_numpyro():
    """Seconds to fit PBM to 200k pages, against plain SVI and against EM."""
    train, test = _split(pc.simulate.position, 200_000)
    peers = {"plain NumPyro": plain_numpyro, "EM": em}
    return table(
        {
            n: _race("pbm", train, test, p.fit_predict(train.frame, test.frame))
            for n, p in peers.items()
        }
    )


def _least_ess(ratios):
    return min(float(az.ess(ratios[..., k])) for k in range(ratios.shape[-1]))


def _nuts(log, clock, **settings):
    start = clock()
    fit = pc.PBM().fit(log, "mcmc", **settings)
    seconds = clock() - start
    return _least_ess(fit.idata["posterior"]["examination"].to_numpy()[..., 1:]), seconds


def nuts():
    """The worst examination ratio's effective samples for each CPU second, for PBM.

    Each sampler runs one chain, with the same warm-up and draws.
    """
    log, runs = pc.simulate.position(_sizes(20_000)[0], seed=2).log, {}
    runs["pmclick"] = _nuts(log, process_time, chains=1, warmup=200, draws=200)
    ratios, seconds = plain_numpyro.sample_ratios(log.frame, 200, 200)
    runs["plain NumPyro"] = _least_ess(ratios), seconds
    return table({n: {"ess": e, "seconds": s, "a second": e / s} for n, (e, s) in runs.items()})


def large_nuts():
    """The worst examination ratio's bulk ESS for PBM on 1M pages, with two short chains."""
    log = pc.simulate.position(10**6, seed=2).log
    ess, seconds = _nuts(log, perf_counter, chains=2, warmup=40, draws=160)
    return table({"pmclick": {"ess": ess, "seconds": seconds}})


def against_clax():
    """Seconds to fit each model to logs from its own story."""
    rows = {}
    for pages in _sizes(10**6):
        for model in _models(STORIES):
            train, test = _split(getattr(pc.simulate, STORIES[model]), pages)
            peer = clax_peer.fit_predict(train.frame, test.frame, model)
            rows[pages, model] = _race(model, train, test, peer)
    return table(rows)


def against_clax_on_real_logs():
    """Seconds to fit each model to CLARA2 and Yandex."""
    rows = {}
    for name in "clara2", "yandex_head":
        train, test = datasets.DATASETS[name]()
        for model in _models(STORIES):
            peer = clax_peer.fit_predict(train.frame, test.frame, model)
            rows[name, model] = _race(model, train, test, peer)
    return table(rows)


def against_boosting():
    """Seconds to fit Unified, against LightGBM's features and its two boosters."""
    rows = {}
    for pages in _sizes(200_000, 10**6):
        train, test = _split(pc.simulate.position, pages)
        rows[pages] = _race("unified", train, test, boosting.fit_predict(train.frame, test.frame))
    return table(rows)


def prediction():
    """PBM's predictions with intervals from a loaded fit. Memory is Python's and NumPy's peak."""
    train, test = pc.simulate.position(200_000, seed=2).log.split(0.5)
    with TemporaryDirectory() as folder:
        pc.PBM().fit(train).save(Path(folder, "fit.nc"))
        fit = pc.load(Path(folder, "fit.nc"))
    frame = test.to_frame()[["page", "query", "item", "position"]].astype(int)
    first, second = (_seconds(fit.predict, frame) for _ in range(2))
    tracemalloc.start()
    fit.predict(frame)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    rows = {"1M rows": {"first call": first, "later": second, "MB": peak}}
    pages = [frame[10 * n : 10 * n + 1 + n % 10] for n in range(300)]
    for name, form in {
        "one page": lambda page: page,
        "with text ids": lambda page: page.astype({"query": "str", "item": "str"}),
        "as a ClickLog": pc.ClickLog,
    }.items():
        rows[name] = {"later": np.median([_seconds(fit.predict, form(page)) for page in pages])}
    return table(rows)


def update():
    """Seconds to add 5k pages to a fit of 100k, against fitting both afresh. Caches are warm."""
    rows = {}
    for model in _models(("pbm", "dbn", "cmma")):
        log = getattr(pc.simulate, STORIES.get(model, "ads"))(105_000, seed=2).log
        old, new = log.split(5 / 105)
        fit = pc.MODELS[model]().fit(old)
        fit.update(new)
        rows[model] = {
            "update": _seconds(fit.update, new),
            "refit": _seconds(pc.MODELS[model]().fit, log),
        }
    return table(rows)


def every_model():
    """Seconds to fit each model to 100k pages by SVI, with a cold cache."""
    logs = {"frm": "frm", "tcm": "frm", "cmma": "ads", "mfcm": "ads", "relationalcrf": "ads"}
    rows = {}
    with TemporaryDirectory() as os.environ["PMCLICK_CACHE"]:
        for model in _models(pc.MODELS):
            story = "ads_with_organic" if model.startswith("ad") else logs.get(model, "dbn")
            log = getattr(pc.simulate, story)(100_000, seed=2).log
            rows[model] = {"log": story, "seconds": _seconds(pc.MODELS[model]().fit, log)}
    del os.environ["PMCLICK_CACHE"]
    return table(rows)


def large_frm():
    """Seconds and GB to fit FRM at Xin et al.'s size: 2.3M pages, 197k queries and 1.4M ads."""
    log = pc.simulate.frm(2_300_000, seed=2, queries=197_000, items=1_400_000, zipf=0.8).log
    return table({"frm": cold_and_warm("frm", *log.split(0.001), states=["cold"])})


def scaling():
    """Seconds with a warm cache for ten times the pages, whose pairs grow too in the long tail."""
    rows = {}
    for shape, default in ("head", 100_000), ("tail", 10_000):
        for model in _models(STORIES):
            simulate, pages = getattr(pc.simulate, STORIES[model]), _sizes(default)[0]
            small, large = (
                cold_and_warm(model, *_split(simulate, n, **SHAPES[shape]))["warm"]
                for n in (pages, 10 * pages)
            )
            rows[shape, pages, model] = {"small": small, "large": large, "×": large / small}
    return table(rows)


def sweep():
    """Seconds for every step, through the API and the command line. This one takes hours."""
    rows = {}
    for pages in _sizes(10**4, 10**5, 10**6):
        for shape in _chosen("SHAPES", SHAPES):
            market = SHAPES[shape]
            train, test = _split(pc.simulate.ads_with_organic, pages, organic_depth=4, **market)
            for step, times in _steps(train, test):
                rows[pages, shape, step] = times
                print(pages, shape, step, times, file=sys.stderr)
    return table(rows)


def _steps(train, test):
    with TemporaryDirectory() as folder:
        log, saved = str(Path(folder, "log.csv")), str(Path(folder, "fit.nc"))
        train.to_frame().to_csv(log, index=False)

        def command(*words):
            arguments = [sys.executable, "-m", "pmclick", *words]
            return _seconds(subprocess.run, arguments, check=True, capture_output=True)

        yield "read", {"warm": _seconds(pc.read_log, log)}
        for name in "depth", "ad_depth", "similarity", "same_domain", "influence":
            yield name, {"warm": _seconds(getattr(pc.analysis, name), train)}
        for model in _models(pc.MODELS):
            for method in _chosen("METHODS", ("svi", "map")):
                times = cold_and_warm(model, train, test, method)
                times["command"] = command(
                    "fit", log, "-o", saved, "--model", model, "--method", method
                )
                yield f"{model} {method}", times
            scored = command("predict", saved, log, "-o", str(Path(folder, "out.csv")))
            yield (
                f"{model} predict",
                {"warm": _seconds(pc.load(saved).predict, train), "command": scored},
            )
        yield "report", {"command": command("report", log, "-o", str(Path(folder, "report.html")))}


if __name__ == "__main__":
    main(
        *(against_numpyro, nuts, large_nuts, against_clax, against_clax_on_real_logs),
        *(against_boosting, prediction, update, every_model, large_frm, scaling, sweep),
    )
