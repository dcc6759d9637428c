"""What the built-in models show: closures, held vowels, steady phones, and a mouth that music leaves alone."""

from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from scipy import signal
from support import needs

import sagittal
from sagittal_models import DEMO_CORPUS, DEMO_SPEECH
from sagittal_tools.recipe import music

SOUND_FONT = Path("/usr/share/sounds/sf2/TimGM6mb.sf2")
CLOSURES = {"lip_opening": "P B M", "tt_degree": "T D N", "td_degree": "K G NG"}
GAPS = (*CLOSURES, "tb_degree")
FORMANTS = {"i": (280, 2300, 3000), "a": (750, 1250, 2600), "u": (300, 750, 2300), "y": (280, 1800, 2150)}


@cache
def load_with_tract(name):
    return sagittal.load(name, post=["tract"])


@cache
def invert_demo_phones(name):
    """Each model-labelled phone of the demo corpus, whose voice the models never heard, with its frames.

    An earlier model guessed these labels, so fewer of them are right than of aligned ones.
    """
    segments = []
    for utterance in sagittal.Corpus(DEMO_CORPUS).utterances.values():
        track = load_with_tract(name).invert(*utterance.audio(), lookahead=25 if name == "default" else "all")
        for start, end, phone in utterance.labels():
            segments.append((phone.upper().rstrip("012"), track.rows(slice(round(start * 100), round(end * 100)))))
    return [(phone, frames) for phone, frames in segments if len(frames)]


def invert_held_vowel(vowel, pitch=120):
    """1.5 s between pauses, from a cascade of resonators: not the vocoder that the models learned from."""
    audio = signal.sawtooth(2 * np.pi * pitch * np.arange(24_000) / 16000)
    for frequency, width in zip((*FORMANTS[vowel], 3500, 4500), (70, 90, 130, 200, 250)):
        radius = np.exp(-np.pi * width / 16000)
        audio = signal.lfilter([1], [1, -2 * radius * np.cos(2 * np.pi * frequency / 16000), radius**2], audio)
    audio = np.pad(0.3 * audio / np.abs(audio).max() * signal.windows.tukey(len(audio), 0.05), 8000)
    noise = np.random.default_rng(0).normal(0, 1e-4, len(audio))
    return load_with_tract("default").invert(audio + noise, 16000, lookahead=25)


