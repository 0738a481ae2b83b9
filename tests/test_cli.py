"""The command line, run in this process unless the process itself is the subject."""

import io
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pmclick as pc
from pmclick.cli import run
from pmclick.cli.messages import with_flags
from pmclick.cli.tables import joined, write_table

OURS = ["ctr", "sd", "lower", "upper"]
COMMAND = [sys.executable, "-m", "pmclick"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, split):
    """Two exports with their own names and positions from 0, and a fit to the first."""
    folder = tmp_path_factory.mktemp("cli")
    for name, log in zip(("train", "test"), split("position"), strict=True):
        frame = log.to_frame()[["page", "query", "item", "position", "click", "time"]]
        frame = frame.assign(position=frame["position"] - 1)
        frame.rename(columns={"item": "thing"}).to_csv(folder / f"{name}.csv", index=False)
    flags = ["--model", "PBM", "--column", "item=thing", "--first-position", "0"]
    assert run(["fit", str(folder / "train.csv"), "-o", str(folder / "fit.nc"), *flags]) == 0
    return folder


@pytest.fixture
def pmclick(folder, tmp_path, monkeypatch, capsys):
    """Run a command among copies of those files, and return its output and its messages."""
    for file in folder.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        capsys.readouterr()
        actual, (out, err) = run(line.split()), capsys.readouterr()
        assert actual == status, err
        return out, err

    return command


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_predict_writes_the_input_and_the_library_s_answer(pmclick):
    out, err = pmclick("predict fit.nc test.csv --prob 0.5")
    written, source = table(out), table(Path("test.csv").read_text())
    log = pc.read_log("test.csv", columns={"item": "thing"}, first_position=0)
    pd.testing.assert_frame_equal(written.drop(columns=OURS), source)
    np.testing.assert_array_equal(written[OURS], pc.load("fit.nc").predict(log, 0.5))
    assert "As for the fit: --column item=thing --first-position 0" in err
    assert "item=thing, position" in err


def test_fit_recovers_position_bias_and_can_be_slim(pmclick, simulated):
    line = "fit train.csv -o slim.nc --model pbm --column item=thing --first-position 0 --slim"
    out, err = pmclick(line)
    fit = pc.load("slim.nc")
    assert fit.posterior.counts is None
    truth = simulated("position").examination["ratio"]
    np.testing.assert_allclose(fit.examination()["mean"], truth, atol=0.08)
    assert f"{fit.examination()['mean'].iloc[-1]:.4f}" in out
    assert "Fitting PBM" in err


def test_the_fit_s_options_give_way_to_the_new_file(pmclick):
    expected = table(pmclick("predict fit.nc test.csv")[0])[OURS]
    frame = pd.read_csv("test.csv").drop(columns="click").rename(columns={"thing": "ad_id"})
    frame.assign(position=frame["position"] + 1).to_csv("new.csv", index=False)
    assert "--first-position 0 or --first-position 1" in pmclick("predict fit.nc new.csv", 1)[1]
    assert table(pmclick("predict fit.nc new.csv --first-position 1")[0])[OURS].equals(expected)


def test_since_and_until_select_pages(pmclick):
    whole = table(pmclick("predict fit.nc test.csv")[0])
    part = table(pmclick("predict fit.nc test.csv --since 2100000 --until 2200000")[0])
    expected = whole[whole["time"].between(2100000, 2200000, inclusive="left")]
    pd.testing.assert_frame_equal(part, expected.reset_index(drop=True))


def test_text_cannot_become_a_formula_and_no_column_is_lost(pmclick):
    items = ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "-5", "007", "a=b"]
    frame = pd.DataFrame({"query": 1, "item": items, "position": 0, "ctr": -0.5, "=x": "=y"})
    frame.assign(input_ctr="kept").to_parquet("odd.parquet")
    out, err = pmclick("predict fit.nc odd.parquet")
    written = table(out)
    assert written["item"].tolist() == [f"'{item}" for item in items[:6]] + items[6:]
    assert written.iloc[0, 3:6].to_dict() == {
        "input_input_ctr": -0.5,
        "'=x": "'=y",
        "input_ctr": "kept",
    }
    assert "'ctr' is written as 'input_input_ctr'" in err
    pmclick("predict fit.nc odd.parquet -o out.parquet")
    assert pd.read_parquet("out.parquet")["item"].tolist() == items


