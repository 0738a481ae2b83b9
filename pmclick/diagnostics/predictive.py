"""Posterior predictive checks: does the fit reproduce its own training log?

A gap counts only if it is beyond chance and large enough to matter, since a long log makes any
gap significant.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from pmclick.diagnostics import sampling
from pmclick.diagnostics.diagnosis import Check
from pmclick.diagnostics.subject import Subject
from pmclick.evaluation.metrics import Scored
from pmclick.logs import ClickLog
from pmclick.logs.collapse import codes, group

QUALITY, BY_POSITION, PER_PAGE = "fit quality", "CTR by position", "clicks per page"
_MOST_ROWS = 50_000
_REPLICATES = 16
_MOST_CLICKS = 3
# The chance that a check of a true model finds any of its gaps significant.
_FALSE_ALARMS = 0.001
_RELATIVE_GAP = 0.1
# A gap must also be this share of all clicks, or of all the pages that have one.
_LEAST_GAP = 0.005
_PAIR_ERROR = 0.25
_LIKELIHOOD_LOSS = 0.005


def of_counts(subject: Subject, counts: ClickLog) -> list[Check]:
    counts = sampling.some_contexts(counts, _MOST_ROWS)
    used = subject.modelled(counts) & (counts.frame["impressions"].to_numpy() > 0)
    frame, draws = counts.frame[used], subject.fit.draws(counts)[used]
    return [_quality(frame, draws.mean(axis=1).astype(float)), _by_position(frame, draws)]


def _quality(frame: pd.DataFrame, ctr: np.ndarray) -> Check:
    clicks, shown = frame["click"].to_numpy(float), frame["impressions"].to_numpy(float)
    scored = Scored(clicks, shown, ctr, ctr)
    fitted, constant = (scored.log_likelihoods(p).sum() for p in (ctr, clicks.sum() / shown.sum()))

    pair = group([codes(frame["query"]), codes(frame["item"])], len(frame))[0]
    expected, variance = np.bincount(pair, shown * ctr), np.bincount(pair, shown * ctr * (1 - ctr))
    # Adding a click keeps a lone click on a rare pair from looking like a gross error.
    scale = expected + 1
    excess = (((np.bincount(pair, clicks) - expected) ** 2 - variance) / scale).sum()
    chance = np.sqrt(((2 * variance**2 + variance) / scale**2).sum())
    error = float(np.sqrt(max(excess, 0) / max((expected**2 / scale).sum(), 1e-12)))

    numbers = {
        "log_likelihood": fitted / shown.sum(),
        "constant_log_likelihood": constant / shown.sum(),
        "pair_error": error,
    }
    scores = (
        f"Its training log likelihood is {numbers['log_likelihood']:.4f}, and a constant CTR "
        f"gets {numbers['constant_log_likelihood']:.4f}."
    )
    if not constant - fitted <= max(10, -_LIKELIHOOD_LOSS * constant):
        finding = f"The fit explains its own log worse than a constant does. {scores}"
        advice = "Check any custom priors with pc.diagnostics.prior_predictive, or use pc.PBM()."
    elif error > _PAIR_ERROR and excess > 6 * chance:
        finding = (
            f"The fit misses the CTRs of query-item pairs by about {error:.0%} beyond chance, so "
            "its intervals for them are too narrow."
        )
        advice = "Use a model that gives each pair its own relevance, or loosen any custom priors."
    else:
        return Check(QUALITY, "pass", f"The fit follows the pairs' CTRs. {scores}", "", numbers)
    return Check(QUALITY, "warning", finding, advice, numbers)


def _by_position(frame: pd.DataFrame, draws: np.ndarray) -> Check:
    slot, labels = sampling.slots(frame)
    totals = sparse.csr_array((frame["impressions"].to_numpy(), (slot, np.arange(len(slot)))))
    expected, ctr = totals @ draws, draws.mean(axis=1)
    observed = np.bincount(slot, frame["click"])
    variance = expected.var(axis=1) + totals @ (ctr * (1 - ctr))
    table = _gaps(observed, expected.mean(axis=1), variance, totals.sum(axis=1), observed.sum())
    table = pd.concat([labels, table], axis=1)
    if (worst := _worst(table)) is None:
        finding = "The fit reproduces the CTR at every position."
        return Check(BY_POSITION, "pass", finding, "", _numbers(table), table)
    finding = (
        f"The CTR at position {worst['position']}{_where(worst)} is {worst['observed']:.2%}, and "
        f"the fit predicts {worst['predicted']:.2%}."
    )
    advice = "Use a model with a free examination curve, such as PBM or UBM."
    return Check(BY_POSITION, "warning", finding, advice, _numbers(table), table)


def of_pages(subject: Subject) -> Check:
    pages = subject.pages
    if pages is None:
        return Check(PER_PAGE, "skipped", "The log has no pages.")
    if (mass := sampling.list_weights(pages)) is None:
        reason = "Aggregated or thinned rows do not say which clicks came together on a page."
        return Check(PER_PAGE, "skipped", reason)

    observed = sampling.clicks_on_lists(pages, pages.frame["click"].to_numpy())
    single = ClickLog.unchecked(pages.frame.drop(columns="impressions", errors="ignore"))
    replicated = sampling.clicks_on_lists(pages, subject.replicates(single, _REPLICATES))
    heads = pages.take(pages.lists.order[pages.lists.starts[:-1]])
    lists = heads.frame.reset_index(drop=True)[subject.modelled(heads)]
    if lists.empty:
        return Check(PER_PAGE, "skipped", "The sample of training pages has no ads.")
    tables = []
    blocks = lists.groupby("block", observed=True) if "block" in lists else [(None, lists)]
    for block, rows in blocks:
        table = _histograms(observed[rows.index], replicated[:, rows.index], mass[rows.index])
        tables.append(table if block is None else table.assign(block=block)[["block", *table]])
    return _per_page(pd.concat(tables, ignore_index=True))


def _histograms(observed: np.ndarray, replicated: np.ndarray, mass: np.ndarray) -> pd.DataFrame:
    counts = np.arange(_MOST_CLICKS + 1)
    seen = observed.clip(max=_MOST_CLICKS)[:, None] == counts
    chance = (replicated.clip(max=_MOST_CLICKS)[..., None] == counts).mean(axis=0)
    variance = mass**2 @ (chance * (1 - chance)) * (_REPLICATES + 1) / (_REPLICATES - 1)
    if np.ptp(mass):
        # Weights may follow the clicks, and then only the observed errors show the spread.
        variance = np.maximum(variance, mass**2 @ (seen - chance) ** 2)
    unit = mass.mean()
    totals = mass @ seen / unit, mass @ chance / unit, variance / unit**2
    table = _gaps(*totals, len(mass), mass @ (observed > 0) / unit)
    return table.assign(clicks=counts)[["clicks", *table]]


def _per_page(table: pd.DataFrame) -> Check:
    if (worst := _worst(table)) is None:
        finding = "The fit reproduces the shares of pages with 0, 1, 2 and more clicks."
        return Check(PER_PAGE, "pass", finding, "", _numbers(table), table)
    count = ("no click", "exactly one click", "two clicks", "three clicks or more")[worst["clicks"]]
    finding = (
        f"{worst['observed']:.1%} of pages have {count}{_where(worst)}, and the fit predicts "
        f"{worst['predicted']:.1%}, so the model is wrong about how clicks go together."
    )
    if (worst["observed"] > worst["predicted"]) == (worst["clicks"] == 1):
        advice = "A click makes others rarer than it allows: try DBN, CCM or UBM."
    else:
        advice = "Clicks come in groups more than it allows: try UBM, CMMA(gate=True) or pc.fit."
    return Check(PER_PAGE, "warning", finding, advice, _numbers(table), table)


def _gaps(
    observed: np.ndarray,
    expected: np.ndarray,
    variance: np.ndarray,
    out_of: np.ndarray | float,
    total: float,
) -> pd.DataFrame:
    """Compare counts with their predictions, as rates with a 90% band."""
    gap, sd = observed - expected, np.sqrt(variance)
    # On the square-root scale, small counts have nearly normal tails too.
    spread = np.sqrt((variance + 1) / (expected + 1)) / 2
    z = (np.sqrt(observed + 0.375) - np.sqrt(expected + 0.375)) / spread
    large = abs(gap) > np.maximum(_RELATIVE_GAP * expected, _LEAST_GAP * total)
    return pd.DataFrame(
        {
            "observed": observed / out_of,
            "predicted": expected / out_of,
            "lower": ((expected - ndtri(0.95) * sd) / out_of).clip(0, 1),
            "upper": ((expected + ndtri(0.95) * sd) / out_of).clip(0, 1),
            "z": z,
            "flagged": large & (abs(z) > -ndtri(_FALSE_ALARMS / 2 / len(z))),
        }
    )


def _worst(table: pd.DataFrame) -> dict | None:
    flagged = table[table["flagged"]].sort_values("z", key=abs)
    return flagged.to_dict("records")[-1] if len(flagged) else None


def _where(row: dict) -> str:
    return f" in the {row['block']} block" if "block" in row else ""


def _numbers(table: pd.DataFrame) -> dict[str, float]:
    return {"largest_z": float(table["z"].abs().max()), "flagged": int(table["flagged"].sum())}