@pytest.mark.parametrize("name", ["default", "bilstm", "gmem", "codebook"])
def test_closures_touch_and_vowels_do_not(name):
    for gap, phones in CLOSURES.items():
        touched = [frames[gap].min() <= 1 for phone, frames in invert_demo_phones(name) if phone in phones.split()]
        assert len(touched) > 10 and np.mean(touched) >= 0.55, gap
    vowels = [frames for phone, frames in invert_demo_phones(name) if phone[0] in "AEIOU"]
    assert np.mean([min(frames[gap][len(frames) // 2] for gap in GAPS) > 1 for frames in vowels]) >= 0.93


def test_the_lips_never_sit_flat_on_their_stop():
    for phone, frames in invert_demo_phones("default"):
        closed = (frames["ul_y"] - frames["ll_y"])[frames["lip_opening"] < 1]
        assert np.all(np.diff(closed) != 0), phone


def test_f_r_and_nasals_have_their_gestures():
    def get_median_posture(phones):
        middles = [
            frames.values[len(frames) // 2]
            for phone, frames in invert_demo_phones("default")
            if phone in phones.split()
        ]
        return dict(zip(load_with_tract("default").channels, np.median(middles, axis=0)))

    lips, teeth, r, tip = (
        get_median_posture("P B M"),
        get_median_posture("F V"),
        get_median_posture("R"),
        get_median_posture("T D N"),
    )
    assert 15.5 < teeth["ul_y"] - teeth["ll_y"] < 19 and teeth["ll_x"] < lips["ll_x"] - 1
    assert r["tt_x"] < tip["tt_x"] - 4 and r["tt_y"] > get_median_posture("AA AO")["tt_y"] + 4
    assert get_median_posture("M N NG")["v_y"] < get_median_posture("P B T D K G S")["v_y"] - 2


def test_held_vowels_hold_their_own_posture_and_end_without_a_closure():
    tracks = {vowel: invert_held_vowel(vowel) for vowel in FORMANTS}
    for track in tracks.values():
        assert track["speech"][60:195].all() and track.values[80:190].std(axis=0).max() < 0.7
        assert min(track[gap][55:].min() for gap in GAPS) > 1
        assert not {"P", "T", "K"} & set(track["phone"][55:])
    i, a, u, y = ({name: track[name][80:190].mean() for name in track.channels} for track in tracks.values())
    assert u["td_y"] > a["td_y"] + 5 and u["td_x"] < i["td_x"] - 5
    assert y["ul_x"] > i["ul_x"] + 1 and y["tb_x"] > u["tb_x"] + 4


def test_a_channel_can_have_its_own_press(default):
    speech = sagittal.read_audio(DEMO_SPEECH)
    plain, pressed = (
        default.configured({"plausible.press": 0} | override).invert(*speech).values
        for override in ({}, {"plausible.press.td_y": 3})
    )
    assert np.array(default.channels)[np.abs(pressed - plain).max(axis=0) > 0.1].tolist() == ["td_y"]


def test_phones_are_steady_and_have_their_ipa(default):
    track = default.invert(*sagittal.read_audio(DEMO_SPEECH), lookahead=25)
    assert min([len(list(run)) for _, run in groupby(track["phone"])][:-1]) >= 3
    assert track["ipa"].tolist() == [sagittal.ipa(phone) for phone in track["phone"]]


@needs("fluidsynth")
def test_piano_and_guitar_are_not_speech_but_speech_over_them_is(default):
    """The models learned from another sound font."""
    pieces = music.render_midi(SOUND_FONT, 8, seed=5, programs=music.PIANOS + music.GUITARS)
    assert np.mean([default.invert(piece, 16000, lookahead=25)["speech"].mean() for piece in pieces]) < 0.1
    speech = sagittal.read_audio(DEMO_SPEECH)[0][: len(pieces[0])]
    mixed = speech + pieces[0] * speech.std() / pieces[0].std() * 10 ** (-5 / 20)
    alone, over = (default.invert(audio, 16000, lookahead=25)["speech"] for audio in (speech, mixed))
    assert over[alone].mean() > 0.85


@needs("fluidsynth")
def test_bowed_strings_and_winds_are_seldom_speech(default):
    """The models learned from another sound font."""
    pieces = music.render_midi(SOUND_FONT, 24, seed=5, programs=music.STRINGS_AND_WINDS)
    assert np.mean([default.invert(piece, 16000, lookahead=25)["speech"].mean() for piece in pieces]) < 0.2


def test_a_breath_that_starts_a_stream_is_not_speech(default):
    """It is noise through three broad resonances: not the vocoder that the models learned from.

    It is too loud for `plausible.warm_up`, so the network decides.
    """
    rng, flags = np.random.default_rng(0), []
    for scale in np.linspace(0.85, 1.2, 8):
        noise = rng.normal(size=6400)
        breath = sum(
            signal.lfilter(*signal.iirpeak(scale * frequency, 8, 16000), noise) for frequency in (600, 1800, 2700)
        )
        flags.append(default.invert(0.02 * breath / breath.std(), 16000, lookahead=25)["speech"].mean())
    assert np.mean(flags) < 0.15


def test_claps_are_not_speech(default):
    rng = np.random.default_rng(0)
    claps = np.concatenate([rng.normal(0, 0.2, 6000) * np.exp(-np.arange(6000) / 200) for _ in range(12)])
    assert default.invert(claps + rng.normal(0, 1e-4, len(claps)), 16000, lookahead=25)["speech"].mean() < 0.1


def test_the_interval_widens_in_noise(default):
    speech = sagittal.read_audio(DEMO_SPEECH)[0]
    noisy = speech + np.random.default_rng(0).normal(0, speech.std() * 10 ** (-5 / 20), len(speech))
    clean, wide = (default.invert(audio, 16000)["spread"][100:].mean() for audio in (speech, noisy))
    assert wide > 1.03 * clean
