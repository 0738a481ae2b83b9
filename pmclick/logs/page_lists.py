"""One row for each page, with lists, as one row for each item."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import pyarrow as pa

from pmclick.logs.columns import CLICKED_ITEMS, CLICKED_POSITIONS, plain
from pmclick.logs.errors import MAX_POSITION, refuse
from pmclick.logs.frames import as_pandas, as_series
from pmclick.logs.joins import clicked, find_rows
from pmclick.logs.list_cells import (
    as_lists,
    find_separator,
    holds_lists,
    lengths,
    separator_around,
    writes_lists,
)
from pmclick.logs.numerals import FLAGS, parse, spellings
from pmclick.logs.reading import Reading

_SAY_WHICH = "Pass click_lists='flags', 'items' or 'positions' to say what the lists hold."


def has_lists(table: pd.DataFrame, reading: Reading) -> bool:
    """Say whether each row is a page. Text is split only where it cannot be one item's name."""
    roles = reading.roles(table)
    if "item" not in roles:
        return False
    items = table[roles["item"]]
    if holds_lists(items) or reading.list_separator:
        return True
    # Beside a position, an item's name may have any form, so the positions decide.
    values = table[roles["position"]] if "position" in roles else items
    plural = plain(values.name).endswith("s") and "impressions" not in roles
    listed = (plural and values.dtype == "str") or writes_lists(values)
    return listed and bool(values.str.contains("[|;, ]").any())


def unpack_lists(table: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """Give each item a row, which repeats its page's other columns."""
    roles = reading.roles(table)
    items, separator = table[roles["item"]], reading.list_separator
    if not (separator or holds_lists(items) or writes_lists(items)):
        separator = find_separator(items)
    by_item = {roles[role]: separator for role in ("item", "position", "click") if role in roles}
    item_lists = as_lists(items, separator)
    if reading.clicks and "click" in roles and not separator:
        by_item[roles["click"]] = separator_around(item_lists, table[roles["click"]])
    query = roles.get("query")  # ad platforms put exact-match keywords in brackets
    lists = {
        name: item_lists if name == roles["item"] else as_lists(values, by_item.get(name))
        for name, values in table.items()
        if (name in by_item or holds_lists(values) or (name != query and writes_lists(values)))
        and (reading.clicks or name != roles.get("click"))
    }
    sizes = lengths(item_lists)
    refuse(sizes > MAX_POSITION, items, f"the limit is {MAX_POSITION:,} items on a page.")
    reading.count((sizes == 0).sum(), "Pages with no items left out")
    page = np.repeat(np.arange(len(table)), sizes)
    pointers = None
    if roles.get("click") in lists:
        kind = _click_kind(table[roles["click"]], lists[roles["click"]], sizes, reading)
        pointers = None if kind == "flags" else (kind, lists.pop(roles["click"]))
    aligned = {}
    for name, cells in lists.items():
        uneven = lengths(cells) != sizes
        if name in roles.values() and name != roles.get("click_time"):
            fix = f" {_SAY_WHICH}" if name == roles.get("click") else ""
            refuse(uneven, table[name], f"{items.name!r} has another number of elements.{fix}")
        if not uneven.any():
            aligned[name] = cells.flatten()
        elif name == roles.get("click_time"):
            reading.columns["click_time"] = None
    rows = _rows(table, page, aligned, roles["item"], reading)
    rows = reading.add_pages(rows, page)
    if "position" not in reading.roles(rows):
        first = np.repeat(np.cumsum(sizes) - sizes, sizes)
        rows = reading.add(rows, position=np.arange(len(page)) - first + reading.first_position)
    if pointers:
        rows = reading.add(rows, click=_clicks(rows, page, table.index, *pointers, reading))
    return rows


def _rows(
    table: pd.DataFrame,
    page: np.ndarray,
    aligned: dict[Hashable, pa.Array],
    item: Hashable,
    reading: Reading,
) -> pd.DataFrame:
    """Repeat the pages, and put the elements of each list in the list's place."""
    rows = table.copy(deep=False)
    rows[list(aligned)] = 0  # holds their places, and is cheaper to repeat
    rows = rows.take(page)
    for name, elements in aligned.items():
        fields = {name: elements}
        if pa.types.is_struct(elements.type):
            rows = rows.drop(columns=name)
            fields = dict(zip(elements.type.names, elements.flatten(), strict=True))
            if name == item:
                reading.columns.pop("item", None)
                reading.columns |= {"item": "id"} if "id" in fields and "id" not in rows else {}
        for field, array in fields.items():
            values = as_series(array)
            rows[f"{name}.{field}" if field != name and field in rows else field] = values.array
    return rows


def _click_kind(column: pd.Series, lists: pa.Array, sizes: np.ndarray, reading: Reading) -> str:
    """Say whether lists of clicks hold a flag for each item, or the clicked items or positions."""
    if reading.click_lists:
        return reading.click_lists
    if plain(column.name) in CLICKED_ITEMS | CLICKED_POSITIONS:
        return "items" if plain(column.name) in CLICKED_ITEMS else "positions"
    words = spellings(lists.flatten().to_pandas())[1]
    if not len(words):
        return "items"
    numbers = parse(words.map(lambda word: FLAGS.get(word, word)), ".")
    one_each = (lengths(lists) == sizes).all()
    if one_each and not np.isnan(numbers).any():
        return "flags"
    if words.isin([*FLAGS, "0", "1"]).all() and (numbers == 0).any():
        return "flags"
    if (numbers <= sizes.max()).all():
        refuse(lengths(lists) > 0, column, f"these could be items or positions. {_SAY_WHICH}")
    return "items"


def _clicks(
    rows: pd.DataFrame,
    page: np.ndarray,
    index: pd.Index,
    kind: str,
    lists: pa.Array,
    reading: Reading,
) -> np.ndarray:
    given = {role: rows[name] for role, name in reading.roles(rows).items()}
    owner = np.repeat(np.arange(len(lists)), lengths(lists))
    clicks = as_pandas(pa.table({"page": owner, kind.removesuffix("s"): lists.flatten()}))
    clicks = clicks.set_axis(index[owner])
    pointers = {role: values.rename(given["click"].name) for role, values in clicks.items()}
    found = find_rows(given | {"page": pd.Series(page)}, pointers, reading)
    return clicked(found, len(rows), reading)
