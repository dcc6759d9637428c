"""The interface for reading frames by index, shared by the live history and files."""

from collections.abc import Iterator

import numpy as np

import sagittal
from sagittal import FRAME_RATE, Anatomy, Array, Head, tract_variables

from ..audio.tiers import Interval, LabelTier

FRAMES_PER_MINUTE = 60 * FRAME_RATE
MIN_SCORED_FRAMES = 20
SAME_ORIGIN_MM = 5.0
OFFSET_UPDATE_FRAMES = 50


class FrameCache:
    """Columns by key, such as `values`, `spread` and `spectrum`. Unavailable frames are NaN."""

    oldest: int
    newest: int
    sample_rate: int = 0
    """The rate of `read_audio`; 0 without audio."""

    def __init__(self, anatomy: Anatomy) -> None:
        self.anatomy, self.head = anatomy, Head(anatomy)
        postures = np.random.default_rng(0).normal(anatomy.rest, anatomy.travel, (400, len(anatomy.rest)))
        extremes = {
            name: np.floor(np.percentile(samples, [0.2, 99.8]))
            for name, samples in self.compute_variables(postures).items()
        }
        self.ranges = {name: (low, high + 1) for name, (low, high) in extremes.items()}
        """The axis limits of each channel and tract variable, in whole millimetres."""
        if "lip_opening" in self.ranges:  # lips open much further from rest than they can close
            self.ranges["lip_opening"] = 0, np.ceil(1.3 * self.ranges["lip_opening"][1])
        self.overlays: dict[str, str] = {}
        """The caption of each column that is drawn over the estimate."""
        self.tiers: list[LabelTier] = []
        """The tiers of the audio's label file."""
        self.revision = 0
        """Incremented when existing frames change, to invalidate drawings."""
        self.removes_offsets = False
        """Whether the `reference` overlay is moved to the estimate's origin, as `evaluate` does for any voice."""
        self._offsets = np.zeros(0)
        self._offsets_key: object = None

    def has_column(self, key: str) -> bool:
        raise NotImplementedError

    def get_rows(self, key: str, seqs: Array) -> Array:
        """Return one float row of column `key` for each of `seqs`. `has_column(key)` must be true."""
        raise NotImplementedError

    def get_phones(self, seqs: Array) -> Array:
        """Return the estimated IPA phone for each of `seqs`; "" in silence."""
        raise NotImplementedError

    def read_audio(self, start: int, stop: int) -> Iterator[Array]:
        """Yield mono audio blocks for the frames [`start`, `stop`). The iterator may be read by another thread."""
        raise NotImplementedError

    @property
    def trace_names(self) -> list[str]:
        """The names of all available traces."""
        return [*self.ranges, "pitch"] if self.has_column("pitch") else list(self.ranges)

    def get_recent_rows(self, key: str, last: int, count: int) -> Array:
        return self.get_rows(key, np.arange(last - count + 1, last + 1))

    def get_row(self, key: str, seq: int) -> Array:
        return np.asarray(self.get_recent_rows(key, seq, 1)[0])

    def compute_variables(self, values: Array) -> dict[str, Array]:
        """Map (frames, channels) `values` to every channel and tract variable, by name."""
        return dict(zip(self.anatomy.channels, values.T)) | tract_variables(self.anatomy, values)

    def get_phone_intervals(self, start: int, stop: int) -> list[Interval]:
        seqs = np.arange(start, stop)
        return LabelTier("", sagittal.phone_labels(self.get_phones(seqs), seqs / FRAME_RATE)).intervals

    def get_offsets(self, key: str, seq: int) -> Array:
        """Return what to add to each channel of overlay `key` when the cursor is at `seq`."""
        if key != "reference" or not self.removes_offsets:
            return np.zeros(len(self.anatomy.channels))
        cache_key = self.revision, seq // OFFSET_UPDATE_FRAMES
        if cache_key != self._offsets_key:
            seqs = self._find_scored_seqs(seq)
            offsets = sagittal.compute_offsets([(self.get_rows("values", seqs), self.get_rows(key, seqs))])
            self._offsets, self._offsets_key = offsets, cache_key
        return self._offsets

    def _find_scored_seqs(self, seq: int) -> Array:
        """Return the indices of the speech frames in the minute around `seq`."""
        last = min(seq + FRAMES_PER_MINUTE // 2, self.newest)
        seqs = np.arange(last - FRAMES_PER_MINUTE + 1, last + 1)
        return np.asarray(seqs[self.get_rows("speech", seqs) > 0])

    def compute_scores(self, key: str, seq: int) -> tuple[Array, Array] | None:
        """Return each channel's RMSE and r against overlay `key`, over the speech in the minute around `seq`."""
        seqs = self._find_scored_seqs(seq)
        estimate, overlay = self.get_rows("values", seqs), self.get_rows(key, seqs) + self.get_offsets(key, seq)
        errors, correlations = np.full((2, estimate.shape[1]), np.nan)
        for channel, (a, b) in enumerate(zip(estimate.T, overlay.T)):
            a, b = a[valid := np.isfinite(b)], b[valid]
            if len(a) >= MIN_SCORED_FRAMES:
                errors[channel] = np.sqrt(np.mean((a - b) ** 2))
                correlations[channel] = np.mean((a - a.mean()) * (b - b.mean())) / max(a.std() * b.std(), 1e-9)
        return (errors, correlations) if np.isfinite(errors).any() else None


def get_track_caption(estimated: bool) -> str:
    return "estimated track" if estimated else "measured track"


class ChannelMap:
    """Maps positions of the `second` anatomy to the channels of `first`, and to its origin if the two differ."""

    def __init__(self, first: Anatomy, second: Anatomy) -> None:
        self._columns = [second.channels.index(name) if name in second.channels else -1 for name in first.channels]
        rest_difference = first.rest - np.append(second.rest, np.nan)[self._columns]
        self._offset = rest_difference if np.any(abs(rest_difference) > SAME_ORIGIN_MM) else 0 * rest_difference

    def __call__(self, values: Array) -> Array:
        """Map `values`. Channels that the second anatomy lacks become NaN."""
        return np.asarray(values[..., self._columns] + self._offset)
