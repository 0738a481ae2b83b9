"""The papers' tables, rebuilt on simulated logs: python -m benchmarks.papers [study ...]"""

import numpy as np

import pmclick as pc
from benchmarks.study import log_likelihood, main, table

FEATURES = ["price", "device"]


def _compare(models, log):
    train, test = log.split(0.2)
    fits = {name: model.fit(train) for name, model in models.items()}
    columns = ["log_likelihood", "rig", "auc", "difference_se"]
    found = pc.compare(fits, test).loc[list(models), columns]
    from_truth = log_likelihood(test, test.frame["true_ctr"]) - found["log_likelihood"]
    return found.assign(from_truth=from_truth), fits


def mainline():
    """Yin et al.'s Tables 5 and 6, on 100k pages of ads that influence each other."""
    rows = [(e, "nir") for e in ("CE", "DDE", "QDDE")] + [("DDE", "lbm"), ("DDE", "lbm+fm")]
    rows += [(e, "cm") for e in ("CE", "DDE", "QDDE")]
    models = {
        f"{e} {r.upper()}": pc.CMMA(e, r, features=None if r in ("nir", "lbm") else FEATURES)
        for e, r in rows
    }
    models["CMMA.paper"] = pc.CMMA.paper(features=FEATURES)
    models |= {m.__name__: m(features=FEATURES) for m in (pc.UBM, pc.MFCM, pc.RelationalCRF)}
    return _compare(models, pc.simulate.ads(100_000, seed=1).log)[0]


def no_influence():
    """The cost of the neighbour term on 100k pages of ads that do not influence each other."""
    terms = pc.terms.Query() + pc.terms.Item() + pc.terms.LoggedRank() + pc.terms.Factors()
    models = {
        "CMMA": pc.CMMA(features=FEATURES),
        "without neighbours": pc.CMMA(relevance=terms, features=FEATURES),
    }
    return _compare(models, pc.simulate.ads(100_000, seed=1, influence=0).log)[0]


def relational():
    """Xin et al.'s comparison, on 100k pages from FRM's own story."""
    models = {m.__name__: m() for m in (pc.FRM, pc.PBM, pc.CCM, pc.TCM)}
    models |= {"CCM(start=True)": pc.CCM(start=True), "FRM.paper": pc.FRM.paper()}
    return _compare(models, pc.simulate.frm(100_000, seed=1).log)[0]


def relational_parameters():
    """How often FRM's 90% intervals hold the truth, over thirty logs of 30k pages."""
    held = {}
    for seed in range(30):
        simulation = pc.simulate.frm(30_000, seed=seed)
        found, true = pc.FRM().fit(simulation.log).parameters(), simulation.parameters
        truth = {"c": [true["c"]], "t": [true["t"]], "w": true["w"][1:], "lambda": true["lambda"]}
        for site, values in truth.items():
            rows = found[found.index.str.fullmatch(rf"{site}(\[\d\])?")]
            held.setdefault(site, []).extend((values - rows["mean"]) / rows["sd"])
    return table(
        {
            site: {
                "held": np.mean(np.abs(z) < 1.645),
                "mean z": np.mean(z),
                "rms z": np.sqrt(np.mean(np.square(z))),
            }
            for site, z in held.items()
        }
    )


def ads_with_organic():
    """AdOrg's gain over AdOnly on ad rows, in nats, on 40k pages. Rare queries have up to 10."""
    rows = {}
    for rho in -0.8, 0.0, 0.8:
        train, test = pc.simulate.ads_with_organic(40_000, seed=1, rho=rho).log.split(0.2)
        fits = {"AdOnly": pc.AdOnly().fit(train), "AdOrg": pc.AdOrg().fit(train)}
        only, both = (fit.ctr(test) for fit in fits.values())
        pages, is_ad = fits["AdOrg"].per_query("query_frequency", test), test.frame["block"] == "ad"
        groups = {
            "all": is_ad,
            "rare": is_ad & (pages > 0) & (pages <= 10),
            "frequent": is_ad & (pages > 10),
        }
        rows[rho] = {
            name: log_likelihood(test.take(at), both[at]) - log_likelihood(test.take(at), only[at])
            for name, at in groups.items()
        } | fits["AdOrg"].correlation().loc[0, ["mean", "lower", "upper"]].add_prefix(
            "ρ "
        ).to_dict()
    return table(rows)


if __name__ == "__main__":
    main(mainline, no_influence, relational, relational_parameters, ads_with_organic)
