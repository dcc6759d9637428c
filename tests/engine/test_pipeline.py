import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import sagittal
from sagittal import SagittalError, Track
from sagittal.audio.framing import Framer
from sagittal.testing import utterance


def cut_windows(audio, rate, window, cuts=()):
    framer, position, outputs = Framer(rate, window), 0, []
    recent, blocks = framer.start(), np.split(audio, cuts)
    for block in blocks:
        windows, recent = framer.cut_windows(block[None], recent, position, last=block is blocks[-1])
        position = framer.advance_position(position, len(block))
        outputs.append(windows[0])
    return np.vstack(outputs)


def resample(audio, rate, cuts=()):
    return cut_windows(audio, rate, (0, 160), cuts).ravel()


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 44101, 48000, 96000])
def test_resampling_preserves_the_phase_of_a_tone_and_removes_what_would_alias(rate):
    def make_tone(hertz, rate):
        return np.sin(2 * np.pi * hertz * np.arange(rate // 2) / rate).astype(np.float32)

    result = resample(make_tone(1000, rate), rate)
    assert len(result) == 8000
    np.testing.assert_allclose(result[100:-100], make_tone(1000, 16000)[100:-100], atol=2e-3)
    if rate > 20000:
        assert np.abs(resample(make_tone(9500, rate), rate)[100:-100]).max() < 3e-3


@given(st.sampled_from([8000, 22050, 44100, 48000]), st.lists(st.integers(0, 30_000), max_size=12))
def test_resampling_is_the_same_to_the_last_bit_in_any_blocks(rate, cuts):
    audio = np.random.default_rng(0).normal(size=30_000).astype(np.float32)
    np.testing.assert_array_equal(resample(audio, rate, sorted(cuts)), resample(audio, rate))


@given(st.integers(0, 2000), st.sampled_from([8000, 16000, 48000]))
def test_every_ten_milliseconds_get_a_frame(default, samples, rate):
    track = default.invert(np.zeros(samples), rate)
    np.testing.assert_array_equal(track.seq, np.arange(-(-samples * 100 // rate)))


@pytest.mark.parametrize("gains", [(1, 0), (0, 1), (1, 1), (1, -1), (0, 0, 1, 0.01)])
def test_speech_on_any_audio_channel_gives_the_mono_result(memory, speech, gains):
    expected = memory.invert(speech, 16000).values
    np.testing.assert_allclose(memory.invert(np.outer(speech, gains), 16000).values, expected, atol=0.01)


@pytest.mark.parametrize(
    ("name", "subtype", "rate"),
    [
        ("a.wav", "PCM_24", 44100),
        ("a.wav", "ULAW", 8000),
        ("a.flac", "PCM_16", 96000),
        ("a.ogg", "VORBIS", 48000),
        ("a.mp3", "MPEG_LAYER_III", 22050),
        ("a.nist", "PCM_16", 16000),
    ],
)
def test_audio_files_of_every_kind_give_much_the_same_track(default, tmp_path, name, subtype, rate):
    from scipy.signal import resample_poly

    from sagittal_models import DEMO_SPEECH

    audio = sagittal.read_audio(DEMO_SPEECH)[0][:48000]
    soundfile.write(tmp_path / name, resample_poly(audio, rate, 16000), rate, subtype)
    actual, expected = default.invert(*sagittal.read_audio(tmp_path / name)), default.invert(audio, 16000)
    assert np.corrcoef(actual["ll_y"][:290], expected["ll_y"][:290])[0, 1] > 0.93


def test_integer_samples_are_scaled(default, speech):
    pcm = (speech * 32768).astype(np.int16)
    np.testing.assert_allclose(default.invert(pcm, 16000).values, default.invert(pcm / 32768, 16000).values, atol=1e-3)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_stream_recovers_from_a_burst_of_bad_samples(memory, bad):
    audio = utterance(5, 3.0)[0]
    corrupted = audio.copy()
    corrupted[8000:9000] = bad
    clean, actual = (memory.invert(a, 16000, lookahead=100).values for a in (audio, corrupted))
    assert np.isfinite(actual).all()
    assert np.abs(actual - clean)[200:].mean() < 0.05


def test_lookahead_is_a_limit_and_an_error_gives_the_minimum(default, memory):
    assert [default.lookahead_ms(ms) for ms in (15, 25, None, "all", 1e9)] == [12.5, 22.5, 22.5, 52.5, 52.5]
    assert all(22.5 < default.lookahead_ms(25, rate) <= 25 for rate in (8000, 44100, 48000))
    assert memory.lookahead_ms("all") >= 10_000
    with pytest.raises(SagittalError, match=r"needs 12\.5 ms"):
        default.stream(16000, lookahead=10)


def test_frames_come_as_soon_as_the_lookahead_has_passed(default, speech):
    stream = default.stream(16000)
    assert [len(stream.push(block)) for block in np.split(speech[:1000], [359, 360, 519, 520])] == [0, 1, 0, 1, 3]


@pytest.mark.parametrize("window", [(30, 10), (400, 1), (0, 700)])
def test_features_may_choose_their_window(window):
    ramp = np.arange(3000, dtype=np.float32)
    actual = cut_windows(ramp, 16000, window, np.arange(0, 3000, 131))
    expected = np.array([np.pad(ramp, window)[start : start + sum(window)] for start in range(0, 3000, 160)])
    np.testing.assert_array_equal(actual, expected)


def test_misuse_is_explained(default, speech):
    stream = default.stream(16000)
    with pytest.raises(SagittalError, match="shape"):
        stream.push(np.zeros((100, 2)))
    stream.flush()
    with pytest.raises(SagittalError, match="flushed"):
        stream.push(speech)
    with pytest.raises(SagittalError, match="sample rate"):
        default.stream(16)
    with pytest.raises(SagittalError, match=r"\(samples, channels\)"):
        default.invert(np.stack([speech, speech]), 16000)


def test_speech_is_derived_from_the_level_if_no_stage_detects_it(memory):
    audio = np.concatenate([np.random.default_rng(0).normal(0, 2e-4, 16000), utterance(1)[0]])
    track = Track.join(memory.configured(post=["no-speech"]).stream(16000).run(np.array_split(audio, 37)))
    assert not track["speech"][:100].any()
    assert track["speech"][125:250].all()


@pytest.mark.parametrize("method_name", ["stream", "batch"])
def test_an_unknown_extra_is_refused_with_the_choices(default, method_name):
    with pytest.raises(SagittalError, match="unknown extra 'spectrun'; choose from: decoder, spectrum"):
        getattr(default, method_name)(16000, extras=["decoder", "spectrun"])
