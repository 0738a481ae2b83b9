"""Traces kept on disk: when a new process may reuse one, and when it must not."""

from dataclasses import dataclass

import numpy as np
import pytest

import pmclick as pc
from pmclick.program import traces

ONES = np.ones(3, np.float32)


@dataclass(frozen=True, repr=False)
class Own(pc.terms.Term):
    scale: float


@pytest.fixture
def run(tmp_path, monkeypatch):
    """`run(term)` acts as a new process would. It returns the result, and whether it traced."""
    monkeypatch.setenv("PMCLICK_CACHE", str(tmp_path))
    traced = []

    def scaled(term, values):
        traced.append(term)
        return term.scale * values

    scaled.__module__, scaled.__qualname__ = "pmclick.example", "scaled"

    def run(term, values=ONES):
        traced.clear()
        return float(traces.kept(scaled, static=1)(term, values).sum()), bool(traced)

    return run


def test_a_trace_serves_only_the_same_model_shapes_and_code(run, monkeypatch):
    assert run(pc.terms.Item(2.0)) == (6, True)
    assert run(pc.terms.Item(2.0), 2 * ONES) == (12, False)
    assert run(pc.terms.Item(3.0)) == (9, True)
    assert run(pc.terms.Query(2.0)) == (6, True)
    assert run(pc.terms.Item(2.0), ONES[:2]) == (4, True)
    monkeypatch.setattr(traces, "_CODE", "another version")
    assert run(pc.terms.Item(2.0)) == (6, True)


def test_a_users_own_part_is_always_traced(run):
    assert run(Own(2.0)) == run(Own(2.0)) == (6, True)


def test_a_broken_file_is_replaced(run, tmp_path):
    run(pc.terms.Item(2.0))
    [path] = (tmp_path / "traces").iterdir()
    path.write_bytes(path.read_bytes()[:-10])
    assert [run(pc.terms.Item(2.0)) for _ in range(2)] == [(6, True), (6, False)]


def test_a_folder_that_cannot_be_written_costs_only_time(run, tmp_path):
    (tmp_path / "traces").touch()
    assert run(pc.terms.Item(2.0)) == run(pc.terms.Item(2.0)) == (6, True)


def test_the_folder_does_not_grow_without_end(run, tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "_MOST_FILES", 2)
    for scale in 1.0, 2.0, 3.0:
        run(pc.terms.Item(scale))
    assert len(list((tmp_path / "traces").iterdir())) == 2
