"""Mark the rows that a table of clicks points to."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from pmclick.logs.cells import with_numbers
from pmclick.logs.columns import ROLES, find_roles, plain
from pmclick.logs.errors import COUNT_FROM_ONE, LogError, listed, refuse, row_name, shown
from pmclick.logs.frames import without_bytes
from pmclick.logs.labels import as_labels, canonical_labels
from pmclick.logs.list_cells import holds_lists
from pmclick.logs.numerals import as_numbers, spellings
from pmclick.logs.reading import Reading
from pmclick.logs.times import as_times

_ACTION_NAMES = {"action", "actionname", "actiontype", "event", "eventname", "eventtype"}
# These hold actions only if one of their values is a click.
_VAGUE_NAMES = {"type", "kind", "activity", "activitytype", "interaction", "interactiontype"}
_MOST_ACTIONS = 30
_CLICK_ACTIONS = {"click", "clicked", "clickthrough", "onclick", "resultclick", "adclick"}


def join_events(
    table: pd.DataFrame, events: pd.DataFrame, event_reading: Reading, reading: Reading
) -> pd.DataFrame:
    """Add the clicks of `events` to what was shown. A name that both have plays one role."""
    shown_roles = reading.roles(table)
    names = set(map(plain, events.columns))
    shared = {role: name for role, name in shown_roles.items() if plain(name) in names}
    roles = find_roles(events.columns, {**shared, **event_reading.columns})
    if "click" in shown_roles:
        raise LogError(
            f"The log already has clicks in {shown_roles['click']!r}. Leave out events=, or pass "
            "columns={'click': None}."
        )
    for name, found, option, columns in (
        ("log", shown_roles, "columns", table.columns),
        ("table of clicks", roles, "event_columns", events.columns),
    ):
        if "page" not in found:
            raise LogError(
                f"The {name} has no column 'page' to join on. Say which one it is with "
                f"{option}={{'page': ...}}. The columns are {listed(columns)}."
            )
    keys: list[str] = [
        key for key in ("page", "item", "position") if key in roles and key in shown_roles
    ]
    if keys == ["page"] and table[shown_roles["page"]].duplicated().any():
        raise LogError(
            "The table of clicks has no column 'item' or 'position'. Say which one it is with "
            f"event_columns={{'item': ...}}. The columns are {listed(events.columns)}."
        )
    keys += [key for key in ["block"] if key in roles and key in shown_roles]
    own = replace(event_reading, columns=dict.fromkeys(ROLES) | roles, notes={})
    if own.likely_marks or own.decimal:
        # Events other than clicks may hold anything, so they go before the rest is read.
        events = with_numbers(events, own, ["click"]) if "click" in roles else events
        events = _only_clicks(events, roles, reading)
        events = with_numbers(events, own, ["position", "conversion", "time", "click_time"])
    else:
        events = _only_clicks(events, roles, reading)
    rows = find_rows(
        {key: table[name] for key, name in shown_roles.items()},
        {key: events[roles[key]] for key in keys},
        reading,
    )
    added = {"click": clicked(rows, len(table), reading)}
    if time := roles.get("click_time", roles.get("time")):
        added["click_time"] = _first_time(
            as_times(events[time], reading.dayfirst), rows, len(table)
        )
    if "conversion" in roles:
        converted = rows[(rows >= 0) & (as_numbers(events[roles["conversion"]]) > 0)]
        added["conversion"] = np.minimum(np.bincount(converted, minlength=len(table)), 1)
    return reading.add(table, **added)


def find_rows(
    given: dict[str, pd.Series], clicks: dict[str, pd.Series], reading: Reading
) -> np.ndarray:
    """Return the row of `given` that each click is on, or -1. Both are columns by role."""
    # Positions match as numbers, so that 02 is 2.
    given, clicks = _with_numeric_position(given), _with_numeric_position(clicks)
    if "position" in clicks:
        no_item = clicks["item"].isna().to_numpy() if "item" in clicks else True
        too_low = clicks["position"].to_numpy() < reading.first_position
        refuse(no_item & too_low, clicks["position"], COUNT_FROM_ONE)
    codes = {key: _shared_codes(given[key], values) for key, values in clicks.items()}
    size = len(given["page"])
    top_first = np.arange(size)
    if "position" in given:
        top_first = np.argsort(given["position"].to_numpy(), kind="stable")
    rows = _look_up(list(codes.values()), top_first)
    if "item" in clicks and "position" in clicks:
        # The item decides, since the two tables may count positions from different starts.
        exact, by_item = rows, _look_up([codes[k] for k in codes if k != "position"], top_first)
        rows = np.where(exact >= 0, exact, by_item)
        moved = (exact != rows) & clicks["position"].notna().to_numpy()
        reading.count(moved.sum(), "Clicks matched by item whose position differs from the log's")
        if np.any(no_item) and not moved.any():
            by_position = _look_up([codes[k] for k in codes if k != "item"], top_first)
            rows = np.where(no_item, by_position, rows)
    if len(rows) and (rows < 0).all():
        first = ", ".join(f"{key} {shown(values.iloc[0])}" for key, values in clicks.items())
        raise LogError(
            f"No click matches a row of the log. The first, in {row_name(clicks['page'].index, 0)},"
            f" has {first}. Check that the clicks and the log use the same ids."
        )
    return rows


def clicked(rows: np.ndarray, size: int, reading: Reading) -> np.ndarray:
    """Return 1 for each row that has a click, and note the clicks that add nothing."""
    click = np.isin(np.arange(size), rows).astype(np.int64)
    reading.count((rows < 0).sum(), "Clicks that match nothing shown, left out")
    reading.count((rows >= 0).sum() - click.sum(), "Repeated clicks, counted once")
    return click


def _with_numeric_position(columns: dict[str, pd.Series]) -> dict[str, pd.Series]:
    if (values := columns.get("position")) is None:
        return columns
    return columns | {"position": pd.Series(as_numbers(values), values.index, name=values.name)}


def _only_clicks(
    events: pd.DataFrame, roles: dict[str, Hashable], reading: Reading
) -> pd.DataFrame:
    keep = np.ones(len(events), bool)
    if "click" in roles:
        keep &= as_numbers(events[roles["click"]]) > 0
    for name in _action_columns(events, roles) if len(events) else ():
        codes, actions = spellings(events[name])
        is_click = actions.map(plain).isin(_CLICK_ACTIONS)
        if not is_click.any():
            raise LogError(
                f"Column {name!r} has {listed(actions)} but no 'click'. Call the clicks that, "
                "or remove the column from a table that holds only clicks."
            )
        keep &= np.append(is_click, False)[codes]
        others = listed(actions[~is_click])
        reading.count((~keep).sum(), f"Events other than clicks ({others}), left out")
    return events[keep]


def _action_columns(events: pd.DataFrame, roles: dict[str, Hashable]) -> list[Hashable]:
    """Return the columns that say which events are clicks."""
    named = [name for name in events.columns if plain(name) in _ACTION_NAMES]
    if named or "click" in roles:
        return named
    found = [n for n, values in events.items() if n not in roles.values() and _has_click(values)]
    if named := [name for name in found if plain(name) in _VAGUE_NAMES]:
        return named
    if found:
        raise LogError(
            f"In the table of clicks, column {found[0]!r} has 'click' among other values. Rename "
            "it to 'event_type' if it says which events are clicks, or else remove it."
        )
    return []


def _has_click(values: pd.Series) -> bool:
    """Say whether a column has a few words, of which one is a click."""
    if values.dtype.kind != "O" or holds_lists(values):
        return False
    words = pd.Index(without_bytes(values).astype("str").dropna().unique())
    return 1 < len(words) <= _MOST_ACTIONS and words.map(plain).isin(_CLICK_ACTIONS).any()


def _shared_codes(values: pd.Series, wanted: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Encode both columns by the labels of `wanted`, with -1 for any other."""
    ours, theirs = as_labels(values), as_labels(wanted)
    known = canonical_labels(theirs.categories).get_indexer(canonical_labels(ours.categories))
    return np.append(known, -1)[ours.codes], theirs.codes


def _look_up(keys: list[tuple[np.ndarray, np.ndarray]], order: np.ndarray) -> np.ndarray:
    """Return, for each click, the first row in `order` that agrees with it on every key."""
    order = order[np.all([ours >= 0 for ours, _ in keys], axis=0)[order]]
    rows = pd.MultiIndex.from_arrays([ours[order] for ours, _ in keys])
    first = ~rows.duplicated()
    found = rows[first].get_indexer(pd.MultiIndex.from_arrays([theirs for _, theirs in keys]))
    return np.append(order[first], -1)[found]


def _first_time(times: pd.Series, rows: np.ndarray, size: int) -> np.ndarray:
    earliest = times[rows >= 0].groupby(rows[rows >= 0]).min()
    return earliest.reindex(range(size)).array
