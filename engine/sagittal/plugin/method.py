"""The second stage: from features to positions."""

from typing import Any, ClassVar, Literal

from ..core.constants import Array
from ..core.options import Options, option
from .features import Features
from .stage import Parts, Request, Stage
from .stream import Stream
from .training import Training

AUTO_FEATURES = "auto"


class MethodOptions(Options):
    """The options that every method has. Subclass it to add options, or to change these defaults."""

    features: str = option(
        AUTO_FEATURES, "The features that the method reads; `sagittal plugins` lists them and marks the default."
    )
    track_filter: Literal["butterworth", "fir", "none"] = option(
        "butterworth", "The 20 Hz low-pass on measured tracks: Butterworth of order 4, or FIR of order 10."
    )
    voice: Literal["auto", "own", "any"] = option(
        "auto",
        "`own` learns the speaker's own coordinates, and `any` makes a model for any voice in the generic head. "
        "`auto` is `any` for several speakers.",
    )


class Method(Stage):
    """Maps features to positions in mm. Override `build` and `open`.

    `WindowMethod` and `UtteranceMethod` are simpler to start from, since they need no stream of their own.
    """

    Options: ClassVar[type[MethodOptions]] = MethodOptions
    uses_labels: ClassVar[bool] = False
    """Whether the streams can be constrained to the phones in `request.labels`."""

    @classmethod
    def features_for(cls, options: Any) -> Features | None:
        """Return an existing features stage if `options` require one, as when a trained network is adapted."""
        return None

    @classmethod
    def build(cls, training: Training, options: Any) -> Parts:
        """Learn from `training` with `options`. The result is saved with the model and becomes `self.parts`."""
        raise NotImplementedError

    def open(self, request: Request) -> Stream[Array]:
        """Create a stream from (frames, features) to (frames, channels) for one speaker, according to `request`."""
        raise NotImplementedError
