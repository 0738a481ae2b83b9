"""The table inside a grid of text: below the titles, without blank rows and totals."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmclick.logs.columns import KNOWN_NAMES, plain
from pmclick.logs.errors import MAX_FIELD_LENGTH, LogError, listed, long_field
from pmclick.logs.numerals import parse
from pmclick.logs.reading import Reading

HEADER_LINES = 100
_TOTAL = r"(?i)(grand |sub-?)?totals?( ?:.*| - .*| \(.*)?|gesamt(:.*)?|summe|©.*"
_NO_VALUE = ["-", "--", "—"]


def header_score(row: Sequence[str], line: int, reading: Reading) -> tuple[int, bool, int, int]:
    """Rank a row as the header: by the names that we know, and then the first that is a row."""
    known = KNOWN_NAMES | {plain(name) for name in reading.columns.values() if name is not None}
    names = {plain(cell) for cell in row if len(cell) < 200}
    found = {name for name in names if name in known or re.sub(r"\d+$", "", name) in known}
    return len(found), len(names - {""}) > 1, -line, len(row)


def check_titles(rows: Sequence[Sequence[str]], names: Sequence[str], reading: Reading) -> None:
    """Refuse to skip rows above the header that look like data, as in a file that was sorted."""
    width = max(sum(map(bool, names)), 3)
    for row in rows:
        if sum(map(bool, row)) >= width and any(cell.strip().isdigit() for cell in row):
            raise LogError(
                f"The row {listed(row)} is above the header, {listed(names)}. Move the header up, "
                "or remove the row if it is not data."
            )
    reading.count(sum(map(any, rows)), "Title rows left out")


def table_from_cells(
    cells: pa.Table, names: Sequence[str], lines: pd.Index, reading: Reading
) -> pd.DataFrame:
    """Name and tidy the text below a header. In `cells`, null means that the row ended early."""
    columns = {n: _tidied(column, lines) for n, column in enumerate(cells.columns)}
    table = pd.DataFrame(columns, copy=False).set_axis(lines.rename("line"))
    names = [name.strip() for name in names]
    named = max((n + 1 for n, name in enumerate(names) if name), default=1)
    too_long = table.iloc[:, len(names) :].notna().any(axis="columns").to_numpy()
    too_short = cells.column(named - 1).is_null().to_numpy()
    kept = [n for n, name in enumerate(names) if name or table[n].notna().any()]
    table = table[kept].set_axis([names[n] or f"column_{n + 1}" for n in kept], axis="columns")
    is_data = ~_blank(table) & ~_summaries(table, reading)
    for bad, problem in (
        (too_long, "more fields than the header. Put quotes around values with a separator"),
        (too_short & is_data, "fewer fields than the header. Complete it or remove it"),
    ):
        if bad.any():
            raise LogError(f"Line {lines[bad.argmax()]} has {problem}.")
    return table if is_data.all() else table[is_data]


def _tidied(column: pa.ChunkedArray, lines: pd.Index) -> pd.Series:
    column = pa.chunked_array(map(_trimmed, column.chunks), column.type)
    shortest, longest = pc.min_max(pc.binary_length(column)).as_py().values()
    if (longest or 0) > MAX_FIELD_LENGTH:
        row = pc.index(pc.greater(pc.utf8_length(column), MAX_FIELD_LENGTH), True).as_py()
        if row >= 0:
            raise long_field(f"line {lines[row]}")
    if shortest == 0:
        column = pc.if_else(pc.equal(column, ""), None, column)
    return pd.Series(column, dtype="str")


def _trimmed(text: pa.Array) -> pa.Array:
    """Trimming copies, so do it only where there is a space or a control character."""
    has_blanks = np.frombuffer(text.buffers()[2] or b"", np.uint8).min(initial=255) <= ord(" ")
    return pc.ascii_trim(text, " \t\n\0") if has_blanks else text


def _blank(table: pd.DataFrame) -> np.ndarray:
    blank = np.ones(len(table), bool)
    for _, values in table.items():
        if not (blank := blank & values.isna().to_numpy()).any():
            break
    return blank


def _summaries(table: pd.DataFrame, reading: Reading) -> np.ndarray:
    """Mark a report's totals, and its rows for items that were never shown."""
    given = {role: table[name] for role, name in reading.roles(table).items()}
    incomplete = np.zeros(len(table), bool)
    for role in {"query", "item", "position"} & set(given):
        incomplete |= given[role].isna().to_numpy()
        if "impressions" in given:
            incomplete |= given[role].isin(_NO_VALUE).to_numpy()
    # The word alone is not enough, since people search for "total".
    total = np.zeros(len(table), bool)
    if incomplete.any():
        first_cells = table[incomplete].mask(lambda t: t.isin(_NO_VALUE)).bfill(axis="columns")
        total[incomplete] = _says_total(first_cells.iloc[:, 0])
    unshown = np.zeros(len(table), bool)
    if {"item", "position", "impressions"} <= set(given):
        named_total = _says_total(given["item"])
        total |= named_total & incomplete
        total |= _covers_others(given, named_total, total)
        unshown = (given["impressions"] == "0").to_numpy() & ~total
        unshown &= ~given["position"].str.contains("[1-9]").to_numpy() | incomplete
        unshown &= reading.first_position == 1 or incomplete
        if "click" in given:
            unshown &= ~given["click"].str.contains("[1-9]").to_numpy()
    reading.count(total.sum(), "Total rows left out")
    reading.count(unshown.sum(), "Rows with no impressions and no position left out")
    return total | unshown


def _says_total(values: pd.Series) -> np.ndarray:
    return values.astype("str").str.fullmatch(_TOTAL).to_numpy(bool)


def _counts(values: pd.Series) -> np.ndarray:
    text = pd.Index(values)
    return np.nan_to_num(np.fmax(parse(text, "."), parse(text, ",")))


def _covers_others(
    given: dict[str, pd.Series], named_total: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """Tell a total from an item or a query of that name: it has the impressions of other rows."""
    items = named_total & ~totals
    queries = _says_total(given["query"]) & ~totals & ~items if "query" in given else totals & False
    if not (items | queries).any():
        return items
    shown = _counts(given["impressions"])
    others = np.where(items | totals, 0, shown)
    whole_report = queries & (2 * shown == others.sum())
    others[whole_report] = 0
    covers = _covers_its_query(given.get("query"), shown, others)

    clicks = _counts(given.get("click", given["impressions"]))
    others_clicks = clicks * ~(items | totals | whole_report)
    run = np.cumsum(items | totals)
    for side in run - 1, run:  # the rows above each, and those below
        is_subtotal = items & (shown == np.bincount(run, others)[side])
        is_subtotal &= clicks == np.bincount(run, others_clicks)[side]
        # An item's counts match by chance only now and then.
        covers |= is_subtotal & (2 * is_subtotal.sum() > (items & ~covers | is_subtotal).sum())
    return whole_report | items & (covers | _is_network(given["item"], others))


def _covers_its_query(query: pd.Series | None, shown: np.ndarray, others: np.ndarray) -> np.ndarray:
    # A report's grand total may also count rows that the export left out.
    covers_all = shown >= others.sum()
    if query is None:
        return covers_all
    code = query.factorize(use_na_sentinel=False)[0]
    within = np.bincount(code, others)[code]
    return np.where(within > 0, shown == within, covers_all)


def _is_network(item: pd.Series, others: np.ndarray) -> np.ndarray:
    """Ad platforms end with totals of their networks, such as "Total: Search"."""
    at_end = np.cumsum(others[::-1])[::-1] == 0
    return at_end & item.str.contains(":").to_numpy(bool)
