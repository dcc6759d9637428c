"""The stages that follow the method."""

from collections.abc import Callable, Sequence
from inspect import getattr_static
from typing import Any, ClassVar

from ..anatomy.sensors import Anatomy
from ..core.constants import Array
from ..tracks.frames import Columns
from ..tracks.track import Track
from .stage import Parts, Request, Stage
from .stream import Stream
from .training import Training


class Post(Stage):
    """A stage that follows the method. Its streams get every column, and return new `values`, further columns, or both.

    Override `open`. With `uses_audio = True`, the waveform is in the column `audio`.
    """

    follows: ClassVar[tuple[str, ...] | None] = None
    """If set, `Model.configured` inserts the stage after the last post stage of these names, instead of at the end."""

    @classmethod
    def learns(cls) -> bool:
        """Return whether the stage overrides `learn` or `build`, and so must be added at build time."""
        return any(getattr_static(cls, name) is not getattr_static(Post, name) for name in ("learn", "build"))

    @classmethod
    def learn(cls, training: Training, invert: Callable[[Array, int], Track], options: Any) -> Parts:
        """Return the parts to store, from `training.dev` and `options`.

        `invert(audio, rate)` runs the preceding stages. A stage whose override returns no parts is omitted.
        """
        if not training.dev:
            return {}
        dev = training.progress(training.dev, f"Fitting {cls.name}")
        estimates = [invert(*example.audio()).values[example.spoken] for example in dev]
        return cls.build(estimates, [example.tracks[example.spoken] for example in training.dev], training.anatomy)

    @classmethod
    def build(cls, estimates: Sequence[Array], measured: Sequence[Array], anatomy: Anatomy) -> Parts:
        """The short form of `learn`, given each dev utterance's `estimates` and `measured` (frames, channels)."""
        return {}

    def open(self, request: Request) -> Stream[Columns]:
        raise NotImplementedError
