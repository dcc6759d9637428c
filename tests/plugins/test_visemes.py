import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run

import sagittal
from sagittal_models import DEMO_CORPUS, DEMO_SPEECH
from sagittal_plugins.formats.rhubarb import make_mouth_cues
from sagittal_plugins.post.visemes import PHONE_VISEME_INDICES, VISEME_COLUMNS, VOWEL_COLUMNS

OVR = ["sil", "PP", "FF", "TH", "DD", "kk", "CH", "SS", "nn", "RR", "aa", "E", "ih", "oh", "ou"]
phone_runs = st.lists(
    st.tuples(st.sampled_from(["sil", "P", "AA", "S", "L", "UW", "F", "HH"]), st.integers(1, 9)), min_size=1
)


@pytest.fixture(scope="module")
def model(default):
    return default.configured(post=["visemes"])


def run_phones(model, runs, lookahead=8):
    """Return the stage's output for `runs` of (phone, frame count), with the lips 12 mm below rest."""
    phones = np.repeat(*zip(*runs))
    values = np.tile(model.anatomy.rest, (len(phones), 1)) - 12 * (np.array(model.channels) == "ll_y")
    stream = model.stages[-1].open(sagittal.Request(lookahead))
    frames = {"values": values, "phone": phones, "speech": phones != "sil"}
    extras = sagittal.join_columns([stream.push(frames), stream.flush()]) | {"phone": phones}
    return sagittal.Track(model.channels, np.arange(len(phones)) / 100, values, extras, estimated=True)


def stack_columns(track, columns=VISEME_COLUMNS):
    return np.column_stack([track[name] for name in columns])


@pytest.mark.slow
def test_the_stage_conforms_and_its_weights_do_not_depend_on_the_blocks(model):
    sagittal.testing.assert_conforms(model)
    audio, rate = sagittal.read_audio(DEMO_SPEECH)
    whole = model.invert(audio, rate, lookahead=None)
    split_indices = np.sort(np.random.default_rng(0).integers(len(audio), size=400))
    streamed = sagittal.Track.join(model.stream(rate).run(np.split(audio, split_indices)))
    columns = VISEME_COLUMNS + VOWEL_COLUMNS
    np.testing.assert_allclose(stack_columns(streamed, columns), stack_columns(whole, columns), atol=1e-3)
    assert [name.removeprefix("viseme_") for name in whole.extras if name.startswith("viseme_")] == OVR


@given(runs=phone_runs, lookahead=st.sampled_from([2, 8]))
def test_weights_are_smooth_shares_of_one(model, runs, lookahead):
    track = run_phones(model, runs, lookahead)
    weights, vowels = stack_columns(track), stack_columns(track, VOWEL_COLUMNS)
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-4)
    assert min(weights.min(), vowels.min()) >= 0
    assert vowels.sum(axis=1).max() < 1.0001
    assert abs(np.diff(weights, axis=0)).max(initial=0) < 0.5


@pytest.mark.parametrize(("phone", "vowel"), [("AA", "aa"), ("IY", "ih"), ("UW", "ou"), ("EH", "ee"), ("OW", "oh")])
def test_each_vowel_moves_its_own_vrm_shape(model, phone, vowel):
    track = run_phones(model, [(phone, 20)])
    assert [name for name in VOWEL_COLUMNS if track[name][10] > 0] == [f"vrm_{vowel}"]
    assert track[f"vrm_{vowel}"][10] > 0.8


@pytest.mark.parametrize("rate", [24, 25, 30, 60])
def test_the_briefest_closure_shuts_the_mouth_at_any_frame_rate(model, rate):
    for leading_frames in range(20, 45):
        video = sagittal.retime(run_phones(model, [("AA", leading_frames), ("P", 1), ("AA", 20)], lookahead=2), rate)
        assert video["viseme_PP"].max() > 0.9
        assert video["vrm_aa"].min() < 0.1


@pytest.mark.parametrize(("version", "expected"), [(1, "viseme_PP"), (2, "viseme_DD")])
def test_only_a_stored_stage_of_version_1_closes_for_a_consonant_with_narrow_lips(version, expected):
    channels = ("ul_x", "ul_y", "ll_x", "ll_y")
    anatomy = sagittal.Anatomy(channels=channels, rest=[0, 20, 0, 0], travel=[1, 3, 1, 4], closed_lips=17.5)
    entry = sagittal.StageEntry(name="visemes", version=version)
    stage = sagittal.open_stage(sagittal.installed().posts, entry, {}, anatomy)
    frames = {"values": np.tile(anatomy.rest, (21, 1)), "speech": np.ones(21, bool), "level": np.zeros(21)}
    assert sagittal.run_stage(stage, frames | {"phone": np.full(21, "T")})[expected][10] > 0.99


@pytest.mark.parametrize(("phone", "expected"), [("T", 0), ("AH", 0), (None, 1)])
def test_nearly_closed_lips_are_a_closure_only_without_phones(phone, expected):
    channels = ("ul_x", "ul_y", "ll_x", "ll_y")
    anatomy = sagittal.Anatomy(channels=channels, rest=[0, 20, 0, 0], travel=[1, 3, 1, 4], closed_lips=19)
    stage_class = sagittal.installed().posts["visemes"]
    frames = {"values": np.tile(anatomy.rest, (21, 1)), "speech": np.ones(21, bool), "level": np.zeros(21)}
    frames |= {"phone": np.full(21, phone)} if phone else {}
    weights = sagittal.run_stage(stage_class(stage_class.Options(), {}, anatomy), frames)["viseme_PP"]
    assert weights[10] == pytest.approx(expected, abs=0.01)


