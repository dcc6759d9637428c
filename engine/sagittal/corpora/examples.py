"""Training examples: the checked utterances of a corpus, resampled to 100 frames per second."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..anatomy.sensors import Anatomy, phone_postures
from ..core.constants import FRAME_RATE
from ..core.errors import SagittalError
from ..core.progress import Progress, quietly
from ..plugin.training import Example, Training
from ..tracks import preprocessing
from ..tracks.labels import fold_phones, phones_by_frame
from ..tracks.track import reorder_channels
from .corpus import Corpus, Speaker
from .utterance import Utterance

MARGIN_FRAMES = 10  # of silence kept at each end, so that training includes silence


def read_examples(
    corpus: Corpus, utterances: Sequence[Utterance], track_filter: str, progress: Progress = quietly
) -> tuple[tuple[str, ...], list[Example]]:
    """Return the channels of the speakers of `utterances`, and the utterances as examples without features.

    `corpus` is checked first. A channel is NaN for a speaker who lacks it, phone spellings are unified, and drift is
    removed where the recording order is known. `track_filter` is `butterworth`, `fir` or `none`. `progress` reports
    each step.
    """
    corpus = corpus.checked(progress)
    utterances = [corpus.utterances[utterance.name] for utterance in utterances]
    utterance_by_speaker = {utterance.speaker: utterance for utterance in reversed(utterances)}
    measured_channels = {
        channel for utterance in utterance_by_speaker.values() for channel in utterance.track().channels
    }
    channels = tuple(channel for channel in corpus.channels if channel in measured_channels)
    examples = [
        _make_example(utterance, channels, track_filter) for utterance in progress(utterances, "Reading the corpus")
    ]
    for speaker in corpus.speakers.values():
        speaker_examples = [example for example in examples if example.speaker == speaker.name]
        if speaker.recording_order and speaker_examples:
            _remove_drift(speaker_examples, speaker)
    return channels, _fold_phone_names(examples)


def read_training(corpus: Corpus, track_filter: str = "butterworth", progress: Progress = quietly) -> Training:
    """Check `corpus`, and read its train and dev splits as `read_examples` does. Call `add_features` next."""
    corpus = corpus.checked(progress)
    train, dev = corpus.split("train"), corpus.split("dev")
    if not train:
        raise SagittalError(f"{corpus.folder}: the train split is empty; list some recordings in train.txt")
    channels, examples = read_examples(corpus, train + dev, track_filter, progress)
    train_examples = examples[: len(train)]
    positions = np.concatenate([example.tracks[example.speech] for example in train_examples])
    for channel, column in zip(channels, positions.T):
        if not np.isfinite(column).any():
            raise SagittalError(
                f"{corpus.folder}: {channel} has no sample in the training speech; leave its sensor out"
            )
    speakers = list(dict.fromkeys(utterance.speaker for utterance in train))
    anatomy = Anatomy.of(channels, positions, corpus.speakers[speakers[0]].palate() if len(speakers) == 1 else ())
    labelled = [example.phones[example.speech] for example in train_examples if example.phones is not None]
    if len(labelled) == len(train_examples):
        anatomy = anatomy.model_copy(update={"postures": phone_postures(positions, np.concatenate(labelled))})
    provenance: dict[str, Any] = {
        "corpus": corpus.name,
        "speakers": speakers,
        "estimated_tracks": not set(corpus.estimated).isdisjoint(utterance.name for utterance in train + dev),
        "train": {utterance.name: utterance.fingerprint() for utterance in train},
        "dev": {utterance.name: utterance.fingerprint() for utterance in dev},
    }
    return Training(anatomy, train_examples, examples[len(train) :], progress=progress, provenance=provenance)


def _make_example(utterance: Utterance, channels: tuple[str, ...], track_filter: str) -> Example:
    track, labels, summary = utterance.track(), utterance.labels(), utterance.audio_summary()
    frame_count = summary.frames
    phones = None if labels is None else phones_by_frame(labels, frame_count)
    start, stop = (round(seconds * FRAME_RATE) for seconds in summary.speech)
    spoken = preprocessing.find_labelled_span(phones) or slice(min(start, frame_count - 1), min(stop, frame_count))
    tracks = reorder_channels(preprocessing.at_frames(track, frame_count, track_filter), track.channels, channels)
    speech = slice(max(spoken.start - MARGIN_FRAMES, 0), min(spoken.stop + MARGIN_FRAMES, frame_count))
    features = np.empty((frame_count, 0), np.float32)
    return Example(utterance.name, features, tracks, speech, phones, utterance.audio, spoken, utterance.speaker)


def _remove_drift(examples: list[Example], speaker: Speaker) -> None:
    order_indices = {name: index for index, name in enumerate(speaker.recording_order or ())}
    if unlisted := [example.name for example in examples if example.name not in order_indices]:
        raise SagittalError(
            f"{speaker.directories[0].path / 'order.txt'}: {unlisted[0]} is missing; list every recording"
        )
    ordered = sorted(examples, key=lambda example: order_indices[example.name])
    offsets = preprocessing.estimate_drift([example.tracks[example.speech] for example in ordered])
    for example, offset in zip(ordered, offsets):
        example.tracks[:] -= offset


def _fold_phone_names(examples: list[Example]) -> list[Example]:
    spellings = fold_phones(
        {phone for example in examples if example.phones is not None for phone in example.phones.tolist()}
    ) | {"": ""}
    return [
        example
        if example.phones is None
        else replace(example, phones=np.array([spellings[phone] for phone in example.phones.tolist()]))
        for example in examples
    ]
