"""Lazy logs on DuckDB and Spark, and sharded fits, against the same work in memory."""

import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import pmclick as pc
from pmclick.cli.app import app
from pmclick.inference import guide
from pmclick.logs import lazy, lazy_collapse, read
from pmclick.logs.collapse import Reads
from pmclick.scale import scoring, training

START = pd.Timestamp("2024-03-01")


def drifting():
    return pc.ClickModel(relevance=pc.terms.Drift())


@pytest.fixture(scope="module")
def table():
    """600 pages of one to three items, most of which recur."""
    rng = np.random.default_rng(0)
    depth = rng.integers(1, 4, 600)
    page = np.repeat(np.arange(600), depth)
    position = np.concatenate([np.arange(1, n + 1) for n in depth])
    click = rng.random(len(page)) < 0.5 / position
    return pd.DataFrame(
        {
            "search_id": [f"p{n}" for n in page],
            "query": rng.choice(["007", "it's"], 600)[page],
            "Ad ID": (rng.integers(2, size=600)[page] + position) % 4,
            "position": position,
            "click": click,
            "conversion": (click & (rng.random(len(page)) < 0.3)).astype(int),
            "time": START + pd.to_timedelta(rng.integers(13, size=600)[page], "D"),
            'a.b" --': rng.choice(["x", "y", None], 600)[page],
            "shop_id": rng.integers(2, size=len(page)),
        }
    )


@pytest.fixture
def folder(tmp_path):
    def write(frame):
        path = tmp_path / "it's [a] log"
        path.mkdir(exist_ok=True)
        for part, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
            frame.iloc[rows].to_parquet(path / f"part-{part}.parquet")
        return path

    return write


@pytest.mark.parametrize("is_cut", [True, False])
def test_the_parts_of_a_lazy_log_keep_its_pages_if_the_whole_does(is_cut, folder):
    rng = np.random.default_rng(0)
    click = rng.random((2500, 5)) < 0.2
    goes_on = rng.random(click.shape) < np.where(click, 0.3, 0.85)
    goes_on = goes_on if is_cut else goes_on[::-1]
    page, slot = np.nonzero(np.arange(5) <= goes_on.cumprod(axis=1).sum(axis=1)[:, None])
    frame = pd.DataFrame({"page": page, "item": slot, "position": slot + 1})
    path = folder(frame.assign(click=click[page, slot]))
    eager, log = (pc.read_log(path, lazy=flag) for flag in (False, True))
    assert bool(eager.notes) == is_cut
    assert log.notes == eager.notes
    for part in log.split(0.02):
        assert ("page" in part.sample.frame) == ("page" in part.frame) == ("page" in eager.frame)
    if is_cut:
        with pytest.raises(pc.LogError, match="Export whole pages"):
            part.require("page", "it is wanted")


def in_order(counts):
    """Return a collapsed log in a form that does not depend on the order of its rows."""
    frame = counts.frame
    sums = [name for name in ("impressions", "click", "conversion") if name in frame]
    labels = frame.drop(columns=[*sums, "page"], errors="ignore").astype(object).fillna("")
    key = labels.map(str).agg("|".join, axis=1)
    if "page" in frame:
        described = key + (frame["click"] > 0).map(str)
        key += described.groupby(frame["page"].array.codes).transform(lambda s: "/".join(sorted(s)))
    return frame[sums].groupby(key.to_numpy()).sum()


def assert_same_counts(model, log, whole, half_life=None):
    spec = model.bind(log.sample)
    assert spec == model.bind(whole)
    ours, expected = (training.summarise(spec, each, half_life) for each in (log, whole))
    pd.testing.assert_frame_equal(in_order(ours.counts), in_order(expected.counts), rtol=1e-6)
    if spec.reads > Reads.ROW or half_life:
        assert len(ours.counts) == len(expected.counts)
    assert ours.time == pytest.approx(expected.time, abs=1e-2)
    assert (ours.pages is None) == (expected.pages is None)


def by_page(frame):
    return pd.factorize(frame["search_id"])[0]


