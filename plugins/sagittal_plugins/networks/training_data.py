"""The training data of a network: measured speech, clean and in rooms, a teacher's speech, and other sounds."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sagittal import SAMPLE_RATE, Array, Example, Training, extract

from .augment import perturb, simulate_room, to_mono_16k
from .batches import TrainingFrames
from .critical import make_critical_masks
from .hyperparameters import Hyperparameters
from .initialization import add_phone_targets
from .network import Network
from .non_speech import synthesize_non_speech
from .options import LstmOptions
from .teacher import iter_teacher_examples

MAX_VARIANT_COUNT, MAX_AUGMENTED_FRAMES = 16, 600_000
SPEED_RANGE = 0.15
NON_SPEECH_CLIP_COUNT, NON_SPEECH_CLIP_S = 60, 1.5
ROOM_BATCH_SHARE, ROOM_SEVERITY = 0.5, 0.5
ROOM_FRAMES, TALKER_COUNT = 300_000, 6

MaskedExamples = list[tuple[Example, Array]]
"""Each example with its mask of critical samples."""


class Dataset(NamedTuple):
    frames: TrainingFrames
    batch_size: int
    """The number of segments that `frames` contributes to each batch."""


def prepare_datasets(
    training: Training, options: LstmOptions, config: Hyperparameters, base: Network | None
) -> dict[str, Dataset]:
    """Return the datasets that each batch is drawn from, with phone targets if `base` has a phone output."""
    teacher_batch_size = max(round(config.batch_size * options.unlabelled_share), 1) if options.teacher else 0
    examples = list(zip(training.train, make_critical_masks(training, options.loss, options.critical)))
    measured = _prepare_measured_frames(training, examples, options)
    measured_batch_size = config.batch_size - teacher_batch_size
    room_batch_size = int(ROOM_BATCH_SHARE * measured_batch_size) if training.any_voice else 0
    datasets = {"measured": Dataset(measured, measured_batch_size - room_batch_size)}
    if room_batch_size:
        datasets["rooms"] = Dataset(_prepare_room_frames(training, examples, options.seed), room_batch_size)
    if teacher_batch_size:
        datasets["teacher"] = Dataset(_prepare_teacher_frames(training, options), teacher_batch_size)
    if not base or not base.architecture.phones:
        return datasets
    datasets["non-speech"] = Dataset(_prepare_non_speech_frames(training, options.seed), config.non_speech_batch_size)
    return {name: Dataset(add_phone_targets(frames, base), size) for name, (frames, size) in datasets.items()}


def _prepare_measured_frames(training: Training, examples: MaskedExamples, options: LstmOptions) -> TrainingFrames:
    """Return the training split. With `options.augment`, add perturbed variants, which make up 1/2 to 3/4 of it."""
    sequences = [
        TrainingFrames.from_utterance(example.features, example.tracks, critical, example.speech)
        for example, critical in examples
    ]
    frame_count = sum(len(frames.tracks) for frames in sequences)
    variant_count = min(max(MAX_AUGMENTED_FRAMES // frame_count, 1), MAX_VARIANT_COUNT)
    if options.augment:
        sequences *= max(variant_count // 3, 1)
        rng = np.random.default_rng(options.seed)
        for example, critical in training.progress(examples, "Augmenting the audio"):
            sequences += _iter_variants(training, example, critical, variant_count, options.augment, rng)
    return TrainingFrames.join(sequences)


def _prepare_room_frames(training: Training, examples: MaskedExamples, seed: int) -> TrainingFrames:
    """Return up to about `ROOM_FRAMES` of the training split, in simulated rooms and babble."""
    rng, sequences = np.random.default_rng(seed), []
    frame_count = sum(len(example.tracks) for example, _ in examples)
    indices = rng.permutation(len(examples))[: int(len(examples) * ROOM_FRAMES / frame_count) + 1]
    # The babble is made of the most recently read utterances.
    talkers = deque((to_mono_16k(*examples[index][0].audio()) for index in indices[-TALKER_COUNT:]), TALKER_COUNT)
    for index in training.progress(indices.tolist(), "Simulating rooms"):
        example, critical = examples[index]
        audio = to_mono_16k(*example.audio())
        room_audio = simulate_room(audio, talkers, rng)
        room_audio *= np.abs(audio).max() / (np.abs(room_audio).max() or 1)
        sequences.append(_make_variant(training, example, critical, room_audio, ROOM_SEVERITY, rng))
        talkers.append(audio)
    return TrainingFrames.join(sequences)


def _prepare_teacher_frames(training: Training, options: LstmOptions) -> TrainingFrames:
    """Return speech labelled by the teacher from clean audio. With `options.augment`, add one variant of each."""
    rng, sequences = np.random.default_rng(options.seed), []
    for example in iter_teacher_examples(training, options):
        features, critical = _extract_features(training, *example.audio()), np.zeros(example.tracks.shape, bool)
        sequences.append(TrainingFrames.from_utterance(features, example.tracks, critical, example.speech))
        if options.augment:
            sequences += _iter_variants(training, example, critical, 1, options.augment, rng)
    return TrainingFrames.join(sequences)


def _prepare_non_speech_frames(training: Training, seed: int) -> TrainingFrames:
    """Return non-speech sounds with NaN tracks, which preserve an adapted network's speech detection."""
    rng = np.random.default_rng(seed)
    clips = [perturb(synthesize_non_speech(rng, NON_SPEECH_CLIP_S), rng)[0] for _ in range(NON_SPEECH_CLIP_COUNT)]
    features = np.concatenate([_extract_features(training, clip, SAMPLE_RATE) for clip in clips])
    tracks = np.full((len(features), len(training.channels)), np.nan)
    return TrainingFrames.from_utterance(features, tracks, np.zeros(tracks.shape, bool), slice(0, len(features)))


def _iter_variants(
    training: Training, example: Example, critical: Array, count: int, severity: float, rng: np.random.Generator
) -> Iterator[TrainingFrames]:
    audio = to_mono_16k(*example.audio())
    return (_make_variant(training, example, critical, audio, severity, rng) for _ in range(count))


def _make_variant(
    training: Training, example: Example, critical: Array, audio: Array, severity: float, rng: np.random.Generator
) -> TrainingFrames:
    """Perturb `audio`, a 16 kHz version of the audio of `example`, and pair it with that example's tracks."""
    perturbed, speed = perturb(audio, rng, 1 + SPEED_RANGE * severity * rng.uniform(-1, 1), severity)
    perturbed *= np.abs(audio).max() / (np.abs(perturbed).max() or 1)
    features = _extract_features(training, perturbed, SAMPLE_RATE)
    return TrainingFrames.from_utterance(features, example.tracks, critical, example.speech, speed)


def _extract_features(training: Training, audio: Array, sample_rate: int) -> Array:
    assert training.features is not None
    return extract(training.features, audio, sample_rate).values
