"""Saved fits: what comes back, what a slim one leaves out, and what is refused."""

import datetime as dt
import errno
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import pmclick as pc
from pmclick import storage
from pmclick.posterior.record import Posterior
from pmclick.storage import StorageError, classes, netcdf
from pmclick.storage.encoding import Encoder
from pmclick.storage.slim import slimmed
from pmclick.terms.inputs import identity
from pmclick.terms.rows import hash_labels

SAVED = Path(__file__).parent / "saved"
FITS = [
    ("cmma", "ads", "svi"),
    ("dbn", "dbn", "svi"),
    ("pbm", "position", "map"),
    ("pbm", "position", "mcmc"),
]
ODD_NAME = "(cost/click) "


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.fixture
def again(path):
    def round_trip(record, model=None):
        storage.write(path, "test", record)
        return storage.read(path, model)[1]

    return round_trip


def identical(a, b):
    assert_frame_equal(a, b, check_exact=True)


def fingerprint(record):
    encoder = Encoder()
    return encoder.encode(record), bytes(encoder.blob)


@pytest.mark.parametrize("slim", [False, True])
@pytest.mark.parametrize(("model", "log", "method"), FITS)
def test_a_loaded_fit_gives_the_same_answers(fitted, split, path, model, log, method, slim):
    fit, test = fitted(model, log, method), split(log)[1]
    fit.save(path, slim=slim)
    loaded = pc.load(path)
    assert repr(loaded) == repr(fit)
    identical(loaded.predict(test), fit.predict(test))
    identical(loaded.examination(), fit.examination())
    identical(loaded.parameters(), fit.parameters())
    counts = ["impressions", "clicks"] * slim
    identical(loaded.relevance().drop(columns=counts), fit.relevance().drop(columns=counts))
    if slim:
        identical(loaded.parts(), fit.parts())
    else:
        assert fingerprint(loaded.posterior) == fingerprint(fit.posterior)


