"""Tract geometry: a model's channels, their rest positions, and the palate."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..core.constants import Array
from ..tracks.labels import SILENCE
from ..tracks.track import Track

TONGUE = ("tt", "tb", "td")
"""The sensors on the tongue: its tip, body and dorsum."""
PALATE_POINTS = 12
MIN_POSTURE_TOKENS = 5
DEFAULT_LIP_CLOSING_SD = 1.5  # standard deviations from rest
MAX_REST_DISTANCE_SD = 2.5  # root mean square over channels

Point = tuple[float, float]
"""A position in the midsagittal plane: x forward and y up, in mm."""


class Posture(BaseModel):
    """The mean and standard deviation of each channel at the midpoint of one phone, in mm."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    mean: tuple[float, ...]
    spread: tuple[float, ...]


class Anatomy(BaseModel):
    """The geometry of a model's positions (`model.anatomy`), in mm with x forward and y up."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    channels: tuple[str, ...] = Field(min_length=1)
    """The name of each position column, such as `tt_y`."""
    rest: tuple[float, ...]
    """Each channel's mean position."""
    travel: tuple[float, ...]
    """Each channel's standard deviation during speech."""
    palate: tuple[Point, ...] = ()
    """From back to front; empty if unknown."""
    outline: dict[str, tuple[Point, ...]] = {}
    """The closed outlines of the head at rest, by name, where they are known."""
    closed_lips: float | None = None
    """The vertical distance between the lip sensors at lip contact, if known."""
    postures: dict[str, Posture] = {}
    """The posture of each phone, if known; see `phone_postures`."""

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(set(self.channels)) == len(self.channels) == len(self.rest) == len(self.travel):
            raise ValueError("channels must be unique, and rest and travel must have one value per channel")
        if any(
            not len(posture.mean) == len(posture.spread) == len(self.channels) for posture in self.postures.values()
        ):
            raise ValueError("each posture's mean and spread must have one value per channel")
        return self

    @classmethod
    def bare(cls, channels: Sequence[str]) -> "Anatomy":
        """Create an anatomy from the names `channels` alone, with rest 0 and travel 1."""
        return cls(channels=tuple(channels), rest=(0.0,) * len(channels), travel=(1.0,) * len(channels))

    @classmethod
    def of(cls, channels: Sequence[str], positions: Array, palate: tuple[Point, ...] = ()) -> "Anatomy":
        """Compute an anatomy from `positions` during speech, of shape (frames, len(`channels`)).

        `palate` defaults to the upper envelope of the tongue sensors. NaN is a missing sample; a channel that is NaN
        throughout gets rest 0 and travel 0.
        """
        bare, filled = cls.bare(channels), np.where(np.isnan(positions).all(axis=0), 0, positions)
        points = [positions[:, pair] for sensor in TONGUE if (pair := bare.columns(sensor))]
        return cls(
            channels=bare.channels,
            rest=np.nanmean(filled, axis=0, dtype=float).round(3).tolist(),
            travel=np.nanstd(filled, axis=0, dtype=float).round(3).tolist(),
            palate=palate or (_fit_upper_envelope(np.concatenate(points)) if points else ()),
        )

    def holds(self, track: Track) -> bool:
        """Return whether `track` is an estimate whose channels and mean positions match this anatomy."""
        if not track.estimated or track.channels != self.channels:
            return False
        means = np.ma.masked_invalid(track.values[:: len(track) // 1000 + 1]).mean(axis=0).filled(self.rest)
        return bool(np.mean(((means - self.rest) / np.maximum(self.travel, 1e-3)) ** 2) < MAX_REST_DISTANCE_SD**2)

    def columns(self, sensor: str) -> list[int]:
        """Return the indices of the x and y channels of `sensor`, or an empty list unless both exist."""
        names = [f"{sensor}_x", f"{sensor}_y"]
        return [self.channels.index(name) for name in names] if set(names) <= set(self.channels) else []

    @property
    def sensors(self) -> list[str]:
        """The sensors that have both an x and a y channel."""
        return [name[:-2] for name in self.channels if name.endswith("_x") and self.columns(name[:-2])]

    def lips_touch_at(self) -> float:
        """Return `closed_lips`, or else an estimate from the lips' travel. Requires sensors on both lips."""
        if self.closed_lips is not None:
            return self.closed_lips
        upper, lower = self.columns("ul")[1], self.columns("ll")[1]
        travel = float(np.hypot(self.travel[upper], self.travel[lower]))
        return self.rest[upper] - self.rest[lower] - DEFAULT_LIP_CLOSING_SD * travel


def phone_postures(positions: Array, phones: Array) -> dict[str, Posture]:
    """Compute each phone's posture at its midpoint, from `positions` (frames, channels) and per-frame `phones`.

    Silence, and phones with fewer than five tokens, are omitted.
    """
    edges = np.flatnonzero(np.concatenate([[True], phones[1:] != phones[:-1], [True]]))
    midpoints = (edges[:-1] + edges[1:]) // 2
    midpoints = midpoints[np.isfinite(positions[midpoints]).all(axis=1)]
    postures = {}
    for phone in sorted(set(phones[midpoints].tolist()) - {"", SILENCE}):
        tokens = positions[midpoints[phones[midpoints] == phone]].astype(float)
        if len(tokens) >= MIN_POSTURE_TOKENS:
            postures[phone] = Posture(
                mean=tokens.mean(axis=0).round(2).tolist(), spread=tokens.std(axis=0).round(2).tolist()
            )
    return postures


def _fit_upper_envelope(points: Array) -> tuple[Point, ...]:
    x, y = points[np.isfinite(points).all(axis=1)].T.astype(float)
    if len(x) < 10 * PALATE_POINTS:
        return ()
    back, front = np.percentile(x, [0.2, 99.8])
    edges = np.linspace(back, front, PALATE_POINTS + 1)
    strips = [((left + right) / 2, y[(x >= left) & (x < right)]) for left, right in pairwise(edges)]
    tops = [(middle, np.percentile(heights, 99.5)) for middle, heights in strips if len(heights)]
    hull: list[Point] = []
    for point in tops:  # the upper convex hull, since the regions between sensors have few samples
        while len(hull) > 1 and np.linalg.det(np.subtract([hull[-1], point], hull[-2])) >= 0:
            hull.pop()
        hull.append((round(float(point[0]), 2), round(float(point[1]), 2)))
    return tuple(hull) if len(hull) > 1 else ()
