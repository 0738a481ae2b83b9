"""What another order or depth would have earned on the same traffic."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pmclick.decide.candidates import hashes
from pmclick.decide.draws import chunks, share, summarised, unplaced_draws
from pmclick.decide.values import Worth, goes_by_row_order
from pmclick.logs import ClickLog, LogError, as_log, read_log
from pmclick.logs.collapse import codes, impressions, varies_within
from pmclick.logs.pages import last_positions
from pmclick.posterior.noise import DRAWS
from pmclick.terms.logged_rank import PAIR, logged_positions

if TYPE_CHECKING:
    from pmclick.api.fit import Fit


def what_if(
    fit: "Fit", log: Any, new_log: Any, value: Any = None, *, prob: float = 0.9
) -> pd.Series:
    """Compare the expected clicks of two arrangements, or with `value` their revenue.

    Args:
        log: The pages as they were shown. No click is read.
        new_log: The same traffic with other positions, or with items added or removed.
        value: What a click is worth: see `rank`. A column must be in both logs.

    Returns:
        The totals `before` and `after`; the `change` with its `sd`, `lower` and `upper`; the
        `relative` change; and `prob_better`, the probability that the change is a gain.
    """
    old = as_log(log, clicks=False)
    new = _rearranged(old, new_log)
    for name in ("impressions", "weight"):
        if (name in old.frame) != (name in new.frame):
            raise LogError(f"Only one log has {name!r}, so their totals would not compare.")
    if _closes_sampled_gaps(old, new):
        raise LogError(
            "The log's rows were sampled, and the new log moves those that are left to the top, "
            "which would pass for a gain. Rearrange whole pages."
        )
    if goes_by_row_order(value):
        raise ValueError("Two logs have different rows. Give the value as a column or by item.")

    # Moving an unseen pair must not change what is thought of it.
    pair, shown = hashes(old.frame, PAIR), _showings(old) + 1e-12
    rank = np.log(logged_positions(old.frame, old.frame["position"].to_numpy()))
    sums = pd.DataFrame({"rank": rank * shown, "shown": shown}).groupby(pair).sum()
    frozen = np.exp(sums["rank"] / sums["shown"]).clip(lower=1)
    kept = frozen.reindex(hashes(new.frame, PAIR)).to_numpy()
    old = old.assign(logged_position=frozen[pair].to_numpy())
    new = new.assign(
        logged_position=np.where(np.isnan(kept), logged_positions(new.frame, np.nan), kept)
    )

    worths = [Worth.of(fit, each.frame, value) for each in (old, new)]
    before, after = _total(old, worths[0]), _total(new, worths[1])
    # Sums in another order differ by rounding, which must not count as a sure gain.
    gain = np.where(np.isclose(after, before, rtol=1e-7, atol=0), 0, after - before)
    change = summarised(gain[None], prob, worths[0].method).iloc[0].rename({"mean": "change"})
    return pd.Series(
        {
            "before": before.mean(),
            "after": after.mean(),
            **change,
            "relative": gain.mean() / abs(before.mean()) if before.mean() else np.nan,
            "prob_better": np.nan if np.isnan(change["sd"]) else share((np.sign(gain) + 1) / 2),
        }
    )


def _rearranged(old: ClickLog, new_log: Any) -> ClickLog:
    """Read the new log. Where depth follows from the lists, one copied from the old is stale."""
    if (
        "page" not in old.frame
        or (old.frame["depth"] != last_positions(old.table, old.lists)).any()
    ):
        return as_log(new_log, clicks=False)
    if isinstance(new_log, ClickLog):
        new = new_log.without_clicks()
    else:
        new = read_log(new_log, columns={"depth": None}, clicks=False)
    if "page" not in new.frame:
        return as_log(new_log, clicks=False)
    return new.assign(depth=last_positions(new.table, new.lists))


def _closes_sampled_gaps(old: ClickLog, new: ClickLog) -> bool:
    if not ({"page", "weight"} <= set(new.frame) and len(new) == len(old)):
        return False
    sizes, total = np.diff(new.lists.starts), new.frame["position"].sum()
    is_closed = total == (sizes * (sizes + 1) // 2).sum() < old.frame["position"].sum()
    return is_closed and varies_within(new.table["weight"], codes(new.frame["page"]))


def _showings(log: ClickLog) -> np.ndarray:
    return impressions(log.frame) * np.asarray(log.frame.get("weight", 1.0))


def _total(log: ClickLog, worth: Worth) -> np.ndarray:
    total, shown = np.zeros(DRAWS), _showings(log)
    for rows, part in chunks(log):
        total += shown[rows] @ (unplaced_draws(worth.fit, part) * worth.draws(rows))
    return total
