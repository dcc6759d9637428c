"""The training data of a stage: a corpus's utterances, prepared at 100 frames a second."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..anatomy.sensors import Anatomy
from ..audio.fingerprint import compute_fingerprint, fingerprints_in
from ..core.constants import Array
from ..core.errors import SagittalError
from ..core.progress import Progress, quietly
from .stage import Stage


@dataclass(frozen=True)
class Example:
    """One utterance of a corpus, with its features and measured positions at 100 frames a second."""

    name: str
    features: Array
    """(frames, features)"""
    tracks: Array
    """(frames, channels) in mm; NaN where a sample is missing."""
    speech: slice
    """The frames to learn from: all but the silence at the ends."""
    phones: Array | None
    """The phone at each frame, if the utterance has labels."""
    audio: Callable[[], tuple[Array, int]]
    """Reads the samples and their rate."""
    spoken: slice = field(default_factory=lambda: slice(None))
    """`speech` without its margins of silence: the frames to score on."""
    speaker: str = ""
    """The speaker's name. A channel that was not measured on this speaker is NaN throughout."""


@dataclass(frozen=True)
class Training:
    """The input of `build` and `learn`: the corpus's utterances as `Example`s, in `train` and `dev`.

    `stacked()` gives all frames as two matrices. `features` is the stage that computed the examples' features.
    Wrap a long loop in `progress(items, "Description")`. `provenance` goes into the model's manifest.
    """

    anatomy: Anatomy
    train: list[Example]
    dev: list[Example]
    """For early stopping and other choices; it may be empty."""
    features: Stage | None = None
    progress: Progress = quietly
    checkpoints: Path | None = None
    """A directory for checkpoints, which persists across an interruption."""
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def channels(self) -> tuple[str, ...]:
        """The names of the columns of every example's `tracks`."""
        return self.anatomy.channels

    @property
    def any_voice(self) -> bool:
        """Whether the model is meant for other voices too. Every speaker's tracks are then in the generic head."""
        return bool(self.provenance.get("any_voice"))

    def inherit(self, provenance: Mapping[str, Any]) -> None:
        """Call this with `model.manifest.provenance` of each model that the new one is initialised from or learns from.

        `evaluate` then refuses to score the new model on what that one, or any of its ancestors, was built from.
        """
        self._add_seen(fingerprints_in(provenance))
        if provenance.get("estimated_tracks"):
            self.provenance["estimated_tracks"] = True

    def note_audio(self, audio: Array, sample_rate: int) -> None:
        """Record that the model learns from `audio` at `sample_rate` besides the examples, as in pretraining."""
        self._add_seen([compute_fingerprint(audio, sample_rate)])

    def _add_seen(self, fingerprints: list[str]) -> None:
        self.provenance["also_seen"] = list(dict.fromkeys([*self.provenance.get("also_seen", ()), *fingerprints]))

    def stacked(self, transform: Callable[[Array], Array] = np.asarray) -> tuple[Array, Array]:
        """Return all training frames that have every channel, as (inputs, positions).

        `transform` is applied to each utterance's features first, for example to add context.
        """
        inputs = np.concatenate([transform(example.features)[example.speech] for example in self.train])
        positions = np.concatenate([example.tracks[example.speech] for example in self.train])
        complete = np.isfinite(positions).all(axis=1)
        if not complete.any():
            raise SagittalError("no training frame has all its channels; exclude the sensor that has no data")
        return inputs[complete], positions[complete]
