"""Noticing that a log to predict spells its labels or its times unlike the training log."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from pmclick.logs import ClickLog, LogError
from pmclick.logs.merge import clock
from pmclick.posterior.record import Posterior
from pmclick.terms.inputs import Category
from pmclick.terms.rows import hash_labels

_MANY_LABELS, _MOST_COMPARED = 20, 5000
_DECADE = 10 * 365 * 86_400


class Familiar:
    """What a fit has seen of ids, of the labels of features, and of time."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, pairs = posterior, posterior.pairs
        self.labels = {name: pairs[name] for name in ("item", "query") if name in pairs}
        for source in (source for source in posterior.spec.inputs if type(source) is Category):
            name, state = source.columns[0], posterior.states[source.name]
            if name in state and name not in ("user", "block"):
                self.labels.setdefault(name, state[name].dropna())
        self.hashes = {n: pd.Index(hash_labels(v)).unique() for n, v in self.labels.items()}

    def check(self, log: ClickLog) -> None:
        for name, known in self.hashes.items():
            labels, fewest = _labels(log, name, len(known))
            if len(known) and len(labels) >= fewest:
                sampled = _spaced(labels)
                if (known.get_indexer(hash_labels(sampled)) >= 0).mean() < 0.01:
                    warnings.warn(
                        f"Almost no {name} in this log is known to the fit, so its rows get the "
                        f"answer for a new {name}. The log has labels like {labels[0]!r}, and the "
                        f"fit has labels like {self.labels[name].iloc[0]!r}.",
                        stacklevel=4,
                    )
        if "@period" in self.posterior.spec.columns and "time" in log.table:
            self._check_clock(log.frame["time"])

    def _check_clock(self, times: pd.Series) -> None:
        dated, time = self.posterior.dated, self.posterior.time
        if dated is None or dated == (times.dtype.kind == "M"):
            return
        gaps = abs(clock(times) - time)
        if np.isfinite(gaps).any() and np.nanmin(gaps) > _DECADE:
            raise LogError(
                f"The fit's 'time' had {'dates' if dated else 'plain numbers'}, and this log's has "
                f"{times.dropna().iloc[0]}. Write the times as they were for the fit, or leave "
                "them out for the latest rates."
            )


def _labels(log: ClickLog, name: str, known: int) -> tuple[pd.Index, int]:
    """Return a column's distinct labels, and how many must be new for that to be a surprise."""
    if name in ("item", "query"):
        is_missing = known > 1 and name not in log.mapping
        return log.table[name].categories, 1 if is_missing else _MANY_LABELS
    values = _spaced(log.table[name]) if name in log.table else []
    return pd.Index(values).dropna().unique(), min(max(known, 2), _MANY_LABELS)


def _spaced(values: Any) -> Any:
    return values[:: -(-len(values) // _MOST_COMPARED)]
