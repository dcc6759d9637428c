"""Gestures and measures on movements whose answers are known."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sagittal
from sagittal import LANDMARKS, Anatomy, Label, SagittalError, Track
from sagittal_plugins.formats.textgrid import write_textgrid

THRESHOLD_PHASE = np.arcsin(0.2) / np.pi  # of a half cosine, at which its speed is a fifth of the peak


def make_gesture(times, start, closing, hold, opening):
    """Return a half-cosine movement from 0 to 1 and back, between two smaller opposite movements."""

    def step(at, length):
        return (1 - np.cos(np.pi * np.clip((times - at) / length, 0, 1))) / 2

    release = start + closing + hold
    return (
        step(start, closing) - step(release, opening) - step(start - 0.15, 0.15) / 2 + step(release + opening, 0.15) / 2
    )


def make_tongue_tip_track(movement, times, estimated=False):
    return Track(("tt_x", "tt_y"), times, np.outer(movement, [6, 8]), estimated=estimated)


@given(st.floats(0.4, 0.9), st.floats(0.12, 0.25), st.floats(0.12, 0.25), st.sampled_from([100, 145.6, 250, 400]))
def test_landmarks_of_a_known_movement(start, closing, opening, rate):
    times, turn = np.arange(0, 2, 1 / rate), start + closing
    track = make_tongue_tip_track(make_gesture(times, start, closing, 0, opening), times)
    table = sagittal.find_gestures(track, [Label(turn - 0.04, turn + 0.04, "t")])
    phases = np.array([THRESHOLD_PHASE, 0.5, 1 - THRESHOLD_PHASE])
    expected = [*(start + closing * phases), turn, *(turn + opening * phases)]
    np.testing.assert_allclose([table[name][0] for name in LANDMARKS], expected, atol=0.008)
    for prefix, length in (("", closing), ("release_", opening)):
        peak, amplitude = 5 * np.pi / length, 5 * (1 + np.cos(np.pi * THRESHOLD_PHASE))
        assert table[f"{prefix}peak_velocity"][0] == pytest.approx(peak, rel=0.03)
        assert table[f"{prefix}amplitude"][0] == pytest.approx(amplitude, rel=0.03)
        assert table[f"{prefix}stiffness"][0] == pytest.approx(peak / amplitude, rel=0.04)


def test_a_long_closure_with_sensor_noise_has_one_long_plateau():
    times = np.arange(0, 2, 1 / 250)
    track = make_tongue_tip_track(make_gesture(times, 0.5, 0.12, 0.25, 0.12), times)
    track.values[:] += np.random.default_rng(0).normal(0, 0.05, track.values.shape)
    table = sagittal.find_gestures(track, [Label(0.6, 0.9, "tː")])
    assert (table["target"][0], table["release"][0]) == pytest.approx((0.612, 0.878), abs=0.012)


def test_a_token_without_a_clear_gesture_is_marked_and_has_no_figures():
    times = np.arange(0, 2, 0.01)
    movement = make_gesture(times, 0.5, 0.15, 0, 0.15)
    with_gap = np.where(abs(times - 0.57) < 0.05, np.nan, movement)
    cases = [
        (movement, "t", "clear"),
        (-movement, "t", "no constriction"),
        (movement / 20, "t", "no constriction"),
        (with_gap, "t", "missing samples"),
        (movement, "HH", "no articulator"),
        (movement, "p", "no sensor"),
        (np.maximum.accumulate(np.where(times > 0.5, movement, -0.5)), "t", "no release"),
    ]
    for values, phone, expected in cases:
        table = sagittal.find_gestures(make_tongue_tip_track(values, times), [Label(0.6, 0.7, phone)])
        assert table["gesture"][0] == expected
        assert np.isnan(table["onset"][0]) == (expected != "clear")


def test_each_phone_is_sought_on_its_own_articulator():
    channels = tuple(f"{sensor}_{axis}" for sensor in ("ul", "ll", "tt", "tb", "td") for axis in "xy")
    track = Track(channels, np.arange(100) / 100, np.zeros((100, 10)))
    expected = {"P": "lip_aperture", "pʰ": "lip_aperture", "f": "ll", "SH": "tt", "ŋ": "td", "ng": "td", "ˈiː": "tb"}
    expected |= {"UW1": "td", "ã": "tb", "AH0": "", "r": "tb"}
    table = sagittal.find_gestures(track, [Label(0.4, 0.5, phone) for phone in expected], {"r": "tb"})
    assert dict(zip(table["phone"], table["articulator"])) == expected


def test_lips_close_and_low_vowels_lower():
    times = np.arange(0, 2, 0.01)
    movement, still = make_gesture(times, 0.5, 0.15, 0, 0.15), 0 * times
    values = np.column_stack([still, still + 25, still, 8 * movement, still, -8 * movement])
    track = Track(("ul_x", "ul_y", "ll_x", "ll_y", "tb_x", "tb_y"), times, values)
    table = sagittal.find_gestures(track, [Label(0.6, 0.7, phone) for phone in ("b", "a", "i")])
    assert table["gesture"].tolist() == ["clear", "clear", "no constriction"]
    np.testing.assert_allclose(table["maximum_constriction"][:2], 0.65, atol=0.003)


def test_sampa_phones_have_their_own_articulators():
    channels = tuple(f"{sensor}_{axis}" for sensor in ("ll", "tt", "tb", "td") for axis in "xy")
    track = Track(channels, np.arange(100) / 100, np.zeros((100, 8)))
    expected = {"<p:>": "", "N": "td", "n": "tt", "V": "tb", "v": "ll"}
    table = sagittal.find_gestures(track, [Label(0.4, 0.5, phone) for phone in expected])
    assert dict(zip(table["phone"], table["articulator"])) == expected


def make_sensor_track(times, estimated=False, **heights):
    values = np.column_stack([axis for height in heights.values() for axis in (0 * times, height)])
    return Track(tuple(f"{sensor}_{axis}" for sensor in heights for axis in "xy"), times, values, estimated=estimated)


def test_a_ripple_in_the_speed_does_not_cut_a_movement_short():
    times = np.arange(0, 2, 0.01)
    speed = np.where(abs(times - 0.7) < 0.2, np.sin(np.pi * (0.7 - times) / 0.2), 0)
    height = np.cumsum(speed * (1 + 0.3 * np.sin(2 * np.pi * 16 * times)))
    track, tokens = make_sensor_track(times, tt=height), [Label(0.65, 0.75, "t")]
    assert sagittal.find_gestures(track, tokens)["amplitude"][0] > 0.9 * height.max()
    assert sagittal.find_gestures(track, tokens, cutoff=40)["amplitude"][0] < 0.6 * height.max()


def test_no_landmark_lies_beyond_the_middle_of_the_previous_token():
    times = np.arange(0, 2, 0.01)
    track = make_tongue_tip_track(make_gesture(times, 0.5, 0.3, 0, 0.2), times)
    table = sagittal.find_gestures(track, [Label(0.5, 0.6, "s"), Label(0.75, 0.85, "t")])
    assert 0.55 <= table["onset"][1] < 0.6


def test_the_threshold_moves_the_onset():
    times = np.arange(0, 2, 0.01)
    track = make_tongue_tip_track(make_gesture(times, 0.5, 0.24, 0, 0.24), times)
    table = sagittal.find_gestures(track, [Label(0.7, 0.78, "t")], threshold=0.5)
    assert table["onset"][0] == pytest.approx(0.5 + 0.24 / 6, abs=0.005)


@pytest.mark.parametrize("options", [{"threshold": 20}, {"cutoff": 0.2}, {"articulators": {"l": "tt+tb+td"}}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(SagittalError, match="must be"):
        sagittal.find_gestures(make_sensor_track(np.arange(9) / 100, tt=np.zeros(9)), [], **options)


def test_a_stop_does_not_take_the_onset_of_an_earlier_one():
    times = np.arange(0, 2, 0.01)
    track = make_tongue_tip_track(make_gesture(times, 0.5, 0.12, 0.2, 0.12), times)
    table = sagittal.find_gestures(track, [Label(0.6, 0.68, "t"), Label(0.68, 0.76, "ə"), Label(0.76, 0.84, "t")])
    assert table["gesture"].tolist() == ["no release", "no articulator", "no onset"]


@pytest.mark.parametrize(
    ("phone", "palate_height", "expected"), [("t", 11, "clear"), ("t", 16, "no closure"), ("s", 16, "clear")]
)
def test_an_estimated_stop_must_come_near_the_palate(phone, palate_height, expected):
    times = np.arange(0, 2, 0.01)
    track = make_sensor_track(times, True, tt=10 * make_gesture(times, 0.5, 0.15, 0, 0.15) + 5)
    anatomy = Anatomy.of(track.channels, track.values, ((-9, palate_height), (9, palate_height)))
    assert sagittal.find_gestures(track, [Label(0.6, 0.7, phone)], anatomy=anatomy)["gesture"][0] == expected


@pytest.mark.parametrize(
    ("phone", "overrides", "expected"),
    [("w", {}, (0.65, 0.62)), ("k͡p", {}, (0.62, 0.65)), ("l", {"l": "td+ll"}, (0.62, 0.65)), ("k", {}, (0.62, np.nan))],
)
def test_a_double_articulation_has_both_gestures(phone, overrides, expected):
    times = np.arange(0, 2, 0.01)
    lip, dorsum = (8 * make_gesture(times, start, 0.15, 0, 0.15) for start in (0.5, 0.47))
    table = sagittal.find_gestures(make_sensor_track(times, ll=lip, td=dorsum), [Label(0.6, 0.7, phone)], overrides)
    actual = table["maximum_constriction"][0], table["second_maximum_constriction"][0]
    np.testing.assert_allclose(actual, expected, atol=0.003)


def test_the_haskins_utterance_has_mviews_landmarks(shared):
    """The expected times follow from the steps of MVIEW's `DelimitGest`, which resolves 10 ms."""
    table = sagittal.measure(shared / "data/formats/mview/F01_B01_S01_R01_N.mat", gestures=True)
    expected = {("BIRCH", "B"): (0.22, 0.46), ("ON", "N"): (1.42, 1.61), ("PLANKS", "K"): (2.0, 2.29)}
    for (word, phone), times in expected.items():
        row = table.rows((table["word"] == word) & (table["phone"] == phone))
        np.testing.assert_allclose([*row["onset"], *row["offset"]], times, atol=0.015)
    assert table["gesture"][(table["word"] == "SMOOTH") & (table["phone"] == "S")].tolist() == ["clear"]


