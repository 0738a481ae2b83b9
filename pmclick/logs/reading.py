"""The options of one call to `read_log`, and what its steps tell each other."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pmclick.logs.columns import ROLES, find_roles, plain
from pmclick.logs.errors import LogError

_CHOICES = {"decimal": (".", ","), "click_lists": ("flags", "items", "positions")}


@dataclass
class Reading:
    """`read_log` documents the options. Steps add to `columns` and `notes` as they go."""

    columns: dict[str, Hashable | None] = field(default_factory=dict)
    clicks: bool = True
    first_position: int = 1
    dayfirst: bool | None = None
    joined: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    list_separator: str | None = None
    click_lists: str | None = None
    # Each is a sentence with 0, or what was counted with how many there were.
    notes: dict[str, int] = field(default_factory=dict)
    # Set by the readers of files whose numbers may be text: the decimal marks to expect.
    likely_marks: str = ""

    def __post_init__(self) -> None:
        for option, choices in _CHOICES.items():
            if (value := getattr(self, option)) not in (None, *choices):
                raise LogError(f"{option} is {' or '.join(map(repr, choices))}, not {value!r}.")
        if self.separator == "\\t":  # as a shell passes it
            self.separator = "\t"
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise LogError(f"separator is one ASCII character, not {self.separator!r}.")

    def roles(self, table: pd.DataFrame) -> dict[str, Hashable]:
        """Find the roles of a table that may still lack some of the columns asked for."""
        return find_roles(table.columns, self.columns, partial=True)

    def add(self, table: pd.DataFrame, **roles: Any) -> pd.DataFrame:
        """Add columns under our names, and rename any of the input's that are in the way."""
        # A column that the user named for one of these roles must be there, not made up.
        find_roles(table.columns, dict.fromkeys(ROLES) | {r: self.columns.get(r) for r in roles})
        renamed: dict[Any, str] = {role: f"input_{role}" for role in roles}
        self.columns = {role: renamed.get(name, name) for role, name in self.columns.items()}
        self.columns |= {role: role for role in roles}
        return table.rename(columns=renamed).assign(**roles)

    def add_pages(self, rows: pd.DataFrame, page: np.ndarray) -> pd.DataFrame:
        """Number the pages that `rows` were unpacked from, unless they have ids."""
        name = self.roles(rows).get("page")
        # A session has several pages, but it may be all that a table of clicks can be joined on.
        if name is None or (plain(name).startswith("session") and not self.joined):
            return self.add(rows, page=page + 1)
        return rows

    def note(self, sentence: str) -> None:
        self.notes[sentence] = 0

    def count(self, number: int | np.integer, what: str) -> None:
        """Note how many of something there were, if any. The counts of several files add up."""
        if number:
            self.notes[what] = self.notes.pop(what, 0) + int(number)

    def sentences(self) -> list[str]:
        return [f"{text}: {number:,}." if number else text for text, number in self.notes.items()]
