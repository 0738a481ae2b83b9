import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from pmclick.logs import LogError, as_log, read_log

PAGES = {"query": ["q", "r"], "items": [["007", "b", "c"], ["b", "d"]]}
FLAGS = [[0, 1, 1], [0, 0]]
ROWS = [("007", 1, 0), ("b", 2, 1), ("c", 3, 1), ("b", 1, 0), ("d", 2, 0)]
SHOWN = "search_id,ad_id,rank\n1,007,1\n1,b,2\n1,c,3\n2,b,1\n2,d,2\n"


def json_lines(records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize(
    "clicks",
    [
        {"clicks": FLAGS},
        {"clicks": [[False, True, True], [False, False]]},
        {"clicks": [["c", "b"], []]},
        {"clicked_items": [["c", "b", "b"], None]},
        {"clicked_positions": [[3, 2], []]},
    ],
)
def test_lists_from_every_source(tmp_path, write, rows, clicks):
    frame = pd.DataFrame(PAGES | clicks)
    frame.to_parquet(tmp_path / "log.parquet")
    for source in (
        frame,
        pl.DataFrame(PAGES | clicks),
        tmp_path / "log.parquet",
        write(frame.to_csv(index=False)),
        write(frame.to_json(orient="records", lines=True), "log.jsonl"),
    ):
        log = as_log(source)
        assert rows(log) == ROWS
        assert log.frame["page"].tolist() == [1, 1, 1, 2, 2]
        assert log.source["query"].to_dict() == dict(enumerate("qqqrr"))
        assert rows(as_log(source, clicks=False), "item") == [row[:1] for row in ROWS]


@pytest.mark.parametrize(
    "lines",
    [
        "007|b|c,0|1|1\nb|d,0|0",
        "007 b c,0 1 1\nb d,0 0",
        '"007, b, c","b, c"\n"b, d",',
        "['007' 'b' 'c'],[0 1 1]\n['b' 'd'],[0 0]",
        '"{007,b,c}","{f,t,t}"\n"{b,d}","{f,f}"',
    ],
)
def test_lists_as_text(write, rows, lines):
    assert rows(read_log(write("items,clicks\n" + lines))) == ROWS


def test_lists_of_positions(write, rows):
    log = read_log(write("items,positions,clicks\na|b,1|3,0|1\n"))
    assert rows(log) == [("a", 1, 0), ("b", 3, 1)]


def test_lists_of_mixed_and_broken_values(write):
    record = {"query": "\ud83d", "items": [2**70, "b"], "extra": [1, {"a": 2}]}
    frame = read_log(write(json.dumps(record), "log.jsonl")).frame
    assert frame["item"].tolist() == [str(2**70), "b"]


def test_list_separator(write, rows):
    path = write("item,click\n007/b/c,0/1/1\nb/d,0/0\n")
    assert rows(read_log(path, list_separator="/")) == ROWS


def test_names_are_not_taken_for_lists(write):
    for text in ("item,click\n{A1},0\n", "Top pages,Clicks,Impressions\n/a b,1,5\n"):
        with pytest.raises(LogError, match="no column 'position'"):
            read_log(write(text))
    assert read_log(write("query,items\n[red shoes],a|b\n")).frame["query"][1] == "[red shoes]"


def test_a_misspelt_column_is_not_made_up():
    with pytest.raises(LogError, match="no column 'serach'"):
        read_log(pd.DataFrame(PAGES), columns={"page": "serach"})


def test_lists_of_objects_and_of_features(write, rows):
    results = [{"id": "a", "clicked": False, "bid": 2}, {"id": "b", "clicked": True, "bid": 3}]
    record = {"results": results, "price": [1.5, 2.5], "tags": ["x"]}
    log = read_log(write(json_lines([record]), "log.jsonl"))
    assert rows(log, "item", "click", "bid", "price") == [("a", 0, 2, 1.5), ("b", 1, 3, 2.5)]


def test_pages_of_one_session_stay_apart():
    log = as_log(pd.DataFrame(PAGES | {"session_id": 5, "clicks": FLAGS}))
    assert log.frame["depth"].tolist() == [3, 3, 3, 2, 2]


def test_small_numbers_could_be_items_or_positions(rows):
    frame = pd.DataFrame({"items": [[3, 1, 2], [2, 3]], "clicks": [[1], []]})
    with pytest.raises(LogError, match=r"row 0.*click_lists="):
        read_log(frame)
    assert read_log(frame, click_lists="items").frame["click"].tolist() == [0, 1, 0, 0, 0]
    assert read_log(frame, click_lists="positions").frame["click"].tolist() == [1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("items,clicks\na|b,0|1\na|b|c,0|1\n", "line 3.*another number of elements"),
        ("items,clicks\na|b,0|1\na||c,0|1|0\n", "no value in line 3"),
        ("items,clicks\na|b;c,0|1\n", "line 2.*list_separator"),
        ("items,clicked_positions\na|b,1\na|b,0\n", "line 3.*first_position=0"),
        ("items,clicks\na|b,x\n", "No click matches"),
        ("items\n" + "a|" * 10_000 + "a\n", "line 2.*limit is 10,000"),
    ],
    ids=range(6),
)
def test_bad_lists_name_the_line(write, text, message):
    with pytest.raises(LogError, match=message):
        read_log(write(text))


