"""Columns that become a DataFrame only when one is wanted."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

# A NumPy array, or a pandas one for the types that NumPy lacks.
type Column = Any


def column_of(values: pd.Series) -> Column:
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


class Table:
    """Some arrays, and then the columns of the frame `rest`.

    Building a frame and taking its columns out again would cost more than predicting a page does.
    """

    def __init__(
        self, arrays: dict[Any, Column], index: pd.Index, rest: pd.DataFrame | None = None
    ) -> None:
        self._arrays, self._index, self._rest = arrays, index, rest

    @classmethod
    def of(cls, rows: "pd.DataFrame | Table") -> "Table":
        return rows if isinstance(rows, Table) else cls({}, rows.index, rows)

    @cached_property
    def frame(self) -> pd.DataFrame:
        if self._rest is not None and not self._arrays:
            return self._rest
        frame = pd.DataFrame(self._arrays, self._index, copy=False)
        return frame if self._rest is None else pd.concat([frame, self._rest], axis=1)

    def _parts(self) -> tuple[dict[Any, Column], pd.Index, pd.DataFrame | None]:
        # Whoever has the frame may have changed it.
        if "frame" in vars(self):
            return {}, self.frame.index, self.frame
        return self._arrays, self._index, self._rest

    @property
    def index(self) -> pd.Index:
        return self._parts()[1]

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: Hashable) -> bool:
        arrays, _, rest = self._parts()
        return name in arrays or (rest is not None and name in rest)

    def __getitem__(self, name: Hashable) -> Column:
        arrays, _, rest = self._parts()
        return arrays[name] if name in arrays or rest is None else column_of(rest[name])

    def joined(self, more: dict[str, Column]) -> "Table":
        """Return a table that has these arrays too, in place of any with their names."""
        arrays, index, rest = self._parts()
        if rest is not None and (replaced := [name for name in more if name in rest]):
            rest = rest.drop(columns=replaced)
        return Table(arrays | more, index, rest)
