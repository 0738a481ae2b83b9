import json
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import pmclick as pc
from pmclick.report import page, study, write_report

MARKUP = '<img src=x onerror="document.title=1">$5 & {{ 7 * 7 }}'
# Runs in a page that frames the report, since the report itself allows no script.
PROBE = """<iframe src="report.html" width="380" onload="
const page = this.contentDocument;
document.body.textContent = JSON.stringify({
  title: page.title,
  widths: [...page.images].map(image => image.naturalWidth),
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  cell: page.querySelector('#too-low td').innerText,
})"></iframe>"""


def totals(moving=True):
    """Eight queries whose best item is mostly last and whose worst is mostly first."""
    query, item, position = np.indices((8, 4, 4)).reshape(3, -1)
    shown = np.where(item == position, 4000, 100 * moving)
    ctr = np.array([0.03, 0.2, 0.15, 0.4])[item] / (position + 1)
    frame = pd.DataFrame({"query": [MARKUP + str(q) for q in query], "item": item})
    clicks = np.random.default_rng(0).binomial(shown, ctr)
    return frame.assign(position=position + 1, impressions=shown, click=clicks)[shown > 0]


def read(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


def column(table, number):
    return [row.select("td")[number].text for row in table.select("tr:has(td)")]


# One worker takes them all, since they share slow fixtures.
pytestmark = [pytest.mark.xdist_group("report"), pytest.mark.usefixtures("quick_compilation")]


@pytest.fixture(scope="module")
def report(tmp_path_factory, quickly):
    with quickly():
        return write_report(totals(), tmp_path_factory.mktemp("report") / "report.html")


def test_the_report_finds_what_was_planted(report):
    soup = read(report)
    assert column(soup.select_one("#too-high"), 1) == ["0"] * 8
    assert column(soup.select_one("#too-low"), 1) == ["3"] * 8
    examination = np.array(column(soup.select_one("#bias table"), 1), float)
    np.testing.assert_allclose(examination, 1 / np.arange(1, 5), atol=0.07)
    models = column(soup.select_one("#models table"), 0)
    assert set(models[:2]) == {"PBM", "Unified"}
    assert len(models) == 4
    assert f"{totals()['click'].sum():,}" in soup.select_one("#log").text


def test_the_report_is_self_contained_and_text_stays_text(report):
    soup = read(report)
    assert not soup.select("script, link, [onerror]")
    assert all(tag["src"].startswith("data:") for tag in soup.select("[src]"))
    assert all(soup.select(tag["href"]) for tag in soup.select("[href]"))
    assert soup.select_one("#too-low td").text.startswith(MARKUP)
    assert os.listdir(report.parent) == [report.name]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_report_shows_in_a_narrow_browser(report, tmp_path):
    shutil.copy(report, tmp_path)
    (probe := tmp_path / "probe.html").write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path / 'profile'}", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout
    seen = json.loads(BeautifulSoup(dom, "html.parser").body.text)
    assert seen["title"] == "Click report"
    assert len(seen["widths"]) == 3
    assert min(seen["widths"]) > 0
    assert seen["overflow"] == 0
    assert seen["cell"].startswith(MARKUP)


def test_a_log_in_which_nothing_moves_gets_a_warning(tmp_path):
    soup = read(write_report(totals(moving=False), tmp_path / "report.html", "pbm"))
    assert "position" in soup.select_one("#warnings .alert").text


@pytest.mark.parametrize("click", [0, 1])
def test_one_row_with_no_query_makes_a_report(tmp_path, click):
    log = pd.DataFrame({"item": ["a"], "position": 1, "click": click})
    soup = read(write_report(log, tmp_path / "report.html", ["rankctr", "pbm"]))
    assert "too small" in soup.select_one("#models").text
    assert soup.select_one("b").text == "PBM"
    assert not soup.select("#placement table")


@pytest.mark.parametrize(
    ("name", "dropped", "suited"),
    [
        ("position", [], "dbn"),
        ("position", ["page"], "itemctr"),
        ("ads", [], "cmma"),
        ("organic", [], "adorg"),
    ],
)
def test_default_models_suit_the_log(simulated, name, dropped, suited):
    log = pc.ClickLog(simulated(name).log.to_frame().drop(columns=dropped))
    assert study.default_models(log) == ["pbm", "rankctr", suited, "unified"]


def test_a_failure_keeps_the_old_report_and_the_log(tmp_path, monkeypatch):
    (old := tmp_path / "report.html").write_text("old")
    with pytest.raises(ValueError, match="no model 'pmb'"):
        write_report(totals(), old, ["pmb"])
    with pytest.raises(ValueError, match="overwrite the log"):
        write_report(old, old)
    monkeypatch.setattr(page.Study, "of", lambda *_: pytest.fail("fitted despite a bad path"))
    with pytest.raises(FileNotFoundError, match="missing"):
        write_report(totals(), tmp_path / "missing" / "report.html")
    assert old.read_text() == "old"
    assert os.listdir(tmp_path) == [old.name]


def test_a_missing_time_does_not_undo_the_split_by_time(simulated):
    frame = simulated("position").log.to_frame()[::-1]
    frame["time"] = frame["time"].mask(frame["page"] == frame["page"].iloc[0])
    result = study.Study.of(pc.ClickLog(frame), "pbm")
    assert result.test.frame["time"].min() > frame["time"].quantile(0.79)
