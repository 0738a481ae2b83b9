"""Which columns of a text file are numbers, and with which decimal mark."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from pmclick.logs.columns import OUTCOMES, is_id
from pmclick.logs.errors import refuse, row_name, shown
from pmclick.logs.numerals import MISSING, WHICH_MARK, as_numbers, cast_text, parse, spellings
from pmclick.logs.reading import Reading

_COUNTS = ("click", "impressions", "depth")
_NUMERIC = (*_COUNTS, "position", "conversion", "weight")
_TIMES = ("time", "click_time")
# A number that may have thousands separators. Any other time needs no decimal mark to be read.
_GROUPED = r"\s*-?[1-9]\d{0,2}([.,]\d{3})+([.,]\d+)?\s*"
# How databases export a missing value. As a user's id, it would make all visitors one person.
NULLS = ("NULL", "null", "\\N")
# Zeros in front, or more digits than a number holds, mark a code.
_CODE = r"^(?:0[0-9xX]|\d{16,}$)"


def with_numbers(table: pd.DataFrame, reading: Reading, only: Sequence[str] = ()) -> pd.DataFrame:
    """Make numbers of the text that is numbers, and text of the features that are ids.

    If `only` lists roles, the other columns help to show the decimal mark but are never refused.
    """
    roles = {name: role for role, name in reading.roles(table).items()}
    table = table.copy(deep=False)
    marked: dict[int, _Marked] = {}
    for n, (name, values) in enumerate(list(table.items())):
        role = roles.get(name)
        if not role and is_id(name) and values.dtype.kind in "iu":
            table.isetitem(n, values.astype("str"))
        if role == "user" and reading.likely_marks and values.dtype == "str":
            nobody = values.isin(NULLS)
            reading.count(nobody.sum(), f"Rows with NULL in {name!r}, read as having no user")
            table.isetitem(n, values.mask(nobody))
        if not (role or reading.likely_marks):
            continue  # the file has types of its own
        if not role and values.dtype == object and pd.api.types.infer_dtype(values) == "boolean":
            table.isetitem(n, values.astype(float))  # true and false, with gaps
        if values.dtype != "str" or not _may_be_numbers(values, role, reading):
            continue
        if (integers := cast_text(values, pa.int64())) is not None:
            table.isetitem(n, integers.array)
        elif reading.clicks or role not in OUTCOMES:
            marked[n] = _Marked(values, role)
    proven = {c.marks for c in marked.values() if len(c.marks) == 1 and c.role not in _TIMES}
    if reading.likely_marks == ".":
        proven.add(".")
    likely = "".join(proven) or ".,"
    for n, column in marked.items():
        if only and column.role not in only:
            continue
        if (numbers := column.numbers(reading, likely)) is not None:
            whole = (abs(numbers) < 2**53).all() and (numbers == np.floor(numbers)).all()
            table.isetitem(n, numbers.astype(np.int64) if whole else numbers)
    return table


class _Marked:
    """A column of text, with the decimal marks under which all of it reads as numbers."""

    def __init__(self, values: pd.Series, role: str | None) -> None:
        self.values, self.role = values, role
        # A few values settle most columns, which spares parsing millions of distinct ones twice.
        sample = spellings(values.iloc[:: len(values) // 1000 + 1])[1]
        sample = sample[~sample.isin(MISSING)]
        point, comma = (~np.isnan(parse(sample, mark)) for mark in ".,")
        self.plain = cast_text(values, pa.float64()) if (point & ~comma).any() else None
        self.marks = "" if self.plain is None else "."
        self.readings: dict[str, np.ndarray] = {}
        looks_numeric = (point | comma | sample.isin(["true", "false"])).sum() * 2 >= len(sample)
        if self.plain is None and (role or looks_numeric):
            self.codes, text = spellings(values)
            text = text.where(text != "true", "1").where(text != "false", "0")
            self.readings = {mark: parse(text, mark) for mark in ".,"}
            self.unread = {m: np.isnan(v) & ~text.isin(MISSING) for m, v in self.readings.items()}
            self.marks = "".join(mark for mark in ".," if not self.unread[mark].any())

    def numbers(self, reading: Reading, likely: str) -> np.ndarray | None:
        """Return the column as numbers, or None for a feature that is text."""
        if self.plain is not None:
            return self.plain.to_numpy()
        if not self.readings:
            return None
        fewest = min(unread.sum() for unread in self.unread.values())
        mark = reading.decimal or self._choose(
            [mark for mark in ".," if self.unread[mark].sum() == fewest], likely
        )
        if not self.unread[mark].any():
            if not self.role and len(self.readings[mark]) and np.isnan(self.readings[mark]).all():
                return None  # NA alone may be a country
            return np.append(self.readings[mark], np.nan)[self.codes]
        if self.role:
            return as_numbers(self.values, mark)
        row = int(np.append(self.unread[mark], False)[self.codes].argmax())
        reading.note(
            f"Column {self.values.name!r} is read as text, since it has "
            f"{shown(self.values.iloc[row])} in {row_name(self.values.index, row)}."
        )
        return None

    def _choose(self, marks: list[str], likely: str) -> str:
        marks = [mark for mark in marks if mark in likely] or marks
        if self.role in _COUNTS:
            marks = [m for m in marks if not (self.readings[m] % 1 > 0).any()] or marks
        if len(marks) == 2 and (self.role or self.marks):
            refuse(
                np.append(abs(self.readings["."] - self.readings[","]) > 0, False)[self.codes],
                self.values,
                WHICH_MARK,
            )
        return marks[0]


def _may_be_numbers(values: pd.Series, role: str | None, reading: Reading) -> bool:
    if role in _TIMES and (reading.likely_marks or reading.decimal):
        if (reading.decimal or reading.likely_marks) == ".":
            values = values[values.str.contains(",", regex=False)]
        return bool(values.str.fullmatch(_GROUPED).any())
    return role in _NUMERIC if role else not _is_code(values)


def _is_code(values: pd.Series) -> bool:
    if is_id(values.name):
        return True
    # The cheap tests first: a regular expression takes longer than parsing the file.
    suspects = values.str.startswith("0") & ~values.str.startswith("0.")
    suspects = suspects & (values != "0") | (values.str.len() > 15) & values.str.isdecimal()
    return bool(values[suspects].str.contains(_CODE).any())
