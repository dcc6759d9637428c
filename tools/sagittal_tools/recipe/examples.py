"""Random training examples: labelled clips that are cut, mixed and recorded under simulated conditions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

import sagittal
from sagittal import HOP, SAMPLE_RATE, Array, interpolate_frames
from sagittal_plugins import SPECTRAL_BANDS, Encoder, LevelledMel
from sagittal_plugins.augmentation import mix_at_snr, perturb, simulate_room, synthesize_non_speech

from . import music, vocoder
from .clip import Clip, VoiceClips
from .excerpts import cut_sentence, cut_word
from .phones import AS_ARPABET, NASAL_VOWELS, NASALS, PHONES, VOWELS, find_runs, get_phone_indices

KIND_PROBABILITIES = {
    "sentence": 0.385,
    "nasal vowels": 0.045,
    "nasalized": 0.015,
    "words": 0.19,
    "vowel": 0.035,
    "singing": 0.08,
    "song": 0.02,
    "hum": 0.08,
    "falsetto": 0.02,
    "whisper": 0.01,
    "midi": 0.03,
    "instruments": 0.075,
    "noise": 0.015,
}
SPEED_RANGE = (0.84, 1.2)
HIGH_VOICE_PROBABILITY, HIGH_VOICE_SPEED_RANGE = 0.2, (1.2, 1.62)
EXCERPT_FRAMES = 450
SEVERITY = 0.85
TEMPO_PROBABILITY, TEMPO_RANGE = 0.3, (0.6, 1.15)
ROOM_PROBABILITY = 0.58
MUSIC_PROBABILITIES, MUSIC_SNR_DB = {"singing": 0.7, "song": 0.7, "other": 0.08}, (0, 14)
MUTED_START_PROBABILITY, MUTED_START_DB = 0.4, (-70, -15)
CODEC_DELAY_PROBABILITY, CODEC_DELAY_FRAMES = 0.65, (2, 13)
HELD_M_PROBABILITY, HELD_M_FRAMES = 0.6, (20, 150)
HELD_M_GAINS = np.interp(np.arange(SPECTRAL_BANDS), (6, 24), (-3, 2.5))
"""The greatest change of each mel band's log power. A brighter m, as in creaky voice, differs from [i] by context."""
BREATH_PROBABILITY, BREATH_DB = 0.25, (-42, -18)
MAX_JOINED_CLIPS, MAX_JOINED_FRAMES = 3, 1300

_PROLONGED_CLASSES = (get_phone_indices(VOWELS), get_phone_indices(NASALS))
_NASAL_VOWELS = get_phone_indices(NASAL_VOWELS)

Item = TypeVar("Item")


class Frames(NamedTuple):
    """The network's input and targets, each with one row for a frame."""

    features: Array
    tracks: Array
    phones: Array
    """Indices in ARPABET."""
    embeddings: Array


