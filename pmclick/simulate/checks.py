"""Argument checks for the simulators."""

import math
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike


def require_within(low: float, high: float = math.inf, /, **arguments: ArrayLike) -> None:
    for name, value in arguments.items():
        numbers = np.asarray(value)
        is_numeric = numbers.dtype.kind in "biuf"
        if not (is_numeric and np.all(np.isfinite(numbers) & (low <= numbers) & (numbers <= high))):
            raise ValueError(f"{name} must be finite and in [{low}, {high}], not {value!r}.")


def require_positive(**arguments: float) -> None:
    for name, value in arguments.items():
        if not (isinstance(value, Real) and value > 0.0):
            raise ValueError(f"{name} must be above 0, not {value!r}.")


def require_count(least: int, /, **arguments: int) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")


def require_length(length: int, /, **arguments: ArrayLike) -> None:
    for name, value in arguments.items():
        if np.shape(value) != (length,):
            raise ValueError(f"{name} must be {length} numbers, not {value!r}.")
