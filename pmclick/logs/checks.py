"""Turn each of the input's columns into its checked, canonical form."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from pmclick.logs.columns import LABELS
from pmclick.logs.errors import COUNT_FROM_ONE, MAX_POSITION, LogError, listed, refuse
from pmclick.logs.labels import as_labels, constant_label
from pmclick.logs.numerals import as_numbers, spellings
from pmclick.logs.table import column_of
from pmclick.logs.times import as_times
from pmclick.threads import for_rows

BLOCKS = ("ad", "organic")
_BLOCK_CODES = {"ad": 0, "ads": 0, "sponsored": 0, "paid": 0, "organic": 1, "natural": 1}
ONLY_QUERY = "(all)"
# The column that keeps a report's positions as they were before rounding.
AVERAGE_POSITION = "unrounded_position"


@dataclass(frozen=True)
class Rules:
    """The user's answers to what a log leaves open."""

    first_position: int = 1
    excess_clicks: Literal["error", "cap"] = "error"
    dayfirst: bool | None = None

    def __post_init__(self) -> None:
        if self.first_position not in (0, 1):
            raise LogError(f"first_position is 0 or 1, not {self.first_position!r}.")
        if self.excess_clicks not in ("error", "cap"):
            raise LogError(f"excess_clicks is 'error' or 'cap', not {self.excess_clicks!r}.")


def check_shape(table: pd.DataFrame, roles: dict[str, Hashable]) -> None:
    """Refuse a table with no rows, or without the columns that every log has."""
    if not len(table):
        raise LogError("The log has no rows. Check the export or the filter that made it.")
    for role in ("item", "position"):
        if role not in roles:
            raise LogError(
                f"The log has no column {role!r}. Add it, or say which one it is with "
                f"columns={{{role!r}: ...}}. The columns are {listed(table.columns)}."
            )


def canonical_columns(
    given: dict[str, pd.Series], rules: Rules, notes: list[str]
) -> dict[str, Any]:
    """Check and convert the columns that have a role. What a rule changes is added to `notes`."""
    out: dict[str, Any] = {r: column_of(values) for r, values in given.items() if r not in LABELS}
    named = {role: given[role] for role in LABELS if role in given}
    # Items take longest, so they start first.
    order = sorted(named, key=lambda role: role != "item")
    encoded = for_rows(as_labels, [named[role] for role in order], len(given["item"]))
    out |= zip(order, encoded, strict=True)
    for role in named:
        if role != "user":
            fix = f"every row needs its {role}. Fill it in or remove the row."
            refuse(out[role].codes < 0, given[role], fix)
    if "query" not in given:
        out["query"] = constant_label(ONLY_QUERY, len(given["item"]))
    if "block" in given:
        out["block"] = _blocks(given["block"])
    out |= _positions(given, rules, notes)
    if "depth" in given:
        depth = _counts(given["depth"])
        refuse(
            (depth < out["position"]) | (depth > MAX_POSITION),
            given["depth"],
            f"depth is the number of items shown, from the row's position up to {MAX_POSITION:,}. "
            "Correct it, or pass columns={'depth': None}.",
        )
        out["depth"] = depth.astype(np.int32, copy=False)
    if "weight" in given:
        out["weight"] = weight = as_numbers(given["weight"]).astype(float, copy=False)
        refuse(
            ~(np.isfinite(weight) & (weight > 0)),
            given["weight"],
            "a weight is a positive number, the inverse of the sampling rate. Correct it, or pass "
            "columns={'weight': None} if the column means something else.",
        )
    for role in ("time", "click_time"):
        if role in given:
            out[role] = column_of(as_times(given[role], rules.dayfirst))
    return out | _outcomes(given, rules, notes)


def _blocks(values: pd.Series) -> pd.Categorical:
    codes, text = spellings(values)
    blocks = np.array([*(_BLOCK_CODES.get(word, -1) for word in text), -1], np.int8)[codes]
    refuse(
        blocks < 0,
        values,
        "a block is 'ad' or 'organic'. Correct it, or pass columns={'block': None}.",
    )
    return pd.Categorical.from_codes(blocks, BLOCKS)


def _positions(given: dict[str, pd.Series], rules: Rules, notes: list[str]) -> dict[str, Any]:
    values = given["position"]
    position = _present(values)
    refuse(position < 0, values, "a position cannot be negative. Correct it or remove the row.")
    refuse(position < rules.first_position, values, COUNT_FROM_ONE)
    refuse(
        position > MAX_POSITION - 1 + rules.first_position,
        values,
        f"the limit is {MAX_POSITION:,}. Remove the rows past it.",
    )
    averages = {}
    if position.dtype.kind == "f" and (fractional := position % 1 != 0).any():
        if "impressions" not in given or "page" in given:
            refuse(
                fractional,
                values,
                "a position is a whole number. An average is accepted only in a report, which "
                "has an 'impressions' column and no 'page'.",
            )
        notes.append(f"{fractional.sum():,} average positions were rounded to the nearest slot.")
        averages[AVERAGE_POSITION] = position + 1 - rules.first_position
        position = np.floor(position + 0.5)
    position = position.astype(np.int32, copy=False)
    return {"position": position if rules.first_position else position + 1} | averages


def _outcomes(given: dict[str, pd.Series], rules: Rules, notes: list[str]) -> dict[str, Any]:
    def capped(role: str, counts: np.ndarray, most: Any, what: str, fix: str) -> np.ndarray:
        excess = counts > most
        if not excess.any():
            return counts
        if rules.excess_clicks == "error":
            problem = f"that is more than the row's {what}. Pass excess_clicks='cap' {fix}"
            refuse(excess, given[role], problem)
        notes.append(f"{excess.sum():,} rows had more {role}s than {what} and were capped.")
        return np.minimum(counts, most)

    counted = [role for role in ("impressions", "click") if role in given]
    out: dict[str, Any] = {r: _counts(given[r]).astype(np.int64, copy=False) for r in counted}
    if "click" in out:
        fix = "to count at most one click for each impression"
        fix += "." if "impressions" in out else ", or add an 'impressions' column."
        out["click"] = capped("click", out["click"], out.get("impressions", 1), "impressions", fix)
    if "conversion" in given:
        values = given["conversion"]
        conversion = as_numbers(values)
        if conversion.dtype.kind == "f" and "click" in out:
            # Logs often leave the conversion empty where there was no click to follow.
            conversion = np.where(np.isnan(conversion) & (out["click"] == 0), 0, conversion)
        leave_out = "leave the column out with columns={'conversion': None}."
        refuse(
            ~(np.isfinite(conversion) & (conversion >= 0)),
            values,
            f"a conversion is 0, 1 or a count. Correct it, or {leave_out}",
        )
        fix = f"to count at most one for each click, or {leave_out}"
        out["conversion"] = capped(
            "conversion", conversion, out.get("click", np.inf), "clicks", fix
        )
    return out


def _present(values: pd.Series) -> np.ndarray:
    numbers = as_numbers(values)
    if numbers.dtype.kind == "f":
        refuse(np.isnan(numbers), values, "every row needs a number. Fill it in or remove the row.")
    return numbers


def _counts(values: pd.Series) -> np.ndarray:
    counts = _present(values)
    if counts.dtype.kind != "f" and counts.min() >= 0 and int(counts.max()) <= 2**53:
        return counts
    bad = (counts < 0) | (counts > np.int64(2**53))
    if counts.dtype.kind == "f":
        bad |= counts != np.floor(counts)
    refuse(bad, values, "a count is a whole number, 0 or more. Correct it or remove the row.")
    return counts
