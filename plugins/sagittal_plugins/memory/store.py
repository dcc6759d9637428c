"""The training frames that a memory or a codebook stores, segmented into episodes."""

import warnings
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sagittal import Array, Example, Parts, SagittalError, Training, windows

COST_SCALE = 1024  # costs are fixed-point integers, so that sums over hours stay exact
PADDING = 10  # feature rows kept on each side of a recording, for windows that extend past its ends
FRAMES_PER_CLUSTER = 800  # constant, so that the number of edges per node does not grow with the corpus
MAX_CLUSTER_COUNT = 1024
MAX_CLUSTERED_FRAMES = 60_000
MIN_UNLABELLED_EPISODE_LENGTH = 4
HTK_LIFTER, HTK_ENERGY_SCALE = 22, 0.1  # HTK's defaults


class Regression(NamedTuple):
    """A linear estimate of the positions from each frame's features, and its two uses."""

    coefficients: Array
    """(features + 1, channels), with the intercept last"""
    shares: Array
    """(channels,): its share of the output; the rest is the path's"""
    guide_weights: Array
    """(channels,): see `PositionGuide`"""


@dataclass(frozen=True)
class FrameStore:
    """One row per frame. Rows inside an episode are graph nodes; the others are only read by windows."""

    features: Array
    """(features, rows), standardised with `centre` and `scale`"""
    centre: Array
    scale: Array
    positions: Array
    """(channels, rows) in mm; NaN where missing"""
    starts: Array
    """(episodes,), as are `stops` and `classes`"""
    stops: Array
    classes: Array
    phones: Array
    """The name of each class; empty if the classes are clusters."""

    @classmethod
    def from_parts(cls, parts: Parts, channel_count: int) -> "FrameStore":
        """Validate `parts`, because the kernels do not check their indices."""
        store = cls(**{field.name: np.ascontiguousarray(parts[field.name]) for field in fields(cls)})
        feature_count, row_count = store.features.shape
        is_valid = (
            store.features.dtype == store.positions.dtype == np.float32
            and store.positions.shape == (channel_count, row_count)
            and store.centre.shape == store.scale.shape == (feature_count,)
            and store.starts.shape == store.stops.shape == store.classes.shape
            and np.all((store.starts >= PADDING) & (store.starts < store.stops) & (store.stops <= row_count - PADDING))
            and np.all(store.starts[1:] >= store.stops[:-1])
            and all(np.isfinite(array).all() for array in (store.features, store.centre, store.scale))
            and np.all(store.scale > 0)
        )
        if not is_valid:
            raise ValueError(f"the stored arrays are inconsistent with {row_count} rows of {channel_count} channels")
        return store

    def to_parts(self) -> Parts:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def row_count(self) -> int:
        return int(self.features.shape[1])

    @cached_property
    def is_episode_end(self) -> Array:
        """(rows,) of bool"""
        return np.isin(np.arange(self.row_count), self.stops - 1)

    def fit_regression(self) -> Array:
        """Return the (features + 1, channels) least-squares weights of positions ≈ [features, 1] @ weights."""
        inputs = np.vstack([self.features * self.scale[:, None] + self.centre[:, None], np.ones(self.row_count)])
        weights = []
        for positions in self.positions:
            is_measured = np.isfinite(positions)
            design = inputs[:, is_measured]
            weights.append(np.linalg.lstsq(design @ design.T, design @ positions[is_measured], rcond=1e-8)[0])
        return np.column_stack(weights)

    def expand_to_rows(self, episode_values: Array) -> Array:
        """Expand (episodes,) integers to (rows,), with -1 outside the episodes."""
        row_values = np.full(self.row_count, -1, np.int32)
        lengths = self.stops - self.starts
        offsets = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        row_values[np.repeat(self.starts, lengths) + offsets] = np.repeat(episode_values, lengths)
        return row_values