def test_slots_side_by_side(write, rows):
    text = (
        "query,ad_1,click_1,bid_1,ad_2,click_2,bid_2,ad_3,click_3,bid_3,topic_1\n"
        "q,007,0,1.5,b,1,2,c,1,3,x\nr,b,0,4,d,0,5,,,,y\n"
    )
    log = read_log(write(text))
    assert rows(log) == ROWS
    assert log.source["bid"].tolist() == [1.5, 2, 3, 4, 5]
    assert log.source["topic_1"].tolist() == list("xxxyy")


def test_table_of_clicks(write, rows):
    clicks = pd.DataFrame(
        {
            "search_id": [1.0, 1, 1, 2, 9],
            "ad_id": ["c", "b", "c", "c", "b"],
            "time": [f"2024-01-01 10:00:0{second}" for second in (5, 4, 3, 2, 1)],
        }
    )
    for events in (clicks, write(clicks.to_csv(index=False), "clicks.csv")):
        log = read_log(write(SHOWN), events=events)
        assert rows(log) == ROWS
        assert log.frame["click_time"].dt.second.fillna(0).tolist() == [0, 4, 3, 0, 0]
        assert list(log.source) == ["search_id", "ad_id", "rank", "click", "click_time"]
        assert log.notes == (
            "Clicks that match nothing shown, left out: 2.",
            "Repeated clicks, counted once: 1.",
        )


def test_join_agrees_with_a_merge():
    rng = np.random.default_rng(0)
    page, slot = np.divmod(np.arange(3000), 10)
    shown = pd.DataFrame({"page": page, "item": (page + slot) % 17, "position": slot + 1})
    shown = shown.sample(frac=1, random_state=0)
    clicks = pd.DataFrame({"page": rng.integers(310, size=400), "item": rng.integers(17, size=400)})
    expected = shown.merge(clicks.drop_duplicates().assign(click=1), how="left")["click"].fillna(0)
    log = read_log(shown, events=clicks.astype(str))
    assert log.frame["click"].tolist() == expected.tolist()
    assert log.frame.index.equals(shown.index)


def test_an_item_shown_twice():
    shown = pd.DataFrame({"page": 1, "item": "a", "position": [2, 1]})
    clicks = pd.DataFrame({"page": [1], "item": "a"})
    assert read_log(shown, events=clicks).frame["click"].tolist() == [0, 1]
    assert read_log(shown, events=clicks.assign(position=2)).frame["click"].tolist() == [1, 0]


