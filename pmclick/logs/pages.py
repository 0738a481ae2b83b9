"""The lists that make up a log's pages, and the checks that need whole lists."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pmclick.logs.errors import MAX_POSITION, LogError, refuse
from pmclick.logs.table import Table

# Enough pages that chance does not explain a click on every one.
_MANY_PAGES = 200
_LISTS_THAT_SHOW_THINNING = 10
# At some position, the odds that a list ends there, after a click against after a skip.
_ODDS_OF_A_CUT = 3
_ENDS_COMPARED = 20
NO_PAGE = "The rows are read with no page, since what is left of one would give its clicks away."


@dataclass
class Lists:
    """`order[starts[i]:starts[i + 1]]` are the rows of list i, from the top down."""

    starts: np.ndarray
    shuffle: np.ndarray | None  # the order, or None if the rows are in it already

    @cached_property
    def order(self) -> np.ndarray:
        return np.arange(self.starts[-1]) if self.shuffle is None else self.shuffle

    def rows(self, places: np.ndarray | slice) -> np.ndarray | slice:
        """Return an index that selects what `order[places]` does."""
        return places if self.shuffle is None else self.shuffle[places]

    def arranged(self, values: np.ndarray) -> np.ndarray:
        return values[self.rows(slice(None))]

    def scattered(self, arranged: np.ndarray) -> np.ndarray:
        """Undo `arranged`."""
        if self.shuffle is None:
            return arranged
        values = np.empty_like(arranged)
        values[self.shuffle] = arranged
        return values


def find_lists(table: Table) -> Lists:
    """Sort the rows by page, block and position, and find where each list begins."""
    lists = table["page"].codes
    if "block" in table:
        lists = lists.astype(np.int64) * 2 + table["block"].codes
    position = table["position"]
    new = lists[1:] != lists[:-1]
    if (lists[1:] >= lists[:-1]).all() and (new | (position[1:] >= position[:-1])).all():
        order = None
    else:
        order = np.argsort(lists.astype(np.int64) * (MAX_POSITION + 1) + position, kind="stable")
        new = np.diff(lists[order]) != 0
    return Lists(np.flatnonzero(np.concatenate([[len(table) > 0], new, [True]])), order)


def check_pages(table: Table, lists: Lists, given: dict[str, pd.Series]) -> None:
    """Refuse pages that cannot be one showing of one list. `given` has the input's columns."""

    def refuse_step(bad_step: np.ndarray, role: str, problem: str) -> None:
        if bad_step.any():
            bad = np.zeros(len(table), bool)
            bad[lists.order[1:][bad_step]] = True
            refuse(bad, given[role], problem)

    def changes(values: np.ndarray) -> np.ndarray:
        values = lists.arranged(values)
        return values[1:] != values[:-1]

    not_a_page = (
        f"If {given['page'].name!r} does not identify one showing of one list, name the column "
        "that does with columns={'page': ...}, or pass columns={'page': None}."
    )
    if "query" in given:
        same_page = ~changes(table["page"].codes)
        refuse_step(
            same_page & changes(table["query"].codes),
            "query",
            f"another row of that page has a different query. {not_a_page}",
        )
    same_list = np.ones(len(table) - 1, bool)
    same_list[lists.starts[1:-1] - 1] = False
    refuse_step(
        same_list & ~changes(table["position"]),
        "position",
        "another row of that page has the same position, and a slot holds one item. Remove "
        f"repeated rows, or add a 'block' column if ads are numbered apart. {not_a_page}",
    )
    if "depth" in given:
        refuse_step(
            same_list & changes(table["depth"]),
            "depth",
            "another row of that list has a different depth. Give each row the number of items "
            "shown, or pass columns={'depth': None}.",
        )


def last_positions(table: Table, lists: Lists) -> np.ndarray:
    """Return, for each row, the last position of its list."""
    position = table["position"]
    last = position[lists.rows(lists.starts[1:] - 1)]
    return lists.scattered(np.repeat(last, np.diff(lists.starts)))


def why_incomplete(table: Table, lists: Lists) -> str | None:
    """Return a note if rows seem to have been left out of pages by what was clicked."""
    if "click" not in table:
        return None
    if "weight" in table and _is_thinned(table, lists):
        return f"Skips weigh more than the clicks on their page, so some were left out. {NO_PAGE}"
    if "impressions" not in table and _is_cut_short(table, lists):
        return (
            f"Lists tend to end at a click, as if logged only as far as they were read. {NO_PAGE}"
        )
    return None


def _is_cut_short(table: Table, lists: Lists) -> bool:
    """Say whether most positions below the top are clicked far more when they are the last."""
    if np.ptp(np.diff(lists.starts)) < 2:
        return False
    cell = 4 * table["position"] + (table["click"] > 0)
    cell[lists.rows(lists.starts[1:] - 1)] += 2
    if "block" in table:
        cell += 4 * (MAX_POSITION + 1) * table["block"].codes.astype(cell.dtype)
    counts = np.bincount(cell, minlength=8 * (MAX_POSITION + 1)).reshape(2, -1, 4)[:, 2:]
    skips, clicks, last_skips, last_clicks = counts.reshape(-1, 4).T.astype(float)
    compared = (clicks + last_clicks >= _ENDS_COMPARED) & (skips > 0) & (last_skips > 0)
    is_cut = (last_clicks * skips > _ODDS_OF_A_CUT * clicks * last_skips) & compared
    is_cut &= last_clicks >= _ENDS_COMPARED / 2
    return bool(is_cut.sum() >= max(2, compared.sum() / 2))


def _is_thinned(table: Table, lists: Lists) -> bool:
    """Say whether the weights show that skips were sampled, row by row, and clicks were kept."""
    weight, clicked = lists.arranged(table["weight"]), lists.arranged(table["click"] > 0)
    click = np.fmax.reduceat(np.where(clicked, weight, np.nan), lists.starts[:-1])
    skip = np.fmin.reduceat(np.where(clicked, np.nan, weight), lists.starts[:-1])
    return bool((skip > click).sum() >= _LISTS_THAT_SHOW_THINNING and not (skip < click).any())


def check_not_selected(table: Table, lists: Lists | None) -> None:
    """Refuse a log from which the showings or the items without a click were left out."""
    clicks = table["click"]
    aggregated = "impressions" in table and table["impressions"].max() > 1
    sign = None
    if lists is None or aggregated:
        shown = table["impressions"] if "impressions" in table else 1
        if len(table) >= _MANY_PAGES and (clicks == shown).all():
            sign = f"All {len(table):,} rows were clicked"
    else:
        clicked = lists.arranged(clicks > 0)
        has_click = np.logical_or.reduceat(clicked, lists.starts[:-1])
        page = table["page"].codes[lists.rows(lists.starts[:-1])]
        pages = len(table["page"].categories)
        if pages >= _MANY_PAGES and np.bincount(page[has_click], minlength=pages).all():
            sign = f"All {pages:,} pages have a click"
        else:
            # A list of one item ends at its click whatever was logged, so it is no evidence.
            longer = np.count_nonzero(has_click & (np.diff(lists.starts) > 1))
            if longer >= _MANY_PAGES // 4 and clicked[lists.starts[1:] - 1][has_click].all():
                sign = f"All {has_click.sum():,} lists that have a click end at one"
    if sign:
        raise LogError(
            f"{sign}, so the log seems to have been selected on its column 'click'. That would "
            "inflate every CTR and let a page's depth give its clicks away. Export all that was "
            "shown, clicked or not, or pass complete=True if nothing was left out."
        )
