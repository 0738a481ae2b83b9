"""Collapsing a lazy log on its engine, to a small log that gives a model the same counts.

The engine only finds rows or pages that are alike and counts them. Their values are read as usual,
so one of each kind goes through the checks of a log in memory.
"""

from collections.abc import Sequence

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from pmclick.logs.clicklog import ClickLog
from pmclick.logs.collapse import codes
from pmclick.logs.engines import Plan
from pmclick.logs.errors import LogError
from pmclick.logs.lazy import MAX_ROWS, SAMPLE_ROWS, LazyLog
from pmclick.logs.merge import MOST_HALF_LIVES, scaled
from pmclick.logs.numerals import as_numbers
from pmclick.logs.weights import MERGED

_SLOT = ("block", "position", "depth")
_ALWAYS = ("query", "item", *_SLOT, "click", "impressions", "conversion")


def collapse_lazily(
    log: LazyLog,
    columns: Sequence[str],
    *,
    pages: bool,
    edges: Sequence[float] = (),
    half_life: float | None = None,
) -> ClickLog:
    """Return one row, or with `pages` one page, of each kind, with its counts multiplied.

    Args:
        columns: What the model reads.
        edges: Readings of the clock that rows must not be merged across.
        half_life: On the same clock. A kind gets its latest time, and counts faded to then.
    """
    log, columns = _with_derived(log, columns, pages)
    plan, keys = log.plan, _present(log, [*_ALWAYS, *columns])
    if "weight" in log.columns:
        plan = log.engine.derive(plan, weight=f"cast({log.columns['weight']} AS DOUBLE)")
    if pages:
        units, by = _by_page(log, plan, keys), ["kind"]
        by += ["uneven"] * ("weight" in log.columns)
        example = {"example": nw.col(log.page).min(), "size": nw.col("size").max()}
    else:
        units, by, example = plan, keys, {"row": nw.col("row").min()}
        if log.page:
            _check_pages(log)
    kinds = _count(log, units, by, example, edges, half_life)
    _refuse_past_limit(kinds["size"].to_numpy().sum() if pages else len(kinds), columns)

    if pages:
        table = _examples(log, plan, kinds, keys + _present(log, ["weight"]))
        small = log.checked(table.sort_by("number"), complete=True)
        kind = np.sort(table["number"].to_numpy())
    else:
        small, kind = log.checked(kinds, complete=True), np.arange(len(kinds))
    frame = small.frame.reset_index(drop=True)
    if pages:  # numbered, so that the result does not depend on which page was the example
        frame["page"] = pd.Categorical.from_codes(codes(frame["page"]), pd.RangeIndex(len(kinds)))
    return _multiplied(log, frame, kinds, kind, half_life)


def _present(log: LazyLog, names: Sequence[str]) -> list[str]:
    return [log.columns[name] for name in dict.fromkeys(names) if name in log.columns]


def _with_derived(log: LazyLog, columns: Sequence[str], pages: bool) -> tuple[LazyLog, list[str]]:
    """Work out what a row takes from its page: its list's depth, and its click's turn."""
    if "click_time" in columns and "click_time" in log.columns:
        turn = nw.col("click_clock").rank("dense").over(log.page)
        log = log.with_role("click_time", log.plan.with_columns(turn=turn), "turn")
    if "depth" in columns and "depth" not in log.columns and log.page and not pages:
        lists = log.page, *_present(log, ["block"])
        given = as_numbers(log.head.source[log.mapping["position"]])
        last = nw.col("slot").max().over(*lists) + int(
            log.head.frame["position"].iloc[0] - given[0]
        )
        log = log.with_role("depth", log.plan.with_columns(last_slot=last), "last_slot")
    return log, [name for name in columns if name not in ("page", "time", "weight")]


def _by_page(log: LazyLog, plan: Plan, keys: list[str]) -> Plan:
    """Return a row for each page. Rows carry their positions, so their hashes' sum is its kind."""
    engine = log.engine
    plan = engine.derive(plan, digest=engine.hash(keys))
    totals = {"kind": nw.col("digest").sum(), "size": nw.len()}
    if "time" in log.columns:
        totals["clock"] = nw.col("clock").min()
    if "weight" not in log.columns:
        return plan.group_by(log.page).agg(**totals)
    plan, weight = engine.derive(plan, weighed=engine.hash([*keys, "weight"])), nw.col("weight")
    pages = plan.group_by(log.page).agg(
        weighed=nw.col("weighed").sum(), lightest=weight.min(), weight=weight.max(), **totals
    )
    # Pages with one weight merge whatever it is. Others merge only if all their weights agree.
    uneven = nw.col("lightest") < weight
    return pages.with_columns(kind=nw.when(uneven).then("weighed").otherwise("kind"), uneven=uneven)


