"""One row for each page, with slots side by side, as one row for each item."""

import re
from collections import defaultdict
from collections.abc import Hashable

import numpy as np
import pandas as pd

from pmclick.logs.cells import NULLS
from pmclick.logs.columns import find_roles, plain
from pmclick.logs.errors import MAX_POSITION, LogError
from pmclick.logs.numerals import MISSING, spellings
from pmclick.logs.reading import Reading

UNKNOWN_ITEM = "(unknown)"
type Slots = dict[str, dict[int, Hashable]]


def find_slots(table: pd.DataFrame, reading: Reading) -> Slots:
    """Group columns such as `click1`, `click2` by their stem, if they stand for a page's slots."""
    if {"item", "position"} & set(reading.roles(table)):
        return {}
    stems: Slots = defaultdict(dict)
    first_spelling: dict[str, str] = {}
    for name in table.columns:
        numbered = re.fullmatch(r"(.*?[^\W\d_])[\W_]*(\d+)", str(name))
        if numbered and int(numbered[2]) <= MAX_POSITION:
            stem, slot = numbered[1], int(numbered[2])
            usual = first_spelling.setdefault(plain(stem), stem)
            stems[stem if slot in stems[usual] else usual][slot] = name
    roles = find_roles(stems, reading.columns, partial=True)
    # Expedia's flag marks its slots even when the clicks have been removed.
    if (key := roles.get("item", roles.get("click", "is_travel_ad"))) not in stems:
        return {}
    for role in ("click", "conversion"):
        if reading.clicks and role in roles:
            _check_same_slots(stems[str(key)], stems[str(roles[role])], role)
    return {stem: names for stem, names in stems.items() if set(names) == set(stems[str(key)])}


def _check_same_slots(items: dict[int, Hashable], outcomes: dict[int, Hashable], role: str) -> None:
    if items.keys() & outcomes.keys() and (odd := items.keys() ^ outcomes.keys()):
        slot = min(odd)
        has, lacks = (items, outcomes) if slot in items else (outcomes, items)
        missing = re.sub(r"\d+$", lambda n: str(slot).zfill(len(n[0])), str(lacks[min(lacks)]))
        raise LogError(
            f"The log has {has[slot]!r} but no column {missing!r}. Add it, or pass "
            f"columns={{{role!r}: None}} to read the log with no {role}s."
        )


def unpack_slots(table: pd.DataFrame, slots: Slots, reading: Reading) -> pd.DataFrame:
    """Give each slot a row, which repeats its page's other columns."""
    numbers = sorted(next(iter(slots.values())))
    page, slot = np.divmod(np.arange(len(table) * len(numbers)), len(numbers))
    shared = table.drop(columns=[name for names in slots.values() for name in names.values()])
    rows = shared.rename(columns={stem: f"page_{stem}" for stem in slots}).take(page)
    for stem, names in slots.items():
        stacked = pd.concat([table[names[number]] for number in numbers])
        rows[stem] = stacked.array.take(slot * len(table) + page)
    roles = reading.roles(rows)
    filled = rows[[roles["item"]] if "item" in roles else list(slots)].notna().any(axis="columns")
    clicked = np.zeros(len(rows), bool)
    if "click" in roles:
        clicked = rows[roles["click"]].astype("str").str.contains("[1-9]|(?i:true)").to_numpy(bool)
    filled |= clicked  # a click on an empty slot is for the checks to refuse
    if "item" in roles and rows[roles["item"]].dtype == "str":
        marked = _marked_empty(rows[roles["item"]], clicked, len(numbers))
        reading.count(marked.sum(), "Slots with a mark such as NULL for their item, left out")
        filled &= ~marked
    rows = reading.add_pages(rows, page)
    if "position" not in roles:
        position = np.array(numbers)[slot] - min(numbers[0], 1) + reading.first_position
        rows = reading.add(rows, position=position)
    if "item" not in roles:
        rows = reading.add(rows, item=UNKNOWN_ITEM)
        reading.note("The slots have no item ids, so only features tell items apart.")
    return rows[filled.to_numpy()]


def _marked_empty(items: pd.Series, clicked: np.ndarray, depth: int) -> np.ndarray:
    """Find the slots whose item is a mark for a missing value.

    An item may be called NA, but it is then clicked somewhere, or shown above another.
    """
    codes, words = spellings(items)
    is_mark = np.append(words.isin(MISSING), True)
    above_an_item = np.zeros((len(items) // depth, depth), bool)
    above_an_item[:, :-1] = ~is_mark[codes].reshape(-1, depth)[:, 1:]
    is_null = np.append(words.isin([null.lower() for null in NULLS]), False)
    is_mark[codes[clicked | (above_an_item.ravel() & ~is_null[codes])]] = False
    return is_mark[codes] & (codes >= 0)
