"""The checked log that every model takes."""

import html
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from pmclick.logs.checks import AVERAGE_POSITION, Rules, canonical_columns, check_shape
from pmclick.logs.columns import LABELS, OUTCOMES, ROLES, Columns, find_roles
from pmclick.logs.errors import LogError, refuse
from pmclick.logs.frames import as_pandas
from pmclick.logs.labels import without_unused
from pmclick.logs.numerals import as_numbers
from pmclick.logs.pages import Lists, check_pages, find_lists, last_positions
from pmclick.logs.selection import NO_PAGE, check_not_selected, check_not_sorted, why_incomplete
from pmclick.logs.table import Table
from pmclick.logs.times import as_times, offsets


class ClickLog:
    """A checked click log, with one row for each item shown.

    Args:
        frame: A pandas or Polars frame. It is not changed.
        columns: Our names mapped to the frame's, as in `{"item": "ad_id"}`. None for a name
            leaves that role empty. Usual names need no entry.
        complete: States that nothing unclicked was left out of a log that looks as if it was.
        clicks: False ignores and drops the clicks and conversions.
        first_position: 0 if the frame's top position is 0.
        excess_clicks: "cap" counts at most one click for each impression, and one conversion for
            each click.
        dayfirst: Whether 01/02/2024 is in February, where the column does not show it.

    Attributes:
        table: The columns of `frame`, as arrays.
        mapping: Our names mapped to the input's.
        notes: Sentences that say what was rounded, capped or left out.
        feature_text: For each feature that was read as numbers, its place in `source` and its text.
    """

    table: Table
    mapping: dict[str, Hashable]
    notes: tuple[str, ...]
    feature_text: tuple[tuple[int, Any], ...] = ()
    is_lazy = on_spark = False
    # Whether pages that are neighbours here were neighbours in the input.
    is_continuous = True

    def __init__(
        self,
        frame: Any,
        columns: Columns | None = None,
        *,
        complete: bool = False,
        clicks: bool = True,
        first_position: int = 1,
        excess_clicks: Literal["error", "cap"] = "error",
        dayfirst: bool | None = None,
    ) -> None:
        rules = Rules(first_position, excess_clicks, dayfirst)
        source = as_pandas(frame).copy(deep=False)
        roles = find_roles(source.columns, columns)
        check_shape(source, roles)
        self.mapping = {r: name for r, name in roles.items() if clicks or r not in OUTCOMES}
        given = {role: source[name] for role, name in self.mapping.items()}
        notes: list[str] = []
        canonical = canonical_columns(given, rules, notes)
        self.table = Table(canonical, source.index)
        if "page" in canonical:
            check_pages(self.table, self.lists, given)
        if "click" in canonical and not complete:
            check_not_selected(self.table, self.lists if "page" in canonical else None)
            if "page" in canonical and (why := why_incomplete(self.table, self.lists)):
                del canonical["page"], roles["page"], self.mapping["page"], self.lists
                notes.append(why)
        if "page" in canonical and "depth" not in canonical:
            canonical["depth"] = last_positions(self.table, self.lists)
        features = None
        if len(roles) < source.shape[1]:
            features = source.drop(columns=list(roles.values()))
            if not set(ROLES).isdisjoint(features.columns.tolist()):
                features = features.rename(columns={role: f"input_{role}" for role in ROLES})
        names = [*ROLES, *[AVERAGE_POSITION] * (AVERAGE_POSITION not in source)]
        in_order = {name: canonical[name] for name in names if name in canonical}
        self.table, self.notes = Table(in_order, source.index, features), tuple(notes)
        self._source = Table.of(source)
        self._source_rows: np.ndarray | None = None

    @classmethod
    def unchecked(cls, rows: pd.DataFrame | Table) -> Self:
        """Wrap rows that already have the form of `ClickLog.frame`."""
        log = cls.__new__(cls)
        log.table = log._source = Table.of(rows)
        log.mapping = {role: role for role in ROLES if role in log.table}
        log.notes, log._source_rows = (), None
        return log

    @property
    def frame(self) -> pd.DataFrame:
        """The rows under our names, with the input's index and order."""
        return self.table.frame

    @frame.setter
    def frame(self, frame: pd.DataFrame) -> None:
        self.table = Table.of(frame)

    @cached_property
    def lists(self) -> Lists:
        """The row order by page, block and position, and where each list begins in it."""
        self.require("page", "Lists are the rows of one page.")
        return find_lists(self.table)

    @property
    def source(self) -> pd.DataFrame:
        """The input's own columns and values, row for row with `frame`."""
        rows = self._source.frame
        rows = rows if self._source_rows is None else rows.take(self._source_rows)
        return rows.set_axis(self.frame.index)

    def as_typed(self) -> pd.DataFrame:
        """Return `source`, with the text of the features that were read as numbers."""
        rows = self.source
        for n, text in self.feature_text:
            rows.isetitem(n, text if self._source_rows is None else text.take(self._source_rows))
        return rows

    @property
    def sample(self) -> "ClickLog":
        """The rows that a model chooses its parts from: all of them, unless the log is lazy."""
        return self

    def require(self, column: str, why: str) -> None:
        """Raise a LogError that gives the reason `why` if the log lacks `column`."""
        if column not in self.table:
            if roles := [role for role, name in self.mapping.items() if name == column]:
                raise LogError(f"Column {column!r} is read as {roles[0]!r}. Use that name for it.")
            fix = f" Add it, or say which one it is with columns={{{column!r}: ...}}."
            if column in ("page", "depth") and (cut := [n for n in self.notes if NO_PAGE in n]):
                fix = f" {cut[0]} Export whole pages, or pass complete=True if these are whole."
            reason = why.rstrip(".")
            raise LogError(
                f"The log has no column {column!r}: {reason}.{fix if column in ROLES else ''}"
            )

    def take(self, rows: Any) -> Self:
        """Return the rows at these positions, or under this mask, and only their labels."""
        rows = np.asarray(rows)
        if rows.dtype == bool:
            if rows.shape != (len(self),):
                raise IndexError(f"The mask has {rows.size:,} entries for {len(self):,} rows.")
            rows = np.flatnonzero(rows)
        rows = rows.astype(np.intp, copy=False)
        frame = self.frame.take(rows)
        log = self._with(
            frame.assign(**{r: without_unused(frame[r]) for r in LABELS if r in frame})
        )
        log._source_rows = rows if self._source_rows is None else self._source_rows[rows]
        return log

    def assign(self, **columns: Any) -> Self:
        """Return a copy with new values in these columns. They are not checked."""
        return self._changed(self.frame.assign(**columns), columns)

    def joined(self, arrays: dict[str, Any]) -> Self:
        """Do as `assign` does, with arrays that need no copy, and in no order of columns."""
        return self._changed(self.table.joined(arrays), arrays)

    def _changed(self, rows: pd.DataFrame | Table, columns: Iterable[str]) -> Self:
        log = self._with(rows)
        if "lists" in vars(self) and {"page", "block", "position"}.isdisjoint(columns):
            log.lists = self.lists
        return log

    def without_clicks(self) -> Self:
        """Return the log with no clicks, conversions or click times."""
        if not any(name in self.table for name in OUTCOMES):
            return self
        log = self._changed(self.frame.drop(columns=list(OUTCOMES), errors="ignore"), OUTCOMES)
        log.mapping = {role: name for role, name in self.mapping.items() if role not in OUTCOMES}
        return log

    def split(self, test_fraction: float = 0.2) -> tuple[Self, Self]:
        """Return (train, test), where test has the latest pages: by time, or else by order."""
        is_test = held_out(self, test_fraction)
        return self.take(~is_test), self.take(is_test)

    def between(self, since: Any = None, until: Any = None) -> Self:
        """Return the pages that began at or after `since` and before `until`."""
        if since is None and until is None:
            return self
        self.require("time", "since and until select by time")
        times = self.times()
        if "page" in self.frame:
            times = times.groupby(self.frame["page"].array.codes).transform("min")
        keep = np.ones(len(self), bool)
        if since is not None:
            keep &= (times >= time_bound("since", since, self)).to_numpy(bool)
        if until is not None:
            keep &= (times < time_bound("until", until, self)).to_numpy(bool)
        if not keep.any():
            raise LogError(
                f"No row is in that period. Column 'time' runs from {times.min()} to {times.max()}."
            )
        return self.take(keep)

    def to_frame(self) -> pd.DataFrame:
        """Return the table under our names. Changing it does not change the log."""
        # The columns may be read-only views of the input.
        return self.frame.copy()

    def describe_columns(self) -> str:
        """Say which of the input's columns has which role, as in `item=ad_id, position=rank`."""
        return ", ".join(r if r == name else f"{r}={name}" for r, name in self.mapping.items())

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        frame = self.frame
        sizes = {"rows": len(frame)}
        for role, plural in (("page", "pages"), ("query", "queries"), ("item", "items")):
            if role in frame:
                sizes[plural] = len(frame[role].cat.categories)
        for role, plural in (("impressions", "impressions"), ("click", "clicks")):
            if role in frame:
                sizes[plural] = frame[role].sum()
        lines = [", ".join(f"{name}: {size:,.0f}" for name, size in sizes.items())]
        lines.append(f"columns: {self.describe_columns()}")
        if features := [str(name) for name in frame.columns if name not in ROLES]:
            more = f" and {len(features) - 8} more" if len(features) > 8 else ""
            lines.append(f"features: {', '.join(features[:8])}{more}")
        return "\n  ".join(["ClickLog", *lines, *self.notes])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>{self.frame.head().to_html(max_cols=20)}"

    def _with(self, rows: pd.DataFrame | Table) -> Self:
        log = object.__new__(type(self))
        log.table = Table.of(rows)
        log.mapping, log.notes, log.is_continuous = self.mapping, self.notes, self.is_continuous
        log._source, log._source_rows = self._source, self._source_rows
        log.feature_text = self.feature_text
        return log

    @cached_property
    def time_offsets(self) -> list[str]:
        """The offsets from UTC in the input's times, if those were text."""
        written = self.source.get(self.mapping.get("time"))
        return offsets(written) if written is not None and written.dtype.kind == "O" else []

    def times(self) -> pd.Series:
        """Return the times, of which none may be missing."""
        times = self.frame["time"]
        refuse(
            times.isna(),
            times,
            "ordering the log needs every time. Fill it in, or pass columns={'time': None} to use "
            "the order of the rows.",
        )
        return times