def test_only_click_events_count(write, rows):
    events = write("sid,ad_id,event_type\n1,b,Click\n1,c,click\n2,b,hover\n", "events.csv")
    log = read_log(write(SHOWN), events=events, event_columns={"page": "sid"})
    assert rows(log) == ROWS
    assert "'hover'" in log.notes[0]


def test_a_column_of_actions_under_another_name(write, rows):
    events = pd.DataFrame({"search_id": [1, 1, 2], "ad_id": ["b", "c", "b"]})
    actions = ["click", "Click", "view"]
    assert rows(read_log(write(SHOWN), events=events.assign(Type=actions))) == ROWS
    assert read_log(write(SHOWN), events=events.assign(type=list("xyz"))).frame["click"].sum() == 3
    with pytest.raises(LogError, match=r"'what' has 'click' among.*event_type"):
        read_log(write(SHOWN), events=events.assign(what=actions))


@pytest.mark.parametrize("mark", ["NULL", "\\N", "NA", "-"])
@pytest.mark.parametrize("click", ["0", "NULL"])
def test_slots_that_are_marked_as_empty(write, rows, mark, click):
    slots = "item1,click1,item2,click2,item3,click3\n007,0,b,1,c,1\n"
    log = read_log(write(f"{slots}b,0,d,0,{mark},{click}\n"))
    assert rows(log) == ROWS
    assert "such as NULL" in log.notes[-1]


@pytest.mark.parametrize("page", ["NA,0,b,0", "b,0,NA,1"])
def test_an_item_in_a_slot_may_be_called_na(write, page):
    assert len(read_log(write(f"item1,click1,item2,click2\na,0,NA,0\n{page}\n"))) == 4


def test_lists_as_r_prints_them_are_refused(write):
    with pytest.raises(LogError, match=r"line 2.*as R prints"):
        read_log(write('query,items\nq,"c(""a"", ""b"")"\n'))


def test_clicks_by_position_must_count_from_the_same_start(write, rows):
    events = pd.DataFrame({"search_id": 1, "rank": [2, 3]})
    assert rows(read_log(write(SHOWN), events=events)) == ROWS
    with pytest.raises(LogError, match="first_position=0"):
        read_log(write(SHOWN), events=events.assign(rank=[0, 1]))


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ("ad_id,when\nb,1\n", "no column 'page'.*event_columns"),
        ("search_id,thing\n1,b\n", "no column 'item'"),
        ("search_id,ad_id\n7,b\n", "No click matches.*line 2"),
    ],
)
def test_bad_tables_of_clicks(write, events, message):
    with pytest.raises(LogError, match=message):
        read_log(write(SHOWN), events=write(events, "clicks.csv"))


QUERIES = [
    {"query_id": f"id{n}", "user_query": query, "query": "{}", "query_response_hit_ids": hits}
    for n, (query, hits) in enumerate([*zip(*PAGES.values(), strict=True), ("nothing", [])])
]


def event(action, page, item=None, position=None):
    attributes = {"object": item and {"object_id": item}, "position": position}
    return {
        "action_name": action,
        "query_id": f"id{page}",
        "timestamp": "2024-03-01T10:00:00Z",
        "event_attributes": {key: value for key, value in attributes.items() if value},
    }


@pytest.mark.parametrize(
    "clicks",
    [
        [("b", {"ordinal": 2}), ("c", {"ordinal": {"index": 3}})],
        [("b", {"ordinal": {"index": 2}}), (None, {"ordinal": 3})],
        [("b", {"ordinal": 1}), ("c", {"ordinal": 2})],
        [("b", {"xy": {"x": 1, "y": 2}}), ("c", None)],
    ],
)
def test_ubi(write, rows, clicks):
    events = [event("click", 0, *click) for click in clicks] + [event("add_to_cart", 1, "d")]
    queries = write(json_lines(QUERIES), "queries.jsonl")
    hits = [{"_id": 1, "_source": record} for record in events]
    bulk = [line for record in QUERIES + events for line in ({"index": {"_id": 1}}, record)]
    for log in (
        read_log(queries, events=write(json_lines(events), "events.jsonl")),
        read_log(queries, "ubi", events=write(json.dumps({"hits": {"hits": hits}}), "hits.json")),
        read_log(write(json_lines(bulk), "bulk.ndjson")),
        read_log(pd.DataFrame(QUERIES), events=pd.DataFrame(events)),
    ):
        assert rows(log) == ROWS
        assert log.frame["query"].tolist() == list("qqqrr")


