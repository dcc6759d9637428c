"""Of several audio channels, the one that holds speech is used."""

import numpy as np
import pytest

import sagittal
from sagittal import SagittalError, speech_channel
from sagittal.audio.channel_selection import ChannelSelector
from sagittal_models import DEMO_SPEECH
from sagittal_plugins.networks.augment import to_mono_16k

RATE = 16000
VOICE = sagittal.read_audio(DEMO_SPEECH)[0]
SPEECH, OTHER_SPEECH = 0.2 * VOICE[: 4 * RATE], VOICE[-4 * RATE :]
TIMES = np.arange(len(SPEECH)) / RATE
HISS = np.random.default_rng(0).normal(0, 1, len(SPEECH))
VOICED = np.convolve(np.abs(SPEECH) > 0.01, np.hanning(800) / 200, "same").clip(0, 1)
GLOTTIS = np.cumsum(180 + 40 * np.sin(5 * TIMES)) / RATE
NOT_SPEECH = {
    "tone": 0.7 * np.sin(2000 * np.pi * TIMES) + 0.01 * SPEECH,
    "beeps": 0.7 * np.sin(2000 * np.pi * TIMES) * (TIMES % 1 < 0.3),
    "hum": sum(0.3 * np.sin(100 * np.pi * k * TIMES) / k for k in range(1, 40, 2)),
    "electroglottograph": VOICED * sum(0.4 * np.sin(2 * np.pi * k * GLOTTIS) / k**1.5 for k in range(1, 30)),
    "noise bursts": 0.2 * HISS * (TIMES % 0.7 < 0.35),
    "clicks": 0.9 * (TIMES % 0.1 < 0.002),
    "far microphone": 0.1 * SPEECH + 3e-4 * HISS,
    "nothing": 0 * TIMES,
}


def select_channel(audio, size, **options):
    chooser = ChannelSelector(RATE, audio.shape[1], **options)
    chunks = [chooser.push(audio[start : start + size]) for start in range(0, len(audio), size)]
    return np.concatenate([*chunks, chooser.flush()]), chooser.channel


@pytest.mark.parametrize("other", NOT_SPEECH)
@pytest.mark.parametrize("index", [0, 1])
def test_speech_is_chosen_over_a_louder_signal(other, index):
    audio = np.insert(NOT_SPEECH[other][:, None], index, SPEECH, axis=1).astype(np.float32)
    assert speech_channel([audio], RATE) == index + 1
    np.testing.assert_array_equal(select_channel(audio, 4801, may_wait=True)[0], SPEECH)
    live, channel = select_channel(audio, 160)
    assert channel == index + 1
    np.testing.assert_array_equal(live[RATE:], SPEECH[RATE:])
    np.testing.assert_array_equal(live, select_channel(audio, 9973)[0])


@pytest.mark.parametrize("may_wait", [False, True])
@pytest.mark.parametrize("noise", [0, 0.005])
def test_two_speakers_are_never_spliced(may_wait, noise):
    first, second = np.append(SPEECH[: 2 * RATE], 0 * SPEECH), np.append(0 * SPEECH[: 2 * RATE], OTHER_SPEECH)
    audio = np.column_stack([first, second])
    audio += np.random.default_rng(0).normal(0, noise, audio.shape)
    mono, channel = select_channel(audio, 1000, may_wait=may_wait)
    np.testing.assert_array_equal(mono[RATE:], audio[RATE:, channel - 1])


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_beep_that_follows_silence_is_never_heard_live(noise):
    beep = NOT_SPEECH["beeps"] * (TIMES > 0.05) * (TIMES < 1)
    voice = np.roll(SPEECH, RATE) * (TIMES > 1) + noise * HISS
    live, _ = select_channel(np.column_stack([beep, voice]), 160)
    assert np.abs(live[:RATE]).max() <= np.abs(voice[:RATE]).max()


def test_training_varies_and_learns_the_voice_from_the_same_channel():
    np.testing.assert_array_equal(to_mono_16k(np.column_stack([NOT_SPEECH["tone"], SPEECH]), RATE), SPEECH)


def test_the_wait_for_speech_is_bounded():
    chooser, silence = ChannelSelector(4000, 2, may_wait=True), np.zeros((70 * 4000, 2), np.float32)
    assert (len(chooser.push(silence)), len(chooser.flush()), chooser.channel) == (10 * 4000, 60 * 4000, 1)


def test_a_named_channel_is_used_and_must_exist():
    audio = np.column_stack([SPEECH, NOT_SPEECH["tone"]])
    np.testing.assert_array_equal(select_channel(audio, 999, channel=2)[0], audio[:, 1])
    for channel in (0, 3):
        with pytest.raises(SagittalError, match=f"no channel {channel}; it has 2, numbered from 1"):
            ChannelSelector(RATE, 2, channel)
