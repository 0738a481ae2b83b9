"""Grouping and collapsing, against pandas."""

import numpy as np
import pandas as pd
import pytest

import pmclick as pc
from pmclick.logs.collapse import Reads, collapse, group


@pytest.mark.parametrize("rows", [20, 3000])
@pytest.mark.parametrize(("columns", "values"), [(2, 3), (3, 15), (9, 2000)])
def test_rows_share_a_number_only_if_they_are_equal(rows, columns, values):
    rng = np.random.default_rng(0)
    table = rng.integers(values, size=(rows // 2, columns))[rng.integers(rows // 2, size=rows)]
    number, example = group(table.T, rows)
    np.testing.assert_array_equal(table[example][number], table)
    assert len(example) == len(np.unique(table, axis=0))


@pytest.mark.parametrize("rows", [20, 3000])
def test_numbers_with_no_gaps_are_kept(rows):
    numbers = np.random.default_rng(0).permutation(rows) // 2
    np.testing.assert_array_equal(group([numbers], rows)[0], numbers)


def test_columns_that_are_huge_or_nearly_alike_still_tell_rows_apart():
    small = np.random.default_rng(0).integers(9, size=3000)
    nearly = np.r_[small[:-1], (small[-1] + 1) % 9]
    table = np.c_[small + (2**63 - 10), small, small, nearly, small[::-1] - 2**62]
    number, example = group(table.T, len(table))
    np.testing.assert_array_equal(table[example][number], table)
    assert len(example) == len(np.unique(table, axis=0))


@pytest.mark.parametrize("reads", list(Reads))
@pytest.mark.parametrize("blocks", [(), ("block",)])
def test_a_collapse_keeps_every_count(reads, blocks):
    market = {"queries": 3, "items": 8, "spare": 1, "depth": 2, "organic_depth": 2}
    frame = pc.simulate.ads_with_organic(500, **market).log.to_frame()
    frame = frame.assign(item=frame["item"].astype(int) % 3).sample(frac=1, random_state=0)
    log = pc.ClickLog(frame if blocks or not reads else frame.query("block == 'ad'"))
    keys = ["query", "item", "position", *blocks]
    found = collapse(log, keys, reads).frame
    assert len(found) < len(log) / 2
    sums = [
        rows.groupby(keys, observed=True)[["impressions", "click"]].sum()
        for rows in (found, log.frame.assign(impressions=1))
    ]
    pd.testing.assert_frame_equal(*sums, check_dtype=False)
