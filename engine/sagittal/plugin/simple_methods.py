"""Methods that need no buffering of their own: a function of a window of frames, or of a whole utterance."""

from typing import Any

from ..anatomy.sensors import Anatomy
from ..core.constants import Array
from ..tracks.frames import windows
from .chunks import LONGEST_CHUNKED, Chunked
from .method import Method
from .stage import Lookahead, Parts, Request
from .stream import Stream, Windowed
from .training import Training


class WindowMethod(Method):
    """Each frame is estimated from the features of `past` frames before it to `ahead` frames after it.

    Override `fit` and `estimate`. Options named `past` and `ahead`, if there are any, override these attributes.
    """

    past: int = 5
    ahead: int = 2

    @classmethod
    def fit(cls, inputs: Array, positions: Array, options: Any) -> Parts:
        """Return the parts for `estimate`, from `inputs` of (frames, window × features) and gapless `positions`."""
        raise NotImplementedError

    def estimate(self, inputs: Array) -> Array:
        """Map `inputs` of (frames, window × features) to (frames, channels) in mm, using `self.parts`."""
        raise NotImplementedError

    @classmethod
    def build(cls, training: Training, options: Any) -> Parts:
        extent = cls._get_window_extent(options)
        return cls.fit(*training.stacked(lambda features: _flatten_windows(windows(features, *extent))), options)

    def __init__(self, options: Any, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        self.lookahead = Lookahead.fixed(self._get_window_extent(options)[1])

    def open(self, request: Request) -> Stream[Array]:
        return Windowed(lambda frames: self.estimate(_flatten_windows(frames)), *self._get_window_extent(self.options))

    @classmethod
    def _get_window_extent(cls, options: Any) -> tuple[int, int]:
        fields = cls.Options.model_fields
        return options.past if "past" in fields else cls.past, options.ahead if "ahead" in fields else cls.ahead


def _flatten_windows(frames: Array) -> Array:
    return frames.reshape(len(frames), -1)


class UtteranceMethod(Method):
    """A method that estimates many consecutive frames at once. Override `build` and `estimate`.

    Live, `estimate` runs repeatedly on overlapping segments: `history` frames, a chunk, and the remaining
    lookahead. An utterance of up to ten seconds, with all the lookahead, is estimated in one call.
    """

    history: int = 100
    lookahead = Lookahead(0, 18, LONGEST_CHUNKED)

    def estimate(self, features: Array) -> Array:
        """Map `features` of (frames, features) to (frames, channels) in mm."""
        raise NotImplementedError

    def open(self, request: Request) -> Stream[Array]:
        return Chunked.overlapping(self.estimate, request.lookahead, self.history, self.lookahead.least)
