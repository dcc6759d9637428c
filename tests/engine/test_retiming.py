import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagittal import Retimer, SagittalError, Track, retime

CHANNELS = ("ul_y", "ll_y", "tt_y")
RATES = [24, 25, 29.97, 30, 60, 120]


def make_track(values, first=0, **extras):
    return Track(CHANNELS, (first + np.arange(len(values))) / 100, values, extras, estimated=True)


@pytest.mark.parametrize("rate", RATES)
def test_a_closure_of_one_frame_survives_wherever_it_falls_and_takes_its_columns_along(rate):
    values, closed = np.tile([10.0, 0, 0], (1000, 1)), np.arange(10, 990, 13)
    values[closed, 1] = 10
    values[closed + 1, 2] = 5  # the tongue closes in the same frame, and gives way
    result = retime(make_track(values, phone=np.where(values[:, 1] > 0, "p", "aa")), rate)
    is_closed = result["ul_y"] == result["ll_y"]
    assert is_closed.sum() == len(closed)
    assert set(result["phone"][is_closed]) == {"p"}
    assert abs(result.times[is_closed] - closed / 100).max() <= 0.5 / rate + 1e-9
    np.testing.assert_array_equal(result.seq, np.arange(np.ceil(10 * rate)))


@pytest.mark.parametrize("rate", RATES)
def test_steady_movement_is_sampled_at_its_own_time(rate):
    result = retime(make_track(np.arange(300)[:, None] * np.array([3.0, 1, 2])), rate)
    np.testing.assert_allclose(result["ll_y"], np.minimum(result.times * 100, 299), atol=1e-5)
    assert result.estimated
    assert result.frame_rate == rate


@given(st.sampled_from([1, *RATES, 100, 240]), st.lists(st.integers(0, 120), max_size=30), st.integers(0, 500))
def test_the_pieces_do_not_change_the_result(rate, cuts, first):
    rng = np.random.default_rng(first)
    pitch = np.where(rng.random(120) < 0.3, np.nan, 100)
    source, edges = make_track(rng.normal(0, 3, (120, 3)), first, pitch=pitch), [0, *sorted(cuts), 120]
    result = Track.join(Retimer(rate).run(source.rows(slice(*edges[i : i + 2])) for i in range(len(edges) - 1)))
    expected = retime(source, rate)
    np.testing.assert_array_equal(result.times, expected.times)
    np.testing.assert_allclose(result.values, expected.values, atol=1e-6)
    np.testing.assert_array_equal(result["pitch"], expected["pitch"])


def test_impossible_rates_and_tracks_are_refused():
    for rate in (0, 1000, np.nan):
        with pytest.raises(SagittalError, match="1 to 240"):
            Retimer(rate)
    with pytest.raises(SagittalError, match="100 frames a second"):
        retime(retime(make_track(np.zeros((50, 3))), 30), 60)