def test_the_demo_corpus_closes_for_its_bilabials_and_seldom_otherwise(model):
    closed = {True: [], False: []}
    for utterance in sagittal.Corpus(DEMO_CORPUS).utterances.values():
        weight = model.invert(*utterance.audio(), lookahead=None)["viseme_PP"]
        for start, end, phone in sagittal.read_labels(utterance.audio_path.with_suffix(".lab")):
            phone_weights = weight[round(start * 100) : round(end * 100) + 1]
            bilabial = PHONE_VISEME_INDICES.get(phone.upper()) == OVR.index("PP")
            closed[bilabial].append((phone_weights.max() if bilabial else phone_weights[len(phone_weights) // 2]) > 0.9)
    assert len(closed[True]) > 20
    assert np.mean(closed[True]) > 0.8
    assert np.mean(closed[False]) < 0.12


def test_a_model_without_phones_gets_its_visemes_from_its_postures(default):
    stage = default.configured(post=["visemes"]).stages[-1]
    z_scores = [
        {"ll_y": -1.6, "tt_y": -1, "td_y": -1},
        {"ll_x": 1.6, "td_y": 0.5},
        {"tt_y": 2, "ll_y": -0.5},
        {"ll_y": 3},
    ]
    for z_score, viseme in zip(z_scores, ["aa", "ou", "DD", "PP"]):
        posture = default.anatomy.rest + np.multiply(
            default.anatomy.travel, [z_score.get(channel, 0) for channel in default.channels]
        )
        frames = {"values": np.tile(posture, (21, 1)), "speech": np.ones(21, bool), "level": np.zeros(21)}
        assert sagittal.run_stage(stage, frames)[f"viseme_{viseme}"][10] > 0.99


def test_a_model_without_lips_still_gets_weights():
    anatomy = sagittal.Anatomy.bare(["tt_x", "tt_y"])
    stage_class = sagittal.installed().posts["visemes"]
    frames = {"values": np.array([[0, 2.0]] * 21), "speech": np.ones(21), "level": np.zeros(21)}
    assert sagittal.run_stage(stage_class(stage_class.Options(), {}, anatomy), frames)["viseme_DD"][10] > 0.99


@given(runs=phone_runs, rate=st.sampled_from([100, 24, 30, 60]))
def test_cues_leave_no_gap_last_40_ms_and_keep_every_closure(model, runs, rate):
    track = sagittal.retime(run_phones(model, [*runs, ("sil", 12)]), rate)
    cues = make_mouth_cues(track)
    assert cues[0].start == 0
    assert cues[-1].end == round(100 * len(track) / rate)
    assert all(
        cue_before.end == cue_after.start and cue_before.shape != cue_after.shape
        for cue_before, cue_after in pairwise(cues)
    )
    assert min(cue.end - cue.start for cue in cues) >= 4
    shapes = np.repeat([cue.shape for cue in cues], [cue.end - cue.start for cue in cues])
    assert set(shapes[np.rint(100 * track.times[track["viseme_PP"] > 0.9]).astype(int)]) <= {"A"}


def test_the_shapes_are_rhubarbs(model):
    phones = ["sil", "M", "S", "EH", "AA", "AO", "UW", "F", "L"]
    assert (
        "".join(cue.shape for cue in make_mouth_cues(run_phones(model, [(phone, 15) for phone in phones])))
        == "XABCDEFGH"
    )


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([("OW", 20)], "F"),
        ([("M", 15), ("AA", 30), ("S", 15)], "ACDCB"),
        ([("M", 15), ("AA", 9), ("S", 15)], "ACB"),
    ],
)
def test_cues_follow_rhubarbs_rules_for_ow_and_inbetweens(model, runs, expected):
    assert "".join(cue.shape for cue in make_mouth_cues(run_phones(model, runs))).strip("X") == expected


def test_a_live2d_file_name_is_refused(model, tmp_path):
    with pytest.raises(sagittal.SagittalError, match="Live2D"):
        sagittal.write_track(tmp_path / "hello.motion3.json", run_phones(model, [("AA", 9)]))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_invert_writes_rhubarbs_json_and_tsv(tmp_path):
    run("invert", DEMO_SPEECH, "-o", tmp_path / "cues.json")
    document = json.loads((tmp_path / "cues.json").read_text())
    cues, (audio, rate) = document["mouthCues"], sagittal.read_audio(DEMO_SPEECH)
    assert document["metadata"] == {"soundFile": str(DEMO_SPEECH), "duration": cues[-1]["end"]}
    assert abs(cues[-1]["end"] - len(audio) / rate) <= 0.01
    assert {cue["value"] for cue in cues} > set("ABCX")
    lines = run("invert", DEMO_SPEECH, "--format", "rhubarb-tsv").stdout.splitlines()
    assert lines == [*(f"{cue['start']:.2f}\t{cue['value']}" for cue in cues), f"{cues[-1]['end']:.2f}\tX"]


def test_cues_need_visemes(model, tmp_path):
    with pytest.raises(sagittal.SagittalError, match="--post visemes"):
        sagittal.write_track(tmp_path / "cues.json", replace(run_phones(model, [("AA", 9)]), extras={}))
    assert not list(tmp_path.iterdir())
