"""A log's distinct pages as cells, with the keys that say which cells are comparable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pmclick.analysis.arguments import Block, Names, choose
from pmclick.analysis.cells import number, sums
from pmclick.logs import ClickLog, LogError, as_log
from pmclick.logs.collapse import Reads, codes, distinct, impressions, mix
from pmclick.logs.columns import OUTCOMES
from pmclick.logs.weights import effective_weights

# With fewer queries than this, each query's lists are clustered by their top item.
_ENOUGH_QUERIES = 30


def read(log: Any, **needs: str) -> ClickLog:
    """Accept a log, a frame or a path that has clicks, and these columns for these reasons."""
    log = as_log(log)
    for column, why in {"click": "an analysis compares click rates", **needs}.items():
        log.require(column, why)
    if not log.frame["click"].any():
        raise LogError("Column 'click' is 0 in every row, so there are no click rates to compare.")
    return log


class Rows:
    """The distinct pages of a log, or its distinct rows if it has no pages.

    Attributes:
        kept: One copy of each, from the top of the page down.
        keys: Integer columns for the rows of `kept`. `setting` numbers the values of `within`, and
            `context` adds the query. `above` adds the items of the block down to the row's own.
            `ads` and `results` name the page's two lists. Each `cluster` is taken as independent.
    """

    def __init__(self, log: ClickLog, within: Names = None, columns: Sequence[str] = ()) -> None:
        fixed = [within] if isinstance(within, str) else list(within or ())
        for name in fixed:
            log.require(name, "it is named in within=")
            if name in OUTCOMES:
                raise ValueError(f"within= holds the setting fixed, and {name!r} is an outcome.")
        roles = [r for r in ("query", "item", "position", "depth", "block") if r in log.frame]
        reads = Reads.LIST if "page" in log.frame else Reads.ROW
        self.log, self._weight = log, effective_weights(log.frame)
        self.kept, self._place = distinct(
            log, list(dict.fromkeys([*roles, *columns, *fixed])), reads
        )
        self.keys = _keys(self.kept.frame, fixed)

    def cells(self, shown: Any = None, clicks: Any = None) -> pd.DataFrame:
        """Return the keys with the log's counts, or with these counts for each of its rows."""
        if shown is None:
            shown, clicks = impressions(self.log.frame), self.log.frame["click"].to_numpy()
        size, weight = len(self.keys), self._weight
        raw = sums(self._place, shown, size)
        return self.keys.assign(
            shown=raw,
            impressions=raw if weight is None else sums(self._place, shown * weight, size),
            clicks=sums(self._place, clicks if weight is None else clicks * weight, size),
        )

    def part(self, share: np.ndarray) -> pd.DataFrame:
        """Return the cells of this share of each page's showings."""
        frame = self.log.frame
        share = share[codes(frame["page"])]
        return self.cells(impressions(frame) * share, frame["click"].to_numpy() * share)

    def half_of_pages(self, seed: int) -> np.ndarray:
        """Return the share of each page's showings that falls in a random half."""
        frame, rng = self.log.frame, generator(seed)
        showings = np.ones(len(frame["page"].cat.categories), np.int64)
        # Showings can be dealt out one by one only where they all had the same clicks.
        if "impressions" in frame and not self.mixes_showings():
            showings[codes(frame["page"])] = frame["impressions"].clip(lower=1)
        return rng.binomial(showings, 0.5) / showings

    def mixes_showings(self) -> bool:
        """Whether some row sums over showings with different clicks."""
        clicks = self.log.frame["click"].to_numpy()
        return bool(((clicks > 0) & (clicks < impressions(self.log.frame))).any())

    def halves_of_rows(self, among: ArrayLike, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return a random half of these rows' showings, and all the rest. A page gives one row."""
        frame, rng = self.log.frame, generator(seed)
        shown, clicks = impressions(frame).astype(np.int64), frame["click"].to_numpy(np.int64)
        chance = 0.5 * np.asarray(among)[self._place]
        some_clicks = rng.binomial(clicks, chance)
        some_shown = some_clicks + rng.binomial(shown - clicks, chance)
        rest = self.cells(shown - some_shown, clicks - some_clicks)
        return self.cells(some_shown, some_clicks), rest

    def block(self, block: Block) -> np.ndarray:
        """Return which rows are in `block`. By default that is the ads, if there are any."""
        choose("block", block, "ad", "organic", None)
        if block is not None:
            self.log.require("block", "block= chooses between ads and organic results")
        organic = self.keys["organic"].to_numpy()
        chosen = organic if block == "organic" or (block is None and organic.all()) else ~organic
        if not chosen.any():
            raise LogError(f"Column 'block' has no {block!r} row.")
        return chosen

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """Put the log's labels in place of the codes of queries and items."""
        labels = {
            name: self.log.frame[name].cat.categories.take(table[name].to_numpy())
            for name in ("query", "item")
            if name in table
        }
        return table.assign(**labels).reset_index(drop=True)


def join(*keys: Any) -> np.ndarray:
    """Return one key that stands for several."""
    return mix(*map(np.asarray, keys)).view(np.int64)


def generator(seed: int) -> np.random.Generator:
    # A stream of its own, or a log simulated or sampled with the same seed would split by query.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(b"halves")))


def _keys(frame: pd.DataFrame, fixed: list[str]) -> pd.DataFrame:
    keys = {r: codes(frame[r]) for r in ("query", "item", "position", "depth") if r in frame}
    query, item, size = keys["query"], keys["item"], len(frame)
    organic = (frame["block"] == "organic").to_numpy() if "block" in frame else np.zeros(size, bool)
    page = codes(frame["page"]).astype(np.intp) if "page" in frame else np.arange(size)
    new = np.r_[True, (page[1:] != page[:-1]) | (organic[1:] != organic[:-1])]
    top = np.flatnonzero(new)[np.cumsum(new) - 1]

    setting = number(np.zeros(size, bool), *(codes(frame[name]) for name in fixed))[0]
    context = number(query, setting)[0]
    # A slot's hash holds its position, so a sum of them, which may wrap round, names a list.
    slot = join(item, keys["position"])
    running = np.cumsum(slot)
    lists = np.zeros((2, page[-1] + 1), np.int64)
    np.add.at(lists, (organic.astype(np.intp), page), slot)
    few = np.count_nonzero(np.bincount(query)) < _ENOUGH_QUERIES
    above = join(context, running - running[top] + slot[top])
    ads = lists[0, page]
    keys |= {
        "page": page,
        "organic": organic,
        "setting": setting,
        "context": context,
        "above": above,
        "ads": ads,
        "results": lists[1, page],
        # Under any model that reads from the top, these rows have one CTR whatever lies below.
        "stratum": above + ads * organic,
        "cluster": number(query, item[top])[0] if few else query,
    }
    return pd.DataFrame(keys, copy=False)
