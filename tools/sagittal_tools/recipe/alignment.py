"""Model-labelled phones: espeak-ng pronounces each transcript, and linear discriminants place the phones in time."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numba
import numpy as np

from sagittal import HOP, Array, Progress, SagittalError

from .clip import to_int16
from .feature_store import STRIDE, FeatureStore, upsample
from .phones import NASAL_VOWELS, PHONES, Segment, find_runs, from_ipa, to_frame_phones
from .probe import fit_phone_discriminants
from .programs import run_program
from .recordings import SpeechRecording, find_loud_frames, read_speech

MIN_PHONE_FRAMES = 3
MIN_PAUSE_FRAMES = 10  # a shorter silence between words is a stop's closure
PASS_COUNT = 3
"""The first pass knows the measured corpus's labels alone. Later ones know other voices and languages."""
FITTING_STRIDE = 4
"""The passes before the last align only every so many recordings."""
SUNG_RANGE_DB, SUNG_MARGIN_FRAMES = 28, 3
PHONE_CHANGE_PENALTY, EXCLUSION_PENALTY = 25.0, 1000.0
"""In log likelihood."""

Words = list[list[str]]


class AlignedRecording(NamedTuple):
    recording: SpeechRecording
    segments: Sequence[Segment]


class LabelledAudio(NamedTuple):
    name: str
    audio: Array
    phones: Array
    """Each frame's index in PHONES."""

    @classmethod
    def read(cls, item: AlignedRecording) -> "LabelledAudio":
        audio = to_int16(read_speech(item.recording.path))
        return cls(item.recording.name, audio, to_frame_phones(item.segments, len(audio) // HOP))


def pronounce(recording: SpeechRecording) -> Words:
    """Return the phones of each word of the transcript."""
    if not recording.text:
        return []
    language = recording.language
    ipa = run_program("espeak-ng", "-q", "--ipa", "--sep=_", "-v", language, stdin=recording.text)
    spellings = re.sub(r"\(.*?\)", "", ipa).split()  # brackets mark a word of another language
    words = [[phone for symbol in word.split("_") for phone in from_ipa(symbol, language)] for word in spellings]
    return [word for word in words if word]


def align_recordings(
    store: FeatureStore,
    measured: Sequence[SpeechRecording],
    training: Sequence[SpeechRecording],
    pronunciations: dict[SpeechRecording, Words],
    progress: Progress,
) -> dict[str, Sequence[Segment]]:
    """Align every recording in `pronunciations`, by name. Only `measured` and `training` are fitted to."""
    labelled = [AlignedRecording(recording, recording.segments) for recording in measured if recording.segments]
    if not labelled:
        raise SagittalError("the measured corpus has no phone labels, which the alignment starts from")
    aligned: list[AlignedRecording] = []
    for pass_index in range(PASS_COUNT):
        discriminants = fit_phone_discriminants(store.sum_moments(partial(_get_phone_rows, store), labelled + aligned))
        recordings = training[pass_index::FITTING_STRIDE] if pass_index < PASS_COUNT - 1 else list(pronunciations)
        items = [(recording, pronunciations[recording]) for recording in recordings]
        results = store.map(partial(_align_recording, store, *discriminants), items, progress, "Aligning")
        aligned = [
            AlignedRecording(recording, segments) for recording, segments in zip(recordings, results) if segments
        ]
    return {recording.name: segments for recording, segments in aligned}


def align_with_scores(words: Words, scores: Array) -> list[Segment]:
    """Align `words` to (frames, PHONES) log likelihoods. The result is empty if there are too few frames."""
    phones, min_lengths = ["SIL"], [1]
    for word in words:
        phones += [*word, "SIL"]
        min_lengths += [MIN_PHONE_FRAMES] * len(word) + [MIN_PAUSE_FRAMES]
    min_lengths[-1] = 1
    state_positions = np.repeat(np.arange(len(phones)), min_lengths)
    state_phones = np.array(list(map(PHONES.index, phones)))[state_positions]
    if not words or np.count_nonzero(state_phones) > len(scores):
        return []
    path = state_positions[_find_best_path(np.ascontiguousarray(scores[:, state_phones], float), state_phones == 0)]
    return _to_segments(path, phones)


def decode_phones(scores: Array) -> list[Segment]:
    """Return the likeliest phones for (frames, PHONES) log likelihoods that have no transcript.

    Nasal vowels are excluded, because the discriminants mistake sung oral vowels for them.
    """
    totals = scores - EXCLUSION_PENALTY * np.isin(PHONES, list(NASAL_VOWELS))
    for frame in range(1, len(totals)):
        totals[frame] += np.maximum(totals[frame - 1], totals[frame - 1].max() - PHONE_CHANGE_PENALTY)
    path = totals.argmax(axis=1)
    for frame in range(len(totals) - 2, -1, -1):
        if totals[frame, path[frame + 1]] >= totals[frame].max() - PHONE_CHANGE_PENALTY:
            path[frame] = path[frame + 1]
    return _to_segments(path, PHONES)


def _to_segments(path: Array, phones: Sequence[str]) -> list[Segment]:
    return [Segment(phones[path[start]], int(start), int(stop - start)) for start, stop in zip(*find_runs(path))]


def _get_phone_rows(store: FeatureStore, item: AlignedRecording) -> tuple[Array, Array]:
    features = store.read(item.recording)[0]
    return features, np.eye(len(PHONES))[to_frame_phones(item.segments, STRIDE * len(features))[::STRIDE]]


def _align_recording(
    store: FeatureStore, weights: Array, bias: Array, item: tuple[SpeechRecording, Words]
) -> list[Segment]:
    recording, words = item
    features = store.read(recording)[0]
    scores = upsample(features @ weights + bias, STRIDE * len(features) - 1)
    if recording.is_sung:  # the discriminants know only speech, so the level gives a solo singer's pauses
        is_loud = find_loud_frames(read_speech(recording.path), SUNG_RANGE_DB, SUNG_MARGIN_FRAMES)
        scores[:, 0] += np.where(is_loud[: len(scores)], -EXCLUSION_PENALTY, EXCLUSION_PENALTY)
    return align_with_scores(words, scores) if recording.text else decode_phones(scores)


@numba.njit(cache=True)
def _find_best_path(scores: Array, is_pause: Array) -> Array:
    """(frames, states), (states,) -> each frame's state. A path stays, moves on by one, or skips a whole pause."""
    frame_count, state_count = scores.shape
    best, moves = np.full(state_count, -np.inf), np.zeros((frame_count, state_count), np.int8)
    best[:2] = scores[0, :2]
    for frame in range(1, frame_count):
        for state in range(state_count - 1, 0, -1):
            skip = MIN_PAUSE_FRAMES + 1 if state > 1 and is_pause[state - 1] and not is_pause[state] else 1
            for move in (1, skip):
                if best[state - move] > best[state]:
                    best[state], moves[frame, state] = best[state - move], move
        best += scores[frame]
    path, state = np.empty(frame_count, np.int64), state_count - 2 + int(best[-1] > best[-2])
    for frame in range(frame_count - 1, -1, -1):
        path[frame] = state
        state -= moves[frame, state]
    return path
