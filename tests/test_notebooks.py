"""The notebooks' code on the shared small logs, and the outputs that they are stored with."""

import ast
import json
import re
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest

import pmclick as pc

FOLDER = Path(__file__).parents[1] / "notebooks"
LOCAL_PATH = re.compile(r"site-packages|/(home|Users|tmp|work)/|[A-Z]:\\\\")


def cells(name, kind):
    notebook = json.loads((FOLDER / f"{name}.ipynb").read_text(encoding="utf-8"))
    return [cell for cell in notebook["cells"] if cell["cell_type"] == kind]


def run_cell(source, names):
    """Run a cell and render its result, as a kernel would."""
    tree = ast.parse(source)
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<cell>", "exec"), names)
    if last:
        result = eval(compile(ast.Expression(last.value), "<cell>", "eval"), names)
        assert getattr(result, "_repr_html_", result.__repr__)()
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


@pytest.fixture
def run(simulated, split):
    """`run(notebook, "ads")` runs it on that shared log, and returns the names that it leaves."""
    plt.switch_backend("agg")

    def run_notebook(name, log, **parameters):
        train, test = split(log)
        parameters |= {"simulation": simulated(log), "train": train, "test": test}
        names = {"__name__": __name__}
        for cell in cells(name, "code"):
            source = "".join(cell["source"])
            if "parameters" in cell["metadata"].get("tags", []):
                nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)]
                assert {n.id for n in nodes if isinstance(n.ctx, ast.Store)} == set(parameters)
                names |= parameters
            else:
                run_cell(source, names)
        return SimpleNamespace(**names)

    return run_notebook


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.ipynb")))
def test_stored_outputs_are_from_one_clean_run(name):
    code = cells(name, "code")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell["outputs"]]
    assert len(outputs) >= len(code) - 2  # The imports and the parameters show nothing.
    for output in outputs:
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr"
        output.get("data", {}).pop("image/png", None)
        assert not LOCAL_PATH.search(json.dumps(output))
    assert "simulated" in "".join(cells(name, "markdown")[0]["source"])


def test_quick_start(run):
    nb = run("1-quick-start", "position")
    assert nb.covered.mean() > 0.8
    assert nb.scores.index[-1] == "RankCTR"


def test_mainline_ads(run):
    nb = run("2-mainline-ads", "ads")
    assert nb.by_depth.found
    assert list(nb.scores.index) == ["+ neighbours", "+ depth", "position"]
    np.testing.assert_allclose(nb.curves["mean"], nb.curves["truth"], rtol=0.35)
    assert nb.agreement > 0.3


def test_ads_with_organic_results(run):
    nb = run("3-ads-with-organic-results", "organic")
    assert nb.rho["mean"] == pytest.approx(nb.simulation.parameters["rho"], abs=0.2)
    assert nb.scores.loc["AdOrg", "difference"] >= -2 * nb.scores.loc["AdOrg", "difference_se"]


def test_compete_or_collaborate(run):
    # The analysis needs this many pages to see anything, but compiles nothing.
    market = {"pages": 300_000, "depth": 3, "queries": 200}
    rivals = pc.simulate.frm(t=0.01, decay=0, **market).log
    allies = pc.simulate.frm(t=1, decay=5, **market).log
    nb = run("4-compete-or-collaborate", "frm", rivals=rivals, allies=allies)
    assert nb.slopes.loc["rivals", "upper"] < 0 < nb.slopes.loc["allies", "lower"]
    assert nb.scores.index[0] == "FRM"
    error = abs(nb.recovered["mean"] - nb.recovered["truth"])
    assert error["t"] < 3 * nb.recovered["sd"]["t"]
    # c trades off against the level of relevance, and SVI understates its spread.
    assert error["c"] < 0.25


def test_svi_against_mcmc(run):
    # The shared fit's warm-up, so that its compiled sampler serves.
    sampling = {"chains": 2, "warmup": 200, "draws": 200}
    nb = run("5-svi-against-mcmc", "position", sampling=sampling)
    assert (nb.both.summary["correlation"] > 0.99).all()
    np.testing.assert_allclose(nb.both.summary["sd_ratio"], 1, atol=0.25)
    np.testing.assert_allclose(nb.scores.loc[["SVI", "MCMC"], "coverage"], 0.9, atol=0.06)


def test_from_posterior_to_decisions(run):
    nb = run("6-from-posterior-to-decisions", "ads")
    assert nb.gain["lower"] > 0
    assert abs(nb.gain["change"] - nb.true_gain) < 3 * nb.gain["sd"]
    assert nb.tops.index[0] == nb.first
    assert len(nb.tops) > 1
    assert nb.slate.exhaustive


def test_your_own_model(run):
    nb = run("7-your-own-model", "position")
    decay = nb.composed.parameters().loc["decay"]
    assert abs(decay["mean"] - 0.8) < 3 * decay["sd"]
    assert nb.program.parameters().loc["decay", "mean"] > decay["mean"]
    assert nb.scores.loc["PowerLaw", "difference"] > -0.001
