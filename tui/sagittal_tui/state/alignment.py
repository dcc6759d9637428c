"""Aligns two recordings of the same words by dynamic time warping."""

import numpy as np

from sagittal import Array

from .file_frames import FileFrames
from .frames import FrameCache

CEPSTRUM_COUNT = 8
LOUDNESS_RANGE_DB = 35
LOUDNESS_WEIGHT = 2.0
STALL_COST = 0.15  # the penalty for a non-diagonal step; a typical frame distance is 1
MIN_SAME_WORDS_SIMILARITY = 0.6  # on MOCHA's dev set: at least 0.69 for one sentence, at most 0.58 for two
DIAGONAL, DOWN, ACROSS = range(3)


def compute_features(frames: FrameCache, start: int, stop: int) -> Array:
    """Return (frames, features) for [`start`, `stop`): loudness, and cepstra and positions standardised per speaker.

    Cepstra and positions are scaled to zero in quiet frames, so background noise does not affect the alignment.
    """
    seqs = np.arange(start, stop)
    level = np.nan_to_num(frames.get_rows("level", seqs), nan=-120)
    loudness = (1 + (level - np.percentile(level, 98)) / LOUDNESS_RANGE_DB).clip(0, 1)
    presence = (3 * loudness).clip(0, 1) * (frames.get_rows("speech", seqs) > 0) + 1e-6
    spectrum = frames.get_rows("spectrum", seqs)
    mel = np.log1p(np.arange(spectrum.shape[1] + 1) * 125 / 700)
    cosines = np.diff(np.sin(np.pi * np.outer(mel / mel[-1], np.arange(1, CEPSTRUM_COUNT + 1))), axis=0)
    parts = [LOUDNESS_WEIGHT * loudness[:, None]]
    for part in map(np.nan_to_num, (spectrum @ cosines, frames.get_rows("values", seqs))):
        centred = part - np.average(part, axis=0, weights=presence)
        scale = np.sqrt(np.average(centred**2, axis=0, weights=presence) * part.shape[1]) + 1e-6
        parts.append(centred / scale * presence[:, None] / 2)
    return np.column_stack(parts).astype(np.float32)


def find_warping_path(first: Array, second: Array) -> Array:
    """Return the (steps, 2) minimum-cost path of index pairs through two (frames, features) arrays.

    total[i, j] = distance[i, j] + min(total[i-1, j-1], total[i-1, j] + STALL_COST, total[i, j-1] + STALL_COST).
    The last term depends on the same row, so it is computed as a running minimum of the row minus its cumulative cost.
    """
    moves = np.empty((len(first), len(second)), np.int8)
    total, squares = np.full(len(second) + 1, np.inf), np.square(second).sum(axis=1)
    total[0] = 0
    for row, frame in enumerate(first):
        distance = np.sqrt(np.maximum(squares - 2 * second @ frame + frame @ frame, 0), dtype=float)
        diagonal, down = total[:-1], total[1:] + STALL_COST
        cumulative_cost = np.cumsum(distance + STALL_COST)
        entry_cost = np.minimum(diagonal, down) + distance - cumulative_cost
        best = np.minimum.accumulate(entry_cost)
        moves[row] = np.where(best < entry_cost, ACROSS, np.where(down < diagonal, DOWN, DIAGONAL))
        total = np.concatenate([[np.inf], best + cumulative_cost])
    path = [(len(first) - 1, len(second) - 1)]
    while path[-1] != (0, 0):
        row, column = path[-1]
        move = moves[row, column]
        path.append((row if move == ACROSS else row - 1, column if move == DOWN else column - 1))
    return np.array(path[::-1])


def compute_similarity(first: Array, second: Array) -> float:
    """Return the cosine similarity of the positions in two aligned (steps, features) arrays."""
    a, b = first[:, 1 + CEPSTRUM_COUNT :], second[:, 1 + CEPSTRUM_COUNT :]
    return float(np.sum(a * b) / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-6))


class TimeAlignment:
    """Aligns `span` of `reference` with all of `attempt`. The constructor blocks while both are inverted."""

    def __init__(self, reference: FileFrames, span: tuple[int, int], attempt: FileFrames) -> None:
        self.reference, self.span, self.attempt = reference, span, attempt
        feature_arrays = []
        for frames, (start, stop) in ((reference, span), (attempt, (0, attempt.newest + 1))):
            frames.invert_range(start, stop)
            feature_arrays.append(compute_features(frames, start, stop))
        first, second = feature_arrays
        path = find_warping_path(first, second)
        self.words_match = compute_similarity(first[path[:, 0]], second[path[:, 1]]) >= MIN_SAME_WORDS_SIMILARITY
        self._path = path + np.array([span[0], 0])

    def get_other(self, frames: FrameCache | None) -> FileFrames:
        return self.attempt if frames is self.reference else self.reference

    def map_seqs(self, frames: FrameCache, seqs: Array | list[int]) -> Array:
        """Map `seqs` of `frames` to the other recording's frame indices, taking the middle of several matches."""
        source_seqs, other = self._path.T if frames is self.reference else self._path.T[::-1]
        middles = (np.searchsorted(source_seqs, seqs, "left") + np.searchsorted(source_seqs, seqs, "right")) // 2
        return np.asarray(other[middles.clip(0, len(source_seqs) - 1)])

    def attach_overlays(self) -> None:
        """Attach each recording's columns to the other, warped to its time axis."""
        for frames, (start, stop) in ((self.reference, self.span), (self.attempt, (0, self.attempt.newest + 1))):
            other, matching = self.get_other(frames), self.map_seqs(frames, np.arange(start, stop))
            for key, name in (("values", "attempt"), ("spread", "attempt spread"), ("pitch", "attempt pitch")):
                if other.has_column(key):
                    frames.attach(name, start, other.get_rows(key, matching))
            frames.overlays["attempt"] = other.file.name + ("" if self.words_match else " (different words?)")