@pytest.fixture
def edit_landmarks(tmp_path):
    """Measure two gestures, and return a function that edits their points as in Praat and measures again."""
    times = np.arange(0, 2.5, 0.01)
    height = sum(8 * make_gesture(times, start, 0.15, 0, 0.15) for start in (0.5, 1.5))
    sagittal.write_track(tmp_path / "take.csv", make_sensor_track(times, tt=height))
    sagittal.write_tiers(tmp_path / "take.lab", {"phones": [Label(0.6, 0.7, "t"), Label(1.6, 1.7, "t")]})
    measure = partial(sagittal.measure, tmp_path / "take.csv", gestures=True, textgrids=tmp_path / "grids")
    measure()

    def edit(transform, **options):
        tiers = sagittal.read_tiers(path := tmp_path / "grids/take.TextGrid")
        write_textgrid(path, tiers | {"tt (measured)": transform(tiers["tt (measured)"])})
        content = path.read_bytes()
        table = measure(overwrite=True, **options)
        assert path.read_bytes() == content
        return table

    edit.measure = measure
    return edit


def test_a_moved_landmark_is_read_back_and_measured_again(edit_landmarks):
    table = edit_landmarks(lambda points: [Label(0.574, 0.574, "t onset"), *points[1:]])
    assert table["landmarks"].tolist() == ["corrected", "detected"]
    assert table["onset"][0] == 0.574
    assert table["amplitude"][0] == pytest.approx(4.1, abs=0.1)


def test_a_deleted_gesture_is_rejected(edit_landmarks):
    assert edit_landmarks(lambda points: points[7:])["gesture"].tolist() == ["rejected", "clear"]


def test_an_unedited_textgrid_is_not_taken_for_corrections(edit_landmarks):
    assert set(edit_landmarks.measure(gesture_threshold=0.4)["landmarks"]) == {"detected"}


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda points: points[1:], "incomplete or out of order"),
        (lambda points: [*points, Label(2, 2, "hm")], "must be a phone"),
        (lambda points: [p._replace(phone="d" + p.phone[1:]) for p in points], "no such phone"),
    ],
)
def test_damaged_landmarks_are_reported(edit_landmarks, transform, message):
    with pytest.raises(SagittalError, match=message):
        edit_landmarks(transform)
