"""What a click is worth."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pmclick.decide.candidates import on_pages
from pmclick.logs.collapse import mix
from pmclick.logs.columns import OUTCOMES
from pmclick.logs.errors import shown
from pmclick.posterior.noise import DRAWS
from pmclick.posterior.predict import Quantity
from pmclick.terms.rows import hash_labels

if TYPE_CHECKING:
    from pmclick.api.fit import Fit


@dataclass(frozen=True)
class Worth:
    """The value of a click on each of some rows: a known amount, times rates that a fit draws."""

    fit: "Fit"
    rows: pd.DataFrame
    amount: np.ndarray
    rates: tuple[tuple["Fit", Quantity], ...]

    @classmethod
    def of(cls, fit: "Fit", rows: pd.DataFrame, *values: Any) -> "Worth":
        amount, rates = np.ones(len(rows)), list[tuple["Fit", Quantity]]()
        for factor in chain(*map(_factors, values)):
            name = factor if isinstance(factor, str) else None
            if name == "conversion":
                rates.append((fit.conversion, "relevance"))
            elif name == "satisfaction" and name not in rows:
                if name not in fit.posterior.spec.latents:
                    raise ValueError(f"{fit.name} has no satisfaction. DBN and SDBN do.")
                rates.append((fit, "satisfaction"))
            elif hasattr(factor, "posterior"):
                rates.append((factor, "relevance"))
            else:
                amount = amount * _amounts(rows, factor)
        return cls(fit, rows, amount, tuple(rates))

    @property
    def method(self) -> str:
        """The method of the fit, or "map" if any of the fits has no intervals."""
        return "map" if any(fit.method == "map" for fit, _ in self.rates) else self.fit.method

    def draws(self, at: Any = slice(None)) -> np.ndarray:
        """Return the values of these rows, as (rows, draws) or as one column."""
        draws = self.amount[at, None].astype(np.float32)
        for number, (source, what) in enumerate(self.rates):
            rows = self.rows.iloc[at]
            rate = source.draws(on_pages(rows, np.arange(len(rows)), position=1, depth=1), what)
            if source is not self.fit:
                # Two fits give a pair the same noise, though their posteriors are independent.
                rate = rate[:, np.argsort(mix(np.arange(DRAWS), np.array([number])))]
            draws = draws * rate
        return draws


def _factors(value: Any) -> list[Any]:
    if isinstance(value, list | tuple) and not all(map(_is_amount, value)):
        return [factor for part in value for factor in _factors(part)]
    return [] if value is None else [value]


def _is_amount(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and not isinstance(value, str)


def goes_by_row_order(value: Any) -> bool:
    """Say whether any part of a value is numbers that only their order ties to the rows."""
    return any(np.ndim(part) and not isinstance(part, pd.Series) for part in _factors(value))


def _amounts(rows: pd.DataFrame, value: Any) -> np.ndarray:
    if isinstance(value, str):
        if value not in rows or value in OUTCOMES:
            raise ValueError(
                f"There is no column {value!r} to use as the value of a click. Add it, or give the "
                "values by item, as in {'ad_1': 0.8}."
            )
        value = rows[value]
    elif isinstance(value, pd.Series):
        value = _from_series(rows, value)
    elif isinstance(value, Mapping):
        value = _by_item(rows, pd.Series(value))
    elif np.ndim(value) and np.shape(value) != (len(rows),):
        raise ValueError(f"There are {np.size(value):,} values for {len(rows):,} rows.")
    amounts = pd.to_numeric(pd.Series(np.broadcast_to(value, len(rows))), errors="coerce")
    finite = np.isfinite(amounts.to_numpy(float, na_value=np.nan))
    if not finite.all():
        item = rows["item"].iloc[finite.argmin()]
        raise ValueError(f"The value of a click on item {shown(item)} is missing or not a number.")
    return amounts.to_numpy(float)


def _by_item(rows: pd.DataFrame, values: pd.Series) -> pd.Series:
    items = pd.Index(hash_labels(values.index.to_series()))
    if not items.is_unique:
        raise ValueError(f"Item {shown(values.index[items.duplicated()][0])} has two values.")
    return values.set_axis(items).reindex(hash_labels(rows["item"]))


def _from_series(rows: pd.DataFrame, values: pd.Series) -> pd.Series:
    """Read a Series by row if it has the rows' index, in any order, and otherwise by item."""
    index = values.index
    if index.name == "item" or index.name not in (None, rows.index.name):
        return _by_item(rows, values)
    if index.equals(rows.index) and not index.is_unique:
        return values
    if not (index.is_unique and rows.index.isin(index).all()):
        return _by_item(rows, values)
    by_item, by_row = _by_item(rows, values), values.reindex(rows.index)
    has_all_rows = index.isin(rows.index).all()
    # A column of a longer frame has its name, or leaves gaps in the rows' own index.
    is_column = values.name is not None or not rows.index.equals(pd.RangeIndex(len(rows)))
    if not (has_all_rows or is_column):
        return by_item
    if by_item.notna().all() and not np.array_equal(by_item, by_row):
        raise ValueError(
            "The index of the values could be row numbers or item ids. Pass a column's name, a "
            "dict by item, or an array in the rows' order."
        )
    return by_row if has_all_rows else by_item
