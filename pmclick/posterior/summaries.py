"""Tables of means and intervals: for rows, pairs and positions."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from pmclick.browsing.position import with_odds
from pmclick.logs import ClickLog
from pmclick.logs.collapse import Reads, codes, group
from pmclick.posterior.predict import row_draws
from pmclick.posterior.record import Posterior
from pmclick.posterior.sample import Sample
from pmclick.program.spec import RELEVANCE
from pmclick.terms.inputs import take
from pmclick.threads import in_threads

COLUMNS = ["mean", "sd", "lower", "upper"]
_PAGES_AVERAGED = 1000


def summary(prob: float, method: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from draws to `COLUMNS`. MAP has no interval, and gets NaN."""
    if not 0 < prob < 1:
        raise ValueError(f"prob is between 0 and 1, as in 0.9, not {prob!r}.")

    def summarise(draws: np.ndarray) -> np.ndarray:
        result, count = np.full((len(draws), 4), np.nan), draws.shape[1]
        result[:, 0] = mean = draws.mean(axis=1)
        if method != "map":
            draws = draws - mean[:, None]
            draws.sort(axis=1)
            result[:, 1] = np.sqrt(np.einsum("rs,rs->r", draws, draws) / count)
            for column, share in ((2, (1 - prob) / 2), (3, (1 + prob) / 2)):
                below, part = divmod(min(max(share * count - 0.5, 0), count - 1), 1)
                low, high = draws[:, int(below)], draws[:, min(int(below) + 1, count - 1)]
                result[:, column] = mean + (low + part * (high - low))
        return result

    return summarise


def relevance(sample: Sample, prob: float) -> pd.DataFrame:
    """Summarise each training pair's click probability at the top slot, and its other latents."""
    posterior, summarise = sample.posterior, summary(prob, sample.posterior.method)
    extras, step = sample.spec.browsing.pair_latents, sample.rows_in_chunk

    def work(start: int) -> np.ndarray:
        latents, shift = sample.latents(take(posterior.pair_values, slice(start, start + step)))
        draws = [with_odds(latents[RELEVANCE], shift) * sample.top]
        draws += [latents[name] for name in extras]
        draws += [np.prod(draws, axis=0)] * bool(extras)
        return np.hstack([summarise(each[:, :-1]) for each in draws])

    values = np.vstack(list(in_threads(work, range(0, len(posterior.pairs), step))))
    pairs = posterior.pairs.drop(columns=["hash", "list"], errors="ignore")
    labels = [name for name in pairs if name not in ("impressions", "clicks")]
    table = pd.concat([pairs[labels], pd.DataFrame(values[:, :4], columns=COLUMNS)], axis=1)
    table[["impressions", "clicks"]] = pairs.reindex(columns=["impressions", "clicks"])
    for number, name in enumerate(["attractiveness", *extras, "product"] if extras else []):
        names = [name, *(f"{name}_{column}" for column in COLUMNS[1:])]
        table[names] = values[:, 4 * number : 4 * number + 4]
    return sorted_by(table, ["query", "mean"], descending=("mean",))


def sortable(column: pd.Series) -> pd.Series:
    """Return labels of mixed types as text, so that they can be ordered."""
    return column.astype("str") if column.dtype == object else column


def sorted_by(table: pd.DataFrame, by: list[str], descending: tuple[str, ...] = ()) -> pd.DataFrame:
    by = [name for name in by if name in table]
    return table.sort_values(
        by,
        ascending=[name not in descending for name in by],
        key=sortable,
        ignore_index=True,
    )


def examination_draws(posterior: Posterior) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the labels of the examination table, and its probabilities in every draw."""
    if posterior.examination is None:
        spec = posterior.spec
        keys = list(spec.browsing.reported)
        if spec.browsing.averaged and spec.reads == Reads.CLICKS:
            labels, one_batch = _page_average(posterior, keys)
        else:
            labels = posterior.grid.assign(position=posterior.grid.get("position", 1))[keys]
            one_batch = lambda sample: sample.curve  # noqa: E731
        draws = Sample.joined(posterior, map(one_batch, Sample.every(posterior)))
        order = [name for name in keys if name not in ("position", "last_click")]
        labels = sorted_by(
            labels.assign(row=range(len(labels))), [*order, "position", "last_click"]
        )
        posterior.examination = labels[keys], draws[labels["row"]]
    return posterior.examination


def _page_average(posterior: Posterior, keys: list[str]) -> tuple[pd.DataFrame, Callable]:
    assert posterior.counts is not None
    depth = len(posterior.counts) / len(posterior.counts.frame["page"].cat.categories)
    pages = typical_pages(posterior.counts, int(_PAGES_AVERAGED * min(1, 10 / depth)), keys)
    frame = pages.frame
    place, example = group([codes(frame[name]) for name in keys], len(frame))
    weights = frame["impressions"].to_numpy() / np.bincount(place, frame["impressions"])[place]

    def one_batch(sample: Sample) -> np.ndarray:
        draws = row_draws(sample, pages, lambda draws: draws, what="examination")
        return pd.DataFrame(draws * weights[:, None]).groupby(place).sum().to_numpy()

    return frame[keys].take(example).reset_index(drop=True), one_batch


def typical_pages(counts: ClickLog, pages: int, keys: list[str]) -> ClickLog:
    """Return a systematic sample of a collapsed log's pages, with every value of `keys` in it."""
    frame = counts.frame
    page = codes(frame["page"])
    shown = np.bincount(page, frame["impressions"]) / np.bincount(page)
    marks = (np.arange(pages) + 0.5) / pages * shown.sum()
    weight = np.bincount(np.searchsorted(np.cumsum(shown), marks), minlength=len(shown))
    weight = weight * shown.sum() / pages if len(shown) > pages else shown
    rare = page[group([codes(frame[name]) for name in keys], len(frame))[1]]
    weight[rare] = np.where(weight[rare] > 0, weight[rare], shown[rare])
    return counts.assign(impressions=weight[page]).take(weight[page] > 0)


def examination_ratios(
    posterior: Posterior, *, common: bool = False
) -> tuple[pd.DataFrame, np.ndarray]:
    """Divide each draw by its curve's top slot, or with `common` by the first curve's."""
    labels, draws = examination_draws(posterior)
    curves = [] if common else [name for name in labels if name not in ("position", "last_click")]
    curve = group([codes(labels[name]) for name in curves], len(labels))[0]
    return labels, draws / draws[np.unique(curve, return_index=True)[1][curve]]


def parameters(draws: dict[str, np.ndarray], prob: float, method: str) -> pd.DataFrame:
    """Summarise sites whose draws are on the last axis. A vector's entries are numbered from 0."""
    rows = {
        f"{name}{list(index) or ''}": values[index]
        for name, values in draws.items()
        for index in np.ndindex(values.shape[:-1])
    }
    values = summary(prob, method)(np.array(list(rows.values()), float)) if rows else None
    return pd.DataFrame(values, pd.Index(rows, name="site"), COLUMNS, float)
