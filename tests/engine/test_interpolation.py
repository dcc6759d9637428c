"""The rules of `interpolate_frames` for floats, other types, gaps and ends."""

import numpy as np
import pytest

from sagittal import interpolate_frames

NAN = np.nan


def test_floats_match_numpy_and_keep_their_dtype_and_shape():
    rng = np.random.default_rng(0)
    source_times = np.cumsum(rng.uniform(0.001, 0.02, 50))
    values = rng.normal(size=(50, 3, 2)).astype(np.float32)
    times = rng.uniform(-0.1, 0.7, 200)
    result = interpolate_frames(times, source_times, values)
    assert result.dtype == np.float32
    assert result.shape == (200, 3, 2)
    np.testing.assert_allclose(result[:, 2, 1], np.interp(times, source_times, values[:, 2, 1]), atol=1e-6)


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [("keep", [0, 0, NAN, NAN, 8, 8]), ("bridge", [0, 0, 1, 4, 8, 8]), ("nearest", [0, 0, 0, NAN, 8, 8])],
)
def test_gap_rules_apply_to_each_column_and_ends_are_held(gaps, expected):
    values = np.array([[0, 0, NAN], [NAN, 1, NAN], [8, 2, NAN]])
    result = interpolate_frames(np.array([-1, 0, 0.25, 1, 2, 3]), np.arange(3), values, gaps)
    np.testing.assert_array_equal(result.T, [expected, [0, 0, 0.25, 1, 2, 2], [NAN] * 6])


def test_other_types_come_from_the_nearest_frame():
    result = interpolate_frames(np.array([-1, 0.4, 0.5, 9]), np.arange(2), np.array(["a", "b"]), "bridge")
    assert result.tolist() == ["a", "a", "b", "b"]
