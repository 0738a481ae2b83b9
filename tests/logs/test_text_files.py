import bz2
import gzip
import lzma
import re
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

from pmclick.logs import LogError, read_log

CLEAN = """page,query,item,position,click,price
1,café,007,1,0,1234.5
1,café,NA,2,1,2.25
2,total,12345678901234567890,1,1,
2,total,7,2,0,0.125
"""
SEMICOLONS = CLEAN.replace(",", ";")
HEADER = "query,item,position,click\n"

SAME = {
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ",").replace("1234,", "1.234,"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n2", "\n\n   \n,,,,,\n2") + "\n\n",
    "titles": 'Click report,,,,,\n"March 1, 2024 - March 31, 2024"\n\n' + CLEAN,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "total row": CLEAN + "Total,,,,2,\n",
    "short total row": CLEAN + "\nGrand total,2\n",
    "padding": CLEAN.replace(",", " , "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "padded quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "true and false": CLEAN.replace("1,0,1", "1,FALSE,1").replace("2,1,2", "2,true,2"),
    "full-width digits": CLEAN.replace("2.25", "２．２５"),
    "spreadsheet error": CLEAN.replace("1,1,\n", "1,1,#DIV/0!\n"),
}


def test_text_stays_as_typed(write):
    frame = read_log(write(CLEAN)).frame
    assert frame["item"].tolist() == ["007", "NA", "12345678901234567890", "7"]
    assert frame["query"].tolist() == ["café", "café", "total", "total"]
    assert frame["price"].fillna(-1).tolist() == [1234.5, 2.25, -1, 0.125]
    assert frame.index.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_variants_give_the_clean_result(write, content):
    expected = read_log(write(CLEAN, "clean.csv")).frame
    pd.testing.assert_frame_equal(read_log(write(content)).frame, expected)


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        (".gz", gzip.compress),
        (".BZ2", bz2.compress),
        (".xz", lzma.compress),
        (".zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed(write, suffix, compress):
    data = compress(CLEAN.encode())
    assert len(read_log(write(data, "log.csv" + suffix))) == 4
    with pytest.raises(LogError, match="cannot be read"):
        read_log(write(data[:-9], "cut.csv" + suffix))


def test_zip_holds_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("Pages.csv", CLEAN)
    assert len(read_log(tmp_path / "log.zip")) == 4
    with zipfile.ZipFile(tmp_path / "log.zip", "a") as archive:
        archive.writestr("Queries.csv", CLEAN)
    with pytest.raises(LogError, match=r"Pages.csv.*Queries.csv"):
        read_log(tmp_path / "log.zip")


BAD = {
    "": "empty",
    "\ufeff\n": "empty",
    "\0" * 100: "not text",
    HEADER: "no rows",
    "Title\n\n" + HEADER + "q,a,1,0\n\nq,b,0,0\n": "has 0 in line 6",
    HEADER + '"two\nlines",a,1,0\nq,,2,0\n': "'item' has no value in line 4",
    HEADER + "q,a,1,0\nq,b,first,0\n": "'first' in line 3",
    HEADER + "q,a,1,0\nq,b,2": "Line 3 has fewer fields",
    HEADER + "q,a,1,0\nred, blue,b,2,0\n": "Line 3 has more fields",
    HEADER + "q,a,1,0\n" * 200 + "red, blue,b,2,0\n": "Line 202 has more fields",
    HEADER + 'q,a,1,0\n"q,b,2,0\n"q",c,3,0\n': "Line 3 has a quote",
    HEADER + 'q,a,1,0\nq,b,2,"0\nq,c,3,0\n': "Line 3 has a quote",
    HEADER + "q,a,1,0\n" + HEADER: "'position' in line 3",
    "a,b,1,0\n" + HEADER + "r,b,1,0\n": "above the header",
    "item,position,impressions\na,1,1.234\n": "line 2.*whole number",
    "item,item,position\na,b,1\n": "Two columns are named 'item'",
    "item;position;price\na;1;1.234\n": "'1.234' in line 2.*decimal=",
    "item;position;impressions\na;1;1.000\n": "'1.000' in line 2.*decimal=",
    HEADER + "q,a,1,0\n" + "q" * 1_000_001 + ",a,1,0\n": "line 3 is too long",
    HEADER + "q,a,1,0\n" + "q" * 20_000_000 + ",a,1,0\n": "line 3 is too long",
    "item,position" + ",x" * 5000 + "\n": "limit is 5,000",
}


@pytest.mark.parametrize(("content", "message"), BAD.items(), ids=BAD.values())
def test_bad_files_name_the_line(write, content, message):
    with pytest.raises(LogError, match=message):
        read_log(write(content))


def test_raw_tsv_keeps_typed_quotes(write):
    text = 'query\titem\tposition\n"red shoes" cheap\ta\t1\n"open\tb\t1\nscreen 27"\tc\t1\n'
    queries = read_log(write(text, "log.tsv")).frame["query"]
    assert len(read_log(write(text.replace('" cheap', '"')))) == 3
    assert queries.tolist() == ['"red shoes" cheap', '"open', 'screen 27"']


def test_options_settle_what_is_ambiguous(write):
    path = write("item:position:price\nжук:1:1.234\n".encode("cp1251"))
    frame = read_log(path, separator=":", decimal=",", encoding="cp1251").frame
    assert (frame["item"][0], frame["price"][0]) == ("жук", 1234)
    with pytest.raises(LogError, match="does not fit"):
        read_log(path, encoding="utf-8")


def test_other_columns_show_the_decimal_mark(write):
    frame = read_log(write("item;position;price;rating\na;1;1.234;4,5\n")).frame
    assert (frame["price"][0], frame["rating"][0]) == (1234, 4.5)


def test_features_get_their_types(write):
    log = read_log(
        write(
            "item,position,shop_id,zip,country,new,size,stock\n"
            "a,1,5,01234,NA,true,3,NA\nb,2,6,98765,DE,false,4,2\nc,3,6,98765,,true,about 5,3\n"
        )
    )
    assert list(log.source.select_dtypes("number")) == ["position", "new", "stock"]
    assert log.frame["country"].fillna("?").tolist() == ["NA", "DE", "?"]
    assert log.notes == ("Column 'size' is read as text, since it has 'about 5' in line 4.",)


def test_unusual_names_find_the_header(write, rows):
    path = write("Daten vom 1. Mai\nAnzeige;Platz;Klick\na;1;0\n")
    log = read_log(path, columns={"item": "Anzeige", "position": "Platz", "click": "Klick"})
    assert rows(log) == [("a", 1, 0)]


def test_ad_platform_report(write, rows):
    report = (
        'Ad report\n"March 1, 2024 - March 31, 2024"\n'
        "Search term\tAd ID\tClicks\tImpr.\tCTR\tCost\tAvg. position\n"
        'shoes\t11\t"1,200"\t"34,567"\t3.47%\t"$1,234.56"\t1.4\n'
        "total\t12\t3\t120\t2.50%\t$2.00\t2.6\n"
        "boots\t13\t0\t0\t --\t$0.00\t0.0\n"
        'Total: Account\t --\t"1,203"\t"34,687"\t3.47%\t"$1,236.56"\t1.4\n'
        "©2024 Example Ads\n"
    )
    log = read_log(write(report.encode("utf-16")))
    assert rows(log, "query", "position", "click", "impressions", "Cost") == [
        ("shoes", 1, 1200, 34567, 1234.56),
        ("total", 3, 3, 120, 2.0),
    ]
    assert log.source["Avg. position"].tolist() == [1.4, 2.6]
    assert "Total rows left out: 2." in log.notes


@pytest.mark.parametrize("name", ["Page", "Top pages"])
def test_search_console_page_is_the_item(write, rows, name):
    report = f"{name},Clicks,Impressions,CTR,Position\n/a,5,100,5%,1.2\n/b,1,50,2%,7.5\n"
    log = read_log(write(report + "Total,7,160,4.4%,3.3\n"))
    assert rows(log) == [("/a", 1, 5), ("/b", 8, 1)]
    assert "page" not in log.frame


def test_report_by_query_alone(write, rows):
    path = write("Top queries,Clicks,Impressions,Position\nshoes,5,100,1.2\ntotal,1,9,4\n")
    log = read_log(path, columns={"item": "Top queries"})
    assert rows(log) == [("shoes", 1, 5), ("total", 4, 1)]


def test_an_item_may_be_called_total(write):
    report = (
        "Query,Ad,Clicks,Impressions,Position\n"
        "oil,Shell,5,100,1\noil,Total,9,150,2\ngas,Shell,1,30,1\ngas,BP,1,60,2\ngas,Total,2,90,1.5\n"
    )
    assert read_log(write(report)).frame["impressions"].tolist() == [100, 150, 30, 60]


DAYS = ["1,a,1,10,1\n1,b,1,10,2\n", "2,a,5,30,1\n2,b,1,10,2\n"]


@pytest.mark.parametrize(
    "report",
    [
        f"Day,Ad\n{DAYS[0]}1,Total,2,20,1.5\n{DAYS[1]}2,Total,6,40,1.2\n,Grand Total,8,60,1.3\n",
        f"Day,Ad\n1,Total,2,20,1.5\n{DAYS[0]}2,Total,6,40,1.2\n{DAYS[1]}",
        f"Query,Ad\n{DAYS[0]}{DAYS[1]}Total,All,8,60,1.3\n",
        f"Day,Ad\n{DAYS[0]}{DAYS[1]}2,Total: Search,7,50,1.3\n2,Total: Display,1,10,1\n",
        "Day,Ad\n1,b,1,10,1\n1,Total,3,10,2\n" + DAYS[1],
        "Day,Ad\n1,Total: Body DVD,1,10,1\n1,b,1,10,2\n" + DAYS[1],
    ],
    ids=["below", "above", "as a query", "by network", "a brand", "a product"],
)
def test_subtotals(write, report):
    log = read_log(write(report.replace(",Ad", ",Ad,Clicks,Impressions,Position")))
    assert log.frame["impressions"].tolist() == [10, 10, 30, 10]


def test_the_notes_of_several_files_add_up(write):
    paths = [write(CLEAN + "Total,,,,2,\n", name) for name in ("1.csv", "2.csv")]
    log = read_log(paths[0].parent, columns={"page": None})
    assert log.notes == ("Total rows left out: 2.",)


def test_a_period_is_on_the_clock_of_the_times_as_written(write):
    times = ["2024-03-04T20:00:00-08:00", "2024-03-05T20:00:00-08:00"]
    log = read_log(write(timed(*times)))
    assert log.between("2024-03-05", "2024-03-06").source["time"].tolist() == times[1:]
    assert log.between("2024-03-05T00:00Z", "2024-03-06").source["time"].tolist() == times
    log = read_log(write(timed(*times, "2024-03-15T20:00:00-07:00")))
    with pytest.raises(LogError, match=r"several offsets.*2024-03-05T00:00-08:00"):
        log.between("2024-03-05")
    assert len(log.between("2024-03-05T00:00-08:00")) == 2


def test_a_range_of_dates_is_refused(write):
    with pytest.raises(LogError, match=r"line 2.*two dates"):
        read_log(write(timed("2024-03-01 - 2024-03-07")))


def test_a_column_with_a_role_goes_by_that_name(write):
    with pytest.raises(LogError, match="'date' is read as 'time'"):
        read_log(write("item,position,date\na,1,2024-03-01\n")).require("date", "it is named")


def timed(*times):
    return "item;position;time\n" + "".join(f"a;1;{time}\n" for time in times)


@pytest.mark.parametrize(
    "times",
    [
        ["Fri, 01/03/2024 10:00", "Wed, 13/03/2024 11:00"],
        ["10:00 01.03.24", "11:00 13.03.24"],
        ["10:00 AM 3/1/2024", "11:00 AM 3/13/2024"],
        ["2024/03/01 10-00-00", "2024/03/13 11-00-15"],
        ["01/03/2024 10.00.00", "13/03/2024 11.00.15"],
        ["Fri Mar 01 2024 11:00:00 GMT+0100", "Wed Mar 13 2024 06:00:00 GMT-0500"],
        ["2024-03-01 12:00 UTC+2", "2024-03-13 16:30 UTC+05:30"],
    ],
)
def test_spellings_of_times(write, times):
    read = read_log(write(timed(*times))).frame["time"]
    assert read.dt.strftime("%F %R").tolist() == ["2024-03-01 10:00", "2024-03-13 11:00"]


@pytest.mark.parametrize(
    ("times", "as_day_first"),
    [(["Fri 01/03/2024"], "2024-03-01"), (["24/03/01", "24/03/14"], "2001-03-24")],
)
def test_the_order_of_a_date_is_not_guessed(write, times, as_day_first):
    path = write(timed(*times))
    with pytest.raises(LogError, match=r"line 2.*the day could come first"):
        read_log(path)
    assert read_log(path, dayfirst=True).frame["time"][0] == pd.Timestamp(as_day_first)


def test_a_database_s_null_is_not_a_user(write):
    log = read_log(write("item,position,user\nNULL,1,NULL\nb,1,\\N\nc,1,NA\n"))
    assert log.frame["user"].isna().tolist() == [True, True, False]
    assert log.frame["item"][0] == "NULL"
    assert log.notes == ("Rows with NULL in 'user', read as having no user: 2.",)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["2024030110", "2024022924"], ["2024-03-01 10:00", "2024-03-01 00:00"]),
        (["1709287200", "2024030110"], ["2024-03-01 10:00", "2034-02-20 06:35"]),
        (["2000000000", "2024030160"], ["2033-05-18 03:33", "2034-02-20 06:36"]),
        (["01032024", "13022024"], ["2024-03-01 00:00", "2024-02-13 00:00"]),
        (["3012024", "12132024"], ["2024-03-01 00:00", "2024-12-13 00:00"]),
        (["03.2024", "12.2023"], ["2024-03-01 00:00", "2023-12-01 00:00"]),
    ],
)
def test_times_in_digits(write, times, expected):
    read = read_log(write(timed(*times, ""))).frame["time"]
    assert read.dt.strftime("%F %R").fillna("").tolist() == [*expected, ""]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["2024022810", "2024022910", "2024023010"], "line 4.*YYYYMMDDHH"),
        (["01032024", "02032024"], "line 2.*dayfirst="),
        (["1,500", "2"], "line 2.*decimal="),
    ],
)
def test_times_in_digits_are_not_guessed(write, times, message):
    with pytest.raises(LogError, match=message):
        read_log(write(timed(*times)))


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ('item,position,time\na,1,"1,500"\nb,1,900\n', None, [1500, 900]),
        ("item;position;time;bid\na;1;1.500;0,5\nb;1;900;1\n", None, [1500, 900]),
        (timed("1,500", "900"), ".", [1500, 900]),
        (timed("1,500", "900"), ",", [1.5, 900]),
        (timed("1,500", "2,5"), None, [1.5, 2.5]),
        (timed("1032024", "1032025"), None, [1032024, 1032025]),
        (timed("03.2024", "03.5"), None, [3.2024, 3.5]),
    ],
)
def test_times_that_are_numbers(write, text, decimal, expected):
    assert read_log(write(text), decimal=decimal).frame["time"].tolist() == expected


