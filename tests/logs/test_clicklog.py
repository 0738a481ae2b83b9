import numpy as np
import pandas as pd
import polars as pl
import pytest

from pmclick.logs import ClickLog, LogError, as_log, canonical_labels
from pmclick.logs.collapse import Reads, collapse
from pmclick.logs.labels import few_and_plain


def two_pages(**changes):
    columns = {
        "page": [1, 1, 2, 2],
        "query": ["q", "q", "r", "r"],
        "item": ["a", "b", "b", "c"],
        "position": [1, 2, 1, 2],
        "click": [0, 1, 0, 0],
    } | changes
    return pd.DataFrame({k: v for k, v in columns.items() if v is not None}, [10, 11, 12, 13])


def random_pages(pages, rate=0.2):
    rng = np.random.default_rng(0)
    page, slot = np.divmod(np.arange(pages * 4), 4)
    click = (rng.random(len(page)) < rate).astype(int)
    return pd.DataFrame({"page": page, "item": slot, "position": slot + 1, "click": click})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"item": None}, "no column 'item'"),
        ({"position": None}, "no column 'position'"),
        ({"position": [1, 2, 0, 1]}, "'position' has 0 in row 12.*first_position=0"),
        ({"position": [1, 2, -1, 1]}, "row 12.*negative"),
        ({"position": [1, 2, 1, 1]}, "row 13.*same position"),
        ({"position": [1, 2, 1, 2.5]}, "row 13.*whole number"),
        ({"position": [1, 2, 1, 10_001]}, "row 13.*limit is 10,000"),
        ({"position": [1, None, 1, 2]}, "no value in row 11"),
        ({"item": ["a", None, "b", "c"]}, "'item' has no value in row 11"),
        ({"item": ["a", " ", "b", "c"]}, "'item' .* in row 11"),
        ({"item": [1.0, 2.0, 3.0, 2.0**60]}, "row 13.*loses its last digits"),
        ({"item": ["1", "2", "1.2E+17", "3"]}, "row 12.*loses its last digits"),
        ({"item": [["a"], ["b"], ["b"], ["c"]]}, "read_log"),
        ({"query": ["q", "r", "r", "r"]}, "row 11.*different query"),
        ({"click": [0, None, 0, 0]}, "'click' has no value in row 11"),
        ({"click": [0, 2, 0, 0]}, "row 11.*excess_clicks='cap'"),
        ({"click": [0, -1, 0, 0]}, "row 11.*0 or more"),
        ({"click": [0, 0.5, 0, 0]}, "row 11.*whole number"),
        ({"click": ["0", "maybe", "0", "0"]}, "'maybe' in row 11"),
        ({"click": [0, 4, 0, 0], "impressions": 3}, "row 11.*more than the row's impressions"),
        ({"conversion": [1, 0, 0, 0]}, "row 10.*more than the row's clicks"),
        ({"weight": [1, 1, 0, 1]}, "row 12.*positive"),
        ({"depth": [2, 1, 2, 2]}, "row 11.*number of items shown"),
        ({"depth": [2, 3, 2, 2]}, "row 11.*different depth"),
        ({"block": ["ad", "ad", "ad", "video"]}, "'video' in row 13"),
        ({"time": ["2024-01-01", "soon", None, None]}, "'soon' in row 11"),
        ({"time": ["01/02/2024"] * 4}, "dayfirst"),
        ({"item": None, "ad_id": 1, "doc_id": 2}, "'ad_id', 'doc_id' could each be 'item'"),
    ],
)
def test_bad_input_names_the_cause_and_the_row(changes, message):
    with pytest.raises(LogError, match=message):
        ClickLog(two_pages(**changes))


def test_empty_log_is_refused():
    with pytest.raises(LogError, match="no rows"):
        ClickLog(two_pages().iloc[:0])


@pytest.mark.parametrize(
    ("columns", "message"), [({"ad_id": "item"}, "our names are"), ({"item": "x"}, "no column 'x'")]
)
def test_wrong_mapping_is_explained(columns, message):
    with pytest.raises(LogError, match=message):
        ClickLog(two_pages(), columns)