def test_columns_with_no_role_are_copied_as_typed(pmclick):
    frame = pd.DataFrame({"item": ["a", "b", "c"], "position": 0, "time": [1, 2, 3]})
    frame = frame.assign(version=["1.0", "1.10", "1.1"], share=["1%", "3.5%", "$1,200"], on="true")
    frame.to_csv("typed.csv", index=False)
    written = pd.read_csv(io.StringIO(pmclick("predict fit.nc typed.csv --since 2")[0]), dtype=str)
    assert written.drop(columns=OURS).equals(frame[1:].astype(str).reset_index(drop=True))
    pmclick("predict fit.nc typed.csv -o out.parquet")
    assert pd.read_parquet("out.parquet")["share"].tolist() == [0.01, 0.035, 1200]


def test_bytes_and_long_lists_are_written_whole(pmclick):
    items = [b"\xff\x01", b"\xfe\x01", b"a"]
    frame = pd.DataFrame({"item": items, "position": 0, "tags": [[*range(2000)], [], None]})
    frame.to_parquet("odd.parquet")
    pmclick("predict fit.nc odd.parquet -o out.jsonl")
    written = table(pmclick("predict fit.nc odd.parquet")[0])
    assert written["tags"].fillna("").tolist() == [str([*range(2000)]), "[]", ""]
    for each in written, pd.read_json("out.jsonl", lines=True):
        assert each["item"].tolist() == ["\\xff\x01", "\\xfe\x01", "a"]


def test_a_table_written_in_pieces_is_the_same(tmp_path, monkeypatch):
    times = pd.to_datetime([0, 0, 0, 1, None], unit="s")
    frame = pd.DataFrame({"time": times, "item": ["a", None, "b", "-1", "=c"], "ctr": 0.5})
    write_table(frame, tmp_path / "whole.csv")
    monkeypatch.setattr("pmclick.cli.tables._ROWS_AT_ONCE", 2)
    write_table(frame, tmp_path / "pieces.csv")
    assert (tmp_path / "pieces.csv").read_text() == (tmp_path / "whole.csv").read_text()
    assert pd.read_csv(tmp_path / "pieces.csv")["item"][4] == "'=c"


def test_columns_of_one_name_can_be_read_back(tmp_path):
    source = pd.DataFrame([["x", "y"]], columns=["note", "note"])
    write_table(joined(source, pd.DataFrame({"ctr": [0.5]})), tmp_path / "out.parquet")
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert written.iloc[0].to_dict() == {"note": "x", "input_note": "y", "ctr": 0.5}


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.jsonl", "out.parquet"])
def test_the_extension_chooses_the_format(pmclick, name):
    expected = table(pmclick("predict fit.nc test.csv")[0])
    assert pmclick(f"predict fit.nc test.csv -o {name}")[0] == ""
    written = pc.read_log(name, columns={"item": "thing"}, first_position=0).frame
    np.testing.assert_allclose(written[OURS], expected[OURS], rtol=1e-10)


