"""Distillation: a slower or non-causal model labels speech with tracks for a network to train on."""

import hashlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

import sagittal
from sagittal import AUDIO_SUFFIXES, FRAME_RATE, Array, AudioFile, Example, SagittalError, Training

from .options import LstmOptions

SEGMENT_S = 30.0
MIN_SEGMENT_S = 0.3
CALIBRATION_FRAMES = 12_000
MARGIN_FRAMES = 10


def iter_teacher_examples(training: Training, options: LstmOptions) -> Iterator[Example]:
    """Yield examples with the teacher's tracks and no features, lazily, to bound the audio held in memory."""
    files = _list_audio_files(Path(options.unlabelled), options.seed) if options.unlabelled else []
    teacher = _Teacher(options.teacher, training)
    if not files:
        for example in training.progress(training.train, "Running the teacher"):
            yield teacher.make_example(example.name, *example.audio())
        return
    remaining_seconds = max_seconds = 60 * options.unlabelled_minutes
    max_segments_per_file = int(max_seconds / len(files) / SEGMENT_S) + 1  # no long file dominates
    for path in training.progress(files, "Running the teacher"):
        if remaining_seconds <= 0:
            break
        with AudioFile(path) as file:
            for block in islice(file.blocks(SEGMENT_S), max_segments_per_file):
                if len(block) >= MIN_SEGMENT_S * file.sample_rate and block.any():
                    training.note_audio(block, file.sample_rate)
                    remaining_seconds -= len(block) / file.sample_rate
                    yield teacher.make_example(path.name, block, file.sample_rate)
    if remaining_seconds == max_seconds:
        raise SagittalError(f"unlabelled={options.unlabelled}: every recording is silent or under {MIN_SEGMENT_S} s")


def _list_audio_files(directory: Path, seed: int) -> list[Path]:
    """List `directory` recursively and shuffle the result, so that any prefix covers many speakers."""
    if not directory.is_dir():
        raise SagittalError(f"unlabelled={directory}: no such directory")
    paths = sorted(
        path for path in directory.rglob("[!.]*") if path.suffix.lower() in AUDIO_SUFFIXES and path.is_file()
    )
    if not paths:
        raise SagittalError(f"unlabelled={directory}: the directory contains no audio files")
    return [paths[index] for index in np.random.default_rng(seed).permutation(len(paths))]


class _Teacher:
    """Maps a model's estimates to the channels and coordinates of the corpus."""

    def __init__(self, name: str, training: Training) -> None:
        self.model = sagittal.load(name)
        self.checkpoints = training.checkpoints
        self.channel_count = len(training.channels)
        self.corpus_columns = [
            index for index, channel in enumerate(training.channels) if channel in self.model.channels
        ]
        if not self.corpus_columns:
            raise SagittalError(f"{name}: this teacher has none of the channels {', '.join(training.channels)}")
        self.model_columns = [self.model.channels.index(training.channels[index]) for index in self.corpus_columns]
        self.cache_key_prefix = f"{name} {Path(name).stat().st_mtime_ns if Path(name).is_file() else ''}"
        self.slopes, self.offsets = self._calibrate(training)
        training.inherit(self.model.manifest.provenance)

    def make_example(self, name: str, audio: Array, sample_rate: int) -> Example:
        estimate, level = self._estimate(audio, sample_rate)
        tracks = np.full((len(estimate), self.channel_count), np.nan, np.float32)
        tracks[:, self.corpus_columns] = self.slopes * estimate + self.offsets
        span = sagittal.speech_span(level)
        speech = slice(max(span.start - MARGIN_FRAMES, 0), min(span.stop + MARGIN_FRAMES, len(tracks)))
        return Example(name, np.empty(0), tracks, speech, None, lambda: (audio, sample_rate))

    def _calibrate(self, training: Training) -> tuple[Array, Array]:
        """Return each shared channel's least-squares slope and offset from the estimate to the measured position.

        For a channel with under a second of measurements, they match the two anatomies' `rest` and `travel` instead.
        """
        target, source = training.anatomy, self.model.anatomy
        slopes = np.take(target.travel, self.corpus_columns) / np.maximum(
            np.take(source.travel, self.model_columns), 1e-3
        )
        offsets = np.take(target.rest, self.corpus_columns) - slopes * np.take(source.rest, self.model_columns)
        examples = training.train[:: sum(len(example.tracks) for example in training.train) // CALIBRATION_FRAMES + 1]
        examples_with_progress = training.progress(examples, "Calibrating the teacher")
        estimates = np.concatenate(
            [self._estimate(*example.audio())[0][example.speech] for example in examples_with_progress]
        )
        tracks = np.concatenate([example.tracks[example.speech][:, self.corpus_columns] for example in examples])
        for channel, (estimate, track) in enumerate(zip(estimates.T.astype(float), tracks.T.astype(float))):
            is_measured = np.isfinite(track)
            if is_measured.sum() >= FRAME_RATE and estimate[is_measured].std() > 0:
                slopes[channel], offsets[channel] = np.polyfit(estimate[is_measured], track[is_measured], 1)
        return slopes, offsets

    def _estimate(self, audio: Array, sample_rate: int) -> tuple[Array, Array]:
        """Return the shared channels and the level. They are cached with the checkpoints, as teachers are slow."""
        key = hashlib.sha256(self.cache_key_prefix.encode() + audio.tobytes()).hexdigest()[:16]
        path = self.checkpoints / f"teacher-{key}.npy" if self.checkpoints else None
        if path and path.exists():
            table = np.load(path)
        else:
            track = self.model.invert(audio, sample_rate)
            table = np.column_stack([track.values, track.extras["level"]]).astype(np.float32)
            if path:
                with sagittal.replacing(path) as temporary_path:
                    np.save(temporary_path, table)
        return table[:, self.model_columns], table[:, -1]