def test_usual_names_are_recognised_and_shown():
    log = ClickLog(two_pages().set_axis(["Search ID", "QUERY", "adId", "rank", "Clicked"], axis=1))
    assert "page=Search ID, query=QUERY, item=adId, position=rank, click=Clicked" in repr(log)
    assert list(log.source) == ["Search ID", "QUERY", "adId", "rank", "Clicked"]


def test_any_order_gaps_and_repeated_items():
    frame = two_pages(page=[2, 1, 2, 1], query="q", item="a", position=[7, 2, 3, 1])
    before = frame.copy()
    log = ClickLog(frame)
    assert log.frame["depth"].to_dict() == {10: 7, 11: 2, 12: 7, 13: 2}
    assert log.lists.order.tolist() == [2, 0, 3, 1]
    pd.testing.assert_frame_equal(frame, before)


def test_blocks_count_positions_apart():
    frame = two_pages(page=1, query="q", block=["Ad", "sponsored", "organic", "organic"])
    assert ClickLog(frame).lists.starts.tolist() == [0, 2, 4]


def test_options_settle_zero_positions_and_excess_clicks():
    frame = two_pages(position=[0, 1, 0, 1], click=[0, 3, 0, 0])
    log = ClickLog(frame, first_position=0, excess_clicks="cap")
    assert log.frame["position"].tolist() == [1, 2, 1, 2]
    assert log.frame["click"].tolist() == [0, 1, 0, 0]
    assert "capped" in log.notes[0]
    assert log.source["click"].tolist() == [0, 3, 0, 0]


def test_missing_users_are_not_one_person():
    log = ClickLog(two_pages(user=["u", "u", None, ""]))
    assert log.frame["user"].isna().tolist() == [False, False, True, True]


def test_ids_match_across_types():
    for labels in ([7], [7.0], ["7"], ["7.0"], [" 7"], pd.Categorical([7])):
        assert canonical_labels(pd.Index(labels)).tolist() == ["7"]
    log = ClickLog(two_pages(item=[7, "7", 7.0, "007"]))
    assert log.frame["item"].cat.codes.tolist() == [0, 0, 0, 1]
    assert canonical_labels(pd.Index(["cafe\u0301"])).tolist() == ["caf\u00e9"]


@pytest.mark.parametrize(
    "times",
    [
        ["2024-03-21 10:00:00", "2024-03-02 11:00:00"],
        ["2024-03-21T11:00:00+01:00", "2024-03-02T11:00:00Z"],
        ["21/03/2024 10:00", "02/03/2024 11:00"],
        ["3/21/24 10:00", "3/2/24 11:00"],
        ["21 Mar 2024 10:00", "2 Mar 2024 11:00"],
        [1711015200, 1709377200],
        ["1711015200000", "1709377200000"],
    ],
)
def test_times_in_any_usual_spelling(times):
    parsed = ClickLog(two_pages(time=np.repeat(times, 2))).frame["time"]
    assert parsed.dt.strftime("%m-%d %H").tolist()[1:3] == ["03-21 10", "03-02 11"]


def test_dates_as_eight_digits():
    times = ClickLog(two_pages(date=[20240321, 20240321, 20240302, None])).frame["time"]
    assert times.dt.day.fillna(0).tolist() == [21, 21, 2, 0]


def test_log_selected_on_clicks_is_refused():
    frame = random_pages(600)
    ClickLog(frame)
    has_click = frame.groupby("page")["click"].transform("max") > 0
    last_click = (frame["position"] * frame["click"]).groupby(frame["page"]).transform("max")
    for selected in (
        frame[has_click],
        frame[~has_click | (frame["position"] <= last_click)],
        frame[frame["click"] > 0].drop(columns="page"),
    ):
        with pytest.raises(LogError, match=r"selected.*complete=True"):
            ClickLog(selected)
        ClickLog(selected, complete=True)


