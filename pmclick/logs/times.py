"""Times as people and systems write them."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmclick.logs.errors import refuse
from pmclick.logs.numerals import MISSING, WHICH_MARK, cast_text, parse, spellings

_ISO = r"\d{4}-\d\d-\d\d([t ].*)?"
# A weekday or a time of day may come before the date.
_START = r"^((?:[a-z]+\.?,?\s+)?(?:\d\d?:\S+\s+(?:[ap]m,?\s+)?)?)"
_DAY_AND_MONTH = _START + r"(\d\d?)[/.-](\d\d?)[/.-](\d\d|\d{4})\b"
_SHORT_DATE = _START + r"(\d\d[/.-]\d\d?[/.-]\d\d)\b.*"
# A date with all of its parts. Without one, a parser would fill in today's.
_DATED = r"\d{4}[/.-]\d\d?|\d\d?[/.-]\d\d?[/.-]\d\d|\d{8}|\d.*[a-z]{3}.*\d|[a-z]{3}.*\d{4}"
_TWO_DATES = r"\d{4}[/.-]\d\d?[/.-]\d.*\d{4}[/.-]\d\d?[/.-]\d"
_OFFSET = r"(?i):\d\d(?:\.\d+)?\s?(?:gmt|utc)?(?P<offset>[+-]\d\d?(?::?\d\d)?)"
_YEAR = r"(199[5-9]|20\d\d)"
_MONTH_AND_YEAR = rf"^(0?[1-9]|1[0-2])[/.-]{_YEAR}$"
_DIGITS_AND_YEAR = rf"^(0?[1-9]|[12]\d|3[01])(0[1-9]|[12]\d|3[01]){_YEAR}$"

type Refuse = Callable[[np.ndarray, str], None]


def as_times(values: pd.Series, dayfirst: bool | None = None) -> pd.Series:
    """Parse a column to datetimes. Numbers that are neither Unix times nor dates stay numbers."""
    if values.dtype.kind in "Mm":
        return values
    if values.dtype.kind in "iuf":
        return _from_numbers(values, lambda bad, problem: refuse(bad, values, problem))
    if (times := _from_iso(values)) is not None:
        return times
    codes, text = spellings(values)

    def refuse_text(bad: np.ndarray, problem: str) -> None:
        refuse(np.append(bad, False)[codes], values, problem)

    text = _with_separators(text.where(~text.isin(MISSING)))
    both = parse(text, "."), parse(text.str.replace(",", "."), ".")
    if readings := [numbers for numbers in both if (np.isnan(numbers) == text.isna()).all()]:
        refuse_text(abs(readings[0] - readings[-1]) > 0, WHICH_MARK)
        times = _from_numbers(pd.Series(readings[0]), refuse_text)
    else:
        times = _from_text(text, dayfirst, refuse_text)
    return pd.Series(times.array.take(codes, allow_fill=True), values.index, name=values.name)


def offsets(values: pd.Series) -> list[str]:
    """Return the distinct offsets from UTC that times were written with. `as_times` drops them."""
    written = pc.extract_regex(pa.array(values.dropna().astype("str")), _OFFSET)
    return [offset or "Z" for offset in pc.unique(pc.struct_field(written, 0)).to_pylist()]


def _from_iso(values: pd.Series) -> pd.Series | None:
    """Parse a column that is all ISO 8601, as most are, at Arrow's speed."""
    for zone in (None, "UTC") if values.dtype == "str" else ():
        if (times := cast_text(values, pa.timestamp("us", zone))) is not None:
            return times
    return None


def _with_separators(text: pd.Index) -> pd.Index:
    """Rewrite a column of dates such as 03.2024 or 01032024, which would pass for numbers."""
    given = text.dropna()
    if given.str.match(_MONTH_AND_YEAR).all():
        return text.str.replace(_MONTH_AND_YEAR, r"\2-\1-01", regex=True)
    # A spreadsheet drops the zero in front, but seven digits throughout may well be a counter.
    if given.str.match(_DIGITS_AND_YEAR).all() and (given.str.len() == 8).any():
        return text.str.replace(_DIGITS_AND_YEAR, r"\1/\2/\3", regex=True)
    return text


