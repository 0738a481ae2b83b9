"""Ad blocks as in Yin et al. (2014) and Xin et al. (2012). `**market` takes `Market`'s fields."""

import math
from dataclasses import asdict, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from pmclick.logs import ClickLog
from pmclick.simulate import users
from pmclick.simulate.checks import require_count, require_length, require_positive, require_within
from pmclick.simulate.market import Market, Slots, draw_slots, draw_traffic
from pmclick.simulate.simulation import Simulation, average_curve, curve, log_rows, power_law

# Rows are depths and columns positions: about 3.5 times the CTRs of Yin et al.'s Table 1.
AD_EXAMINATION = np.array(
    [[0.45, 0, 0, 0], [0.55, 0.16, 0, 0], [0.75, 0.18, 0.11, 0], [0.87, 0.25, 0.15, 0.12]]
)
DEVICES = pd.array(["desktop", "mobile", "tablet"], dtype="str")
DEVICE_SHARES = (0.45, 0.45, 0.1)
WORDS = (
    ("cheap", "best", "new", "used", "luxury", "local", "classic", "compact"),
    ("shoes", "laptops", "bikes", "sofas", "cameras", "watches", "tents", "guitars", "lamps"),
    ("on sale", "near you", "shipped free", "compared", "reviewed", "in stock"),
)
TEXTS = pd.array([" ".join(words) for words in product(*WORDS)], dtype="str")
DOMAINS = 40
URLS = pd.array([f"https://shop{n}.example/" for n in range(DOMAINS)], dtype="str")

AD_MARKET = Market(queries=2_000, items=200, depth=4, min_depth=1, new_items=0.05, periods=20)
FRM_MARKET = Market(queries=500, items=3_000, depth=6, min_depth=1, spare=3, intercept=-1.2)
LONG_TAIL_MARKET = Market(
    queries=20_000, zipf=0.8, items=2_000, depth=3, min_depth=1, spare=3, query_scale=1.0
)


def ads(
    pages: int = 20_000,
    *,
    seed: int = 0,
    influence: float = 0.8,
    affinity: float = 0.4,
    rank: int = 2,
    price_effect: float = -0.015,
    device_effect: float = 0.3,
    **market: Any,
) -> Simulation:
    """Simulate one to four ads, examined by depth and position, that influence each other.

    logit m gains θ_a·ψ_q, whose sd is `affinity`, and `price_effect`·(price − 50). The pair's Beta
    draw, in `true_pair_relevance`, is then shifted on the logit scale by θ_a·Σ θ̃_j, whose sd is
    `influence` for each neighbour, and by `device_effect` up on desktops and down on mobiles.
    """
    require_within(0, influence=influence, affinity=affinity)
    require_within(-math.inf, price_effect=price_effect, device_effect=device_effect)
    require_count(1, rank=rank)
    rng, setting = np.random.default_rng(seed), replace(AD_MARKET, **market)
    require_within(1, len(AD_EXAMINATION), depth=setting.depth)
    traffic = draw_traffic(rng, setting, pages)

    theta = rng.normal(0, rank**-0.5, (setting.items, rank))
    theta_neighbour = rng.normal(0, influence, (setting.items, rank))
    psi = rng.normal(0, affinity, (traffic.labels.size, 1, rank))
    price = rng.gamma(6, 50 / 6, setting.items).round(2)

    def pair_logit(pool: np.ndarray) -> np.ndarray:
        return np.vecdot(theta[pool], psi) + price_effect * (price[pool] - 50)

    slots = draw_slots(rng, setting, traffic, pair_logit=pair_logit)
    device = rng.choice(len(DEVICES), (pages, 1), p=DEVICE_SHARES)
    emitted = theta_neighbour[slots.item] * slots.shown[..., None]
    shift = np.vecdot(theta[slots.item], emitted.sum(axis=1, keepdims=True) - emitted)
    shifted = _shift(slots, shift + device_effect * np.array([1, -1, 0])[device])

    e = AD_EXAMINATION[: setting.depth, : setting.depth].copy()
    visit = users.by_position(rng, shifted.relevance, e[slots.shown.sum(axis=1) - 1])
    rows = log_rows(traffic, shifted, visit, device=device, true_pair_relevance=slots.relevance)
    item = rows["item"].to_numpy()
    rows = rows.assign(
        device=DEVICES.take(rows["device"].to_numpy()),
        price=price[item],
        text=TEXTS.take(rng.integers(len(TEXTS), size=setting.items)[item]),
        url=URLS.take(rng.integers(DOMAINS, size=setting.items)[item]),
    )
    curves = [curve(row[:depth], depth=depth) for depth, row in enumerate(e, start=1)]
    parameters = asdict(setting) | {
        "examination": e,
        "influence": influence,
        "affinity": affinity,
        "price_effect": price_effect,
        "device_effect": device_effect,
        "theta": theta,
        "theta_neighbour": theta_neighbour,
    }
    return Simulation(
        ClickLog(rows, complete=True), pd.concat(curves, ignore_index=True), parameters
    )


