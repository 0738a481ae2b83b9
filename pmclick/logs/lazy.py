"""A log that stays in its Parquet files or on Spark."""

import copy
import html
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from pmclick.logs.clicklog import ClickLog, held_out, time_bound
from pmclick.logs.columns import OUTCOMES, ROLES
from pmclick.logs.engines import Engine, Plan, Spark
from pmclick.logs.errors import LogError, refuse
from pmclick.logs.frames import as_pandas
from pmclick.logs.merge import clock
from pmclick.logs.numerals import parse, spellings
from pmclick.logs.selection import NO_PAGE
from pmclick.logs.table import Table

# The most rows, whether of the log or of its collapse, that are brought into memory.
MAX_ROWS = 20_000_000
SAMPLE_ROWS = 500_000
HEAD_ROWS = 1000
_LOTS = 2**40
# The plan's columns for the roles that the engine reads itself.
_READ_AS = {"position": "slot", "time": "clock", "click_time": "click_clock"}
_SPACES = " \t\r\n\u00a0"

# Takes a table under the input's names, its `columns=`, and options that replace the user's.
type Check = Callable[..., ClickLog]


class Survey(NamedTuple):
    rows: int
    deepest: float
    start: float | None = None
    end: float | None = None


def flat_plan(engine: Engine) -> tuple[Plan, dict[str, str]]:
    """Spread structs into columns with dotted names. Return the plan and its columns' names."""
    plan = engine.plan
    names = {f"c{n}": name for n, name in enumerate(engine.names)}
    names = {c: name for c, name in names.items() if not name.startswith("__index_level_")}
    while structs := {c: t for c, t in plan.collect_schema().items() if isinstance(t, nw.Struct)}:
        for column, kind in structs.items():
            fields = {f"{column}_{n}": field.name for n, field in enumerate(kind.fields)}
            spread = {c: nw.col(column).struct.field(field) for c, field in fields.items()}
            plan, outer = plan.with_columns(**spread).drop(column), names.pop(column)
            names |= {c: f"{outer}.{field}" for c, field in fields.items()}
    return plan, names


def named_table(engine: Engine, table: pa.Table, names: dict[str, str]) -> pd.DataFrame:
    """Give fetched rows the input's column names, and an index that says where they are."""
    present = [column for column in names if column in table.column_names]
    frame = as_pandas(table.select(present)).set_axis([names[c] for c in present], axis="columns")
    return frame.set_axis(engine.index(table["row"].to_pandas()))


def _canonical(column: str) -> nw.Expr:
    """Drop the spaces around an id and the `.0` after an integer, as `canonical_labels` does."""
    given = nw.col(column)
    text = given.str.strip_chars(_SPACES)
    is_integer = text.str.contains("^-?(0|[1-9][0-9]*)[.]0$")
    clean = nw.when(is_integer).then(text.str.replace_all(".0", "", literal=True)).otherwise(text)
    # Cleaning every id would double the time of a scan.
    odd = [given < "!", given > "~", *map(given.str.ends_with, (".0", *_SPACES))]
    return nw.when(nw.any_horizontal(*odd, ignore_nulls=True)).then(clean).otherwise(given)