def _from_numbers(numbers: pd.Series, refuse_number: Refuse) -> pd.Series:
    low = numbers.min()
    if pd.isna(low) or low < 1995_00_00:
        return numbers
    high = numbers.max()
    if low >= 1995_00_00_00 and high < 2097_00_00_00:
        # These are also the Unix times of 2033 to 2036, of which one in a hundred spells an hour.
        day, hour = divmod(numbers.astype(float), 100)
        hours = _dates(day) + pd.to_timedelta(hour.where(hour.isin(range(25))), unit="h")
        if hours.count() * 2 > numbers.count():
            refuse_number(
                (hours.isna() & numbers.notna()).to_numpy(),
                "the other times are YYYYMMDDHH, and that is no such hour. Correct the value.",
            )
            return hours
    for unit, per_second in (("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)):
        if low >= 8e8 * per_second and high < 4e9 * per_second:  # from 1995 to 2096
            return pd.to_datetime(numbers, unit=unit, utc=True)
    if high < 2097_00_00 and (dates := _dates(numbers)).count() == numbers.count():
        return dates
    return numbers


def _dates(numbers: pd.Series) -> pd.Series:
    digits = numbers.astype("str").str.removesuffix(".0")
    return pd.to_datetime(digits, format="%Y%m%d", errors="coerce")


def _from_text(text: pd.Index, dayfirst: bool | None, refuse_text: Refuse) -> pd.Series:
    refuse_text(text.str.contains(_TWO_DATES), "that is two dates. Keep one, such as the first.")
    if not (text.isna() | text.str.fullmatch(_ISO)).all():
        text = _year_first(text, dayfirst, refuse_text)
    # dateutil takes GMT+2 as POSIX does, for two hours behind. Browsers and people mean ahead.
    text = text.str.replace(r"(?:gmt|utc)([+-]\d)", r"\1", regex=True)
    # It also takes the end of 10-30-15 for an offset.
    text = text.str.replace(r"(\d \d\d?)[.-](\d\d)[.-](\d\d)$", r"\1:\2:\3", regex=True)
    zoned = bool(text.str.contains(r":\d\d(?:\.\d+)?\s?(?:z|utc|gmt|[+-]\d)").any())
    dated = pd.Series(text.where(text.str.contains(_DATED)).str.upper())
    times = pd.to_datetime(dated, format="ISO8601", utc=True, errors="coerce")
    if (rest := times.isna() & dated.notna()).any():
        others = pd.to_datetime(dated[rest], format="mixed", utc=True, errors="coerce")
        times = times.dt.as_unit("us").fillna(others.dt.as_unit("us"))
    refuse_text(
        times.isna().to_numpy() & text.notna(),
        "that is not a date. Write it as 2024-03-31 14:05:00, or leave the column out with "
        "columns={'time': None} (or 'click_time').",
    )
    return times if zoned else times.dt.tz_localize(None)


def _year_first(text: pd.Index, dayfirst: bool | None, refuse_text: Refuse) -> pd.Index:
    """Rewrite dates such as 31/03/24 as 2024-03-31, with one order for the whole column."""
    day_first, month_first = (
        text.str.replace(_DAY_AND_MONTH, rf"\1\4-\{month}-\{day}", regex=True).str.replace(
            _START + r"(\d\d-\d\d?-\d\d?)\b", r"\1 20\2", regex=True
        )
        for day, month in ((2, 3), (3, 2))
    )
    if dayfirst is None:
        not_a_month = r"(?:^|\s)\d{4}-(?:1[3-9]|[23]\d)-"
        dayfirst = bool(month_first.str.contains(not_a_month).any())
        if not dayfirst and not day_first.str.contains(not_a_month).any():
            refuse_text(
                (day_first != month_first) & text.notna(),
                "the day could come first or the month. Pass dayfirst=True or dayfirst=False.",
            )
        if dayfirst and _may_begin_with_year(text):
            refuse_text(
                text.str.match(_SHORT_DATE),
                "the day could come first or the year. Pass dayfirst=True, or write the year with "
                "four digits.",
            )
    return (day_first if dayfirst else month_first).str.strip()


def _may_begin_with_year(text: pd.Index) -> bool:
    """Say whether dates such as 24/03/01 vary most at the end. A log has more days than years."""
    dates = text[text.str.match(_SHORT_DATE)].str.replace(_SHORT_DATE, r"\2", regex=True)
    return dates.str[:2].nunique() < dates.str[-2:].nunique()
