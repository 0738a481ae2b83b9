"""Joining logs that were collapsed apart, fading old rows, and sampling whole pages."""

import time
from contextlib import suppress
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from pmclick.logs.clicklog import ClickLog
from pmclick.logs.collapse import codes, impressions, mix
from pmclick.logs.columns import LABELS
from pmclick.logs.errors import LogError, refuse
from pmclick.logs.fences import is_stray
from pmclick.logs.labels import canonical_labels

# Older rows fade no further, so that no count becomes zero.
MOST_HALF_LIVES = 60
_STRAY_HALF_LIVES = 3
# Dates after a gap are a true period if they vary, are past, and have this share of the rows.
_LEAST_PERIOD = 0.01
_DAY = 86_400


def concatenate(old: ClickLog, new: ClickLog) -> ClickLog:
    """Return the rows of both logs, in the columns that both have. Their pages stay apart."""
    columns = {}
    for name in old.frame.columns.intersection(new.frame.columns):
        first, second = old.frame[name], new.frame[name]
        if name == "page":
            both = np.r_[codes(first), codes(second).astype(np.int64) + len(first.cat.categories)]
            columns[name] = pd.Categorical.from_codes(both, pd.RangeIndex(both.max() + 1))
        elif name in LABELS:
            parts = [first.array, second.array]
            if first.cat.categories.dtype != second.cat.categories.dtype:
                parts = [p.rename_categories(canonical_labels(p.categories)) for p in parts]
            columns[name] = union_categoricals(parts)
        else:
            columns[name] = pd.concat([first, second], ignore_index=True)
    return ClickLog.unchecked(pd.DataFrame(columns))


def scaled(log: ClickLog, factor: Any) -> ClickLog:
    """Return the log with each row counting for `factor` times as much."""
    counts = {
        name: log.frame[name] * factor for name in ("click", "conversion") if name in log.frame
    }
    return log.assign(impressions=impressions(log.frame) * factor, **counts)


def clock(times: pd.Series) -> np.ndarray:
    """Return times as floats, in seconds since 1970 if they are dates, and NaN where missing."""
    if times.dtype.kind != "M":
        return times.to_numpy(float, na_value=np.nan)
    # In nanoseconds, a placeholder such as the year 9999 would overflow.
    epoch = pd.Timestamp(0, tz="UTC" if times.dt.tz else None).as_unit("s")
    return (times - epoch).dt.total_seconds().to_numpy()


def half_lives(log: ClickLog, half_life: Any) -> tuple[np.ndarray, float]:
    """Return the rows' times, and the half-life on the same clock."""
    log.require("time", "half_life fades rows by their age")
    times = log.frame["time"]
    refuse(times.isna(), times, "half_life needs every time. Fill it in.")
    length = None
    if times.dtype.kind == "M" and isinstance(half_life, str | timedelta | np.timedelta64):
        with suppress(ValueError):
            length = pd.Timedelta(half_life).total_seconds()
    elif times.dtype.kind != "M" and isinstance(half_life, Real):
        length = float(half_life)
    if length is None:
        wanted = "a duration such as '7D'" if times.dtype.kind == "M" else "a number in its units"
        raise LogError(f"For this log's 'time', half_life is {wanted}, not {half_life!r}.")
    if not length > 0:
        raise ValueError(f"half_life must be positive, not {half_life!r}.")
    moments = clock(times)
    late = is_stray(moments, _STRAY_HALF_LIVES * length) & (moments > np.median(moments))
    is_period = times.dtype.kind == "M" and late.mean() >= _LEAST_PERIOD and np.ptp(moments[late])
    refuse(
        late & (moments.max() > time.time() + _DAY or not is_period),
        times,
        "it is so long after the other rows that half_life would fade them all. Correct it, or "
        "choose the period with log.between(since, until).",
    )
    return moments, length


def some_pages(log: ClickLog, pages: int) -> ClickLog:
    """Return at most this many whole pages, picked by a fixed shuffle and numbered from 0."""
    page, total = codes(log.frame["page"]), len(log.frame["page"].cat.categories)
    if total > pages:
        lots = mix(np.arange(total))
        log = log.take((lots <= np.partition(lots, pages - 1)[pages - 1])[page])
    numbers = pd.factorize(codes(log.frame["page"]))[0]
    page_numbers = pd.Categorical.from_codes(numbers, pd.RangeIndex(numbers.max() + 1))
    return ClickLog.unchecked(log.frame.assign(page=page_numbers).reset_index(drop=True))