def _count(
    log: LazyLog,
    units: Plan,
    by: list[str],
    example: dict[str, nw.Expr],
    edges: Sequence[float],
    half_life: float | None,
) -> pa.Table:
    """Return a row for each kind, with the sums that `_multiplied` reads."""
    time, totals, mass = nw.col("clock").fill_nan(None), {}, nw.lit(1.0, nw.Float64)
    if "time" in log.columns:
        period = sum(((time >= edge).cast(nw.Int32) for edge in edges), (time * 0).cast(nw.Int32))
        units, by = units.with_columns(period=period, clock=time), [*by, "period"]
        clock = nw.col("clock")
        totals = {"earliest": clock.min(), "latest": clock.max(), "typical": clock.mean()}
    if half_life is not None:
        mass = 0.5 ** ((log.survey.end - time) / half_life).clip(0, MOST_HALF_LIVES)
    sums = {"mass": mass}
    if "weight" in log.columns:
        sums |= {"first": mass * nw.col("weight"), "second": mass * nw.col("weight") ** 2}
    totals |= {name: nw.col(name).sum() for name in sums}
    kinds = units.with_columns(**sums).group_by(by).agg(**example, **totals)
    # An engine returns rows in any order, and a fit must be the same every time.
    kinds = log.engine.derive(kinds, place=log.engine.hash(by)).drop("kind", strict=False)
    return log.engine.fetch(kinds.head(MAX_ROWS + 1)).sort_by("place")


def _examples(log: LazyLog, plan: Plan, kinds: pa.Table, columns: list[str]) -> pa.Table:
    """Fetch the rows of each kind's example page, with the kind's number."""
    wanted = pa.table({log.page: kinds["example"], "number": np.arange(len(kinds))})
    chosen = plan.join(log.engine.send(wanted), log.page)
    return log.fetch(chosen, [log.columns["page"], *columns, "number"])


def _check_pages(log: LazyLog) -> None:
    """Check one page of each layout of slots, for a model that reads only rows."""
    engine, page, slot = log.engine, log.page, _present(log, _SLOT)
    query = engine.hash(_present(log, ["query"]) or ["1"])
    plan = engine.derive(log.plan, digest=engine.hash(slot), asked=query)
    pages = plan.group_by(page).agg(
        layout=nw.col("digest").sum(), low=nw.col("asked").min(), high=nw.col("asked").max()
    )
    layouts = pages.with_columns(mixed=nw.col("low") < nw.col("high")).group_by("layout", "mixed")
    examples = layouts.agg(example=nw.col(page).min()).sort("mixed", descending=True)
    kinds = engine.fetch(examples.head(SAMPLE_ROWS // 10).select("example"))
    if len(kinds) == SAMPLE_ROWS // 10:  # too many to look at all, so search for a shared slot
        slots = plan.group_by(page, *_present(log, ["block", "position"])).agg(items=nw.len())
        shared = engine.fetch(slots.filter(nw.col("items") > 1).select(example=page).head(1))
        kinds = pa.concat_tables([shared, kinds], promote_options="default")
    columns = _present(log, ["query", "item", *_SLOT])
    log.checked(_examples(log, log.plan, pa.table({"example": kinds["example"].unique()}), columns))


def _multiplied(
    log: LazyLog, frame: pd.DataFrame, kinds: pa.Table, kind: np.ndarray, half_life: float | None
) -> ClickLog:
    """Give each row the counts, the weight and the time of all those that it stands for."""

    def total(name: str) -> np.ndarray:
        return kinds[name].to_numpy()[kind]

    copies = total("mass")
    if "weight" in log.columns:
        # These keep the sums of both the weights and their squares, which sets the evidence.
        weight = total("second") / total("first")
        copies = total("first") / weight
        frame[MERGED] = _steady(total("mass") / copies)
        uneven = total("uneven") if "page" in frame else False
        frame["weight"] = np.where(uneven, frame.get("weight", 1.0), _steady(weight))
    if half_life is not None:
        frame["time"] = log.as_times(total("latest"))
        age = (log.survey.end - total("latest")) / half_life
        copies = copies / 0.5 ** age.clip(0, MOST_HALF_LIVES)
    elif "time" in log.columns:
        frame["time"] = log.as_times(total("typical").clip(total("earliest"), total("latest")))
    return scaled(ClickLog.unchecked(frame), _steady(copies))


def _steady(sums: np.ndarray) -> np.ndarray:
    """Round off the last bits, which depend on the order in which an engine adds."""
    fraction, exponent = np.frexp(sums)
    return np.where(sums % 1 == 0, sums, np.ldexp(np.round(fraction * 2**26), exponent - 26))


def _refuse_past_limit(rows: int, columns: Sequence[str]) -> None:
    if rows > MAX_ROWS:
        raise LogError(
            f"For this model the log collapses to more than {MAX_ROWS:,} rows, which is the limit. "
            f"It reads {', '.join(columns)}. Bin or leave out the columns with the most values, "
            "use a model of single rows such as PBM, or fit a part with log.between(since, until)."
        )
