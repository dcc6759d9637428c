"""A single-speaker model's output on noise and on another voice."""

import numpy as np
import pytest

import sagittal
from sagittal_models import DEMO_CORPUS, DEMO_SPEECH
from sagittal_plugins.post.spread import add_white_noise

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def speaker_model(tmp_path_factory):
    """An MFCC model, so only its post stages contain the built-in network."""
    path = tmp_path_factory.mktemp("own") / "own.model"
    sagittal.build("codebook", DEMO_CORPUS, {"features": "mfcc"}).save(path)
    return sagittal.load(path)


@pytest.fixture(scope="module")
def demo():
    return sagittal.read_audio(DEMO_SPEECH)[0]


def test_it_detects_speech_as_the_built_in_model_does(speaker_model, default, demo):
    audio = np.concatenate([demo[:48_000], np.random.default_rng(0).normal(0, 0.1, 32_000)])
    speech_mask = speaker_model.invert(audio, 16000)["speech"]
    assert np.mean(speech_mask == default.invert(audio, 16000, lookahead=15)["speech"]) > 0.95
    assert speech_mask[:300].mean() > 0.7
    assert not speech_mask[-120:].any()
    assert speaker_model.configured(post=["no-speech"]).invert(audio, 16000)["speech"][-120:].any()


def test_a_model_with_its_own_detection_gets_no_second_one():
    assert "speech" not in [stage.name for stage in sagittal.build("codebook", DEMO_CORPUS).stages]


def test_it_says_once_when_the_voice_is_clearly_another(speaker_model, demo, caplog):
    assert not speaker_model.invert(demo, 16000)["other_voice"].any()
    assert not caplog.records
    deeper = speaker_model.invert(demo, 11_025)["other_voice"]
    assert not deeper[:100].any()
    assert deeper[300:].all()
    assert [record.message[:33] for record in caplog.records] == ["This does not sound like the voic"]


def test_the_verdict_does_not_depend_on_the_blocks(speaker_model, demo):
    blocks = np.array_split(demo[:40_000], 311)
    live = sagittal.Track.join(speaker_model.stream(11_025, lookahead="all").run(blocks))
    whole = speaker_model.invert(demo[:40_000], 11_025)
    for name in ("other_voice", "speech"):
        np.testing.assert_array_equal(live[name], whole[name])
    np.testing.assert_allclose(live["spread"], whole["spread"], atol=0.01)


def test_the_interval_widens_in_noise_and_still_holds(speaker_model):
    widths, covered = {}, {}
    for snr_db in (100, 5):
        spreads, errors = [], []
        for utterance in sagittal.Corpus(DEMO_CORPUS).split("dev"):
            track = speaker_model.invert(add_white_noise(utterance.audio()[0], snr_db, seed=1), 16000)
            speech_span = sagittal.speech_span(speaker_model.invert(*utterance.audio())["level"])
            spreads.append(track["spread"][speech_span])
            errors.append((track.values - sagittal.at_frames(utterance.track(), len(track)))[speech_span])
        widths[snr_db] = np.concatenate(spreads).mean()
        covered[snr_db] = np.mean(np.abs(np.concatenate(errors)) <= sagittal.SPREAD_90 * np.concatenate(spreads))
    assert widths[5] > 1.15 * widths[100]
    assert 0.85 < covered[5] < 0.96


def test_a_method_keeps_a_spread_of_its_own():
    training = sagittal.read_training(sagittal.Corpus(DEMO_CORPUS), "butterworth")
    assert sagittal.installed().posts["spread"].learn(training, sagittal.load().invert, None) == {}
