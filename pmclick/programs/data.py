"""What a user's program is told about a log, and how a log becomes that."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax import Array

from pmclick.logs import ClickLog, LogError
from pmclick.program.spec import MAX_DEPTH
from pmclick.terms import Features, Numeric
from pmclick.terms.inputs import Category, Key, Number, find
from pmclick.terms.rows import Rows

IDS = ("query", "item", "pair", "position")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Data:
    """Some rows of a log. Arrays have the shape (rows,), or (lists, depth) with `pages=True`.

    Codes run from 0 to their size less 1. The last ones are never seen in training, so they keep
    their prior, and a new label gets one of them.

    Attributes:
        codes: By name: "query", "item", "pair", "position", "block" if the log has one, and each
            categorical feature. `sizes` has the number of codes of each.
        numbers: Each numeric feature in training standard deviations from its mean, 0 if missing.
        rank: The position as a number, with 1 at the top.
        shown: False for the slots that pad a short list.
        click: 0 or 1 in training, and None in prediction.
    """

    codes: dict[str, Array]
    numbers: dict[str, Array]
    rank: Array
    shown: Array
    click: Array | None
    _sizes: tuple[tuple[str, int], ...] = field(metadata={"static": True})

    @property
    def sizes(self) -> dict[str, int]:
        return dict(self._sizes)

    query = property(lambda self: self.codes["query"])
    item = property(lambda self: self.codes["item"])
    pair = property(lambda self: self.codes["pair"], doc="One code for each query and item.")
    position = property(lambda self: self.codes["position"], doc="0 is the top.")
    queries = property(lambda self: self.sizes["query"])
    items = property(lambda self: self.sizes["item"])
    pairs = property(lambda self: self.sizes["pair"])
    positions = property(lambda self: self.sizes["position"])


class Coding(NamedTuple):
    """What was learned of the training log.

    Attributes:
        levels: For each code but position, the labels and their `hash`, sorted by it.
        scales: For each numeric feature, its mean and standard deviation.
        last_position: The lowest position seen.
        depth: The length of the longest list, or 0 if the program takes rows.
    """

    levels: dict[str, pd.DataFrame]
    scales: dict[str, pd.DataFrame]
    last_position: int
    depth: int

    @classmethod
    def learn(cls, counts: ClickLog, features: tuple[str, ...], *, pages: bool) -> "Coding":
        rows, block = Rows.of(counts), ("block",) * ("block" in counts.frame)
        terms = Features(features).each(counts)
        numeric = [term.column for term in terms if isinstance(term, Numeric)]
        names = ["query", "item", "pair", *block, *(f for f in features if f not in numeric)]
        return cls(
            {name: _key(name, bool(block)).learn(rows) for name in names},
            {name: Number((name,)).learn(rows) for name in numeric},
            int(counts.frame["position"].max()),
            longest_list(counts) if pages else 0,
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return *(name for name in self.levels if name != "pair"), "position", *self.scales

    @property
    def sizes(self) -> dict[str, int]:
        # New labels on one list are different things, so each slot has a spare code of its own.
        sizes = {name: len(known) + max(self.depth, 1) for name, known in self.levels.items()}
        return sizes | {"position": self.last_position + 1}

    def encode(self, log: ClickLog) -> tuple[Data, np.ndarray]:
        """Return the data with no clicks, and the row behind each entry. Lists must be in order."""
        rows, shown = Rows.of(log), np.ones(len(log), bool)
        if self.depth:
            lists = np.arange(len(log.lists.starts) - 1)
            rows, shown = rows.slots(lists, max(self.depth, longest_list(log)))
        rank = rows.column("position").astype(np.int32)
        codes: dict[str, Any] = {"position": np.minimum(rank - 1, self.last_position)}
        for name, known in self.levels.items():
            hashes = _key(name, "block" in self.levels).hashes(rows)
            code = find(known["hash"].to_numpy(), hashes)
            spare = _first_slots(hashes, code < 0) % self.depth if self.depth else 0
            codes[name] = np.where(code < 0, len(known) + spare, code).astype(np.int32)
        numbers: dict[str, Any] = {
            name: Number((name,)).encode(rows, scale)[..., 0]  # type: ignore[call-overload]
            for name, scale in self.scales.items()
        }
        arrays: Any = rank.astype(float), shown
        return Data(codes, numbers, arrays[0], arrays[1], None, tuple(self.sizes.items())), rows.at

    def example(self, rows: int, depth: int = 0, sizes: dict[str, int] | None = None) -> Data:
        """Return made-up rows, with which to find out what a program does."""
        sizes, shape = sizes or self.sizes, (rows, depth or self.depth)[: 1 + bool(self.depth)]
        count: Any = np.arange(np.prod(shape)).reshape(shape)
        codes = {name: count % size for name, size in sizes.items()}
        numbers = dict.fromkeys(self.scales, np.sin(count))
        return Data(codes, numbers, codes["position"] + 1.0, count >= 0, None, tuple(sizes.items()))


def longest_list(log: ClickLog) -> int:
    longest = int(np.diff(log.lists.starts).max())
    if longest > MAX_DEPTH:
        raise LogError(
            f"A list has {longest:,} rows, and pages=True takes at most {MAX_DEPTH}. Keep the top "
            "of each list."
        )
    return longest


def _key(name: str, blocks: bool) -> Key:
    if name == "pair":
        return Key(("query", "item", *("block",) * blocks))
    return Key((name,)) if name in IDS else Category((name,))


def _first_slots(hashes: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the first slot of each list that has the same label, where the list has a new one."""
    first, lists = np.zeros(hashes.shape, int), new.any(axis=1)
    labels = hashes[lists]
    same = [(labels == column[:, None]).argmax(axis=1) for column in labels.T]
    first[lists] = np.stack(same, axis=1)
    return first