def build_store(training: Training, episodes: str) -> FrameStore:
    """Store `training.train`. `episodes` is `phones`, `found`, or `auto` (phones if all speakers have any)."""
    examples = training.train
    speech_features = np.concatenate([example.features[example.speech] for example in examples])
    centre, scale = speech_features.mean(axis=0), speech_features.std(axis=0) + 1e-6
    if training.features and training.features.name == "mf-plp":
        scale = _compute_htk_scale(scale)
    features = [(_pad_speech(example.features, example.speech) - centre) / scale for example in examples]
    unlabelled_speakers = {e.speaker for e in examples} - {e.speaker for e in examples if e.phones is not None}
    use_labels = episodes == "phones" or (episodes == "auto" and not unlabelled_speakers)
    phones, frame_classes = (
        _classify_by_phone(examples) if use_labels else (np.array([], str), _cluster_frames(features))
    )
    offsets = np.cumsum([0, *map(len, features)]) + PADDING
    spans = [
        (offset + start, offset + stop, classes[(start + stop) // 2])
        for offset, classes in zip(offsets, frame_classes)
        for start, stop in pairwise(_find_boundaries(classes, 1 if use_labels else MIN_UNLABELLED_EPISODE_LENGTH))
        if classes[start] >= 0
    ]
    if not spans:
        raise SagittalError("no label lies inside its recording; check that the label times are in seconds")
    starts, stops, classes = np.array(spans, np.int32).T.copy()
    padding = ((PADDING, PADDING), (0, 0))
    positions = [np.pad(example.tracks[example.speech], padding, constant_values=np.nan) for example in examples]
    return FrameStore(
        np.ascontiguousarray(np.concatenate(features).T, np.float32),
        centre.astype(np.float32),
        scale.astype(np.float32),
        np.ascontiguousarray(np.concatenate(positions).T, np.float32),
        starts,
        stops,
        classes,
        phones,
    )


def _compute_htk_scale(deviations: Array) -> Array:
    """Return the divisors that weight the cepstra and the final log energy as HTK does, with a mean variance of 1."""
    orders = np.arange(1, len(deviations))
    weights = np.append(1 + HTK_LIFTER / 2 * np.sin(np.pi * orders / HTK_LIFTER), HTK_ENERGY_SCALE)
    return np.asarray(np.sqrt(np.mean((weights * deviations) ** 2)) / weights)


def _pad_speech(features: Array, speech: slice) -> Array:
    return np.pad(features, ((PADDING, PADDING), (0, 0)), "edge")[speech.start : speech.stop + 2 * PADDING]


def _classify_by_phone(examples: list[Example]) -> tuple[Array, list[Array]]:
    """Return the sorted phones, and for each example each frame's index into them (-1 if unlabelled)."""
    labels = []
    for example in examples:
        if example.phones is None:
            raise SagittalError(f"{example.name} has no phone labels; add them, or use --set episodes=found")
        labels.append(example.phones[example.speech])
    phones = np.setdiff1d(np.concatenate(labels), [""])
    return phones, [np.where(frames == "", -1, np.searchsorted(phones, frames)) for frames in labels]


def _cluster_frames(recordings: list[Array]) -> list[Array]:
    """Return each frame's k-means cluster, from 90 ms windows of the padded (frames, features) `recordings`."""
    from scipy.cluster.vq import kmeans2, vq

    def stack_windows(features: Array) -> Array:
        return windows(features, 4, 4)[PADDING:-PADDING].reshape(len(features) - 2 * PADDING, -1).astype(np.float32)

    frame_count = sum(len(features) - 2 * PADDING for features in recordings)
    stride = frame_count // MAX_CLUSTERED_FRAMES + 1
    sample = np.concatenate([stack_windows(features)[::stride] for features in recordings])
    cluster_count = min(max(frame_count // FRAMES_PER_CLUSTER, 12), MAX_CLUSTER_COUNT, len(sample))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is harmless
        centroids = kmeans2(sample, cluster_count, iter=15, minit="points", seed=0)[0]
    return [vq(stack_windows(features), centroids)[0] for features in recordings]


def _find_boundaries(classes: Array, min_length: int) -> list[int]:
    boundaries = [0]
    for change in (np.flatnonzero(np.diff(classes)) + 1).tolist():
        if change - boundaries[-1] >= min_length:
            boundaries.append(change)
    return [*boundaries, len(classes)]
