"""The pretrained encoder's features for every recording, cached on disk and processed on all workers."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import sagittal
from sagittal import SAMPLE_RATE, Anatomy, Array, Progress, Training, interpolate_frames, replacing
from sagittal_plugins import Encoder
from sagittal_plugins.training import select_device

from ..parallel import Workers
from .head import CHANNELS
from .probe import Moments
from .recordings import SpeechRecording, find_loud_frames, read_speech

LAYERS = "4,5"
STRIDE = 2
"""The encoder's frames are this many of ours apart."""
SPEECH_RANGE_DB, SPEECH_MARGIN_FRAMES = 25, 9
BATCH_SIZE = 64

Result = TypeVar("Result")


@cache
def open_encoder(name: str) -> Encoder:
    """Return the features stage on the Whisper model `name`, which is downloaded unless it is a directory."""
    options, anatomy = Encoder.Options(model=name, layers=LAYERS), Anatomy.bare(CHANNELS)
    return Encoder(options, Encoder.learn(Training(anatomy, [], []), options), anatomy)


def measure_encoder_width(name: str) -> int:
    """Return the number of features that the encoder `name` gives for a frame."""
    return int(sagittal.extract(open_encoder(name), np.zeros(SAMPLE_RATE), SAMPLE_RATE).values.shape[1])


@dataclass(frozen=True)
class FeatureStore:
    directory: Path
    encoder_name: str
    workers: Workers
    speaker_means: dict[str, Array] = field(default_factory=dict)

    def add(self, recordings: Sequence[SpeechRecording], progress: Progress) -> None:
        """Encode the `recordings` that are not cached yet, and compute each speaker's mean."""
        open_encoder(self.encoder_name)  # before the workers fork, so that they share it
        sums = defaultdict(list)
        for recording, result in zip(recordings, self.map(self._encode, recordings, progress, "Encoding")):
            sums[recording.speaker].append(result)
        for speaker, results in sums.items():
            total, count = map(sum, zip(*results))
            self.speaker_means[speaker] = np.asarray(total / count, np.float32)

    def copy(self) -> "FeatureStore":
        return replace(self, speaker_means=dict(self.speaker_means))

    def read(self, recording: SpeechRecording) -> tuple[Array, Array]:
        """Return (encoder frames, units) less the speaker's mean, and a mask of the frames with speech.

        What is constant describes the voice and the microphone.
        """
        with np.load(self._get_path(recording)) as stored:
            features = stored["features"].astype(np.float32) - self.speaker_means.get(recording.speaker, 0)
            return features, stored["speech"]

    def map(
        self, function: Callable[[Any], Result], items: Sequence[Any], progress: Progress, description: str
    ) -> Iterator[Result]:
        """Yield `function(item)` for each of `items`, in order."""
        for results in self._map_batches(partial(_map_batch, function), items, progress, description):
            yield from results

    def sum_moments(self, get_rows: Callable[[Any], tuple[Array, Array]], items: Sequence[Any]) -> Moments:
        """Return the moments of the inputs and targets that `get_rows(item)` gives, over all `items`."""
        sums = self._map_batches(partial(_sum_batch, get_rows), items, sagittal.quietly, "", BATCH_SIZE // 2)
        return reduce(operator.add, sums)

    def _map_batches(
        self,
        function: Callable[[Any], Result],
        items: Sequence[Any],
        progress: Progress,
        description: str,
        batch_size: int = BATCH_SIZE,
    ) -> Iterator[Result]:
        batches = [items[start : start + batch_size] for start in range(0, len(items), batch_size)]
        with self.workers.start(len(batches)) as parallel_map:
            results = parallel_map(function, batches)
            for _ in progress(batches, description):
                yield next(results)

    def _get_path(self, recording: SpeechRecording) -> Path:
        return self.directory / f"{open_encoder(self.encoder_name).checksum:08x}" / f"{recording.name}.npz"

    def _encode(self, recording: SpeechRecording) -> tuple[Array, int]:
        """Cache the features of `recording`, and return their sum and count over the frames with speech."""
        if not (path := self._get_path(recording)).exists():
            encoder = open_encoder(self.encoder_name)
            encoder.move_to(select_device())
            audio = read_speech(recording.path)
            features = sagittal.extract(encoder, audio, SAMPLE_RATE).values[::STRIDE].astype(np.float16)
            is_speech = find_loud_frames(audio, SPEECH_RANGE_DB, SPEECH_MARGIN_FRAMES)[::STRIDE]
            with replacing(path) as temporary_path:
                np.savez(temporary_path, speech=is_speech, features=features)
        with np.load(path) as stored:
            features = stored["features"][stored["speech"]]
        return features.sum(axis=0, dtype=float), len(features)


def upsample(rows: Array, frame_count: int) -> Array:
    """Interpolate `rows` from the encoder's frames to `frame_count` of ours."""
    return interpolate_frames(np.arange(frame_count), STRIDE * np.arange(len(rows)), rows)


def _map_batch(function: Callable[[Any], Result], batch: Sequence[Any]) -> list[Result]:
    return list(map(function, batch))


def _sum_batch(get_rows: Callable[[Any], tuple[Array, Array]], batch: Sequence[Any]) -> Moments:
    return Moments.from_rows(*map(np.concatenate, zip(*map(get_rows, batch))))