def test_ubi_pages_from_impression_events(rows):
    queries = pd.DataFrame(QUERIES).drop(columns="query_response_hit_ids")
    events = [
        event(action, page, item, {"ordinal": position})
        for page, (item, position, click) in zip([0, 0, 0, 1, 1], ROWS, strict=True)
        for action in ["impression", "impression", *["click"] * click]
    ]
    assert rows(read_log(queries, events=pd.DataFrame(events))) == ROWS
    with pytest.raises(LogError, match="what was shown"):
        read_log(queries, events=pd.DataFrame([event("click", 0, "b")]))


@pytest.mark.parametrize("collect", [tuple, lambda cell: list(np.array(cell))])
@pytest.mark.parametrize("clicks", [[[False, True, True], [True]], [[12, 13], [14]]])
def test_lists_as_pandas_saves_tuples_and_numpy_values(write, rows, collect, clicks):
    pages = pd.DataFrame({"items": [["11", "12", "13"], ["14"]], "clicks": clicks})
    log = read_log(write(pages.map(collect).to_csv(index=False)))
    assert rows(log) == [("11", 1, 0), ("12", 2, 1), ("13", 3, 1), ("14", 1, 1)]


@pytest.mark.parametrize(
    "clicked", [["red shoes", "b"], ["[red shoes]", "[b]"], ["red shoes", "b|gone"]]
)
def test_a_clicked_item_is_not_split_at_its_spaces(clicked):
    pages = pd.DataFrame({"items": [["red shoes", "b"], ["c", "b"]], "clicked_item": clicked})
    assert read_log(pages).frame["click"].tolist() == [1, 0, 0, 1]


def test_slots_match_in_any_letter_case(write, rows):
    log = read_log(write("Item1,Click1,item2,click2\na,0,b,1\n"))
    assert rows(log) == [("a", 1, 0), ("b", 2, 1)]


def test_positions_of_clicks_match_as_numbers(write, rows):
    events = write("page,position\n1,02\n1,10\n", "clicks.csv")
    log = read_log(write("page,item,position\n1,a,02\n1,b,10\n"), events=events)
    assert rows(log) == [("a", 2, 1), ("b", 10, 1)]


def test_a_table_of_clicks_has_its_own_decimal_mark(write, rows):
    text = (
        "search_id;creative;action;click;conversion;time;weight\n"
        "1;1.10;click;1,0;1,0;1,500;2 kg\n1;1.1;click;1,0;0,0;2;\n1;1.1;hover;0,0;pending;3;\n"
    )
    shown = write("search_id,creative,rank\n1,1.1,1\n1,1.10,2\n")
    log = read_log(shown, columns={"item": "creative"}, events=write(text, "clicks.csv"))
    assert rows(log, "click", "conversion", "click_time") == [(1, 0, 2), (1, 1, 1.5)]


@pytest.mark.parametrize(
    ("header", "missing"),
    [
        ("item1,click1,item2,clik2", "click2"),
        ("ad_01,click_01,da_02,click_02", "ad_02"),
        ("item1,click1,conversion1,item2,click2", "conversion2"),
    ],
)
def test_a_slot_that_lacks_a_column_is_refused(write, header, missing):
    path = write(f"{header}\n1{',0' * header.count(',')}\n")
    with pytest.raises(LogError, match=f"no column '{missing}'"):
        read_log(path)
    assert len(read_log(path, clicks=False))
