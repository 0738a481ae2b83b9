"""Numbers and flags as people and spreadsheets write them."""

import numpy as np
import pandas as pd
import pyarrow as pa

from pmclick.logs.errors import refuse
from pmclick.logs.labels import factorize

MISSING = [
    *("", "na", "n/a", "<na>", "nan", "null", "none", "\\n", "-", "--", "—"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
]
FLAGS = dict.fromkeys(["true", "t", "yes", "y"], "1") | dict.fromkeys(
    ["false", "f", "no", "n"], "0"
)
WHICH_MARK = "that mark could be decimal or separate thousands. Pass decimal='.' or decimal=','."


def as_numbers(values: pd.Series, decimal: str = ".") -> np.ndarray:
    """Return a column as numbers, with NaN where it is missing. True and false are 1 and 0."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iuf":
        return values.to_numpy()
    if values.dtype.kind in "biuf":
        return values.to_numpy(float, na_value=np.nan)
    codes, text = spellings(values if values.dtype != object else values.astype("str"))
    numbers = parse(text.map(lambda word: FLAGS.get(word, word)), decimal)
    unread = np.isnan(numbers) & ~text.isin(MISSING)
    refuse(np.append(unread, False)[codes], values, "that is not a number. Correct the value.")
    return np.append(numbers, np.nan)[codes]


def holds_numbers(values: pd.Series) -> bool:
    """Say whether a feature is a number. Python objects are not if all are whole, as ids are."""
    if values.dtype != object:
        return pd.api.types.is_numeric_dtype(values)
    kind = pd.api.types.infer_dtype(values)
    if kind == "decimal":
        return any(value.as_tuple().exponent != 0 for value in values.dropna().unique())
    return kind in ("boolean", "floating", "mixed-integer-float")


def cast_text(values: pd.Series, kind: pa.DataType) -> pd.Series | None:
    """Convert text that is all in Arrow's own spelling of `kind`, which is fast. Else None."""
    try:
        text = pa.array(values)
        text[:100].cast(kind)  # a cast that fails is slow, so fail on a few values
        if pa.types.is_integer(kind) and text.null_count:
            return None
        return text.cast(kind).to_pandas().set_axis(values.index).rename(values.name)
    except pa.ArrowInvalid:
        return None


def spellings(values: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Return codes into the column's distinct texts, so that each is parsed once."""
    codes, distinct = factorize(values)
    text = distinct.astype("str")
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC")  # full-width digits and no-break spaces
    return codes, text.str.strip().str.lower()


def parse(text: pd.Index, decimal: str) -> np.ndarray:
    """Read lower-case text with the given decimal mark. What is not a number gives NaN."""
    group = "[ '’\u00a0\u202f" + ("," if decimal == "." else ".") + "]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d\d\d)+|[1-9]\d?(,\d\d)+,\d\d\d)"
    text = text.str.replace("−", "-").str.replace(
        r"^(-?)[$€£¥]\s?|[\s\x{a0}]?[$€£¥]$", r"\1", regex=True
    )
    number = rf"[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?[ \x{{a0}}]?%?"
    digits = text.where(text.str.fullmatch(number)).str.replace(f"{group}|%", "", regex=True)
    numbers = (
        digits.str.replace(",", ".").astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    )
    return np.where(text.str.endswith("%"), numbers / 100, numbers)
