"""The lists that make up a log's pages, and the checks that need whole lists."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pmclick.logs.errors import MAX_POSITION, refuse
from pmclick.logs.table import Table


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