def held_out(log: ClickLog, test_fraction: float) -> np.ndarray:
    """Mark the rows of the latest pages."""
    if not 0 < test_fraction < 1:
        raise ValueError(f"test_fraction is between 0 and 1, not {test_fraction!r}.")
    unit = "page" if "page" in log.frame else "row"
    page = pd.factorize(log.frame["page"])[0] if unit == "page" else np.arange(len(log))
    pages = int(page.max(initial=-1)) + 1
    kept_back = round(pages * test_fraction)
    if not 0 < kept_back < pages:
        raise LogError(
            f"Holding out {test_fraction:g} of {pages:,} {unit}s leaves one side empty. "
            "Use a longer log or another fraction."
        )
    order, tied = np.arange(pages), np.ones(pages, bool)
    if "time" in log.frame:
        began = log.times().groupby(page).min()
        order = began.argsort(kind="stable").to_numpy()
        tied = (began == began.iloc[order[-kept_back]]).to_numpy(bool)
    is_test = np.zeros(pages, bool)
    is_test[order[-kept_back:]] = True
    if "click" in log.frame:
        check_not_sorted(log.table, page, is_test, tied)
    return is_test[page]


def time_bound(name: str, value: Any, log: ClickLog) -> Any:
    """Read `since` or `until` on the clock of the log's own times."""
    times = log.frame["time"]
    try:
        given = pd.Series([value])
        bound = as_times(given) if times.dtype.kind in "Mm" else pd.Series(as_numbers(given))
    except LogError:
        bound = None
    if bound is None or (bound.dtype.kind == "M") != (times.dtype.kind == "M"):
        example = "2024-03-31 or 2024-03-31T14:05" if times.dtype.kind == "M" else times.iloc[0]
        raise LogError(f"{name}={value!r} is not a time of this log. Write it like {example}.")
    moment = bound.iloc[0]
    if times.dtype.kind != "M":
        return moment
    if moment.tz:
        return moment.tz_convert(times.dt.tz)
    if not (times.dt.tz and log.time_offsets):
        return moment.tz_localize(times.dt.tz)
    spelled = [f"{moment:%Y-%m-%d %H:%M:%S.%f}{offset}" for offset in log.time_offsets]
    if len(moments := as_times(pd.Series(spelled)).unique()) > 1:
        raise LogError(
            f"The log's times have several offsets from UTC, so {name}={value!r} needs one too. "
            f"Write it like {moment:%Y-%m-%dT%H:%M}{log.time_offsets[0]}."
        )
    return moments[0]
