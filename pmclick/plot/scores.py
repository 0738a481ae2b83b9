"""Figures of how well fits predict."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy import stats

from pmclick.logs import as_log
from pmclick.logs.collapse import impressions
from pmclick.logs.weights import effective_weights
from pmclick.plot.marks import by_name, colour, intervals, list_size
from pmclick.plot.style import GREY, axes, literal

_TITLES = {
    "difference": "log likelihood less the best model's (nats per impression)",
    "log_likelihood": "log likelihood (nats per impression)",
    "conditional_log_likelihood": "conditional log likelihood (nats per impression)",
    "rig": "relative information gain",
    "auc": "AUC",
    "rmse": "RMSE",
}


def calibration(
    fits: Any, log: Any, *, bins: int = 10, prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Draw observed against predicted CTR on a held-out log, in bins of equal impressions.

    The bars are intervals for the observed rate.
    """
    if bins < 1 or not 0 < prob < 1:
        raise ValueError(f"bins is 1 or more and prob is between 0 and 1, not {bins} and {prob}.")
    log = as_log(log)
    log.require("click", "calibration compares predictions with clicks")
    weight = effective_weights(log.frame)
    counts = pd.DataFrame(
        {"shown": impressions(log.frame), "clicks": log.frame["click"].to_numpy()}
    )
    counts = counts if weight is None else counts.mul(weight, axis=0)
    tables = {name: _binned(fit.ctr(log), counts, bins) for name, fit in by_name(fits).items()}
    ax = axes(ax, (5.2, 4.8))
    for number, (name, table) in enumerate(tables.items()):
        shown, clicks = table["shown"], table["clicks"]
        predicted, ink = table["expected"] / shown, colour(number)
        lower, upper = stats.beta.interval(prob, clicks + 0.5, shown - clicks + 0.5)
        ax.plot(predicted, clicks / shown, "o-", color=ink, ms=4, lw=1, label=literal(name))
        ax.vlines(predicted, lower, upper, color=ink, alpha=0.5)
    reach = (0, min(1.05 * max(ax.dataLim.max), 1))
    ax.plot(reach, reach, color=GREY, lw=1, ls="--", zorder=1)
    ax.set(xlabel="predicted CTR", ylabel="observed CTR", xlim=reach, ylim=reach, aspect="equal")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, loc="upper left")
    return ax


def _binned(ctr: np.ndarray, counts: pd.DataFrame, bins: int) -> pd.DataFrame:
    # Equal predictions share a bin, or the order of the rows would decide the picture.
    levels = counts.assign(expected=ctr * counts["shown"]).groupby(ctr).sum().query("shown > 0")
    middle = levels["shown"].cumsum() - levels["shown"] / 2
    return levels.groupby(middle * bins // levels["shown"].sum()).sum()


def comparison(table: pd.DataFrame, metric: str = "difference", *, ax: Axes | None = None) -> Axes:
    """Draw a table from `pc.compare`, with or without `by`.

    The default is the gap to the best model, with two paired standard errors on each side.
    """
    if not isinstance(table, pd.DataFrame) or table.index.names[-1] != "model":
        raise TypeError("Pass the table of pc.compare, as in comparison(pc.compare(fits, test)).")
    if metric not in table:
        raise ValueError(f"metric is one of {list(table)}, not {metric!r}.")
    mean, title = table[metric], _TITLES.get(metric, metric.replace("_", " "))
    margin = 2 * table["difference_se"] if metric == "difference" else np.nan
    points = pd.DataFrame({"mean": mean, "lower": mean - margin, "upper": mean + margin})
    if table.index.nlevels == 1:
        ax = axes(ax, list_size(len(table)))
        intervals(ax, points, table.index)
        ax.set_xlabel(title)
    else:
        ax = axes(ax)
        _by_group(ax, points)
        ax.set_ylabel(title.replace(" (", "\n("))
    if metric == "difference":
        (ax.axvline if table.index.nlevels == 1 else ax.axhline)(0, color=GREY, lw=1, zorder=1)
    return ax


def _by_group(ax: Axes, points: pd.DataFrame) -> None:
    place, groups = points.index.droplevel("model").factorize(use_na_sentinel=False)
    model, names = points.index.get_level_values("model").factorize()
    for number, name in enumerate(names):
        own, ink = points[model == number], colour(number)
        x = place[model == number] + 0.5 * ((number + 0.5) / len(names) - 0.5)
        ax.vlines(x, own["lower"], own["upper"], color=ink, alpha=0.55, lw=2)
        ax.plot(x, own["mean"], "o", color=ink, ms=5, label=literal(name))
    labels = [", ".join(map(str, g)) if isinstance(g, tuple) else str(g) for g in groups]
    step = -(-len(labels) // 30)
    ax.set_xticks(range(0, len(labels), step), [literal(text, 24) for text in labels[::step]])
    if len(labels[::step]) * (max(map(len, labels)) + 2) > 60:
        ax.tick_params(axis="x", rotation=40, labelrotation_mode="xtick")
    ax.set_xlabel(literal(", ".join(map(str, points.index.names[:-1])).replace("_", " ")))
    ax.set_xlim(-0.5, len(labels) - 0.5)
    ax.grid(visible=False, axis="x")
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0)