ZONES = np.array([" 09:00:00", " 09:00:00+09:00", "T09:00:00Z"], object)
ENDS = np.array(["", ".0", " \u00a0"], object)
CASES = {
    "rows": (pc.PBM, {}, None),
    "lists": (pc.CMMA, {}, None),
    "clicks": (pc.DBN, {}, None),
    "default": (pc.Unified, {}, None),
    "depth": (lambda: pc.CMMA(relevance="lbm"), {}, None),
    "features": (lambda: pc.PBM(features=['a.b" --', "shop_id"]), {}, None),
    "drift": (drifting, {}, None),
    "fading rows": (pc.PBM, {"weight": lambda f: 1 + f.index % 7 / 3}, "3D"),
    "fading pages": (pc.UBM, {"weight": lambda f: 1 + by_page(f) / 100}, "3D"),
    "thinned skips": (pc.PBM, {"weight": lambda f: np.where(f["click"], 1.0, 4.0)}, None),
    "uneven pages": (pc.CMMA, {"weight": lambda f: np.where(f["click"], 4.0, 1.0)}, None),
    "blocks": (pc.AdOrg, {"block": lambda f: np.where(f["position"] > 1, "organic", "ad")}, None),
    "click order": (pc.FRM, {"click_time": lambda f: (f.index % 5).where(f["click"])}, None),
    "text times": (drifting, {"time": lambda f: f["time"].astype(str)}, "1D"),
    "zoned times": (drifting, {"time": lambda f: f["time"].dt.tz_localize("Asia/Tokyo")}, "1D"),
    "some zones": (drifting, {"time": lambda f: f["time"].astype(str) + ZONES[f.index % 3]}, "1D"),
    "spellings": (
        pc.UBM,
        {"search_id": lambda f: by_page(f).astype(str) + ENDS[f.index % 3]},
        None,
    ),
    "dates": (drifting, {"time": lambda f: f["time"].dt.date}, "1D"),
    "days": (drifting, {"time": lambda f: f["time"].dt.day}, 2),
    "digits": (drifting, {"time": lambda f: 20240300 + f["time"].dt.day}, "1D"),
    "unix": (drifting, {"time": lambda f: f["time"].dt.as_unit("ms").astype(int)}, "1D"),
}


@pytest.mark.parametrize("case", CASES)
def test_duckdb_collapses_as_memory_does(case, table, folder):
    model, changes, half_life = CASES[case]
    path = folder(table.assign(**changes).sample(frac=1, random_state=0))
    assert_same_counts(model(), pc.read_log(path, lazy=True), pc.read_log(path), half_life)


def test_times_may_gain_a_zone_in_a_later_file(table, tmp_path):
    times = table["time"].dt.strftime("%F %T")
    table.assign(time=times).to_parquet(tmp_path / "a.parquet")
    later = table.assign(time=times + "+09:00", search_id="b" + table["search_id"])
    later.to_parquet(tmp_path / "b.parquet")
    logs = [pc.read_log(tmp_path, lazy=flag) for flag in (True, False)]
    assert len({len(log.between("2024-03-05T00:00Z")) for log in logs}) == 1
    assert_same_counts(pc.PBM(), *logs, "1D")


def test_types_that_differ_between_files(table, tmp_path):
    for name, kind in ("a", np.int64), ("b", np.uint64):
        rows = table.assign(search_id=name + table["search_id"])
        rows["Ad ID"] = (rows["Ad ID"] + 2**60).astype(kind)
        rows.to_parquet(tmp_path / f"{name}.parquet")
    assert set(pc.read_log(tmp_path).frame["item"]) == {2**60 + n for n in range(4)}
    rows.assign(shop_id=START).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(pc.LogError, match=r"cannot be merged.*shop_id"):
        pc.PBM().fit(pc.read_log(tmp_path, lazy=True))


def test_reports_partitions_and_structs(table, tmp_path):
    report = table.drop(columns=["search_id", "time"]).assign(
        impressions=3, position=table["position"] + 0.2, day=table["time"].astype(str)
    )
    report["shop"] = [{"size": n} for n in report.pop("shop_id")]
    report["device"] = report.pop('a.b" --')
    report.to_parquet(tmp_path / "log", partition_cols=["day", "device"])
    model = pc.PBM(features=["shop.size", "device"])
    log = pc.read_log(tmp_path / "log", lazy=True)
    assert_same_counts(model, log, pc.read_log(tmp_path / "log"))