@pytest.mark.parametrize(
    "line",
    [
        "predict fit.nc test.csv -o test.csv",
        "predict fit.nc test.csv -o link.csv",
        "predict fit.nc t*.csv -o test.csv",
        "predict fit.nc t*.csv -o then.csv",
        "predict fit.nc . -o out.csv",
        "fit train.csv -o ./train.csv",
        "compare train.csv --events test.csv -o test.csv",
        "report train.csv -o train.csv",
    ],
)
def test_an_input_is_never_written(pmclick, line):
    Path("link.csv").symlink_to("test.csv")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert "part of the input" in pmclick(line, 2)[1]
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit none.csv -o a.nc --model pbm", "There is no file at 'none.csv'"),
        ("fit train.csv -o a.nc --model pbm", "with --column item=NAME."),
        ("fit train.csv -o a.nc --model pbm --column item=thing", "pass --first-position 0."),
        ("fit train.csv -o a.nc --model pbm --column thing=item", "--column has the role 'thing'"),
        ("fit train.csv -o a.nc --model pbm --column item", "as in item=ad_id"),
        ("fit train.csv -o a.nc --model pbm --encoding none", "none"),
        ("fit train.csv -o a.nc --model pmb", "The models are"),
        ("fit train.csv -o a.nc --method nuts", "'svi'"),
        ("fit train.csv -o no/a.nc", "there is no folder"),
        ("fit train.csv", "--output"),
        ("predict none.nc test.csv", "none.nc: No such file"),
        ("predict test.csv fit.nc", "not a saved fit"),
        ("predict fit.nc fit.nc", "--format or --encoding"),
        ("predict fit.nc test.csv --since Monday", "--since Monday is not a time"),
        ("predict fit.nc test.csv --prob 90", "--prob is between"),
        ("predict fit.nc test.csv -o a.xlsx", "must end in"),
        ("compare test.csv --fit fit.nc --model pbm", "Leave out --model"),
        ("fti", "No such command"),
    ],
)
def test_bad_input_gives_one_line(pmclick, capsys, line, message):
    assert run(line.split()) in (1, 2)
    out, err = capsys.readouterr()
    *progress, last = err.splitlines()
    assert out == ""
    assert last.startswith("error: ")
    assert message in last
    assert all(said.startswith(("As for the fit:", "Columns:")) for said in progress)


def test_messages_name_flags_and_leave_values_alone():
    assert (
        with_flags("'a?format=x' is odd. Pass columns={'time': None}, columns={'item': 'Ad ID'},")
        == "'a?format=x' is odd. Pass --column time=, --column 'item=Ad ID',"
    )
    assert (
        with_flags("Pass excess_clicks='cap', decimal=',' or dayfirst=False.")
        == "Pass --excess-clicks cap, --decimal ',' or --monthfirst."
    )


def test_compare_ranks_on_the_latest_pages(pmclick, simulated, split, fitted):
    simulated("position").log.to_frame().to_parquet("log.parquet")
    pmclick("compare log.parquet --model rankctr --model pbm -o ranking.csv")
    ranking = pd.read_csv("ranking.csv", index_col="model")
    expected = fitted("pbm", "position").evaluate(split("position")[1])
    assert ranking.index.tolist() == ["PBM", "RankCTR"]
    np.testing.assert_allclose(ranking.loc["PBM", expected.index], expected, rtol=1e-6)


def test_compare_scores_saved_fits(pmclick):
    log = pc.read_log("test.csv", columns={"item": "thing"}, first_position=0)
    expected = pc.load("fit.nc").evaluate(log, by="position")["log_likelihood"]
    out = pmclick("compare test.csv --fit fit.nc --by position")[0]
    printed = pd.read_csv(io.StringIO(out), sep=r"\s+")
    np.testing.assert_allclose(printed["log_likelihood"], expected, atol=1e-4)


def test_report_writes_a_page(pmclick):
    pmclick("report train.csv --model pbm --column item=thing --first-position 0")
    assert "PBM" in Path("report.html").read_text()


def test_demo_prints_a_comparison_and_intervals(pmclick):
    _, ranking, rows, _ = pmclick("demo")[0].split("\n\n")
    ranking, rows = (pd.read_csv(io.StringIO(t), sep=r"\s+", skiprows=1) for t in (ranking, rows))
    assert ranking["model"].tolist() == ["CMMA", "PBM", "RankCTR"]
    assert ((rows["lower"] < rows["ctr"]) & (rows["ctr"] < rows["upper"])).all()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "jax"}


def test_ctrl_c_stops_the_work_and_leaves_the_old_output(pmclick):
    Path("report.html").write_text("old")
    before = set(Path().iterdir())
    line = "report train.csv --column item=thing --first-position 0"
    # The command would inherit a background job's deafness to Ctrl-C.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*COMMAND, *line.split()], stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, handler)
        while set(Path().iterdir()) == before and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert (Path("report.html").read_text(), set(Path().iterdir())) == ("old", before)
