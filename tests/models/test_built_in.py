import os
import re

import numpy as np
import pytest
from scipy import signal
from support import needs, run, run_expecting_error

import sagittal
from sagittal_models import DEMO_CORPUS, DEMO_SPEECH, FOLDER

NAMES = ["default", "bilstm", "gmem", "codebook"]
SECONDS = np.arange(6 * 16000) / 16000
HISS = np.random.default_rng(0).normal(size=len(SECONDS))
NOISES = {
    "silence": 0 * HISS,
    "hiss": 0.02 * HISS,
    "rumble": signal.lfilter([0.005], [1, -0.98], HISS),
    "hum": 0.1 * np.sin(2 * np.pi * 50 * SECONDS),
    "buzz": 0.05 * signal.sawtooth(2 * np.pi * 60 * SECONDS),
}


@pytest.fixture(scope="module")
def demo():
    return sagittal.read_audio(DEMO_SPEECH)[0]


def agreement(a, b):
    return np.mean([np.corrcoef(x, y)[0, 1] for x, y in zip(a.T, b.T)])


def test_they_are_listed_and_small():
    assert {line.split()[0] for line in run("models").stdout.splitlines()[1:]} == {*NAMES, "large"}
    assert sum(path.stat().st_size for path in FOLDER.rglob("*") if path.is_file()) < 25e6


@pytest.mark.parametrize("name", [*NAMES, "large"])
def test_they_know_the_usc_timit_recordings_that_they_learned_from(name):
    assert len(set(sagittal.load(name).manifest.provenance["also_seen"])) == 362


def test_large_says_how_to_get_its_encoder(tmp_path):
    environment = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    message = run_expecting_error("invert", "demo", "-m", "large", "-o", tmp_path / "a.csv", env=environment)
    assert re.search(r"hf download openai/whisper-small|extra `encoder`", message)


@pytest.mark.parametrize("name", NAMES)
def test_the_head_is_plausible(name, demo):
    model = sagittal.load(name)
    track = model.invert(demo, 16000)
    assert len(track.channels) == 14 and track["speech"].mean() > 0.6 and len(set(track["phone"])) > 15
    assert np.all(track["ul_y"] - track["ll_y"] >= 14.999) and np.all(track["spread"] > 0)
    for sensor in ("tt", "tb", "td"):
        assert np.all(
            track[f"{sensor}_y"] <= np.interp(track[f"{sensor}_x"], *np.transpose(model.anatomy.palate)) + 1e-3
        )
        assert 1.5 < track[f"{sensor}_y"].std() < 7


@pytest.mark.parametrize("noise", NOISES)
def test_without_speech_the_mouth_settles_and_holds_still(default, demo, noise):
    for before in (demo[:0], demo[:20_000]):
        track = default.invert(np.concatenate([before, NOISES[noise]]), 16000, lookahead=25).rows(slice(-480, None))
        assert not track["speech"].any()
        np.testing.assert_array_equal(track.values, np.tile(np.float32(default.anatomy.rest), (480, 1)))


def test_the_first_second_and_speech_after_ten_quiet_minutes_are_as_good_as_the_rest(default, demo):
    warm = default.invert(np.tile(demo[:120_000], 2), 16000, lookahead=25).values[750:]
    quiet = np.resize(2e-4 * HISS, 600 * 16000)
    for before in (quiet[:0], quiet, 0 * quiet):
        found = default.invert(np.concatenate([before, demo[:120_000]]), 16000, lookahead=25).values[-750:]
        assert agreement(found[30:130], warm[30:130]) > 0.9


@pytest.mark.parametrize("name", ["default", "bilstm"])
@pytest.mark.parametrize("level_db", [-52, -38])
def test_speech_can_begin_in_the_warm_up_only_if_it_is_loud(name, level_db, demo):
    model = sagittal.load(name)
    unguarded = model.configured({"plausible.warm_up": 0})
    audio = demo[np.argmax(np.abs(demo) > 0.05) :][:16000]
    audio = audio * 10 ** ((level_db - unguarded.invert(audio, 16000)["level"].max()) / 20)
    actual, expected = (candidate.invert(audio, 16000) for candidate in (model, unguarded))
    first = 40 if level_db < -45 else np.argmax(actual["level"] > -45)
    assert expected["speech"][20:40].all() and (first < 20) == (level_db > -45)
    assert not actual["speech"][:first].any() and set(actual["phone"][:first]) <= {"sil"}
    np.testing.assert_allclose(actual.values[:first] - model.anatomy.rest, 0, atol=0.01)
    assert actual["speech"][first]
    np.testing.assert_allclose(actual.values[60:], expected.values[60:], atol=0.01)


def test_the_demo_corpus_says_that_its_tracks_are_model_made():
    assert "model-made" in (DEMO_CORPUS / "README.txt").read_text()
    assert "no faults" in run("corpus", "check", "demo").stdout


@pytest.mark.slow
@needs("torch", "transformers")
def test_large_follows_the_speech_and_closes_the_lips_in_its_bilabials(large, demo, tmp_path):
    run("invert", "demo", "-m", large.name, "-o", tmp_path / "large.csv")
    track = sagittal.read_track(tmp_path / "large.csv")
    assert 0.8 < agreement(track.values, sagittal.load("bilstm").invert(demo, 16000).values) < 0.999
    is_closed, is_bilabial = track["ul_y"] - track["ll_y"] < 16, np.isin(track["phone"], ["P", "B", "M"])
    assert is_bilabial.sum() > 30
    assert is_closed[is_bilabial].mean() > 0.6
    assert is_closed[~is_bilabial].mean() < 0.03