def test_a_small_sample_binds_the_same_model(table, folder, monkeypatch):
    monkeypatch.setattr(lazy, "SAMPLE_ROWS", 100)
    rare = table.iloc[[0]].assign(search_id="rare", position=5, time=START - pd.Timedelta("9D"))
    path = folder(pd.concat([table, rare]))
    log = pc.read_log(path, lazy=True)
    assert len(log.sample) < 200
    for model in (pc.FRM(), drifting()):
        assert_same_counts(model, log, pc.read_log(path))


def set_last(column, value):
    return lambda frame: frame[column].where(frame.index < len(frame) - 1, value)


FAULTS = {
    "needs its item": {"Ad ID": set_last("Ad ID", None)},
    "needs its page": {"search_id": set_last("search_id", None)},
    "top position is 1": {"position": set_last("position", 0)},
    "same position": {"search_id": set_last("search_id", "p0"), "query": "q"}
    | {"position": set_last("position", 1)},
    "different query": {"search_id": set_last("search_id", "p0"), "query": set_last("query", "z")},
    "weight is a positive": {"weight": lambda f: np.r_[np.ones(len(f) - 1), -1]},
    "more than the row's": {"click": lambda f: np.r_[f["click"][:-1], 2]},
    "selected on its column": {"click": lambda f: f["position"] == 1, "conversion": 0},
}


@pytest.mark.parametrize("model", [pc.PBM, pc.UBM])
@pytest.mark.parametrize("fault", FAULTS)
def test_faults_outside_the_sample_are_refused(fault, model, table, folder, monkeypatch):
    monkeypatch.setattr(lazy, "SAMPLE_ROWS", 600)
    path = folder(table.assign(**FAULTS[fault]))
    with pytest.raises(pc.LogError, match=fault):
        pc.read_log(path)
    log = pc.read_log(path, lazy=True)
    with pytest.raises(pc.LogError, match=fault):
        model().fit(log)


def test_a_fault_is_found_by_file_and_row_among_many_layouts(table, folder, monkeypatch):
    monkeypatch.setattr(lazy_collapse, "SAMPLE_ROWS", 10)
    monkeypatch.setattr(lazy, "SAMPLE_ROWS", 20)
    path = folder(table.assign(**FAULTS["same position"]))
    with pytest.raises(pc.LogError) as expected:
        pc.read_log(path)
    with pytest.raises(pc.LogError) as error:
        pc.PBM().fit(pc.read_log(path, lazy=True))
    assert str(error.value) == str(expected.value)


@pytest.mark.parametrize("columns", [{}, {"time": None}, {"page": None}])
def test_split(columns, table, folder):
    path = folder(table.sample(frac=1, random_state=0))
    parts = (pc.read_log(path, columns=columns, lazy=flag).split(0.3) for flag in (True, False))
    for ours, expected in zip(*parts, strict=True):
        assert ours.is_lazy
        pd.testing.assert_frame_equal(ours.source, expected.source.reset_index(drop=True))


def test_between_keeps_pages_whole(table, folder):
    times = table["time"].dt.tz_localize("Asia/Tokyo") + pd.to_timedelta(table["position"] * 9, "h")
    path = folder(table.assign(time=times - pd.to_timedelta(by_page(table) % 9, "h")))
    log, whole = pc.read_log(path, lazy=True), pc.read_log(path)
    ours, expected = (each.between("2024-03-04", "2024-03-09") for each in (log, whole))
    pd.testing.assert_frame_equal(ours.source, expected.source.reset_index(drop=True))
    with pytest.raises(pc.LogError, match="runs from 2024-0"):
        log.between("2025-01-01")


def test_limits(table, folder, monkeypatch):
    monkeypatch.setattr(read, "LAZY_ROWS", 100)
    log = pc.read_log(folder(table))
    monkeypatch.setattr(lazy, "MAX_ROWS", 1000)
    monkeypatch.setattr(lazy_collapse, "MAX_ROWS", 10)
    assert len(log) == len(table)
    with pytest.raises(pc.LogError, match="past the limit of 1,000"):
        log.to_frame()
    with pytest.raises(pc.LogError, match="collapses to more than 10 rows"):
        pc.PBM().fit(log)


@pytest.mark.parametrize("spelling", ["%d %b %Y", "%d/%m/%y"])
def test_what_the_engine_cannot_read_is_read_whole(table, folder, monkeypatch, spelling):
    monkeypatch.setattr(read, "LAZY_ROWS", 100)
    path = folder(table.assign(time=table["time"].dt.strftime(spelling)))
    assert not pc.read_log(path, dayfirst=True).is_lazy
    with pytest.raises(pc.LogError, match="ISO 8601"):
        pc.read_log(path, lazy=True, dayfirst=True)


