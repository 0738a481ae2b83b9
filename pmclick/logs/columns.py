"""Which of the input's columns plays which role."""

import re
from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache

import pandas as pd

from pmclick.logs.errors import MAX_COLUMNS, LogError, listed

type Columns = Mapping[str, Hashable | None]

# A column of either kind holds, for each page, a list of what was clicked.
_CLICKED_ITEMS = "clicked_items clicked_item clicked_ids clicked_id clicked_docs clicked_urls"
_CLICKED_POSITIONS = "clicked_positions clicked_position click_positions clicked_ranks"
# For each role, its usual names, and after the bar those that serve when no usual one is there.
_NAMES = {
    "page": "page page_id serp_id search_id srch_id request_id list_id slate_id page_view_id"
    " | session session_id impression_id",
    "query": "query queries top_queries search_query search_term search_terms query_text"
    " user_query | query_id qid keyword search_keyword",
    "item": "item items item_id item_ids ad_id ad_ids doc doc_id doc_ids docs document"
    " document_id product_id product_ids listing_id result_id object_id prop_id sku"
    " | ad ads product creative_id url urls results hits top_pages landing_page",
    "block": "block",
    "position": "position positions pos rank ranks slot avg_position average_position avg_pos"
    " ad_position result_position",
    "depth": "depth",
    "click": "click clicks clicked is_click is_clicked was_clicked click_bool num_clicks"
    " n_clicks click_count url_clicks"
    f" | {_CLICKED_ITEMS} {_CLICKED_POSITIONS}",
    "impressions": "impressions impression impr imps impression_count num_impressions",
    "conversion": "conversion conversions converted is_conversion is_trans booking_bool purchased",
    "weight": "weight sample_weight sampling_weight",
    "time": "time timestamp datetime ts event_time search_timestamp search_time impression_time"
    " | date day",
    "click_time": "click_time click_timestamp clicked_at",
    "user": "user user_id uid visitor_id | client_id",
    "text": "text",
    "url": "url display_url",
}
ROLES = tuple(_NAMES)
LABELS = ("page", "query", "item", "user")
OUTCOMES = ("click", "conversion", "click_time")


def plain(name: Hashable) -> str:
    """Reduce a name to its letters and digits, so that `Ad ID`, `adId` and `ad_id` agree."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def is_id(name: Hashable) -> bool:
    """Say whether a column's name ends in the word id, as `shop_id` and `shopId` do."""
    return bool(re.search(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$", str(name)))


_TIERS = {
    role: [set(map(plain, tier.split())) for tier in names.split("|")]
    for role, names in _NAMES.items()
}
CLICKED_ITEMS = frozenset(map(plain, _CLICKED_ITEMS.split()))
CLICKED_POSITIONS = frozenset(map(plain, _CLICKED_POSITIONS.split()))
KNOWN_NAMES = frozenset(name for tiers in _TIERS.values() for tier in tiers for name in tier)


def find_roles(
    names: Iterable[Hashable], columns: Columns | None = None, partial: bool = False
) -> dict[str, Hashable]:
    """Map roles to the input's names: as `columns` says, else our own name, else a usual one.

    With `partial`, a role whose column in `columns` is not there stays empty.
    """
    names = names.tolist() if isinstance(names, pd.Index) else list(names)
    check_width(len(names))
    if columns or not all(type(name) is str for name in names):
        return _roles(names, columns or {}, partial)
    return dict(_usual_roles(*names))


@lru_cache(maxsize=16)
def _usual_roles(*names: Hashable) -> dict[str, Hashable]:
    return _roles(list(names), {}, False)


def _roles(names: list[Hashable], columns: Columns, partial: bool) -> dict[str, Hashable]:
    if unknown := [role for role in columns if role not in ROLES]:
        raise LogError(
            f"columns= has the key {unknown[0]!r}. It maps our names to the input's, as in "
            f"{{'item': 'ad_id'}}, and our names are {', '.join(ROLES)}."
        )
    if partial:
        present = set(map(plain, names))
        columns = {role: name if plain(name) in present else None for role, name in columns.items()}
    found = {role: _named(names, role, name) for role, name in columns.items() if name is not None}
    for role in ROLES:
        if role in columns:
            continue
        free = [name for name in names if name not in found.values()]
        candidates: list[Hashable] = [name for name in free if name == role]
        for tier in _TIERS[role]:
            candidates = candidates or [name for name in free if plain(name) in tier]
        if candidates:
            found[role] = _only(candidates, role)
    # Search Console calls the address that was shown a page.
    is_report = "impressions" in found and plain(found.get("page")) == "page"
    if is_report and "item" not in found and not {"item", "page"} & set(columns):
        found["item"] = found.pop("page")
    for name in found.values():
        _only([other for other in names if other == name], str(name))
    return {role: found[role] for role in ROLES if role in found}


def check_width(columns: int) -> None:
    """Refuse a table with too many columns."""
    if columns > MAX_COLUMNS:
        raise LogError(
            f"The log has {columns:,} columns and the limit is {MAX_COLUMNS:,}. "
            "Keep only those that a model will use."
        )


def _named(names: list[Hashable], role: str, wanted: Hashable) -> Hashable:
    candidates = [name for name in names if name == wanted]
    candidates = candidates or [name for name in names if plain(name) == plain(wanted)]
    if not candidates:
        raise LogError(
            f"There is no column {wanted!r} to use as {role!r}. The columns are {listed(names)}."
        )
    return _only(candidates, role)


def _only(candidates: list[Hashable], role: str) -> Hashable:
    if len(candidates) == 1:
        return candidates[0]
    if len(set(candidates)) == 1:
        raise LogError(f"Two columns are named {candidates[0]!r}. Rename or remove one.")
    raise LogError(
        f"The columns {listed(candidates)} could each be {role!r}. "
        f"Choose one, as in columns={{{role!r}: {candidates[0]!r}}}."
    )
