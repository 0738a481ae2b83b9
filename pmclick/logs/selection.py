"""Signs that a log's rows were left out, or put in order, by what was clicked."""

from itertools import product

import numpy as np

from pmclick.logs.errors import LogError
from pmclick.logs.pages import Lists, last_positions
from pmclick.logs.table import Table

# Enough pages that chance does not explain a click on every one.
_MANY_PAGES = 200
_LISTS_THAT_SHOW_THINNING = 10
# How far past the last row that was read a list may be logged.
_ROWS_LOADED = 1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 24, 30
_PILE_UP, _STANDARD_ERRORS = 2, 4
_CLICKS_COMPARED, _DEEPEST_COMPARED = 10, 200
# A count that is expected to be this large is never zero by chance.
_SURELY_SOME = 20
_TIES_THAT_MATTER = 0.05
NO_PAGE = "The rows are read with no page, since what is left of one would give its clicks away."


def why_incomplete(table: Table, lists: Lists) -> str | None:
    """Return a note if rows seem to have been left out of pages by what was clicked."""
    if "weight" in table and _is_thinned(table, lists):
        return f"Skips weigh more than the clicks on their page, so some were left out. {NO_PAGE}"
    if "impressions" not in table and _is_cut_short(table, lists):
        return f"Lists end near a click, as if logged only as far as they were read. {NO_PAGE}"
    return None


def _is_cut_short(table: Table, lists: Lists) -> bool:
    """Say whether clicks pile up in the last rows of lists, wherever those end.

    Those rows are set against as many just above, and that ratio against the same positions of
    longer lists. A position's own effect cancels, and so does that of a list's depth or query.
    """
    if np.ptp(np.diff(lists.starts)) < 2:
        return False
    size, clicked = _DEEPEST_COMPARED + 1, np.flatnonzero(table["click"])
    depth, position = (
        np.minimum(values[clicked], _DEEPEST_COMPARED)
        for values in (last_positions(table, lists), table["position"])
    )
    block = table["block"].codes[clicked].astype(int) if "block" in table else 0
    clicks = np.bincount((block * size + depth) * size + position, minlength=2 * size**2)
    # By block, depth and position: the clicks down to there, and those on lists at least so deep.
    own = clicks.reshape(2, size, size).cumsum(axis=2)
    deeper = own[:, ::-1].cumsum(axis=1)[:, ::-1]

    def is_piled(rows: int) -> bool:
        end = np.arange(2 * rows, size - rows)
        edges = end - rows * np.array([[2], [1], [0]])
        here, further = (
            np.diff(n, axis=1) for n in (own[:, end, edges], deeper[:, end + rows, edges])
        )
        compared = (here.sum(axis=1) >= _CLICKS_COMPARED) & (deeper[:, end + rows, -1] > 0)
        # With few clicks on the longer lists, the rows are taken to be seen alike.
        ending, longer = here + 0.5, further + _CLICKS_COMPARED / 2
        excess = np.diff(np.log(ending / longer), axis=1)[:, 0]
        precision = compared / (1 / ending + 1 / longer).sum(axis=1)
        total, weight = (precision * excess).sum(), precision.sum()
        # Lists of other lengths may just have a steeper curve, so the clicks must really rise.
        rises = (precision * np.diff(np.log(ending), axis=1)[:, 0]).sum() > 0
        return bool(
            rises and total > max(np.log(_PILE_UP) * weight, _STANDARD_ERRORS * weight**0.5)
        )

    return any(map(is_piled, _ROWS_LOADED))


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


def check_not_sorted(table: Table, page: np.ndarray, is_test: np.ndarray, tied: np.ndarray) -> None:
    """Refuse a split that a sort would bias. The `tied` pages get their side by their order."""
    sides = is_test[tied], ~is_test[tied]
    if min(side.sum() for side in sides) < _TIES_THAT_MATTER * min(is_test.sum(), (~is_test).sum()):
        return
    clicks = np.bincount(page, table["click"])[tied]
    keys = [("clicks", clicks), ("clicks", clicks > 0)]
    if "impressions" in table:
        keys.append(("CTR", clicks / np.bincount(page, table["impressions"])[tied].clip(1)))
    if "page" not in table:
        keys.append(("positions", table["position"][tied]))
    sorted_by = [name for name, key in keys if _is_sorted(key)]
    for side, outcome in product(sides, (clicks > 0, clicks == 0)):
        if not outcome[side].any() and outcome.mean() * side.sum() >= _SURELY_SOME:
            sorted_by.append("clicks")
    if sorted_by:
        raise LogError(
            f"The log seems to be sorted by its {sorted_by[0]}, so a split by its order would bias "
            "both sides. Sort it by page, shuffle it, or give it an exact 'time'."
        )


def _is_sorted(key: np.ndarray) -> bool:
    is_monotone = (key[1:] >= key[:-1]).all() or (key[1:] <= key[:-1]).all()
    return bool(is_monotone and min((key != end).sum() for end in key[[0, -1]]) >= _SURELY_SOME)
