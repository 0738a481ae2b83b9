import gzip
import json
import subprocess
import sys

import pandas as pd
import pytest
import xlsxwriter

from pmclick.logs import LogError, read_log

FRAME = pd.DataFrame(
    {"item": ["007", "NA", "c"], "position": [1, 2, 3], "click": [False, True, False]}
)
ROWS = [("007", 1, 0), ("NA", 2, 1), ("c", 3, 0)]
RECORDS = FRAME.to_dict("records")


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
            for name, lines in sheets.items():
                sheet = book.add_worksheet(name)
                for number, line in enumerate(lines):
                    sheet.write_row(number, 1, line)
        return tmp_path / "log.xlsx"

    return workbook


def test_parquet_file_folder_and_glob(tmp_path, write, rows):
    write("", "parts/_SUCCESS")
    FRAME.to_parquet(tmp_path / "one [1].parquet")
    for row, part in enumerate([1, 2, 10]):
        FRAME.iloc[[row]].to_parquet(tmp_path / f"parts/part-{part}.parquet")
    for path in ("one [1].parquet", "parts", "parts/*.parquet"):
        assert rows(read_log(tmp_path / path)) == ROWS


def test_partition_folders_are_columns(tmp_path, rows):
    FRAME.to_parquet(tmp_path / "log", partition_cols=["item"])
    assert sorted(rows(read_log(tmp_path / "log"))) == ROWS


def test_parquet_keeps_long_ids_with_gaps(tmp_path):
    user = pd.array([2**62 + 1, None, 2**62 + 2], "Int64")
    FRAME.assign(user=user, shop_id=user).to_parquet(tmp_path / "log.parquet")
    frame = read_log(tmp_path / "log.parquet").frame
    assert frame["user"].cat.categories.tolist() == [2**62 + 1, 2**62 + 2]
    assert frame["shop_id"].fillna("").tolist() == [str(2**62 + 1), "", str(2**62 + 2)]


def test_errors_among_many_files_name_the_file(write):
    write("item,position\na,1\n", "logs/a.csv")
    folder = write("item,position\na,1\nb,0\n", "logs/b.csv").parent
    with pytest.raises(LogError, match=r"line 3 of .*b\.csv"):
        read_log(folder)
    write("item,position,click\na,1,1\n", "logs/b.csv")
    with pytest.raises(LogError, match=r"b\.csv has 'click'"):
        read_log(folder)


@pytest.mark.parametrize("name", ["log.parquet", "log.xlsx", "log.jsonl", "log.csv.gz", "log.zip"])
def test_damaged_files(write, name):
    with pytest.raises(LogError, match=name):
        read_log(write("something else", name))


def test_missing_file_and_unknown_format(tmp_path):
    with pytest.raises(LogError, match="no file"):
        read_log(tmp_path / "*.csv")
    with pytest.raises(LogError, match="The formats are"):
        read_log(tmp_path, "avro")


def test_json_lines_and_arrays(write, rows):
    lines = "\n\n".join(map(json.dumps, RECORDS))
    assert rows(read_log(write(lines, "log.jsonl"))) == ROWS
    assert rows(read_log(write(gzip.compress(lines.encode()), "log.ndjson.gz"))) == ROWS
    assert rows(read_log(write(json.dumps(RECORDS, indent=2), "log.json"))) == ROWS
    assert rows(read_log(write(lines, "log.txt"), "jsonl")) == ROWS


def test_json_ids_and_nested_fields(write):
    records = [
        {"item": 2**70, "position": 1, "user": 2**62 + 1, "context": {"device": "phone"}},
        {"item": "2024-01-01", "position": "2", "bid": "1.5"},
    ]
    frame = read_log(write("\n".join(map(json.dumps, records)), "log.jsonl")).frame
    assert frame["item"].tolist() == [str(2**70), "2024-01-01"]
    assert frame["user"].cat.categories.tolist() == [2**62 + 1]
    assert frame["bid"][1] == 1.5
    assert frame["context.device"].fillna("").tolist() == ["phone", ""]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"item": "b", "posi', "line 3 is not valid"),
        ("7", "Line 3"),
        ('{"item": "b", "position": 0}', "0 in line 3"),
        (json.dumps({"item": "b" * 1_000_001, "position": 2}), "line 3 is too long"),
    ],
    ids=range(4),
)
def test_json_errors_name_the_line(write, line, message):
    with pytest.raises(LogError, match=message):
        read_log(write('{"item": "a", "position": 1}\n\n' + line, "log.jsonl"))


def test_workbook_with_titles_totals_and_other_sheets(workbook, rows):
    table = [["Ad ID", "Rank", "Clicked", "Price"], ["007", 1, False, 1.234], [], [7, 2, True, 2]]
    log = read_log(workbook(About=[["Notes"]], Log=[["Report"], [], *table, ["Total", "", 1]]))
    assert rows(log, "item", "position", "click", "Price") == [("007", 1, 0, 1.234), ("7", 2, 1, 2)]


def test_workbook_with_two_logs_needs_a_sheet(workbook, rows):
    header = ["item", "position", "click"]
    path = workbook(May=[header, ["a", 1, 0]], June=[[], header, ["b", 0, 0]])
    with pytest.raises(LogError, match=r"'May', 'June'.*sheet="):
        read_log(path)
    assert rows(read_log(path, sheet="May")) == [("a", 1, 0)]
    with pytest.raises(LogError, match="0 in line 3"):
        read_log(path, sheet="June")


def test_workbook_ids_that_lost_digits_are_refused(workbook):
    with pytest.raises(LogError, match="loses its last digits"):
        read_log(workbook(Log=[["item", "position"], [12345678901234567, 1]]))


def test_import_is_light():
    heavy = {"jax", "scipy", "duckdb", "polars", "bs4", "python_calamine", "pyarrow.parquet"}
    code = f"import sys, pmclick.logs; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(("suffix", "format"), [("jsonl", None), ("log", "jsonl")])
def test_ids_that_only_some_json_files_have_stay_ids(write, suffix, format):
    write(json.dumps(RECORDS[0] | {"user": 2**62 + 1, "shop_id": 3}), f"parts/1.{suffix}")
    frame = read_log(write(json.dumps(RECORDS[1]), f"parts/2.{suffix}").parent, format).frame
    assert frame["user"].cat.categories.tolist() == [2**62 + 1]
    assert frame["shop_id"].fillna("").tolist() == ["3", ""]


def test_json_as_pandas_writes_it_by_default(write):
    log = read_log(write(FRAME.to_json(), "log.json"))
    pd.testing.assert_frame_equal(log.frame, read_log(FRAME).frame)


def test_json_under_another_extension_is_named(write):
    with pytest.raises(LogError, match="format='jsonl'"):
        read_log(write("\n".join(map(json.dumps, RECORDS)), "clicks.log"))


def test_json_flags_with_gaps_are_numbers(write):
    records = [
        record | {"new": new} for record, new in zip(RECORDS, [True, None, False], strict=True)
    ]
    new = read_log(write(json.dumps(records), "log.json")).frame["new"]
    assert new.dtype == float
    assert new.fillna(-1).tolist() == [1, -1, 0]