class LazyLog(ClickLog):
    """A log that a model collapses where it lies. `read_log` makes one.

    `len`, `split`, `between` and fitting read no rows into memory. All else does, up to `MAX_ROWS`.

    Attributes:
        plan: The rows. With times, it has them in `clock`, as `merge.clock` gives them.
        names: The input's name for each of its columns in the plan.
        columns: The plan's column for each of the log's.
        page: The plan's column that is equal within a page, however its id is spelled, or "".
        head: The first rows, checked.
        roles: The `columns=` under which `check` reads any of its rows alike.
    """

    is_lazy = True
    # The log that this is a part of, if any.
    _whole: "LazyLog | None" = None

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        names: dict[str, str],
        roles: dict[str, Hashable],
        head: ClickLog,
        check: Check,
    ) -> None:
        self.engine, self.names, self.head, self.check = engine, names, head, check
        self.mapping, self.on_spark = head.mapping, isinstance(engine, Spark)
        column_of: dict[Hashable, str] = {name: column for column, name in names.items()}
        self.roles = dict.fromkeys(ROLES) | roles
        features = [name for name in names.values() if name not in roles.values()]
        self.columns = {role: column_of[name] for role, name in self.mapping.items()}
        self.columns |= {f"input_{n}" if n in ROLES else n: column_of[n] for n in features}
        position = f"try_cast({self.columns['position']} AS DOUBLE)"
        self.plan, self.page = engine.derive(plan, slot=position), self.columns.get("page", "")
        if self.page and self._is_text(self.page):
            self.plan, self.page = self.plan.with_columns(page=_canonical(self.page)), "page"
        if "time" in self.columns:
            self.plan = engine.derive(self.plan, clock=self.clock_sql("time"))
        if "click_time" in self.columns:
            self.plan = engine.derive(self.plan, click_clock=self.clock_sql("click_time"))

    def _is_text(self, column: str) -> bool:
        return self.plan.collect_schema()[column] == nw.String

    def clock_sql(self, role: str) -> str:
        """Return SQL that reads a column of times as the first rows were read."""
        column, given = self.columns[role], self.head.source[self.mapping[role]].dropna()
        times = self.head.frame[role].dropna()
        zoned = getattr(times.dtype, "tz", None) is not None
        number = f"try_cast({column} AS DOUBLE)"
        if given.dtype.kind == "M":
            return self.engine.seconds(column, zoned)
        if given.empty:
            return f"coalesce({self.engine.seconds(f'cast({column} AS STRING)', True)}, {number})"
        if times.dtype.kind != "M":
            return number
        if np.isnan(first := parse(spellings(given.iloc[:1])[1], ".")[0]):
            # An engine would drop a zone that it was not told to expect, or assume one of its own.
            has_zone = " OR ".join(f"cast({column} AS STRING) LIKE '%:%{mark}%'" for mark in "+- ")
            with_zone, without = (self.engine.seconds(column, flag) for flag in (True, False))
            return f"CASE WHEN {has_zone} THEN {with_zone} ELSE {without} END"
        if zoned:
            return f"{number} / 1e{round(np.log10(first / clock(times.iloc[:1])[0]))}"
        # The first eight digits. A date that ends in its year has no valid month, and gives null.
        digits = f"lpad(cast(try_cast({number} AS BIGINT) AS STRING), 8, '0')"
        parts = (f"substr({digits}, {span})" for span in ("1, 4", "5, 2", "7, 2"))
        day = self.engine.seconds(f"concat_ws('-', {', '.join(parts)})", zoned)
        hour = f"CASE WHEN {number} % 100 <= 24 THEN {number} % 100 END"
        return f"{day} + 3600 * {hour}" if first > 1e9 else day

    def reads_own_head(self) -> bool:
        """Say whether the engine can read the first rows' positions and times."""
        unread = self._unread()
        if all(self.head.source[self.mapping[role]].dtype.kind in "iufM" for role in unread):
            return True
        some = nw.any_horizontal(*unread.values(), ignore_nulls=True)
        if self.engine.count(self.plan.head(HEAD_ROWS).filter(some)):
            return False
        # An engine takes the day of 13/01/24 for its year.
        clocks = {role: _READ_AS[role] for role in unread if role != "position"}
        table = self.fetch(self.plan.head(HEAD_ROWS), [*self.columns.values(), *clocks.values()])
        frame = self.checked(table, complete=True).frame
        return all(
            np.allclose(table[ours].to_numpy(), clock(frame[role]), 0, 1e-3, equal_nan=True)
            for role, ours in clocks.items()
        )

    def _unread(self) -> dict[str, nw.Expr]:
        """For each role that the engine reads itself, mark the values that it cannot."""
        given = {role: nw.col(self.columns[role]) for role in _READ_AS if role in self.columns}
        present = {role: ~values.is_null() for role, values in given.items()}
        if "click_time" in given:  # most rows have none, and may say so in words
            present["click_time"] = given["click_time"].cast(nw.String).str.contains("[0-9]")
        return {role: nw.col(_READ_AS[role]).is_null() & present[role] for role in given}

    def checked(self, table: pa.Table, **options: Any) -> ClickLog:
        """Put fetched rows, with any of the log's columns, through the usual checks."""
        return self.check(*self._named(table), **options)

    def _named(self, table: pa.Table) -> tuple[pd.DataFrame, dict[str, Any]]:
        names = {c: self.names[c] for c in self.columns.values() if c in table.column_names}
        roles = {r: name for r, name in self.mapping.items() if self.columns[r] in names}
        return named_table(self.engine, table, names), dict.fromkeys(ROLES) | roles

    @property
    def _may_be_incomplete(self) -> bool:
        return "page" in self.columns and "click" in self.columns

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        """Why the pages are not read, if the whole log's sample shows them to be incomplete."""
        whole = self if self._whole is None else self._whole
        notes = whole.sample.notes if self._may_be_incomplete else ()
        return tuple(note for note in notes if NO_PAGE in note)

    def _like_the_whole(self, rows: pd.DataFrame, roles: dict[str, Any]) -> ClickLog:
        """Check some rows, and keep their pages only if the whole log's are kept."""
        if not self._may_be_incomplete:
            return self.check(rows, roles)
        log = self.check(rows, roles | ({"page": None} if self.notes else {}), complete=True)
        log.notes += self.notes
        return log

    def fetch(self, plan: Plan, columns: Iterable[str] | None = None) -> pa.Table:
        """Return the plan's rows, in the order of the files if there are any."""
        table = self.engine.fetch(plan.select(*columns or self.columns.values(), "row"))
        return table.sort_by("row") if self.engine.has_order else table

    @cached_property
    def survey(self) -> Survey:
        """Count the rows and find their range. Refuse the faults that a collapse would hide."""
        column, unread = self.columns, self._unread()
        faults = [nw.col("slot").is_null(), *unread.values()]
        ranges = {"deepest": nw.col("slot").max()}
        plan = self.plan
        if self.page:
            page = nw.col(self.page)
            faults += [page.is_null(), *[page == ""] * self._is_text(self.page)]
        if "weight" in column:
            plan = self.engine.derive(plan, weight=f"try_cast({column['weight']} AS DOUBLE)")
            weight = nw.col("weight")
            faults += [weight.is_null(), ~weight.is_finite(), weight <= 0]
        if "time" in column:
            known = nw.col("clock").fill_nan(None)
            ranges |= {"start": known.min(), "end": known.max()}
        faulty = nw.any_horizontal(*faults, ignore_nulls=True)
        totals = plan.select(rows=nw.len(), faulty=faulty.cast(nw.Int8).max(), **ranges)
        [found] = self.engine.fetch(totals).to_pylist()
        if found.pop("faulty"):
            marked = plan.filter(faulty).head(1).with_columns(**unread)
            row = self.fetch(marked, [*column.values(), *unread])
            log = self.checked(row)
            role = next((role for role in unread if row[role][0].as_py()), "position")
            refuse(
                [True],
                log.source[self.mapping[role]],
                "a log that is read lazily needs plain numbers, and times that are all numbers or "
                "all like 2024-03-31 14:05:00. Correct it, or pass lazy=False.",
            )
        return Survey(**found)

    @cached_property
    def _sampled(self) -> tuple[ClickLog, np.ndarray]:
        survey, unit = self.survey, self.page or "row"
        plan = self.engine.derive(
            self.plan, lot=f"cast({self.engine.hash([unit])} % {_LOTS} AS BIGINT)"
        )
        chosen = nw.col("lot") < min(_LOTS * SAMPLE_ROWS // survey.rows, _LOTS)
        if survey.rows > SAMPLE_ROWS:
            # A model takes its number of slots and its span of time from the sample.
            ends = [("slot", survey.deepest), ("clock", survey.start), ("clock", survey.end)]
            lots = {
                f"lot{n}": nw.when(nw.col(name) == value).then("lot").min()
                for n, (name, value) in enumerate(ends)
                if value is not None
            }
            [found] = self.engine.fetch(plan.select(**lots)).to_pylist()
            chosen |= nw.col("lot").is_in([lot for lot in found.values() if lot is not None])
        table = self.fetch(plan.filter(chosen).head(MAX_ROWS))
        if not len(table):  # a few enormous pages, which the checks will refuse
            table = self.fetch(plan.head(SAMPLE_ROWS))
        if not self.engine.has_order and "page" in self.columns:
            table = table.sort_by(self.columns["page"])
        sample = (self.check if self._whole is None else self._like_the_whole)(*self._named(table))
        sample.is_continuous = False
        return sample, table["row"].to_numpy()

    @property
    def sample(self) -> ClickLog:
        """About `SAMPLE_ROWS` rows in whole pages, with the deepest, the first and the last."""
        return self._sampled[0]

    @cached_property
    def _collected(self) -> ClickLog:
        if len(self) > MAX_ROWS:
            raise LogError(
                f"This needs the log in memory, and its {len(self):,} rows are past the limit of "
                f"{MAX_ROWS:,}. Use log.sample or log.between(since, until), or read it with "
                "lazy=False."
            )
        table = self.fetch(self.plan, self.names)
        log = self._like_the_whole(named_table(self.engine, table, self.names), self.roles)
        log.frame.index = pd.RangeIndex(len(log))
        return log

    @property
    def table(self) -> Table:  # type: ignore[override]
        return self._collected.table

    @property
    def source(self) -> pd.DataFrame:
        return self._collected.source

    def take(self, rows: Any) -> Any:
        return self._collected.take(rows)

    def assign(self, **columns: Any) -> Any:
        return self._collected.assign(**columns)

    def joined(self, arrays: dict[str, Any]) -> Any:
        return self._collected.joined(arrays)

    def require(self, column: str, why: str) -> None:
        if column in ("page", "depth") and self.notes:
            self.sample.require(column, why)
        if column not in self.columns:
            self.head.require(column, why)

    def without_clicks(self) -> Self:
        log = self._of(self.plan)
        log.head, log.check = self.head.without_clicks(), partial(self.check, clicks=False)
        log.mapping = log.head.mapping
        log.columns = {name: c for name, c in self.columns.items() if name not in OUTCOMES}
        return log

    def with_role(self, role: str, plan: Plan, column: str) -> Self:
        """Return the same rows, with a role taken from a new column of `plan`."""
        log = copy.copy(self)
        log.plan, log.columns = plan, self.columns | {role: column}
        log.names, log.mapping = (
            self.names | {column: f"@{role}"},
            self.mapping | {role: f"@{role}"},
        )
        return log

    def split(self, test_fraction: float = 0.2) -> tuple[Self, Self]:
        """Return (train, test), cut where the sample is cut."""
        if not self.engine.has_order:
            self.require("time", "a Spark DataFrame has no order, so it is split by time")
        sample, rows = self._sampled
        test = np.flatnonzero(held_out(sample, test_fraction))
        if "time" not in self.columns:
            late = nw.col("row") >= int(rows[test].min())
        else:
            self.require_times()
            times = clock(sample.frame["time"])[test]
            cut = float(times.min())
            first = int(rows[test][times == cut].min()) * self.engine.has_order
            late = (nw.col("clock") > cut) | ((nw.col("clock") == cut) & (nw.col("row") >= first))
        plan, late = self._began(self.plan, late, "is_test")
        train = self._of(plan.filter(~late).drop("is_test", strict=False))
        if not len(train):
            raise LogError("Holding out the latest time leaves no rows. Use a longer log.")
        return train, self._of(plan.filter(late).drop("is_test", strict=False))

    def between(self, since: Any = None, until: Any = None) -> Self:
        if since is None and until is None:
            return self
        self.require("time", "since and until select by time")
        self.require_times()
        plan, some = self.plan, self.head
        if some.frame["time"].dtype.kind == "M" != some.source[self.mapping["time"]].dtype.kind:
            # The first rows may not show a number's unit, or all the offsets of text.
            some = self.sample
        for name, value in (("since", since), ("until", until)):
            if value is not None:
                bound = float(clock(pd.Series([time_bound(name, value, some)]))[0])
                plan, late = self._began(plan, nw.col("clock") >= bound, name)
                plan = plan.filter(late if name == "since" else ~late).drop(name, strict=False)
        log = self._of(plan)
        if not len(log):
            start, end = self.as_times(np.array([self.survey.start, self.survey.end]))
            raise LogError(f"No row is in that period. Column 'time' runs from {start} to {end}.")
        return log

    def require_times(self) -> None:
        """Refuse a log in which a time is missing."""
        missing = self.plan.filter(nw.col("clock").fill_nan(None).is_null())
        if len(table := self.fetch(missing.head(1))):
            _ = self.survey  # refuses a time that is there and cannot be read
            self.checked(table).times()

    def as_times(self, seconds: np.ndarray) -> pd.Series:
        """Turn readings of `clock` back into times."""
        kind = self.head.frame["time"].dtype
        if kind.kind != "M":
            return pd.Series(seconds, dtype=float)
        times = pd.to_datetime(np.round(seconds * 1e6), unit="us", utc=True)
        return pd.Series(times.tz_convert(getattr(kind, "tz", None)))

    def _began(self, plan: Plan, late: nw.Expr, mark: str) -> tuple[Plan, nw.Expr]:
        """Extend a test of rows to whole pages, which are late only if all their rows are."""
        if not self.page:
            return plan, late
        page, side = self.page, nw.col("side")
        pages = plan.select(page, side=late.cast(nw.Int8)).group_by(page)
        sides = pages.agg(low=side.min(), high=side.max())
        across = sides.filter(nw.col("low") < nw.col("high")).select(page, **{mark: "high"})
        # Few pages lie across the cut, as a rule, and holding them spares each later scan this one.
        few = self.engine.fetch(across.head(SAMPLE_ROWS))
        if not len(few):
            return plan, late
        across = self.engine.send(few) if len(few) < SAMPLE_ROWS else across
        return plan.join(across, page, "left"), late & nw.col(mark).is_null()

    def _of(self, plan: Plan) -> Self:
        log = copy.copy(self)
        for name in ("survey", "_sampled", "_collected", "_rows", "lists"):
            vars(log).pop(name, None)
        log.plan, log._whole = plan, self if self._whole is None else self._whole
        return log

    @cached_property
    def _rows(self) -> int:
        return self.engine.count(self.plan)

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        title = f"ClickLog, read lazily by {type(self.engine).__name__}"
        return f"{title}\n  columns: {self.describe_columns()}"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"
