import numpy as np
import parselmouth
import pytest

import sagittal
import sagittal.testing
from sagittal_models import DEMO_SPEECH


@pytest.fixture(scope="module")
def model():
    return sagittal.load(post=["pitch"])


@pytest.mark.parametrize("lookahead", [None, "all"])
def test_pitch_and_voicing_agree_with_praat(model, lookahead):
    audio, rate = sagittal.read_audio(DEMO_SPEECH)
    track = model.invert(audio, rate, lookahead=lookahead)
    praat = parselmouth.Sound(audio.T.astype(float), rate).to_pitch(0.01)
    expected = np.array([praat.get_value_at_time(time) for time in track.times])
    both_voiced = track["voiced"] & np.isfinite(expected)
    assert both_voiced.sum() > 0.85 * np.isfinite(expected).sum()
    assert np.mean(abs(track["pitch"] / expected - 1)[both_voiced] < 0.05) > 0.9
    np.testing.assert_array_equal(np.isfinite(track["pitch"]), track["voiced"])


@pytest.mark.parametrize(
    ("pitch_hz", "settings"),
    [(80, {}), (220, {}), (550, {}), (50, {"pitch.floor": 40}), (900, {"pitch.ceiling": 1200})],
)
def test_a_buzz_has_its_own_pitch_at_any_gain(model, pitch_hz, settings):
    phases = 2 * np.pi * pitch_hz * np.arange(22050) / 44100
    buzz = sum(np.sin(harmonic * phases) / harmonic for harmonic in range(1, 7))
    for gain in (0.003, 0.4):
        track = model.configured(settings).invert(gain * buzz, 44100)
        np.testing.assert_allclose(track["pitch"][8:-8], pitch_hz, rtol=0.01)


def test_noise_and_silence_are_not_voiced(model):
    audio = np.concatenate([np.zeros(8000), np.random.default_rng(0).normal(0, 0.1, 16000)])
    assert not model.invert(audio, 16000)["voiced"].any()


@pytest.mark.slow
def test_pitch_conforms_and_fits_into_the_models_own_lookahead(model, default, speech):
    sagittal.testing.assert_conforms(model)
    base_lookahead_ms = default.lookahead_ms()
    assert model.lookahead_ms() == base_lookahead_ms + 10
    with_pitch, without = (variant.invert(speech, 16000, lookahead=base_lookahead_ms) for variant in (model, default))
    np.testing.assert_array_equal(with_pitch.values, without.values)
