"""The queries and events of OpenSearch's User Behavior Insights (UBI)."""

import pandas as pd

from pmclick.logs.columns import plain
from pmclick.logs.errors import LogError
from pmclick.logs.reading import Reading
from pmclick.logs.records import flattened

# Version 1.3 has the first name, and earlier versions the others.
_HIT_LISTS = ("query_response_hit_ids", "query_response_object_ids", "query_response_objects_ids")
_OBJECT = "event_attributes.object.object_id"
_ORDINAL = "event_attributes.position.ordinal"


def is_ubi(table: pd.DataFrame) -> bool:
    """Say whether a table has the fields of UBI's queries or of its events."""
    names = set(table.columns.tolist())
    return bool({"query_id"} <= names and names & {*_HIT_LISTS, _OBJECT, "event_attributes"})


def ubi_tables(
    queries: pd.DataFrame, events: pd.DataFrame | None, reading: Reading
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return what was shown, and the events under our names. One table may hold both."""
    queries = flattened(queries)
    if "query_id" not in queries:
        raise LogError("UBI records have a field 'query_id', and these have none.")
    if events is None and "action_name" in queries:
        is_event = queries["action_name"].notna()
        events = queries[is_event]
        queries = queries[~is_event].dropna(axis="columns", how="all")
    if events is not None:
        events = _under_our_names(flattened(events))
    hits = next((name for name in _HIT_LISTS if name in queries), None)
    roles = {"page": "query_id", "item": hits or "item", "query": "user_query"}
    table = queries if hits else _impressions(queries, events)
    if "user_query" not in table and "query" not in reading.columns:
        raise LogError(
            "The UBI records have no 'user_query'. Pass the queries as the log and the events as "
            "events=, or pass columns={'query': None} to treat all searches as one."
        )
    if "user_query" in table:  # a search with filters only has no text
        text = table["user_query"].astype("str")
        table = table.assign(user_query=text.where(text.str.strip().str.len() > 0, "(empty)"))
    reading.columns = roles | reading.columns
    return table, events if events is None else events.drop(columns="user_query", errors="ignore")


def _under_our_names(events: pd.DataFrame) -> pd.DataFrame:
    if missing := {"query_id", "action_name"} - set(events.columns):
        raise LogError(f"UBI events have a field {min(missing)!r}, and these have none.")
    names = {"query_id": "page", _OBJECT: "item", "timestamp": "time"}
    names |= {name: name for name in ("action_name", "client_id", "user_query")}
    table = events[[name for name in names if name in events]].rename(columns=names)
    # The ordinal is a number, or an object that holds the number as `index`.
    ordinals = [events[name] for name in (_ORDINAL, f"{_ORDINAL}.index") if name in events]
    if ordinals:
        table["position"] = ordinals[0].where(ordinals[0].notna(), ordinals[-1])
    return table


def _impressions(queries: pd.DataFrame, events: pd.DataFrame | None) -> pd.DataFrame:
    """Rebuild the pages from impression events, for queries that were logged with no hits."""
    shown = None if events is None else events[events["action_name"].map(plain) == "impression"]
    if shown is None or shown.empty:
        raise LogError(
            "The UBI records do not say what was shown. That takes 'query_response_hit_ids' in "
            "the queries, or 'impression' events."
        )
    # An item that scrolls back into view is reported again.
    shown = shown.drop_duplicates([key for key in ("page", "item", "position") if key in shown])
    shown = shown.drop(columns="action_name").rename(columns={"page": "query_id"})
    if "user_query" in queries:
        text = queries.drop_duplicates("query_id").set_index("query_id")["user_query"]
        known = shown["query_id"].isin(text.index)
        if not known.all():
            raise LogError(
                f"The query_id {shown['query_id'][~known].iloc[0]!r} has impressions but is not "
                "among the queries. Export both for the same period."
            )
        shown["user_query"] = shown["query_id"].map(text)
    return shown