def test_split_goes_by_order_and_keeps_pages_whole():
    frame = random_pages(50).sample(frac=1, random_state=0)
    train, test = ClickLog(frame).split(0.2)
    assert set(test.frame["page"]) == set(frame["page"].unique()[-10:])
    assert (len(train), len(test)) == (160, 40)
    assert len(test.frame["page"].cat.categories) == 10
    pd.testing.assert_frame_equal(test.source, frame.loc[test.frame.index])


def test_split_goes_by_the_time_at_which_a_page_began():
    times = pd.to_datetime(["2024-01-03", "2024-01-04", "2024-01-02", "2024-01-09"])
    log = ClickLog(two_pages(time=times))
    assert log.split(0.5)[1].frame.index.tolist() == [10, 11]
    assert log.between(since="2024-01-03").frame.index.tolist() == [10, 11]
    assert log.between(until="2024-01-03").frame.index.tolist() == [12, 13]


def test_split_refuses_what_it_cannot_do():
    with pytest.raises(LogError, match="one side empty"):
        ClickLog(two_pages()).split(0.1)
    with pytest.raises(ValueError, match="between 0 and 1"):
        ClickLog(two_pages()).split(20)
    with pytest.raises(LogError, match=r"row 12.*needs every time"):
        ClickLog(two_pages(time=[1, 1, None, None])).split(0.5)


def test_as_log_takes_frames_paths_and_logs(write, rows):
    frame = two_pages()
    log = as_log(frame)
    assert log.frame.index.tolist() == [10, 11, 12, 13]
    assert as_log(log) is log
    polars = pl.from_pandas(frame)
    for source in (polars, polars.lazy(), write(frame.to_csv(index=False))):
        assert rows(as_log(source)) == rows(log)
        assert "click" not in as_log(source, clicks=False).frame
    with pytest.raises(TypeError, match="pandas or Polars"):
        as_log(42)


def test_unread_clicks_need_not_be_valid(write):
    frame = two_pages(click=["?", None, 5, 0])
    for source in (frame, write(frame.to_csv(index=False))):
        assert len(as_log(source, clicks=False)) == 4


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_log_of_many_pieces_collapses_to_the_right_counts(shuffled):
    rng, pages = np.random.default_rng(0), 360_000
    query = rng.integers(3000, size=pages).repeat(3)
    frame = pd.DataFrame(
        {
            "page": rng.permutation(pages).repeat(3) - 5,
            "query": query,
            "item": 7 * query + rng.integers(2, size=3 * pages),
            "position": np.tile([1, 2, 3], pages),
            "click": rng.binomial(1, 0.2, 3 * pages),
        }
    )
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame
    log, keys = ClickLog(frame), ["query", "item", "position"]
    for name in "page", "item":
        np.testing.assert_array_equal(log.frame[name].cat.categories, frame[name].unique())
    expected = frame.groupby(keys)["click"].agg(["size", "sum"])
    for reads in Reads:
        counts = collapse(log, keys, reads).frame.astype(int)
        assert len(counts) < len(frame) / 3
        np.testing.assert_array_equal(
            counts.groupby(keys)[["impressions", "click"]].sum(), expected
        )


def test_a_change_to_the_frame_reaches_the_table():
    log = ClickLog(pd.DataFrame({"item": [1, 2], "position": [1, 2], "price": [3.0, 4.0]}))
    assert log.table["position"].tolist() == [1, 2]
    log.frame["position"] = [2, 1]
    joined = log.joined({"price": np.zeros(2)})
    assert log.table["position"].tolist() == joined.frame["position"].tolist() == [2, 1]
    assert (log.frame["price"].sum(), joined.frame["price"].sum()) == (7, 0)


@pytest.mark.parametrize(
    "label",
    ["a", "a b", " a", "a ", "a\n", "7.0", "7.01", "", "e\u0301", "a\u00a0b", "1E+20", "007"],
)
def test_the_quick_check_passes_only_ids_that_need_no_cleaning(label):
    labels = pd.Index([label])
    clean = canonical_labels(labels)[0] == label and label not in ("", "1E+20")
    assert few_and_plain(labels) == clean