def test_predictions_are_identical_in_a_new_process(fitted, split, tmp_path):
    for model, log, method in FITS[:2]:
        fitted(model, log, method).save(tmp_path / f"{model}.nc")
        split(log)[1].to_frame().to_parquet(tmp_path / f"{model}.parquet")
    script = """import numpy, pmclick as pc
for m in ("cmma", "dbn"):
    numpy.save(m, pc.load(m + ".nc").predict(m + ".parquet").to_numpy())"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    # Other tests leave unoptimised kernels in this process, and those round differently.
    jax.clear_caches()
    for model, log, _ in FITS[:2]:
        expected = pc.load(tmp_path / f"{model}.nc").predict(split(log)[1])
        np.testing.assert_array_equal(np.load(tmp_path / f"{model}.npy"), expected)


@pytest.mark.parametrize("version", range(1, storage.FORMAT + 1))
def test_every_format_version_still_predicts(version):
    expected = pd.read_csv(SAVED / f"format-{version}.csv", dtype={"item": "str"})
    fit = pc.load(SAVED / f"format-{version}.nc")
    predicted = fit.predict(expected.drop(columns=["ctr", "sd", "lower", "upper"]))
    np.testing.assert_allclose(predicted, expected[predicted.columns], rtol=1e-3)


def test_arviz_reads_the_posterior(fitted, path):
    fit = fitted("pbm", "position", "mcmc")
    fit.save(path)
    with xr.open_datatree(path) as tree:  # arviz.from_netcdf is this function
        assert tree.attrs["pmclick_format"] == storage.FORMAT
        for group in ("posterior", "sample_stats"):
            xr.testing.assert_equal(tree[group].to_dataset(), fit.idata[group].to_dataset())


def test_names_that_netcdf_refuses_are_replaced(path):
    names = ["a/b", "a_b", " x ", "(y)", "n\0l", "é" * 300, "é" * 301, "e\u0301", "\u00e9", "€"]
    group = xr.Dataset({name: (f"{name} level", [n / 10]) for n, name in enumerate(names)})
    storage.write(path, "test", None, {"posterior": group})
    with xr.open_datatree(path) as tree:
        assert tree["posterior"]["a_b"].item() == 0.1
        values = sorted(variable.item() for variable in tree["posterior"].data_vars.values())
    assert values == [n / 10 for n in range(len(names))]


@pytest.mark.parametrize("name", pc.MODELS)
def test_every_named_model_is_rebuilt(split, again, name):
    spec = pc.MODELS[name]().bind(split("organic" if name.startswith("ad") else "ads")[0])
    assert again(spec) == spec


@pytest.mark.parametrize(
    "prior",
    [
        dist.LogNormal(1, 0.5),
        dist.Delta(np.array([0.5, 0.25])),
        dist.InverseGamma(3.0, 2.0),
        dist.TruncatedNormal(0.3, 1.0, low=0.0, high=2.0),
        dist.StudentT(4.0, 0.0, jnp.ones(2)).expand([3, 2]).to_event(1),
        dist.TransformedDistribution(
            dist.Beta(2.0, 3.0), dist.transforms.AffineTransform(0.0, 2.0)
        ),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_priors_are_rebuilt(again, prior):
    loaded, at = again(prior), np.full(prior.shape(), 0.5)
    assert type(loaded) is type(prior)
    np.testing.assert_array_equal(loaded.log_prob(at), prior.log_prob(at))


def test_labels_keep_their_types_and_text(again):
    labels = [
        *("007", "NA", "", "a\0b", "\ud800", 7, 7.0, True, 10**25, float("inf"), None, b"\xff"),
        *((1, "a"), UUID(int=5), Decimal("1.50"), np.int8(3), np.str_("x"), pd.NA, pd.NaT),
        *(dt.date(2024, 3, 31), dt.time(1, 2), dt.datetime(2024, 3, 31, tzinfo=dt.UTC)),
        *(pd.Timestamp("2024-10-27 00:30Z").tz_convert("Europe/Oslo"), pd.Timedelta(1, "ns")),
        *(pd.Timestamp("2024-01-01 00:00+05:30"), pd.Period("2024-03"), pd.Interval(0, 1.5)),
    ]
    loaded = again(pd.DataFrame({"label": pd.Series(labels, dtype=object)}))["label"]
    assert [(type(v), str(v)) for v in loaded] == [(type(v), str(v)) for v in labels]


def test_frames_keep_their_types(again):
    frame = pd.DataFrame(
        {
            "hash": np.array([0, 2**64 - 1, 2**63], np.uint64),
            "text": pd.array(["007", None, "NA"], "str"),
            "objects": pd.Series(["a", "b", "c"], dtype=object),
            "bins": pd.cut([1, 5, np.nan], 2),
            "unused": pd.Categorical([7, None, 7], [9, 7]),
            "gaps": pd.array([2**60 + 1, None, 0], "Int64"),
            "flags": pd.array([True, None, False], "boolean"),
            "when": pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo", unit="s"),
            7: pd.date_range("2024-03-30", periods=3),
        }
    )
    for table in (frame, frame.iloc[:0], frame[[]], frame.set_index(["text", "hash"]), frame[::-2]):
        identical(again(table), table)


def test_arrays_keep_their_memory_order(again):
    array = np.arange(24, dtype=np.float32).reshape(2, 3, 4).transpose(1, 2, 0)
    first, second, lone = again([array, array, np.array(1.5)])
    assert (first.strides, first.tolist(), lone.shape) == (array.strides, array.tolist(), ())
    first += 1
    np.testing.assert_array_equal(second, array)


@pytest.mark.parametrize("value", [object(), len, np.zeros(1, "i4,O"), pd.arrays.SparseArray([1])])
def test_what_cannot_be_stored_is_refused(path, value):
    with pytest.raises(StorageError, match="Cannot save"):
        storage.write(path, "test", {"value": value})
    assert not list(path.parent.iterdir())


@dataclass(frozen=True, repr=False)
class Bent(pc.terms.Term):
    column: str
    bend: Any = jnp.tanh

    @property
    def inputs(self):
        return (pc.terms.Number((self.column,)),)

    def logits(self, scope):
        slope = scope.sample(f"{self.column}_bent", dist.Normal(0.0, 1.0))
        return slope * self.bend(scope.value(self.inputs[0])[..., 0])


@dataclass(frozen=True, repr=False, kw_only=True)
class Steep(pc.browsing.Position):
    power: float = 2.0


class Wide(dist.Normal):
    pass


def own_model(*terms):
    return pc.ClickModel(relevance=sum(terms, pc.terms.User()))


@pytest.fixture(scope="module")
def personal(split, quickly):
    """A log with users and conversions, and a fit to it that has a term of our own."""
    frame, rng = split("ads")[0].to_frame().head(6000), np.random.default_rng(0)
    frame = frame.assign(
        user="person-" + (frame["page"].astype(int) % 40).astype("str"),
        conversion=frame["click"] * (rng.random(len(frame)) < 0.3),
    ).rename(columns={"price": ODD_NAME})
    with quickly():
        return frame, own_model(Bent(ODD_NAME)).fit(frame)


def test_an_own_term_comes_from_the_model(personal, path, quick_compilation):
    frame, fit = personal
    fit.save(path)
    identical(pc.load(path, own_model(Bent(ODD_NAME))).predict(frame), fit.predict(frame))
    for model, message in [
        (None, r"your own Bent\(column=.*model=model"),
        (own_model(), "this model has no Bent"),
        (own_model(Bent("other")), r"this model has Bent\(column='other'"),
        (own_model(Bent(ODD_NAME, jnp.sin)), "function tanh.*function sin"),
    ]:
        with pytest.raises(StorageError, match=message):
            pc.load(path, model)


def test_an_own_term_whose_code_changed_is_refused(personal, path):
    def logits(self, scope):
        return scope.sample("renamed", dist.Normal(0.0, 1.0))

    personal[1].save(path)
    changed = type("Bent", (Bent,), {"logits": logits})
    with pytest.raises(StorageError, match=r"has changed.*'renamed'"):
        pc.load(path, own_model(changed(ODD_NAME)))


def test_an_own_browsing_keeps_what_it_took_from_the_log(split, again):
    model = pc.ClickModel(Steep(power=3.0), priors={"intercept": Wide(0.0, 5.0)})
    spec = model.bind(split("organic")[0])
    assert spec.browsing.by == ("block",)
    assert again(spec, model) == spec
    with pytest.raises(StorageError, match=r"scale=5.*scale=6"):
        again(spec, pc.ClickModel(Steep(power=3.0), priors={"intercept": Wide(0.0, 6.0)}))


def test_another_model_is_refused(fitted, path):
    fitted("cmma", "ads").save(path)
    with pytest.raises(StorageError, match="a fit of CMMA, and this model is DBN"):
        pc.load(path, pc.DBN())


def test_a_slim_fit_has_no_trace_of_users(personal, path, quick_compilation):
    (frame, fit), model = personal, own_model(Bent(ODD_NAME))
    traces = [b"person-", *(h.tobytes() for h in np.unique(hash_labels(frame["user"])))]

    def found():
        with xr.open_datatree(path) as tree:
            values = [v.to_numpy() for node in tree.subtree for v in node.variables.values()]
        text = [" ".join(v).encode() if v.dtype.kind in "UOT" else v.tobytes() for v in values]
        content = b"".join([path.read_bytes(), *text])
        return [trace in content for trace in traces]

    fit.save(path)
    fit.parts()
    before = fingerprint(fit.posterior)
    assert all(found())
    fit.save(path, slim=True)
    assert not any(found())
    assert fingerprint(fit.posterior) == before

    slim = pc.load(path, model)
    for posterior in (slim.posterior, slim.conversion.posterior):
        assert posterior.counts is posterior.pages is None
        assert not {"impressions", "clicks"} & {*posterior.pairs, *posterior.grid}
    # Two contexts that differed only by user would link the pairs of one user.
    contexts = np.column_stack(identity(slim.posterior.anchors.contexts))
    assert len(np.unique(contexts, axis=0)) == len(contexts)
    identical(slim.conversion.predict(frame), fit.conversion.predict(frame))
    strangers = frame.assign(user="new " + frame["user"])
    np.testing.assert_allclose(slim.ctr(strangers), fit.ctr(strangers), rtol=0.02)
    np.testing.assert_allclose(slim.ctr(frame), slim.ctr(strangers), rtol=0.05)
    with pytest.raises(ValueError, match="slim"):
        slim.update(frame)


@pytest.mark.parametrize("options", [{"unit": ["user", "item"]}, {"examination_by": "user"}])
def test_a_model_that_needs_its_users_is_not_saved_slim(personal, options):
    frame, fit = personal
    posterior = replace(fit.posterior, spec=pc.PBM(**options).bind(pc.ClickLog(frame)))
    with pytest.raises(StorageError, match="without its user ids"):
        slimmed(posterior)


def test_damage_anywhere_is_detected(path):
    whole = (SAVED / "format-1.nc").read_bytes()
    for at in [*np.linspace(0, len(whole) - 1, 40).astype(int), len(whole) - 40]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(StorageError, match="damaged"):
                pc.load(path)


def test_other_files_are_refused(path, monkeypatch):
    xr.Dataset({"a": ("x", [1])}).to_netcdf(path)
    with pytest.raises(StorageError, match="another program"):
        pc.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(netcdf, "FORMAT", storage.FORMAT + 1)
        storage.write(path, "fit", None)
    with pytest.raises(StorageError, match=r"newer format.*Upgrade"):
        pc.load(path)


@pytest.mark.parametrize("name", ["pathlib.Path", "terms.np", "numpyro.os", "terms.Term"])
def test_only_listed_classes_are_built(again, monkeypatch, name):
    monkeypatch.setitem(classes.names(), pc.terms.Query, name)
    with pytest.raises(StorageError, match="does not know"):
        again(pc.terms.Query())


def test_a_field_with_a_default_needs_no_new_version(fitted, path, monkeypatch):
    @dataclass
    class Later(Posterior):
        added: int = 5

    fitted("cmma", "ads").save(path)
    monkeypatch.setitem(classes.allowed(), "posterior.Posterior", Later)
    assert pc.load(path).posterior.added == 5


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    storage.write(path, "test", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*fit\.nc"):
        storage.write(path, "test", "new")
    assert storage.read(path) == ("test", "old")
    assert list(path.parent.iterdir()) == [path]


def test_saving_again_keeps_permissions_and_links(path):
    storage.write(path, "test", "old")
    path.chmod(0o600)
    link = path.with_name("latest.nc")
    link.symlink_to(path)
    storage.write(link, "test", "new")
    assert link.is_symlink()
    assert (storage.read(path)[1], path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_program_s_record_goes_to_the_program(path):
    class Program:
        name = "ours"

        def restore(self, record):
            return record["draws"]

    storage.write(path, "program", {"draws": [1.5]})
    assert pc.load(path, Program()) == [1.5]
    with pytest.raises(StorageError, match=r"model=pc\.Program"):
        pc.load(path)
    with pytest.raises(StorageError, match="a fit of CMMA, and this model is ours"):
        pc.load(SAVED / "format-1.nc", Program())
