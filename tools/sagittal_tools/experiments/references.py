"""The references that a model is scored against: a corpus's tracks during speech, with phones and tract variables."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sagittal import (
    FRAME_RATE,
    SPLITS,
    Anatomy,
    Array,
    Corpus,
    Progress,
    Speaker,
    Track,
    Utterance,
    fold_phones,
    phones_by_frame,
    quietly,
    read_examples,
    tract_variables,
)
from sagittal_plugins import load_critical_table, make_critical_mask

MAX_ANATOMY_SAMPLES = 200  # per utterance
MAX_CONTEXT_UTTERANCES = 20  # per speaker


@dataclass(frozen=True)
class Reference:
    """One utterance. A channel that its speaker lacks is NaN."""

    utterance: Utterance
    track: Track
    phones: Array | None
    """The phone at each sample; '' where there is no label."""
    critical: Array | None
    """(samples, channels): whether the channel is critical for the phone."""


def reduce_corpus(corpus: Corpus, split: str, prepared: bool) -> Corpus:
    """Return `corpus` with only the utterances that scoring `split` needs, so that the others are never checked.

    An evenly spaced sample of each speaker's other utterances stays, because the check compares a speaker's recordings
    with each other. Removing drift from `prepared` tracks needs all of them.
    """
    if split == "all" or (prepared and corpus.recording_order):
        return corpus
    names = {utterance.name for utterance in corpus.split(split)}
    for speaker in corpus.speakers.values():
        others = [name for name in speaker.names if name not in names]
        names.update(others[:: math.ceil(len(others) / MAX_CONTEXT_UTTERANCES) or 1])
    return select_utterances(corpus, names)


def select_utterances(corpus: Corpus, utterance_names: Iterable[str]) -> Corpus:
    """Return a copy of `corpus` with only `utterance_names` and their speakers."""
    names = set(utterance_names)
    reduced = corpus.with_splits(*([u.name for u in corpus.split(name) if u.name in names] for name in SPLITS))
    reduced.utterances = {name: utterance for name, utterance in corpus.utterances.items() if name in names}
    reduced.speakers = {
        key: replace(speaker, names=[name for name in speaker.names if name in names])
        for key, speaker in corpus.speakers.items()
        if not names.isdisjoint(speaker.names)
    }
    return reduced


class ReferenceReader:
    """Reads and caches the tracks of `corpus`, either raw or `prepared` as for training."""

    def __init__(self, corpus: Corpus, prepared: bool) -> None:
        self._corpus, self._prepared = corpus, prepared
        self._tracks: dict[str, Track] = {}
        self._variable_maps: dict[tuple[str, tuple[str, ...]], TractVariableMap] = {}

    def read_tracks(self, utterances: Sequence[Utterance], progress: Progress = quietly) -> list[Track]:
        """Return the track of each of `utterances`, from the start of its speech to the end."""
        unread = [utterance for utterance in utterances if utterance.name not in self._tracks]
        if self._prepared:
            for speaker in dict.fromkeys(utterance.speaker for utterance in unread):
                self._prepare_tracks(self._corpus.speakers[speaker], unread, progress)
        else:
            self._tracks |= {utterance.name: _read_speech_track(utterance) for utterance in unread}
        return [self._tracks[utterance.name] for utterance in utterances]

    def get_variable_map(self, speaker: str, channels: tuple[str, ...]) -> "TractVariableMap":
        if (speaker, channels) not in self._variable_maps:
            self._variable_maps[speaker, channels] = TractVariableMap(self._corpus, speaker, channels)
        return self._variable_maps[speaker, channels]

    def _prepare_tracks(self, speaker: Speaker, utterances: Sequence[Utterance], progress: Progress) -> None:
        """Cache the tracks of `speaker` among `utterances`, or all of the speaker's if drift must be estimated."""
        names = speaker.names if speaker.recording_order else [u.name for u in utterances if u.speaker == speaker.name]
        required = [self._corpus.utterances[name] for name in names]
        channels, examples = read_examples(self._corpus, required, "butterworth", progress)
        for example in examples:
            times = np.arange(len(example.tracks)) / FRAME_RATE
            self._tracks[example.name] = Track(channels, times, example.tracks).rows(example.spoken)


def build_references(
    utterances: Sequence[Utterance], tracks: Sequence[Track], channels: tuple[str, ...], critical: str
) -> list[Reference]:
    """`critical` names the table of critical channels. It is used only if every utterance has labels."""
    labels = [utterance.labels() for utterance in utterances]
    frames = [np.rint(track.times * FRAME_RATE).astype(int).clip(0) for track in tracks]
    sample_phones = [
        phones_by_frame(utterance_labels or [], indices.max(initial=0) + 1)[indices]
        for utterance_labels, indices in zip(labels, frames)
    ]
    names = np.unique(np.concatenate(sample_phones)).tolist()
    table, canonical_phones = load_critical_table(critical, names, channels), fold_phones(names) | {"": ""}
    return [
        Reference(
            utterance,
            Track(channels, track.times, track.select_values(channels)),
            np.array([canonical_phones[phone] for phone in phones.tolist()], str) if utterance_labels else None,
            make_critical_mask(table, phones, channels).reshape(len(phones), len(channels)) if all(labels) else None,
        )
        for utterance, track, utterance_labels, phones in zip(utterances, tracks, labels, sample_phones)
    ]


class TractVariableMap:
    """Converts positions to tract variables, using the palate and the rest position of `speaker`."""

    def __init__(self, corpus: Corpus, speaker: str, channels: Sequence[str]) -> None:
        tracks = (_read_speech_track(corpus.utterances[name]) for name in corpus.speakers[speaker].names)
        positions = np.concatenate([t.select_values(channels)[:: len(t) // MAX_ANATOMY_SAMPLES + 1] for t in tracks])
        self._measured_indices = np.flatnonzero(np.isfinite(positions).any(axis=0)).tolist()
        measured_channels = [channels[index] for index in self._measured_indices]
        palate = corpus.speakers[speaker].palate()
        self._anatomy = (
            Anatomy.of(measured_channels, positions[:, self._measured_indices], palate) if measured_channels else None
        )

    def __call__(self, values: Array) -> dict[str, Array]:
        """Convert (samples, channels) `values` to (samples,) per variable; NaN where one of its sensors is NaN."""
        return tract_variables(self._anatomy, values[:, self._measured_indices]) if self._anatomy else {}


def _read_speech_track(utterance: Utterance) -> Track:
    (start, end), track = utterance.audio_summary().speech, utterance.track()
    return track.rows((track.times >= start) & (track.times <= end))