def test_times_that_change_their_unit_are_not_taken_for_dates(table, folder):
    seconds = table["time"].dt.as_unit("s").astype(int)
    path = folder(table.assign(time=seconds.where(table.index < 1100, 1000 * seconds)))
    with pytest.raises(pc.LogError, match="not a time of this log"):
        pc.read_log(path, lazy=True).between("2024-03-05")


@pytest.mark.parametrize(("row", "message"), [(1, "ISO 8601"), (1500, "'click_time' has '13/03")])
def test_a_click_time_that_the_engine_cannot_read_is_refused(folder, row, message):
    rows = pd.DataFrame({"item": range(2000), "position": 1, "click": 0, "click_time": "NA"})
    rows.loc[0, "click_time"] = "2024-03-13 10:00"
    assert pc.read_log(folder(rows), lazy=True).survey.rows == 2000
    rows.loc[row, "click_time"] = "13/03/2024 10:01"
    with pytest.raises(pc.LogError, match=message):
        _ = pc.read_log(folder(rows), lazy=True).survey


def test_fit_update_and_command_line(fitted, split, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(read, "LAZY_ROWS", 100)
    (train, test), expected = split("position"), fitted("pbm", "position")
    path = folder(train.to_frame())
    np.testing.assert_allclose(pc.PBM().fit(path).ctr(test), expected.ctr(test), rtol=0.01)
    pd.testing.assert_frame_equal(
        expected.predict(path), expected.predict(train).reset_index(drop=True)
    )
    ours, theirs = (expected.update(log).posterior for log in (path, train))
    pd.testing.assert_frame_equal(in_order(ours.counts), in_order(theirs.counts))
    assert ours.pages.frame["page"].nunique() == pytest.approx(5000, abs=2)
    result = CliRunner().invoke(
        app, ["fit", str(path), "--model", "pbm", "-o", str(tmp_path / "f.nc")]
    )
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def spark():
    sql = pytest.importorskip("pyspark.sql")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        settings = {
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.session.timeZone": "America/New_York",
            "spark.sql.execution.arrow.maxRecordsPerBatch": "100",
        }
        with sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as s:
            yield s


@pytest.mark.xdist_group("spark")
@pytest.mark.parametrize("case", ["fading pages", "depth", "some zones", "spellings"])
def test_spark_collapses_as_memory_does(case, spark, table, tmp_path):
    model, changes, half_life = CASES[case]
    table.assign(**changes).to_parquet(tmp_path / "log.parquet", coerce_timestamps="us")
    log = pc.read_log(spark.read.parquet(str(tmp_path / "log.parquet")))
    assert_same_counts(model(), log, pc.read_log(tmp_path / "log.parquet"), half_life)


@pytest.mark.xdist_group("spark")
def test_spark_splits_by_time(spark, table):
    frame = table.assign(time=(table["time"] + pd.to_timedelta(by_page(table), "s")).astype(str))
    log = pc.read_log(spark.createDataFrame(pa.Table.from_pandas(frame)))
    ours, expected = (each.split(0.3)[1].frame["page"] for each in (log, pc.read_log(frame)))
    assert sorted(ours) == sorted(expected)


@pytest.mark.xdist_group("spark")
def test_spark_reads_an_hour_that_its_zone_skips(spark):
    times = ["2024-03-10 02:30:00.25", "2024-03-10 03:10:00.00"]
    frame = pa.table({"item": ["a", "b"], "position": [1, 1], "time": times})
    survey = pc.read_log(spark.createDataFrame(frame), lazy=True).survey
    assert [survey.start, survey.end] == [pd.Timestamp(time).timestamp() for time in times]


@pytest.mark.xdist_group("spark")
def test_spark_is_not_scored_in_memory(spark, fitted):
    frame = spark.createDataFrame(pa.table({"query": ["q"], "items": [["a", "b"]]}))
    with pytest.raises(pc.LogError, match="one row for each item"):
        fitted("pbm", "position").predict(frame)


@pytest.mark.xdist_group("spark")
def test_spark_refuses_two_items_in_a_slot(spark, table):
    frame = spark.createDataFrame(pa.Table.from_pandas(table.assign(**FAULTS["same position"])))
    with pytest.raises(pc.LogError, match="same position"):
        pc.PBM().fit(frame)


def test_executors_get_whole_pages(monkeypatch):
    monkeypatch.setattr(scoring, "_ROWS_AT_ONCE", 4)
    pages = np.repeat(np.arange(5), [3, 9, 1, 2, 3])
    chunks = [c["p"].to_numpy() for c in scoring._chunks(pa.table({"p": pages}).to_batches(2), "p")]
    np.testing.assert_array_equal(np.concatenate(chunks), pages)
    assert len(chunks) > 2
    assert sum(len(set(chunk)) for chunk in chunks) == 5


@pytest.mark.xdist_group("spark")
@pytest.mark.parametrize("page", [int, str])
def test_spark_fits_and_scores(page, spark, fitted, split, tmp_path):
    (train, test), expected = split("position"), fitted("pbm", "position")
    frames = []
    for name, log in {"train": train, "test": test}.items():
        rows = log.to_frame().astype({"page": page}).assign(n=range(len(log)), CTR=1)
        rows.to_parquet(tmp_path / name, index=False)
        frames.append(spark.read.parquet(str(tmp_path / name)).repartition(2))
    np.testing.assert_allclose(pc.PBM().fit(frames[0]).ctr(test), expected.ctr(test), rtol=0.01)

    fit = fitted("ubm", "position")
    scored = fit.predict(frames[1], conditional=True).toArrow().to_pandas().sort_values("n")
    assert "input_CTR" in scored
    wanted = fit.predict(test, conditional=True)
    np.testing.assert_allclose(scored[wanted.columns], wanted, rtol=1e-5)


@pytest.mark.parametrize("model", ["pbm", "dbn"])
def test_minibatches_give_the_same_answer(split, fitted, monkeypatch, model):
    expected = fitted(model, "position").relevance()
    monkeypatch.setattr(guide, "_BLOCKS_IN_BATCH", 0.25)
    gaps = pc.MODELS[model]().fit(split("position")[0]).relevance()["mean"] - expected["mean"]
    assert 0 < np.sqrt(np.mean((gaps / expected["sd"]) ** 2)) < 0.15


WORKER = """
import signal, sys, jax, numpy as np, pmclick as pc
jax.config.update("jax_disable_most_optimizations", True)
signal.alarm(200)
port, process, path = sys.argv[1:]
address = f"127.0.0.1:{port}"
jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
log = pc.read_log(f"{path}/train.parquet", lazy=True)
fits = {
    "pbm": pc.PBM().fit(log, devices=jax.devices()),
    "dbn": pc.DBN().fit(log, devices=jax.devices()),
}
np.savez(f"{path}/{process}.npz", **{name: f.relevance()["mean"] for name, f in fits.items()})
try:
    pc.PBM().fit(log.split(0.2 + 0.1 * int(process))[0], devices=jax.devices())
except ValueError as error:
    print(error)
"""


def test_two_processes_match_one(split, fitted, tmp_path):
    train = split("position")[0]
    train.to_frame().to_parquet(tmp_path / "train.parquet")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, str(port), str(process), str(tmp_path)],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"},
        )
        for process in range(2)
    ]
    try:
        outputs = [worker.communicate(timeout=200)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert all("same model and log" in output for output in outputs)
    first, second = (np.load(tmp_path / f"{process}.npz") for process in range(2))
    alone = {name: fitted(name, "position") for name in ("pbm", "dbn")}
    for name, fit in alone.items():
        np.testing.assert_array_equal(first[name], second[name])
        np.testing.assert_allclose(first[name], fit.relevance()["mean"], atol=1e-3)


def test_the_core_imports_with_only_what_a_gpu_image_has():
    absent = "arviz arviz_stats bs4 duckdb netCDF4 platformdirs pyspark python_calamine"
    code = f"""
import sys
sys.set_lazy_imports_filter(lambda *names: False)
sys.modules.update(dict.fromkeys({absent.split()}))
import pmclick as pc, pmclick.posterior.build
pc.PBM().fit, pc.simulate.position, pc.read_log
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_devices_must_be_devices(table):
    with pytest.raises(TypeError, match=r"jax\.devices"):
        pc.PBM().fit(table, devices=jax.device_count())
