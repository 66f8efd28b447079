import numpy as np
import pytest

from olapkit.kernels.fragments import Fragment, candidates, picked

SHARES = [0.7, 0.2, 0.099, 0.001]


@pytest.mark.parametrize("seed", range(14))
def test_candidates_hold_every_row_that_passes_and_pass_what_they_claim(seed):
    rng = np.random.default_rng(seed)
    columns = rng.choice(len(SHARES), (seed % 7 + 1, 150_001), p=SHARES)
    filters, passes = {}, []
    for level, column in enumerate(columns):
        starts = np.r_[0, np.bincount(column).cumsum()]
        fragment = Fragment.of(starts, column.argsort(), {level: np.arange(4)}, {level: 4})
        members = rng.choice(4, rng.integers(1, 3), replace=False, p=[0.6, 0.2, 0.1, 0.1])
        filters[level] = fragment, np.where(np.isin(range(4), members), 0, -1).astype(np.int32)
        passes.append(np.isin(column, members))
    rows, length, passed = candidates(filters)
    found = np.sort(picked(np.arange(columns.shape[1]), rows, length))
    assert passed
    assert np.array_equal(found, np.all([passes[level] for level in passed], axis=0).nonzero()[0])
