"""The formats of public click logs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmclick.logs.delimited import read_delimited
from pmclick.logs.errors import LogError
from pmclick.logs.numerals import as_numbers
from pmclick.logs.reading import Reading
from pmclick.logs.text import read_utf8

_KDD12 = [
    *("click", "impressions", "url", "item", "advertiser", "depth", "position"),
    *("query", "keyword", "title", "description", "user"),
]


def read_kdd12(path: Path, reading: Reading) -> pd.DataFrame:
    """Read the training file of KDD Cup 2012, track 2."""
    reading.separator = reading.separator or "\t"
    return read_delimited(path, reading, _KDD12)


def kdd12_table(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the ids from being read as numbers, and user 0 from being one person."""
    ids = dict.fromkeys(["advertiser", "keyword", "title", "description"], "category")
    return table.astype(ids).assign(user=table["user"].where(table["user"] != "0"))


def is_expedia(table: pd.DataFrame) -> bool:
    """Say whether a table is Expedia's sample of searches, which has three slots to a row."""
    return {"destination_id", "is_travel_ad1", "is_travel_ad3"} <= set(table.columns.tolist())


def read_yandex(path: Path, reading: Reading) -> pd.DataFrame:
    """Read the lines of a Yandex Relevance Prediction log, both queries and clicks."""
    text = pa.array([read_utf8(path, reading)], pa.large_string())
    lines = pc.ascii_trim_whitespace(pc.split_pattern(text, "\n").flatten())
    filled = pc.not_equal(lines, "")
    index = pd.Index(np.flatnonzero(filled) + 1, name="line")
    lines = lines.filter(filled)
    valid = pc.match_substring_regex(lines, r"^\S+\s+\d+\s+(Q\s+\S+\s+\S+(\s+\S+)*|C\s+\S+)$")
    if (bad := pc.index(valid, False).as_py()) >= 0:
        raise LogError(
            f"Line {index[bad]} is neither 'session time Q query region url...' nor "
            "'session time C url'. Correct it or remove it."
        )
    fields = pc.ascii_split_whitespace(lines)
    padded = pc.list_slice(fields, 0, 5, return_fixed_size_list=True)
    names = ["session", "session_time", "action", "id", "region"]
    table = pd.DataFrame({k: pc.list_element(padded, n).to_pandas() for n, k in enumerate(names)})
    table["item"] = pd.arrays.ArrowExtensionArray(pc.list_slice(fields, 5))
    return table.set_axis(index)


def yandex_tables(lines: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the pages and the clicks. A click belongs to its session's latest page."""
    is_page = lines["action"] == "Q"
    # These times start again in each session, so they must not get the role that orders a split.
    lines = lines.assign(page=is_page.cumsum(), session_time=as_numbers(lines["session_time"]))
    latest = lines[["page", "session_time"]].where(is_page).groupby(lines["session"]).ffill()
    clicks = latest.assign(
        item=lines["id"], click_time=lines["session_time"] - latest["session_time"]
    )
    pages = lines.loc[is_page, ["page", "id", "item", "session", "session_time", "region"]]
    pages = pages.rename(columns={"id": "query"})
    return pages.astype({"session": "category", "region": "category"}), clicks[~is_page]
