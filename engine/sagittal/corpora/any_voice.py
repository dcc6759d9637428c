"""Any-voice training data: each speaker's tracks mapped into the generic head of the built-in model."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np

from ..core.constants import FRAME_RATE, Array
from ..core.errors import SagittalError
from ..inference.model import Model
from ..plugin.training import Example, Training
from ..tracks.interpolation import interpolate_frames
from ..tracks.track import reorder_channels

log = logging.getLogger("sagittal")
MIN_TRAVEL_MM = 1e-3
MIN_SPEAKERS_WITHOUT_AUGMENTATION = 8
SPEEDS = (0.8, 1.25, 0.875, 1.15)


def map_to_generic_head(training: Training, built_in: Model) -> Training:
    """Return `training` with the channels and the anatomy of `built_in`.

    Speakers differ in vocal tract size and sensor placement, so each speaker's channel is scaled to the standard
    deviation of the built-in model's estimate. It is centred on that estimate per utterance, since drift and sustained
    postures do not generalise. An unmeasured channel is filled with the estimate. With few speakers, speed-perturbed
    copies of the training utterances imitate other vocal tract lengths.
    """
    shared_channels = [name for name in built_in.channels if name in training.channels]
    if not shared_channels:
        raise SagittalError(
            f"a model for any voice needs some of the channels {' '.join(built_in.channels)}; "
            "name the sensors under [track.sensors] in corpus.toml"
        )
    if unknown_channels := [name for name in training.channels if name not in shared_channels]:
        log.warning("the generic head has no channels %s, so the model leaves them out", " ".join(unknown_channels))
    examples = training.train + training.dev
    estimates = [built_in.invert(*e.audio()).values for e in training.progress(examples, "Matching the generic head")]
    measured = [reorder_channels(example.tracks, training.channels, built_in.channels) for example in examples]
    for speaker in {example.speaker for example in examples}:
        indices = [index for index, example in enumerate(examples) if example.speaker == speaker]
        # Dev utterances determine the gain only for a speaker without training utterances.
        gain_indices = [index for index in indices if index < len(training.train)] or indices
        gain = _compute_gain(
            *(np.concatenate([arrays[n][examples[n].spoken] for n in gain_indices]) for arrays in (measured, estimates))
        )
        for index in indices:
            examples[index] = _match_estimate(examples[index], measured[index], estimates[index], gain)
    train_count = len(training.train)
    train = examples[:train_count]
    if len({example.speaker for example in train}) < MIN_SPEAKERS_WITHOUT_AUGMENTATION:
        train += [_change_speed(example, speed) for example, speed in zip(train, cycle(SPEEDS))]
    provenance = training.provenance | {"any_voice": True, "measured_channels": shared_channels}
    dev = examples[train_count:]
    training = replace(training, anatomy=built_in.anatomy, train=train, dev=dev, provenance=provenance)
    training.inherit(built_in.manifest.provenance)
    return training


def _compute_gain(measured: Array, estimated: Array) -> Array:
    """Return the ratio of the standard deviations of `estimated` and `measured`, or NaN for a constant channel."""
    masked_measured = np.ma.masked_invalid(measured.astype(float))
    masked_estimated = np.ma.masked_array(estimated.astype(float), masked_measured.mask)
    gain = masked_estimated.std(axis=0) / np.ma.masked_less(masked_measured.std(axis=0), MIN_TRAVEL_MM)
    return np.asarray(gain.filled(np.nan))


def _match_estimate(example: Example, measured: Array, estimate: Array, gain: Array) -> Example:
    offset = np.ma.masked_invalid((estimate - gain * measured)[example.spoken]).mean(axis=0).filled(np.nan)
    matched = gain * measured + offset
    return replace(example, tracks=np.where(np.isfinite(gain), matched, estimate).astype(np.float32))


def _change_speed(example: Example, speed: float) -> Example:
    audio, rate = example.audio()
    new_rate = round(rate * speed)
    frame_count = -(-len(audio) * FRAME_RATE // new_rate)
    source_frames = np.arange(frame_count) * new_rate / rate
    tracks = interpolate_frames(source_frames, np.arange(len(example.tracks)), example.tracks)

    def scale_span(span: slice) -> slice:
        start, stop, _ = span.indices(len(example.tracks))
        return slice(int(start / speed), min(math.ceil(stop / speed), frame_count))

    nearest = np.minimum(source_frames.round().astype(int), len(example.tracks) - 1)
    return replace(
        example,
        features=np.empty((frame_count, 0), np.float32),
        tracks=tracks.astype(np.float32),
        speech=scale_span(example.speech),
        spoken=scale_span(example.spoken),
        phones=None if example.phones is None else example.phones[nearest],
        audio=partial(_read_at_rate, example.audio, new_rate),
    )


def _read_at_rate(read: Callable[[], tuple[Array, int]], rate: int) -> tuple[Array, int]:
    return read()[0], rate
