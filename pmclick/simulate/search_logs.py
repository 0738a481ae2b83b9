"""Search result pages under the classical click models. `**market` takes the fields of `Market`."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from pmclick.logs import ClickLog
from pmclick.simulate import users
from pmclick.simulate.checks import require_length, require_positive, require_within
from pmclick.simulate.market import Market, Slots, Traffic, draw_slots, draw_traffic
from pmclick.simulate.simulation import Simulation, average_curve, curve, log_rows, power_law


def position(
    pages: int = 20_000, *, seed: int = 0, top: float = 0.9, decay: float = 0.8, **market: Any
) -> Simulation:
    """Simulate PBM, with e_k = top·k^-decay."""
    _check_curve(top, decay)
    rng, traffic, slots, parameters = _show(pages, seed, market)
    e = power_law(slots.shown.shape[1], top, decay)
    rows = log_rows(traffic, slots, users.by_position(rng, slots.relevance, e))
    return Simulation(ClickLog(rows, complete=True), curve(e), parameters | {"examination": e})


def ubm(
    pages: int = 20_000, *, seed: int = 0, top: float = 0.9, decay: float = 0.8, **market: Any
) -> Simulation:
    """Simulate UBM, with e = top·d^-decay·k^(-decay/4) at distance d below the last click.

    `parameters["examination"][k - 1, j]` is e at position k after a last click at j, 0 for none.
    """
    _check_curve(top, decay)
    rng, traffic, slots, parameters = _show(pages, seed, market)
    depth = slots.shown.shape[1]
    slot, last_click = np.tril_indices(depth)
    probability = top * (slot + 1.0 - last_click) ** -decay * (slot + 1.0) ** (-decay / 4)
    e = np.zeros((depth, depth))
    e[slot, last_click] = probability
    rows = log_rows(traffic, slots, users.by_last_click(rng, slots.relevance, e))
    examination = pd.DataFrame({"position": slot + 1, "last_click": last_click}).assign(
        probability=probability, ratio=probability / top
    )
    return Simulation(ClickLog(rows, complete=True), examination, parameters | {"examination": e})


def dbn(
    pages: int = 20_000,
    *,
    seed: int = 0,
    gamma: float = 0.85,
    satisfaction: tuple[float, float] = (3.0, 3.0),
    start: float = 1.0,
    **market: Any,
) -> Simulation:
    """Simulate DBN. Each pair's σ ~ Beta(*satisfaction) is in the column `true_satisfaction`."""
    require_within(0, 1, gamma=gamma, start=start)
    require_length(2, satisfaction=satisfaction)
    require_within(0, satisfaction=satisfaction)
    require_positive(start=start, satisfaction=min(satisfaction))
    rng, traffic, slots, parameters = _show(pages, seed, market)
    sigma = rng.beta(*satisfaction, slots.pair.max() + 1)[slots.pair]
    visit = users.by_chain(rng, slots.relevance, start, gamma, gamma * (1 - sigma))
    return Simulation(
        ClickLog(log_rows(traffic, slots, visit, true_satisfaction=sigma), complete=True),
        average_curve(slots, visit),
        parameters | {"gamma": gamma, "satisfaction": satisfaction, "start": start},
    )


def ccm(
    pages: int = 20_000,
    *,
    seed: int = 0,
    alpha: tuple[float, float, float] = (0.85, 0.6, 0.25),
    start: float = 1.0,
    **market: Any,
) -> Simulation:
    """Simulate CCM: go on with α1 after a skip, and α2·(1 − r) + α3·r after a click."""
    require_within(0, 1, alpha=alpha, start=start)
    require_positive(start=start)
    require_length(3, alpha=alpha)
    rng, traffic, slots, parameters = _show(pages, seed, market)
    r = slots.relevance
    visit = users.by_chain(rng, r, start, alpha[0], alpha[1] * (1 - r) + alpha[2] * r)
    return Simulation(
        ClickLog(log_rows(traffic, slots, visit), complete=True),
        average_curve(slots, visit),
        parameters | {"alpha": alpha, "start": start},
    )


def _check_curve(top: float, decay: float) -> None:
    require_within(0, 1, top=top)
    require_positive(top=top)
    require_within(0, decay=decay)


def _show(
    pages: int, seed: int, settings: dict[str, Any]
) -> tuple[np.random.Generator, Traffic, Slots, dict[str, Any]]:
    rng, market = np.random.default_rng(seed), Market(**settings)
    traffic = draw_traffic(rng, market, pages)
    return rng, traffic, draw_slots(rng, market, traffic), asdict(market)
