"""Two posteriors side by side."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pmclick.logs.collapse import codes, group, mix
from pmclick.posterior.summaries import COLUMNS, summary, typical_pages
from pmclick.terms.rows import hash_labels

_PAGES_AVERAGED = 2000


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorComparison:
    """Where two fits agree and differ.

    Both tables have `mean`, `sd`, `lower` and `upper` with the suffixes `_a` and `_b`;
    `difference`, which is b less a; and `z`, the difference over √(sd_a² + sd_b²).

    Attributes:
        examination: A row for each slot that both fits know.
        relevance: A row for each pair that both fits know, the largest disagreement first.
    """

    names: tuple[str, str]
    examination: pd.DataFrame
    relevance: pd.DataFrame

    def disagreements(self, count: int = 10) -> pd.DataFrame:
        """Return the pairs on whose relevance the fits disagree most."""
        return self.relevance.head(count)

    @property
    def summary(self) -> pd.DataFrame:
        """For each table: how the means correlate and differ, and b's sd over a's."""
        tables = {"examination": self.examination, "relevance": self.relevance}
        return pd.DataFrame([_agreement(table) for table in tables.values()], list(tables))

    @property
    def _views(self) -> dict[str, pd.DataFrame]:
        title = f"a: {self.names[0]}, b: {self.names[1]}"
        tables = {"Examination": self.examination, "Largest disagreements": self.disagreements(5)}
        hidden = [f"{name}_{side}" for name in ("lower", "upper") for side in "ab"]
        shown = {name: table.drop(columns=hidden) for name, table in tables.items()}
        return {title: self.summary.reset_index(names="")} | shown

    def __repr__(self) -> str:
        return "\n\n".join(f"{title}\n{t.to_string(**_STYLE)}" for title, t in self._views.items())

    def _repr_html_(self) -> str:
        return "".join(
            f"<p><b>{html.escape(title)}</b></p>"
            + table.to_html(classes="tex2jax_ignore mathjax_ignore", **_STYLE)
            for title, table in self._views.items()
        )


_STYLE: dict[str, Any] = {"index": False, "float_format": "{:.3g}".format, "max_rows": 20}


def compare_posteriors(a: Any, b: Any, prob: float = 0.9) -> PosteriorComparison:
    """Compare two fits' examination curves and relevance: two models, methods or periods."""
    for fit in (a, b):
        if not hasattr(fit, "relevance") or not hasattr(fit, "examination"):
            raise TypeError(
                f"This takes two fits of click models, not {type(fit).__name__}. To compare any "
                "fits by their predictions, use pc.compare."
            )
    curves = [fit.examination(prob) for fit in (a, b)]
    keys = [name for name in curves[0] if name in curves[1] and name not in COLUMNS]
    curves = [_by(keys, fit, curve, prob) for fit, curve in zip((a, b), curves, strict=True)]
    relevance = _joined(*(_pairs(fit.relevance(prob)) for fit in (a, b)))
    if relevance.empty:
        raise ValueError("The two fits have no query and item in common. Check their ids.")
    relevance = relevance.sort_values(["z", "difference"], key=abs, ascending=False)
    return PosteriorComparison(
        (f"{a.name} by {a.method.upper()}", f"{b.name} by {b.method.upper()}"),
        _joined(*curves),
        relevance.reset_index(drop=True),
    )


def _pairs(table: pd.DataFrame) -> pd.DataFrame:
    labels = table.columns[: table.columns.get_loc("mean")]
    return table[[*labels, *COLUMNS, "impressions"]]


def _by(keys: list[str], fit: Any, curve: pd.DataFrame, prob: float) -> pd.DataFrame:
    """Average a curve that has more keys, such as UBM's last click, over the training log."""
    counts = fit.posterior.counts
    if len(curve.columns) == len(keys) + len(COLUMNS):
        return curve
    if counts is None:
        return curve[[*keys, *COLUMNS]].iloc[:0]
    if "page" in counts.frame:
        counts = typical_pages(counts, _PAGES_AVERAGED, keys)
    elif len(counts) > 10 * _PAGES_AVERAGED:
        # Rows with no page weigh as pages of one row.
        pages = typical_pages(
            counts.assign(page=np.arange(len(counts))), 10 * _PAGES_AVERAGED, keys
        )
        counts = type(counts).unchecked(pages.frame.drop(columns="page"))
    frame = counts.frame
    shown = frame["impressions"].to_numpy()
    draws = pd.DataFrame(fit.draws(counts, "examination") * shown[:, None]).assign(shown=shown)
    order = [name for name in keys if name != "position"] + ["position"]
    sums = draws.groupby([frame[name].to_numpy() for name in order], dropna=False).sum()
    labels = sums.index.to_frame(index=False).set_axis(order, axis=1)
    examined = sums.drop(columns="shown").div(sums["shown"], axis=0).to_numpy()
    line = group([codes(labels[name]) for name in order[:-1]], len(labels))[0]
    ratios = examined / examined[np.unique(line, return_index=True)[1][line]]
    return labels[keys].join(pd.DataFrame(summary(prob, fit.method)(ratios), columns=COLUMNS))


def _joined(a: pd.DataFrame, b: pd.DataFrame) -> pd.DataFrame:
    """Join on the labels that both tables have, matched as they are between logs."""
    keys = [name for name in a if name in b and name not in (*COLUMNS, "impressions")]

    def keyed(table: pd.DataFrame) -> pd.DataFrame:
        hashes = (hash_labels(table[name]) for name in keys)
        return table.assign(**{"@key": mix(np.zeros(len(table), np.uint8), *hashes)})

    table = keyed(a).merge(keyed(b).drop(columns=keys), on="@key", suffixes=("_a", "_b"))
    figures = [name for name in table if str(name).rpartition("_")[0] in (*COLUMNS, "impressions")]
    table = table[[*table.columns.drop([*figures, "@key"]), *figures]]
    difference = table["mean_b"] - table["mean_a"]
    # MAP has no spread, so the other fit's is used alone.
    spread = np.sqrt((table[["sd_a", "sd_b"]] ** 2).sum(axis=1))
    return table.assign(difference=difference, z=difference / spread.where(spread > 1e-9))


def _agreement(table: pd.DataFrame) -> dict[str, float]:
    varies = table[["mean_a", "mean_b"]].nunique().min() > 1
    z, ratio = (
        table["z"].dropna(),
        (table["sd_b"] / table["sd_a"].where(table["sd_a"] > 0)).dropna(),
    )
    return {
        "rows": len(table),
        "correlation": table["mean_a"].corr(table["mean_b"]) if varies else np.nan,
        "mean_gap": table["difference"].abs().mean(),
        "beyond_2_sd": (z.abs() > 2).mean(),
        "sd_ratio": ratio.median(),
    }
