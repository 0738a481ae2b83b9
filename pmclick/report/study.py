"""The fits behind a report: which models suit a log, and which predicts it best."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pmclick.api.catalogue import MODELS
from pmclick.api.fit import Fit
from pmclick.api.model import ClickModel
from pmclick.evaluation.compare import compare
from pmclick.logs import ClickLog
from pmclick.logs.clicklog import held_out
from pmclick.logs.collapse import impressions
from pmclick.program.spec import MAX_DEPTH

HELD_OUT = 0.2
# With fewer clicks than this on either side, a comparison is noise.
FEWEST_CLICKS = 10


@dataclass(frozen=True)
class Study:
    """What was fitted to a log.

    Attributes:
        fit: The model that the findings rest on, fitted to the whole log, and `name` its name.
        rivals: Every model's fit to the log less `test`, and `comparison` their scores on that.
            A log that is too small has none.
        thinned: Whether `test` is a random share of the impressions, and not the end of the log.
    """

    name: str
    fit: Fit
    rivals: dict[str, Fit]
    test: ClickLog | None = None
    comparison: pd.DataFrame | None = None
    thinned: bool = False

    @classmethod
    def of(cls, log: ClickLog, models: Any) -> "Study":
        models = named_models(default_models(log) if models is None else models)
        if "time" in log.frame and log.frame["time"].isna().all():
            log = ClickLog.unchecked(log.frame.drop(columns="time"))
        thinned = is_aggregated(log) and (
            "time" not in log.frame or log.frame["time"].nunique() < 5
        )
        parts = _thinned(log) if thinned else _split(log)
        if not parts or min(part.frame["click"].sum() for part in parts) < FEWEST_CLICKS:
            name = _preferred(models, list(models))
            return cls(name, models[name].fit(log), {})
        train, test = parts
        rivals = {name: model.fit(train) for name, model in models.items()}
        comparison = compare(rivals, test)
        name = _preferred(models, list(comparison.index))
        return cls(name, models[name].fit(log), rivals, test, comparison, thinned)


def is_aggregated(log: ClickLog) -> bool:
    """Whether some row sums over showings with and without a click."""
    clicks = log.frame["click"].to_numpy()
    return bool(((clicks > 0) & (clicks < impressions(log.frame))).any())


def default_models(log: ClickLog) -> list[str]:
    """Return a baseline, the position model, the one that suits the log's shape, and ours."""
    frame, suited = log.frame, "itemctr"
    longest = np.diff(log.lists.starts).max() if "page" in frame else 0
    if "block" in frame and frame["block"].nunique() > 1:
        suited = "adorg"
    elif 1 < longest <= MAX_DEPTH:
        # Blocks of ads are short and vary in depth.
        if frame["depth"].nunique() > 1 and frame["depth"].max() <= 6:
            suited = "cmma"
        elif not is_aggregated(log):
            suited = "dbn"
    return ["pbm", "rankctr", suited, "unified"]


def named_models(models: Any) -> dict[str, ClickModel]:
    """Accept names from `pc.MODELS` and models: one, a list, or a dict by title."""
    if isinstance(models, Mapping):
        named = {str(title): _model(model) for title, model in models.items()}
    else:
        listed = [models] if isinstance(models, str | ClickModel) else list(models)
        named = {model.name: model for model in map(_model, listed)}
        if len(named) < len(listed):
            raise ValueError("Two models have one name. Pass a dict, with a title for each.")
    if not named:
        raise ValueError("models is empty. Leave it out for the default ones.")
    return named


def _model(model: Any) -> ClickModel:
    if isinstance(model, ClickModel):
        return model
    if not isinstance(model, str) or model.lower() not in MODELS:
        raise ValueError(f"There is no model {model!r}. The models are {', '.join(MODELS)}.")
    return MODELS[model.lower()]()


def separates(model: Any) -> bool:
    """Whether a model, or a posterior, tells an item apart from its position."""
    browsing = model.spec.browsing
    return "item" in model.spec.unit and bool(browsing.ratio_inputs or not browsing.factors_by_pair)


def _preferred(models: dict[str, ClickModel], order: list[str]) -> str:
    return next((name for name in order if separates(models[name])), order[0])


def _split(log: ClickLog) -> tuple[ClickLog, ClickLog] | None:
    units = log.frame["page"].nunique() if "page" in log.frame else len(log)
    if units * HELD_OUT < 1:
        return None
    times = log.frame.get("time")
    # A page with no time is not known to be late, so it is for training.
    dated = log if times is None else log.assign(time=times.fillna(times.min()))
    is_test = held_out(dated, HELD_OUT)
    return log.take(~is_test), log.take(is_test)


def _thinned(log: ClickLog) -> tuple[ClickLog, ClickLog]:
    """Hold out random impressions. The end of a table of totals is other items, not later ones."""
    log = ClickLog.unchecked(log.frame.drop(columns="conversion", errors="ignore"))
    clicks, shown = (log.frame[name].to_numpy() for name in ("click", "impressions"))
    hits, misses = np.random.default_rng(0).binomial([clicks, shown - clicks], HELD_OUT)
    train = log.assign(click=clicks - hits, impressions=shown - hits - misses)
    return train, log.assign(click=hits, impressions=hits + misses)