def frm(
    pages: int = 20_000,
    *,
    seed: int = 0,
    c: float = 0.9,
    t: float = 0.3,
    tau: float = 0.4,
    decay: float = 0.6,
    continuation: tuple[float, float] = (0.5, 0.3),
    click_time: bool = False,
    **market: Any,
) -> Simulation:
    """Simulate FRM: interest c·Σ r^t / M, then a Plackett-Luce order with scores (w·r)^(1/τ).

    The weights are w_k = k^-decay, and λ runs evenly between the two ends in `continuation`.
    There is no `true_conditional_ctr`.
    """
    require_within(0, 1, c=c, t=t, continuation=continuation)
    require_length(2, continuation=continuation)
    require_positive(c=c, t=t, tau=tau)
    require_within(0, decay=decay)
    rng, setting = np.random.default_rng(seed), replace(FRM_MARKET, **market)
    require_within(1, 10, depth=setting.depth)  # The truth sums over 2^depth subsets.
    traffic = draw_traffic(rng, setting, pages)
    slots = draw_slots(rng, setting, traffic)

    r, w = slots.relevance, power_law(setting.depth, 1, decay)
    lam = np.linspace(*continuation, setting.depth - 1)
    # Empty slots come last. A finite score keeps the subsets that hold only them free of NaN.
    log_score = np.where(slots.shown, np.log(w * r.clip(1e-300)), -1e6) / tau
    visit, step = users.by_appeal(rng, r, c * (r**t).sum(axis=1) / setting.depth, log_score, lam)
    rows = log_rows(traffic, slots, visit)
    if click_time:
        rows["click_time"] = (rows["time"] + 5.0 * (step[slots.shown] + 1)).where(rows["click"] > 0)
    parameters = asdict(setting) | {"c": c, "t": t, "tau": tau, "w": w, "lambda": lam}
    return Simulation(ClickLog(rows, complete=True), average_curve(slots, visit), parameters)


def ads_with_organic(
    pages: int = 20_000,
    *,
    seed: int = 0,
    rho: float = -0.8,
    organic_depth: int = 10,
    same_domain: float = 0.0,
    **market: Any,
) -> Simulation:
    """Simulate ads above organic results. A query's effects on the two have correlation `rho`.

    `same_domain` shifts a row's logit relevance when the other block shows its domain. `depth` and
    `min_depth` are those of the ad block. Organic item ids start at `items`.
    """
    require_within(-1, 1, rho=rho)
    require_within(-math.inf, same_domain=same_domain)
    require_count(1, organic_depth=organic_depth)
    rng, setting = np.random.default_rng(seed), replace(LONG_TAIL_MARKET, **market)
    markets = setting, replace(setting, depth=organic_depth, min_depth=None)
    traffic = draw_traffic(rng, setting, pages)
    scores = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], traffic.labels.size).T
    ad, organic = (draw_slots(rng, m, traffic, z) for m, z in zip(markets, scores, strict=True))
    organic = organic._replace(item=organic.item + setting.items)

    text, domain = (rng.integers(n, size=2 * setting.items) for n in (len(TEXTS), DOMAINS))
    match = (domain[ad.item][..., None] == domain[organic.item][:, None]) & ad.shown[..., None]
    blocks = {
        "ad": (ad, match.any(axis=2), power_law(setting.depth, 0.6, 0.8)),
        "organic": (organic, match.any(axis=1), power_law(organic_depth, 0.9, 0.6)),
    }
    tables = []
    for (block, (slots, matched, e)), score in zip(blocks.items(), scores, strict=True):
        slots = _shift(slots, same_domain * matched)
        visit = users.by_position(rng, slots.relevance, e)
        effect = setting.query_scale * score[traffic.query, None]
        tables.append(log_rows(traffic, slots, visit, true_query_effect=effect).assign(block=block))
    rows = pd.concat(tables).sort_values("page", kind="stable", ignore_index=True)
    item = rows["item"].to_numpy()
    rows = rows.assign(text=TEXTS.take(text[item]), url=URLS.take(domain[item]))
    curves = [curve(e, block=block) for block, (*_, e) in blocks.items()]
    return Simulation(
        ClickLog(rows, complete=True),
        pd.concat(curves, ignore_index=True),
        asdict(setting) | {"rho": rho, "organic_depth": organic_depth, "same_domain": same_domain},
    )


def _shift(slots: Slots, shift: np.ndarray) -> Slots:
    return slots._replace(relevance=expit(logit(slots.relevance) + shift))
