"""The posterior of a user's program as plain data, and as ArviZ takes it."""

__lazy_modules__ = ["pmclick.posterior.idata", "xarray"]

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr

from pmclick.inference.guide import Outcome
from pmclick.logs import ClickLog
from pmclick.posterior.idata import MOST_LEVELS, data_tree
from pmclick.programs.data import Coding
from pmclick.programs.pinned import Pinned
from pmclick.programs.predicting import Draws, deterministic_draws, slot_draws


class Site(NamedTuple):
    """A site to keep. `axes` names the code that each axis runs over, or has "" for none."""

    latent: bool
    shape: tuple[int, ...]
    axes: tuple[str, ...]


@dataclass(frozen=True)
class Record:
    """All that the fit of a program knows.

    Attributes:
        draws: By latent site, on the first axis, chain after chain.
        counts: The collapsed training log, and `pages` a sample of its pages. None in a slim fit.
    """

    method: str
    coding: Coding
    sites: dict[str, Site]
    draws: Draws
    chains: int
    outcome: Outcome
    sample_stats: dict[str, np.ndarray]
    counts: ClickLog | None
    pages: ClickLog | None

    @property
    def size(self) -> int:
        return len(next(iter(self.draws.values())))

    def some(self, draws: Any) -> Draws:
        return {name: values[draws] for name, values in self.draws.items()}

    def plain(self) -> dict[str, Any]:
        """Return the record in the types that a file holds."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        sites = {name: tuple(site) for name, site in self.sites.items()}
        return values | {
            "coding": tuple(self.coding),
            "outcome": tuple(self.outcome),
            "sites": sites,
        }

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> "Record":
        return replace(
            cls(**values),
            coding=Coding(*values["coding"]),
            outcome=Outcome(*values["outcome"]),
            sites={name: Site(*site) for name, site in values["sites"].items()},
        )

    def fingerprint(self, function: Pinned) -> np.ndarray:
        """Return the program's answers for made-up rows, which show if its code has changed."""
        data = self.coding.example(16)
        clicks = np.arange(data.shown.size).reshape(data.shown.shape) % 3 == 0
        with jax.enable_x64(True):
            return np.asarray(slot_draws(function, "conditional", self.some([0]), data, clicks))

    def inference_data(self, function: Pinned) -> xr.DataTree:
        """Return every site, with each table cut to a sample of the labels seen in training."""
        derived = [name for name, site in self.sites.items() if not site.latent]
        draws = self.draws | deterministic_draws(function, self.coding, self.draws, derived)
        variables = {}
        for name, site in self.sites.items():
            values, dims, coords = draws[name], [], {}
            for axis, (size, code) in enumerate(zip(site.shape, site.axes, strict=True)):
                labelled = code and size == self.coding.sizes[code] and code not in site.axes[:axis]
                dims.append(f"{code}_level" if labelled else f"{name}_dim_{axis}")
                if labelled:
                    coords[dims[-1]] = labels = self._labels(code)
                    values = values.take(range(len(labels)), axis + 1)
            if self.method == "map":
                values = values.mean(axis=0, keepdims=True)
            values = values.reshape(self.chains, -1, *values.shape[1:]).astype(float)
            array = xr.DataArray(values, coords, ["chain", "draw", *dims])
            # A DataTree reads a slash as a path.
            safe = {dim: str(dim).replace("/", "∕") for dim in array.dims if "/" in str(dim)}
            variables[name.replace("/", "∕")] = array.rename(safe)
        return data_tree(variables, self.method, self.chains, values.shape[1], self.sample_stats)

    def _labels(self, code: str) -> np.ndarray:
        if code == "position":
            return np.arange(1, self.coding.last_position + 1)
        labels: pd.DataFrame = self.coding.levels[code].iloc[:MOST_LEVELS].drop(columns="hash")
        return np.array([", ".join(map(str, row)) for row in labels.itertuples(index=False)])