def test_the_frame_given_back_can_be_edited_without_touching_the_input():
    given = two_pages(time=[1.0, 1.0, 2.0, 2.0])
    frame = ClickLog(given).to_frame()
    frame.loc[10, ["click", "time"]] = 1, 9.0
    assert (frame["time"][10], given["time"][10], given["click"][10]) == (9, 1, 0)


def test_a_bound_on_a_counter_is_a_number_even_if_it_spells_a_date():
    log = ClickLog(pd.DataFrame({"item": "a", "position": 1, "time": [5, 10102000, 20240301]}))
    assert log.between("10102000", 20240301).frame["time"].tolist() == [10102000]
    with pytest.raises(LogError, match="not a time of this log"):
        log.between(pd.Timestamp("2024-03-01"))


def logged(click, depth):
    page, slot = np.nonzero(np.arange(click.shape[1]) < depth[:, None])
    columns = {"page": page, "item": slot, "position": slot + 1, "click": click[page, slot]}
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    ("slots", "batch", "ahead"), [(5, 1, 0), (20, 1, 1), (20, 4, 0), (40, 10, 0)]
)
def test_lists_that_stop_where_the_user_did_are_read_with_no_page(slots, batch, ahead):
    rng = np.random.default_rng(0)
    click = rng.random((4000, slots)) < 0.1
    goes_on = rng.random(click.shape) < np.where(click, 0.3, 0.95)
    read = 1 + goes_on.cumprod(axis=1).sum(axis=1)
    click &= np.arange(slots) < read[:, None]
    depth = np.ceil((read + ahead) / batch) * batch

    log = ClickLog(logged(click, depth))
    assert not {"page", "depth"} & set(log.frame)
    assert "end near a click" in log.notes[0]
    assert "page" in ClickLog(logged(click, depth), complete=True).frame
    assert "page" in ClickLog(logged(click, depth[::-1])).frame


def test_long_lists_may_have_a_steeper_curve():
    rng = np.random.default_rng(0)
    depth = rng.choice([10, 20], 20_000)
    click = rng.random((20_000, 20)) < 0.3 / np.arange(1, 21) ** (0.07 * depth[:, None])
    assert "page" in ClickLog(logged(click, depth)).frame


def test_short_lists_may_have_more_clicks_in_every_slot():
    rng = np.random.default_rng(0)
    depth = rng.choice([1, 2, 3, 4, 10], 20_000)
    click = rng.random((20_000, 10)) < np.where(depth < 10, 0.6, 0.1)[:, None] / np.arange(1, 11)
    assert "page" in ClickLog(logged(click, depth)).frame


@pytest.mark.parametrize("order", [1, -1])
def test_a_log_that_is_sorted_by_its_clicks_is_not_split(order):
    frame = pd.DataFrame({"item": 1, "position": 1, "click": np.arange(2000)[::order] < 300})
    with pytest.raises(LogError, match="sorted by its clicks"):
        ClickLog(frame).split()
    assert len(ClickLog(frame.sample(frac=1, random_state=0)).split()[1]) == 400
    with pytest.raises(LogError, match="sorted by its clicks"):
        ClickLog(frame.assign(day=np.arange(2000) % 3)).split()
    assert len(ClickLog(frame.assign(time=np.arange(2000) * 7 % 2000)).split()[1]) == 400


@pytest.mark.parametrize("key", ["clicks", "CTR", "positions"])
def test_a_sorted_report_is_not_split(key):
    rng = np.random.default_rng(0)
    shown, position = rng.integers(500, 5000, 300), rng.integers(1, 9, 300)
    frame = pd.DataFrame({"item": range(300), "position": position, "impressions": shown})
    frame["clicks"] = rng.binomial(shown, 0.3 / position)
    frame = frame.assign(CTR=frame["clicks"] / shown, positions=position)
    assert len(ClickLog(frame).split()[1]) == 60
    with pytest.raises(LogError, match=f"sorted by its {key}"):
        ClickLog(frame.sort_values(key)).split()
