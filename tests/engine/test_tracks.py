"""A track from Python: its columns, its tables, and post stages after the fact."""

from dataclasses import replace

import numpy as np
import pytest

import sagittal
import sagittal.testing
from sagittal import SagittalError, apply_posts

MEASURED = sagittal.testing.utterance(0, 2.0)[1]


def test_a_column_can_be_asked_of_every_piece_of_a_stream(default, speech):
    chunks = list(default.stream(16000).run(np.array_split(speech, 200)))
    assert not len(chunks[0])
    full_track = default.invert(speech, 16000, lookahead=None)
    for name in ("level", "tt_y", "tt_y_spread", "time"):
        np.testing.assert_allclose(np.concatenate([chunk[name] for chunk in chunks]), full_track[name], atol=0.01)
    assert "level" in full_track
    assert "pitch" not in full_track
    with pytest.raises(SagittalError, match="unknown column 'levl'; did you mean 'level'"):
        full_track["levl"]


def test_a_track_becomes_a_pandas_or_xarray_table(default, speech):
    track = default.configured(post=["tract"]).invert(speech, 16000, extras=["spectrum"])
    table, dataset = track.to_pandas(), track.to_xarray()
    assert len(table) == 100
    assert table["estimated"].all()
    assert dataset.attrs["estimated"]
    np.testing.assert_array_equal(table["lip_aperture"], track["lip_aperture"])
    np.testing.assert_array_equal(dataset["position"].sel(channel="tt_y"), table["tt_y"])
    np.testing.assert_array_equal(dataset["spread"].sel(channel="tt_y"), table["tt_y_spread"])
    assert dataset["spectrum"].shape == (100, 64)
    assert list(dataset["phone"].values) == list(table["phone"])


def test_post_stages_give_afterwards_what_they_give_in_a_model(default, speech):
    posts, settings = ["smooth", "tract", "blendshapes"], {"smooth.cutoff": 4}
    expected = default.configured(settings, posts).invert(speech, 16000)
    result = apply_posts(default.invert(speech, 16000), posts, settings, default.anatomy)
    assert result.estimated
    assert result.columns().keys() == expected.columns().keys()
    for name in ("tt_y", "tt_degree", "lip_aperture", "jawOpen"):
        np.testing.assert_allclose(result[name], expected[name], atol=1e-3)


def test_tract_variables_of_a_measured_track_are_missing_only_where_their_sensors_are():
    values = MEASURED.values.copy()
    values[10:20, MEASURED.channels.index("tt_y")] = np.nan
    values[30:35, :4] = np.nan
    values[:, [MEASURED.channels.index(name) for name in ("td_x", "td_y")]] = np.nan
    track = apply_posts(replace(MEASURED, values=values), ["tract"])
    assert not track.estimated
    assert track.times is MEASURED.times
    assert "speech" not in track
    np.testing.assert_array_equal(track.values, values)
    aperture = np.hypot(track["ul_x"] - track["ll_x"], track["ul_y"] - track["ll_y"])
    np.testing.assert_allclose(track["lip_aperture"], aperture)
    assert np.flatnonzero(np.isnan(track["tt_degree"])).tolist() == list(range(10, 20))
    assert np.isnan(track["td_degree"]).all()


def test_smoothing_a_measured_track_keeps_its_cutoff_in_hertz_and_its_gaps():
    times = np.arange(1000) / 250
    values = np.column_stack([np.sin(2 * np.pi * 6 * times)] * 2)
    values[:5, 0] = np.nan
    track = apply_posts(sagittal.Track(("tt_x", "tt_y"), times, values), ["smooth"], {"smooth.cutoff": 6})
    np.testing.assert_allclose(track["tt_y"][100:-100], values[100:-100, 1] / 2, atol=0.02)
    np.testing.assert_array_equal(np.isnan(track.values), np.isnan(values))


@pytest.mark.parametrize(
    ("post", "settings", "cause"),
    [("spread", {}, "learns from a corpus"), ("tract", {"smooth.cutoff": 3}, "not an option"), ("trac", {}, "'tract'")],
)
def test_a_post_stage_that_cannot_apply_says_why(post, settings, cause):
    with pytest.raises(SagittalError, match=cause):
        apply_posts(MEASURED, [post], settings)


@pytest.mark.parametrize("suffix", [".mat", ".wav"])
def test_an_empty_track_is_refused_by_a_format_without_timestamps(tmp_path, suffix):
    with pytest.raises(sagittal.SagittalError, match="no frames"):
        sagittal.write_track(tmp_path / f"empty{suffix}", sagittal.Track(("tt_y",), np.empty(0), np.empty((0, 1))))
    assert not list(tmp_path.iterdir())


def test_no_frames_give_no_phone_labels():
    assert sagittal.phone_labels(np.empty(0), np.empty(0, str)) == []
