"""The first stage: from audio to features."""

from typing import Any, ClassVar

from ..core.constants import Array
from .chunks import LONGEST_CHUNKED, Chunked
from .stage import Lookahead, Parts, Request, Stage
from .stream import EachFrame, Stream
from .training import Training


class Features(Stage):
    """Converts 16 kHz audio to one row of features every 10 ms. Override `compute`, or `open` to keep state.

    Each input frame is a window of samples with its mean subtracted. With `uses_audio = True` it is the next 160
    unmodified samples, so that `frames.ravel()` is the waveform.
    """

    window: tuple[int, int] = (200, 200)
    """The number of samples before and after the frame's time."""
    articulatory: ClassVar[bool] = False
    """Whether the features approximate the positions, so that a linear map is already accurate."""

    @classmethod
    def learn(cls, training: Training, options: Any) -> Parts:
        """Return the parts to store, from `training` and `options`. The examples have no features yet."""
        return cls.build(training)

    @classmethod
    def build(cls, training: Training) -> Parts:
        """The short form of `learn`, for features that learn from `training` without options."""
        return {}

    def compute(self, windows: Array) -> Array:
        """Map `windows` of (frames, samples) to (frames, features). Each row must be independent of the others."""
        raise NotImplementedError

    def open(self, request: Request) -> Stream[Array]:
        return EachFrame(self.compute)


class UtteranceFeatures(Features):
    """Features computed from many consecutive frames at once, such as an encoder's. Override `compute`.

    A recording is cut into chunks of ten seconds, each with `history` frames before it and two seconds after it.
    Live, the chunks are as short as the lookahead requires.
    """

    history: int = 100
    lookahead = Lookahead(0, 18, LONGEST_CHUNKED)

    def compute(self, windows: Array) -> Array:
        """Map `windows` of (consecutive frames, samples) to (frames, features). Any row may depend on any other."""
        raise NotImplementedError

    def open(self, request: Request) -> Stream[Array]:
        return Chunked.overlapping(self.compute, request.lookahead, self.history, self.lookahead.least)
