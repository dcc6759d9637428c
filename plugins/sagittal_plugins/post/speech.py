"""The built-in network's speech detection, for a model that would otherwise use a level threshold."""

from collections.abc import Callable

import sagittal
from sagittal import (
    Anatomy,
    Array,
    Columns,
    Model,
    Options,
    Output,
    Parts,
    Post,
    Request,
    SagittalError,
    Stream,
    Track,
    Training,
)

from .embedded_model import embed_model, load_embedded_model, open_audio_stream


class Speech(Post):
    """Adds `speech` from an embedded copy of the default model, which rejects claps and music."""

    name = "speech"
    uses_audio = detects_speech = True

    @classmethod
    def learn(cls, training: Training, invert: Callable[[Array, int], Track], options: Options) -> Parts:
        detector = sagittal.load(post=["no-spread"])
        return embed_model(detector, len(detector.stages))

    def __init__(self, options: Options, parts: Parts, anatomy: Anatomy) -> None:
        if not parts:
            raise SagittalError("post stage 'speech' can only be added at build time")
        super().__init__(options, parts, anatomy)
        self.detector = load_embedded_model(parts, self.name)

    def open(self, request: Request) -> Stream[Columns]:
        return _SpeechStream(self.detector)


class _SpeechStream(Stream[Columns]):
    def __init__(self, detector: Model) -> None:
        self.stream = open_audio_stream(detector, 0)

    def push(self, frames: Columns) -> Output:
        return {"speech": self.stream.push(frames["audio"].ravel())["speech"]}
