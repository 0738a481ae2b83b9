import io

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import pmclick as pc
from pmclick import plot
from pmclick.plot.style import axes, literal

BAD_MATHS = r"$\frac{5$ off"


@pytest.fixture
def ax():
    """An Axes that must render once the test has drawn on it."""
    figure = Figure(layout="constrained")
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="raw", dpi=30)


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_literal_text_is_short_and_never_maths(ax):
    for text in (BAD_MATHS, r"\$a$ \\$", "_x", "a\nb\x00", "x" * 10_000 + "end"):
        ax.plot([0], label=literal(text))
    labels = texts(ax.legend().get_texts())
    assert labels[2:4] == [" _x", "a b"]
    assert len(labels[4]) == 40
    assert labels[4].endswith("end")
    assert not any(mpl.cbook.is_math_text(label) for label in labels)


def test_a_new_figure_leaves_the_settings_alone():
    plt.close(plt.figure())  # picks the backend
    before = dict(mpl.rcParams)
    ax = axes()
    plt.close(ax.figure)
    assert dict(mpl.rcParams) == before
    assert axes(ax) is ax


def test_examination_draws_each_curve_and_its_band(fitted, ax):
    fits = {BAD_MATHS: fitted("pbm", "position"), "CMMA": fitted("cmma", "ads")}
    plot.examination(fits, where={"depth": 3}, prob=0.8, ax=ax)
    tables = fits[BAD_MATHS].examination(0.8), fits["CMMA"].examination(0.8).query("depth == 3")
    assert texts(ax.get_legend().get_texts()) == [literal(BAD_MATHS), "CMMA, depth 3"]
    for line, band, table in zip(ax.lines, ax.collections, tables, strict=True):
        np.testing.assert_allclose(line.get_xydata(), table[["position", "mean"]])
        assert set(band.get_paths()[0].vertices[:, 1]) == {*table["lower"], *table["upper"]}


def test_depth_map_has_a_row_for_each_depth(fitted, ax):
    fit = fitted("cmma", "ads")
    cells = plot.depth_map(fit, ax=ax).images[0].get_array()
    np.testing.assert_array_equal(cells.mask, np.triu(np.ones((4, 4)), 1))
    np.testing.assert_allclose(cells.compressed(), fit.examination(common=True)["mean"])


@pytest.mark.parametrize("method", ["svi", "map"])
def test_relevance_is_the_fits_own(fitted, ax, method):
    fit = fitted("pbm", "position", method)
    table = fit.relevance().query("query == 0").nlargest(4, "impressions").sort_index()
    plot.relevance(fit, "0", top=4, ax=ax)
    assert texts(ax.get_yticklabels()) == list(map(str, table["item"]))
    np.testing.assert_allclose(ax.lines[0].get_xdata(), table["mean"], rtol=1e-5)
    np.testing.assert_allclose(ax.lines[1].get_xdata(), table["clicks"] / table["impressions"])
    assert ("interval" in ax.get_legend().get_texts()[0].get_text()) == (method != "map")


def test_influence_has_the_ad_in_the_row_and_its_neighbour_in_the_column(fitted, ax):
    fit = fitted("cmma", "ads")
    cells = plot.influence(fit, 0, top=4, ax=ax).images[0].get_array()
    items = texts(ax.get_yticklabels())
    assert texts(ax.get_xticklabels()) == items
    table = pc.decide.influence(fit, 0, items)
    np.testing.assert_allclose(cells.compressed(), table["mean"], atol=1e-5)


def test_influence_labels_are_not_maths(fitted, ax):
    plot.influence(fitted("cmma", "ads"), BAD_MATHS, [BAD_MATHS, 0], ax=ax)
    assert ax.get_title("left") == f"query: {literal(BAD_MATHS)}"


def test_calibration_shows_a_wrong_rate(fitted, split, ax):
    fit, frame = fitted("pbm", "position"), split("position")[1].to_frame()
    frame = frame.drop(columns="page").assign(
        impressions=1000, click=(500 * fit.ctr(frame)).round()
    )
    predicted, observed = plot.calibration(fit, frame, bins=5, ax=ax).lines[0].get_data()
    assert len(predicted) == 5
    # Rounding moves a row's rate by up to half a click in a thousand.
    np.testing.assert_allclose(observed, np.asarray(predicted) / 2, atol=5e-4)


@pytest.fixture(scope="module")
def rivals(fitted):
    return {BAD_MATHS: fitted("pbm", "position"), "MAP": fitted("pbm", "position", "map")}


def test_comparison_shows_two_standard_errors(rivals, split, ax):
    table = pc.compare(rivals, split("position")[1])
    bar = plot.comparison(table, ax=ax).collections[0].get_segments()[1][:, 0]
    gap, error = table.iloc[1][["difference", "difference_se"]]
    np.testing.assert_allclose(bar, [gap - 2 * error, gap + 2 * error])


def test_comparison_by_group_has_a_series_for_each_model(rivals, split, ax):
    table = pc.compare(rivals, split("position")[1], by="position")
    plot.comparison(table, "rmse", ax=ax)
    assert texts(ax.get_xticklabels()) == ["1", "2", "3", "4"]
    series = {line.get_label(): line.get_ydata() for line in ax.lines}
    for name in rivals:
        np.testing.assert_allclose(series[literal(name)], table["rmse"].xs(name, level="model"))


def test_correlation_shows_the_queries_in_order_and_the_pool(fitted, ax):
    fit = fitted("adorgsim", "organic")
    queries, _, pooled = plot.correlation(fit, ax=ax).lines
    means = fit.correlation()["mean"]
    np.testing.assert_allclose(queries.get_xdata(), np.sort(means[1:]))
    assert pooled.get_xdata()[0] == means[0]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (plot.depth_map, "does not depend on depth"),
        (lambda fit: plot.depth_map({"old": fit, "new": fit}), "draws one fit"),
        (plot.correlation, "no ad-organic correlation"),
        (plot.relevance, "several queries"),
        (lambda fit: plot.relevance(fit, "never asked"), "never asked"),
        (lambda fit: plot.examination(fit, where={"device": "tv"}), "device"),
        (lambda fit: plot.examination(fit, where={"position": 99}), "position = 99"),
    ],
)
def test_a_figure_that_cannot_be_drawn_says_why(fitted, draw, message):
    figures = plt.get_fignums()
    with pytest.raises(ValueError, match=message):
        draw(fitted("pbm", "position"))
    assert plt.get_fignums() == figures