def test_a_frame_shows_no_decimal_mark_for_its_times():
    frame = pd.DataFrame({"item": "a", "position": 1, "time": ["1,500", "900"]})
    with pytest.raises(LogError, match=r"row 0.*decimal="):
        read_log(frame)
    assert read_log(frame, decimal=".").frame["time"].tolist() == [1500, 900]
    assert read_log(frame.assign(time=["1,500.5", "9"])).frame["time"].tolist() == [1500.5, 9]


@pytest.mark.parametrize("kind", [int, float, str])
def test_hours_in_digits_are_read_lazily_as_in_memory(tmp_path, kind):
    times = list(map(kind, [2024022924, 2024030110, 2024030123]))
    pd.DataFrame({"item": "a", "position": 1, "time": times}).to_parquet(tmp_path / "log.parquet")
    for lazy in (True, False):
        log = read_log(tmp_path, lazy=lazy).between(2024030101, "2024-03-01 11:00")
        assert log.frame["time"].tolist() == [pd.Timestamp("2024-03-01 10:00")]


@pytest.mark.parametrize("times", [["1032024", "13032024"], ["03.2024", "12.2023"]])
def test_digits_that_end_in_the_year_are_not_read_lazily(tmp_path, times):
    pd.DataFrame({"item": "a", "position": 1, "time": times}).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(LogError, match="ISO 8601"):
        read_log(tmp_path, lazy=True)


def test_times_with_thousands_separators_are_not_read_lazily(tmp_path):
    pd.DataFrame({"item": "a", "position": 1, "time": ["1.500"]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(LogError, match="lazy=False"):
        read_log(tmp_path, lazy=True, decimal=",")
