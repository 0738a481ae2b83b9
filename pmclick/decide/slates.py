"""Whole lists: the best one, and what its items do to each other."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, permutations
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pmclick.decide.candidates import Context, as_table, candidate_rows, on_pages
from pmclick.decide.draws import summarised, unplaced_draws
from pmclick.decide.search import Order, Search
from pmclick.decide.values import Worth
from pmclick.logs import ClickLog, as_log
from pmclick.logs.collapse import ranges
from pmclick.logs.errors import shown

if TYPE_CHECKING:
    from pmclick.api.fit import Fit

MAX_CANDIDATES = 10_000
MAX_DEPTH = 50
MAX_INFLUENCE_ITEMS = 100
# These stop a notebook from reading dollar signs in ids as maths.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"


@dataclass(frozen=True, repr=False, eq=False)
class Slate:
    """The list with the highest expected yield, which is the value of its clicks in one showing.

    Attributes:
        items: From the top down. `mean`, `sd`, `lower` and `upper` describe their yield.
        table: Each slot's `position`, `item`, `ctr` and `yield`.
        by_depth: The best `items` found for each depth, with their yield.
        exhaustive: Whether every list was tried.
    """

    items: list[Any]
    mean: float
    sd: float
    lower: float
    upper: float
    table: pd.DataFrame
    by_depth: pd.DataFrame
    exhaustive: bool

    def _headline(self) -> str:
        interval = "" if np.isnan(self.sd) else f" ({self.lower:.4g} to {self.upper:.4g})"
        search = "the best of all lists" if self.exhaustive else "the best list found"
        return f"Slate of {len(self.items)}, {search}: yield {self.mean:.4g}{interval} a page"

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.table.to_string(index=False, float_format='%.4g')}"

    def _repr_html_(self) -> str:
        table = self.table.to_html(index=False, float_format="%.4g", classes=_NO_MATHS)
        return f"<p>{html.escape(self._headline())}</p>{table}"


def best_slate(
    fit: "Fit",
    query: Any,
    items: Any,
    depth: int | None = None,
    value: Any = None,
    *,
    max_depth: int | None = None,
    context: Context = None,
    beside: Any = None,
    prob: float = 0.9,
) -> Slate:
    """Choose which items to show, in what order and how many, counting their mutual influence.

    Args:
        items: Item ids, or a frame with `item` and the model's features.
        depth: Show exactly this many. By default any number up to `max_depth`.
        value: What a click is worth: see `rank`. By default the yield is in clicks.
        max_depth: By default the deepest position of the training log.
        context: Columns of the page, such as `{"device": "mobile"}`.
        beside: The page's other block, from the top down. Its clicks do not count.
    """
    page = _Page(fit, query, items, context, beside, MAX_CANDIDATES)
    worth = Worth.of(fit, page.rows, value)
    depths, values = _depths(fit, page.rows, depth, max_depth), worth.draws()

    def yields(orders: Sequence[Order]) -> tuple[np.ndarray, np.ndarray]:
        draws = page.clicks(orders) * values[list(chain(*orders))]
        return draws, np.cumsum([0, *map(len, orders)])[:-1]

    def slot_means(orders: Sequence[Order]) -> list[np.ndarray]:
        draws, starts = yields(orders)
        return np.split(draws.mean(axis=1, dtype=float), starts[1:])

    search = Search(slot_means, len(page.rows), depths)
    labels, winner = page.rows["item"].tolist(), search.winner
    by_depth = summarised(np.add.reduceat(*yields(search.best), dtype=float), prob, worth.method)
    by_depth.index = pd.Index(depths, name="depth")
    by_depth.insert(0, "items", [[labels[i] for i in order] for order in search.best])
    chosen = by_depth.loc[len(winner)]
    table = pd.DataFrame(
        {
            "position": range(1, len(winner) + 1),
            "item": chosen["items"],
            "ctr": page.clicks([winner]).mean(axis=1, dtype=float),
            "yield": slot_means([winner])[0],
        }
    )
    return Slate(**chosen.to_dict(), table=table, by_depth=by_depth, exhaustive=search.exhaustive)


def influence(
    fit: "Fit", query: Any, items: Any, *, context: Context = None, prob: float = 0.9
) -> pd.DataFrame:
    """Return the relative change in each `item`'s CTR at the top when `neighbour` is below it.

    The depth is 2 with and without the neighbour, so that the effect of depth is left out.
    """
    page = _Page(fit, query, items, context, None, MAX_INFLUENCE_ITEMS)
    if len(page.rows) < 2:
        raise ValueError("Influence is between two items or more, and there is only one.")
    couples = list(permutations(range(len(page.rows)), 2))
    item, neighbour = np.transpose(couples)
    alone = page.clicks([(i,) for i in range(len(page.rows))], depth=2)
    table = summarised(page.clicks(couples)[::2] / alone[item] - 1, prob, fit.method)
    labels = page.rows["item"].to_numpy()
    return pd.DataFrame({"item": labels[item], "neighbour": labels[neighbour]}).join(table)


class _Page:
    """Candidates for one block of a page, and the rest of that page."""

    def __init__(
        self, fit: "Fit", query: Any, items: Any, context: Context, beside: Any, most: int
    ) -> None:
        table = as_table(items)
        if len(table) > most:
            raise ValueError(
                f"There are {len(table):,} items and the limit is {most:,}. Shortlist by rank()."
            )
        self.fit, self.rows = fit, candidate_rows(fit, table, query, context)
        self._all = rows = self.rows
        if (repeated := rows["item"].duplicated()).any():
            raise ValueError(f"Item {shown(rows['item'][repeated].iloc[0])} is a candidate twice.")
        for name in ("query", "block"):
            if name in rows and rows[name].nunique() > 1:
                raise ValueError(f"The items of one list share a {name}, and these have several.")
        if beside is not None and (isinstance(beside, ClickLog) or np.size(beside)):
            if "block" not in rows:
                raise ValueError("beside is the page's other block, and this model has no blocks.")
            block = "organic" if rows["block"].iloc[0] == "ad" else "ad"
            shared = dict(context or {}) | {"block": block}
            others = candidate_rows(fit, as_table(beside), rows["query"].iloc[0], shared)
            self._all = as_log(pd.concat([rows, others], ignore_index=True), clicks=False).frame

    def clicks(self, orders: Sequence[Order], depth: int | None = None) -> np.ndarray:
        """Return draws of the click probability of every slot of these lists, one after another."""
        others = tuple(range(len(self.rows), len(self._all)))
        lists = [part for order in orders for part in (order, others)]
        sizes, at = np.array(list(map(len, lists))), np.fromiter(chain(*lists), int)
        log: ClickLog = on_pages(
            self._all.take(at),
            np.repeat(np.arange(len(lists)) // 2, sizes),
            position=ranges(np.ones_like(sizes), sizes).astype(np.int32),
            depth=np.int32(depth) if depth else np.repeat(sizes, sizes).astype(np.int32),
        )
        return unplaced_draws(self.fit, log)[at < len(self.rows)]


def _depths(fit: "Fit", rows: pd.DataFrame, depth: int | None, max_depth: int | None) -> range:
    for name, given in (("depth", depth), ("max_depth", max_depth)):
        if given is not None and not (isinstance(given, Integral) and 1 <= given <= MAX_DEPTH):
            raise ValueError(f"{name} is a whole number from 1 to {MAX_DEPTH}, not {given!r}.")
    if depth is not None:
        if max_depth is not None:
            raise ValueError("Give depth for exactly that many items, or max_depth, but not both.")
        if depth > len(rows):
            raise ValueError(f"depth={depth} needs that many items, and there are {len(rows)}.")
        return range(depth, depth + 1)
    if max_depth is None:
        counts = fit.posterior.counts
        seen = fit.examination() if counts is None else counts.frame
        if "block" in seen and "block" in rows:
            seen = seen[seen["block"] == rows["block"].iloc[0]]
        max_depth = min(seen["position"].to_numpy().max(initial=1), MAX_DEPTH)
    return range(1, min(max_depth, len(rows)) + 1)
