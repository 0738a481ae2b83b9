"""Figures of position bias."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pmclick.logs import canonical_labels
from pmclick.plot.marks import by_name, colour, heat_map
from pmclick.plot.style import axes, literal
from pmclick.posterior.summaries import COLUMNS

if TYPE_CHECKING:
    from pmclick.api.fit import Fit

type Where = Mapping[str, Any] | None

_MOST_CURVES = 8
_STYLES = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "D"))


def examination(
    fits: Any,
    *,
    where: Where = None,
    common: bool = False,
    prob: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Draw examination by position with its band, for one fit or for several by name.

    Args:
        where: Keeps some of the curves, as in `{"depth": 4}` or `{"device": "mobile"}`.
        common: Makes a fit's curves relative to one slot, so that their heights compare.
    """
    tables = _selected(
        {n: f.examination(prob, common=common) for n, f in by_name(fits).items()}, where
    )
    ax, several, left_out = axes(ax), len(tables) > 1, 0
    for number, (name, table) in enumerate(tables.items()):
        curves = _curves(table)
        if "last_click" not in (where or {}) and (several or len(curves) > _MOST_CURVES):
            curves = _curves(table[table["last_click"] == 0]) if "last_click" in table else curves
        most = len(_STYLES) if several else _MOST_CURVES
        left_out += len(curves[most:])
        for kind, (label, curve) in enumerate(curves[:most]):
            ink, (line, marker) = colour(number if several else kind), _STYLES[kind * several]
            x, title = curve["position"], ", ".join(filter(None, [literal(name) * several, label]))
            marker = marker if len(curve) <= 25 else ""
            ax.plot(x, curve["mean"], color=ink, ls=line, marker=marker, ms=4, label=title or None)
            if len(curve) > 1:
                ax.fill_between(x, curve["lower"], curve["upper"], color=ink, alpha=0.18, lw=0)
            else:
                ax.vlines(x, curve["lower"], curve["upper"], color=ink, alpha=0.3, lw=5)
    ax.set(xlabel="position", ylabel="examination, relative to the top", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if ax.get_legend_handles_labels()[0]:
        more = f"{left_out:,} more curves not shown" if left_out else None
        ax.legend(frameon=False, title=more, fontsize="small", title_fontsize="small")
    return ax


def depth_map(
    fit: "Fit", *, where: Where = None, prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Draw examination for each depth and position, relative to one top slot.

    A fit with curves for several blocks or groups shows the first, unless `where` picks another.
    """
    fit, *others = by_name(fit).values()
    if others:
        raise ValueError("depth_map draws one fit. Call it for each, with an ax of its own.")
    table = _selected({"": fit.examination(prob, common=True)}, where)[""]
    if "depth" not in table:
        raise ValueError(f"{fit.name}'s examination does not depend on depth. CMMA's does.")
    title, table = _curves(table, "depth")[0]
    notes = table["mean"].map("{:.2f}".format)
    if fit.method != "map" and table["position"].max() <= 6:
        ranges = table["lower"].map("\n{:.2f}".format) + table["upper"].map("–{:.2f}".format)
        notes += ranges.where(table["sd"] > 0, "\nreference")
    cells = table.assign(note=notes).pivot(index="depth", columns="position")
    ax, label = axes(ax), "relative examination"
    heat_map(ax, cells["mean"], cells["note"], label=label, ticks="{x:g}", cmap="Blues", vmin=0)
    ax.set(xlabel="position", ylabel="depth: items shown", title=title)
    return ax


def _selected(tables: dict[Any, pd.DataFrame], where: Where) -> dict[Any, pd.DataFrame]:
    for key, value in (where or {}).items():
        if not any(key in table for table in tables.values()):
            raise ValueError(f"where names {key!r}, and no fit has a curve for each {key}.")
        wanted = canonical_labels(pd.Index(value if pd.api.types.is_list_like(value) else [value]))
        for name, table in tables.items():
            if key in table:
                tables[name] = table[canonical_labels(pd.Index(table[key])).isin(wanted)]
                if tables[name].empty:
                    raise ValueError(f"There is no curve with {key} = {value!r}.")
    return tables


def _curves(table: pd.DataFrame, *kept: str) -> list[tuple[str, pd.DataFrame]]:
    """Split a table by its keys other than position and `kept`, and name each part."""
    keys = [name for name in table if name not in ("position", *kept, *COLUMNS)]
    if not keys:
        return [("", table)]
    parts = table.groupby(keys, sort=False, observed=True, dropna=False)
    return [(", ".join(map(_named, keys, values)), part) for values, part in parts]


def _named(key: str, value: Any) -> str:
    if key == "last_click":
        return f"after a click at {value}" if value else "no click above"
    return literal(value if key == "block" else f"{key} {value}")
