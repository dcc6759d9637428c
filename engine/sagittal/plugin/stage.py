"""The base class of all stages. A stage is shared and immutable; the streams that it opens hold all state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ..anatomy.sensors import Anatomy
from ..core import options as declared
from ..core.errors import SagittalError
from ..tracks.labels import Label
from .stream import Stream

ALL = 1000
"""Frames of lookahead that count as the whole utterance."""

Parts = dict[str, Any]
"""What a stage stores in a model file, by name: arrays, bytes (an ONNX graph) or anything that JSON holds."""


class Lookahead(NamedTuple):
    """A stage's lookahead in frames: the minimum `least`, the default `live` for live use, and the maximum `most`."""

    least: int = 0
    live: int = 0
    most: int = 0

    @classmethod
    def fixed(cls, frames: int) -> "Lookahead":
        """Return a lookahead of exactly `frames`."""
        return cls(frames, frames, frames)


@dataclass(frozen=True)
class Request:
    """The parameters of a new stream, which the engine passes to `Stage.open`."""

    lookahead: int = 0
    """The allocated lookahead: output frame t may depend on input frames up to t + lookahead."""
    labels: Sequence[Label] | None = None
    """The spoken phones, for a method that sets `uses_labels`."""
    extras: frozenset[str] = frozenset()
    """The requested optional outputs, such as `decoder`."""
    phones: Sequence[Label] = ()
    """The known phones in order of `start`, for post stages. A server adds and removes items between pushes."""


@dataclass(frozen=True)
class StoredStage:
    """One stage as a model file stores it. `Stage.migrate` takes one and returns a modified copy."""

    version: int
    options: dict[str, Any]
    constants: dict[str, Any]
    parts: Parts


class Stage:
    """One step of a model. Subclass `Features`, `Method` or `Post`, which define its input and output.

    A stage is created once per model and shared by all streams. Shared setup, such as unpacking `parts`, belongs in
    `__init__`. Mutable state belongs in the stream that `open` returns.

    Args:
        options: An instance of the class's `Options`.
        parts: The data that the stage learnt, from the model file.
        anatomy: The model's channels and vocal tract.
    """

    name: ClassVar[str]
    """The stage's name in commands and model files."""
    Options: ClassVar[type[declared.Options]] = declared.Options
    """The class that declares the stage's options."""
    options: Any
    """The instance of `Options`. Annotate it in the subclass (`options: SmoothOptions`) for editors and mypy."""
    version: ClassVar[int] = 1
    """Increment this, and implement `migrate`, when a change would break stored models or alter their output."""
    constants: ClassVar[Mapping[str, Any]] = {}
    """JSON values that the output depends on and users do not set. A new model stores those of the class.

    In a loaded model `self.constants` has the stored ones, so changing one later leaves old models as they were.
    """
    lookahead: Lookahead = Lookahead()
    extras: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Optional outputs: each name that `request.extras` may hold, and the columns that it adds."""
    uses_audio: bool = False
    """Whether features or a post stage get the waveform: row t holds the 160 samples at 16 kHz from t × 10 ms on."""
    detects_speech: bool = False
    """Whether the streams give a `speech` column. If no stage does, it is derived from the level."""

    def __init__(self, options: Any, parts: Parts, anatomy: Anatomy) -> None:
        self.options = options
        self.parts = parts
        self.anatomy = anatomy
        self.channels = anatomy.channels

    def open(self, request: Request) -> Stream[Any]:
        """Create a stream for one speaker, according to `request`."""
        raise NotImplementedError

    @classmethod
    def migrate(cls, stored: StoredStage) -> StoredStage:
        """Convert `stored` from `stored.version` to the next version, so that the output stays the same.

        Loading calls this once per intermediate version, and increments `version` itself.
        """
        raise SagittalError(
            f"{cls.name!r} version {cls.version} cannot read version {stored.version}; rebuild the model"
        )