class ExampleGenerator:
    """Generates examples with levelled mel features."""

    held_m_gains: Array | float = HELD_M_GAINS

    def __init__(self, voices: VoiceClips, midi_music: Sequence[Array], instruments: Sequence[Sequence[Array]]) -> None:
        """`instruments` has the recorded notes or phrases of each real instrument."""
        speech = voices.speech
        self.speech, self.singing = map(_repeat_long_clips, voices)
        self.nasal_speech = [clip for clip in speech if np.isin(clip.phones, _NASAL_VOWELS).any()] or self.speech
        self.speech_with_m = [clip for clip in speech if PHONES.index("M") in clip.phones] or self.speech
        self.midi_music, self.instruments = midi_music, instruments

    def generate(self, rng: np.random.Generator) -> Frames:
        kind = str(rng.choice(list(KIND_PROBABILITIES), p=list(KIND_PROBABILITIES.values())))
        clip = self._make_clip(kind, rng)
        if not clip.phones[0] and rng.random() < BREATH_PROBABILITY:
            clip = _prepend_breath(clip, rng)
        audio = clip.audio.astype(np.float32)
        if clip.phones.any() and rng.random() < MUSIC_PROBABILITIES.get(kind, MUSIC_PROBABILITIES["other"]):
            accompaniment = np.roll(self._make_music(rng.random() < 0.5, rng), rng.integers(len(audio)))
            audio = mix_at_snr(audio, accompaniment, rng.uniform(*MUSIC_SNR_DB))
        if is_in_room := rng.random() < ROOM_PROBABILITY:
            talkers = [_choose(self.speech, rng).audio.astype(np.float32) for _ in range(rng.integers(3, 7))]
            audio = simulate_room(audio, talkers, rng)
        speed_range = HIGH_VOICE_SPEED_RANGE if rng.random() < HIGH_VOICE_PROBABILITY else SPEED_RANGE
        audio, speed = perturb(audio / 32768, rng, float(np.exp(rng.uniform(*np.log(speed_range)))), SEVERITY)
        if rng.random() < MUTED_START_PROBABILITY:
            _mute_start(audio, (np.argmax(clip.phones > 0) if clip.phones.any() else 20) / speed, rng)
        features = self._extract_features(audio, rng)
        times, source_times = np.arange(len(features)) * speed, np.arange(len(clip.phones))
        tracks = interpolate_frames(times, source_times, clip.tracks).astype(np.float32)
        nearest = interpolate_frames(times, source_times, source_times)
        phones = clip.phones[nearest]
        frames = features.astype(np.float16), tracks, AS_ARPABET[phones], clip.embeddings[nearest]
        indices = _sample_tempo(phones, kind, rng)
        example = Frames(*(column[indices] for column in frames))
        holds_m = kind in ("sentence", "words") and not is_in_room and rng.random() < HELD_M_PROBABILITY
        return _hold_m(example, self.held_m_gains, rng) if holds_m else example

    def _extract_features(self, audio: Array, rng: np.random.Generator) -> Array:
        return _flatten_bands(sagittal.extract(LevelledMel.name, audio, SAMPLE_RATE).values, rng)

    def _make_clip(self, kind: str, rng: np.random.Generator) -> Clip:
        clip = _choose(self.speech, rng)
        match kind:
            case "words":
                return Clip.concatenate([cut_word(clip, rng) for _ in range(rng.integers(1, 5))])
            case "vowel":
                return vocoder.synthesize_vowel(rng)
            case "singing" if self.singing:
                return cut_sentence(_choose(self.singing, rng), rng).pad(0, int(rng.integers(60)))
            case "singing" | "song":
                song = vocoder.convert_to_song(cut_sentence(clip, rng), rng)
                # A stream can begin in a held note, with no consonant to show that it is a voice.
                return song.cut(int(rng.integers(2) * rng.integers(len(song.phones) // 2)), len(song.phones))
            case "hum":
                return vocoder.convert_to_hum(_choose(self.speech_with_m, rng), rng)
            case "nasal vowels":
                return cut_sentence(_choose(self.nasal_speech, rng), rng)
            case "nasalized":
                return vocoder.nasalize_vowels(cut_sentence(clip, rng), rng)
            case "falsetto":
                return vocoder.convert_to_falsetto(cut_sentence(clip, rng), rng)
            case "whisper":
                return vocoder.convert_to_whisper(cut_sentence(clip, rng), rng)
            case "midi" | "instruments":
                return Clip.from_non_speech(self._make_music(kind == "midi", rng))
            case "noise":
                return Clip.from_non_speech(synthesize_non_speech(rng, 4))
        return cut_sentence(clip, rng)

    def _make_music(self, use_midi: bool, rng: np.random.Generator) -> Array:
        if use_midi or not self.instruments:
            return _choose(self.midi_music, rng)
        parts = [
            music.arrange_notes(_choose(self.instruments, rng), rng) for _ in range(rng.choice([1, 1, 1, 1, 2, 3]))
        ]
        return np.asarray(np.sum(parts, axis=0))


class EncoderExampleGenerator(ExampleGenerator):
    """Generates examples with the features of `encoder`.

    Those depend on a frame's index in its chunk of up to 13 s, so an example joins several clips.
    """

    held_m_gains = 0.0

    def __init__(
        self, encoder: Encoder, voices: VoiceClips, midi_music: Sequence[Array], instruments: Sequence[Sequence[Array]]
    ) -> None:
        super().__init__(voices, midi_music, instruments)
        self.encoder = encoder
        encoder.move_to("cpu")  # a forked worker cannot use its parent's GPU context

    def _extract_features(self, audio: Array, rng: np.random.Generator) -> Array:
        return sagittal.extract(self.encoder, audio, SAMPLE_RATE).values

    def _make_clip(self, kind: str, rng: np.random.Generator) -> Clip:
        make_clip = super()._make_clip
        joined = Clip.concatenate([make_clip(kind, rng) for _ in range(rng.integers(MAX_JOINED_CLIPS) + 1)])
        return joined.cut(max(len(joined.phones) - MAX_JOINED_FRAMES, 0), len(joined.phones))


def _choose(items: Sequence[Item], rng: np.random.Generator) -> Item:
    return items[int(rng.integers(len(items)))]


def _repeat_long_clips(clips: Sequence[Clip]) -> list[Clip]:
    """An example is one excerpt, so a long clip is listed several times."""
    return [clip for clip in clips for _ in range(max(len(clip.phones) // EXCERPT_FRAMES, 1))]


def _mute_start(audio: Array, pause_frames: float, rng: np.random.Generator) -> None:
    """Attenuate part of the leading pause in place, as a codec's delay or a muted microphone does.

    The noise then begins abruptly, and at first resembles the burst of a stop.
    """
    limit = 0.8 * pause_frames
    is_codec_delay = rng.random() < CODEC_DELAY_PROBABILITY
    frame_count = min(rng.uniform(*CODEC_DELAY_FRAMES), limit) if is_codec_delay else rng.uniform(0, limit)
    audio[: int(frame_count * HOP)] *= 10 ** (rng.uniform(*MUTED_START_DB) / 20)


def _prepend_breath(clip: Clip, rng: np.random.Generator) -> Clip:
    """The features are relative to the loudest sound so far, so a breath that starts a stream is as loud as a vowel."""
    breath = vocoder.synthesize_breath(rng) * clip.audio.std() * 10 ** (rng.uniform(*BREATH_DB) / 20)
    padded = clip.pad(len(breath) // HOP, 0)
    return replace(padded, audio=np.concatenate([breath, clip.audio]))


def _sample_tempo(phones: Array, kind: str, rng: np.random.Generator) -> Array:
    """Return frame indices that change the tempo by repeating or skipping frames."""
    durations = np.full(len(phones), 1 / rng.uniform(*TEMPO_RANGE) if rng.random() < TEMPO_PROBABILITY else 1.0)
    if kind == "words" and rng.random() < 0.4:  # an isolated word has long vowels and nasals
        for phone_class in _PROLONGED_CLASSES:
            durations[np.isin(phones, phone_class)] *= rng.uniform(1, 2.5)
    ends = np.cumsum(durations)
    return np.searchsorted(ends, np.arange(0.5, ends[-1]))


def _hold_m(frames: Frames, gains: Array | float, rng: np.random.Generator) -> Frames:
    """Prolong the longest m with its own middle frames, and add a random share of `gains` to its features.

    The vocoder could also prolong it, but blurs a nasal's spectrum.
    """
    starts, stops = find_runs(frames.phones)
    lengths = (stops - starts) * (frames.phones[starts] == PHONES.index("M"))
    if lengths.max() < vocoder.MIN_SUSTAINED_FRAMES:
        return frames
    start, stop = starts[lengths.argmax()], stops[lengths.argmax()]
    frames.features[start:stop] += rng.random() * gains
    middle = (start + stop) // 2
    repeats = middle + rng.integers(-1, 2, rng.integers(*HELD_M_FRAMES))
    return Frames(*(np.insert(column, middle, column[repeats], axis=0) for column in frames))


def _flatten_bands(features: Array, rng: np.random.Generator) -> Array:
    """Sometimes replace a few adjacent bands by their neighbours' mean, so that the network relies on no one band."""
    if rng.random() < 0.15:
        low = rng.integers(1, features.shape[1] - 7)
        high = low + rng.integers(1, 6)
        features[:, low:high] = (features[:, low - 1, None] + features[:, high, None]) / 2
    return features
