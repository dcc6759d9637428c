"""Sources and sinks. Both are blocking code; the server runs each on its own thread."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ..core.constants import FRAME_RATE, Array
from ..tracks.track import Track


@dataclass(frozen=True)
class Gap:
    """A source yields this in place of audio that it lost, so that later frames keep their true times."""

    seconds: float


@dataclass(frozen=True)
class Notice:
    """A status message about a source, for the user. An empty `text` clears it."""

    text: str


class Source:
    """A live audio input, created from the `argument` in `NAME:ARGUMENT`. Only `blocks` may open a device."""

    name: ClassVar[str]
    shorthand: ClassVar[str | None] = None
    """What a user may type instead of the name, such as `-`."""
    sample_rate: int
    audio_channels: int = 1
    description: str = ""
    live: bool = True
    """False for a recording, which the server starts at its first subscriber and plays in real time."""
    bursty: bool = False
    """Whether audio may arrive faster than real time, as from a pipe. Sinks that animate are then paced."""
    latency: float = 0.0
    """The capture latency in seconds, if the device reports it. `blocks` may set it."""
    reference_estimated: bool = False
    """Whether the positions from `reference` are estimates. It is read after `reference` is called."""

    def __init__(self, argument: str) -> None:
        self.description = argument or self.name

    def blocks(self) -> Iterator[Array | Gap | Notice]:
        """Yield (samples, channels) blocks of about 10 ms, and a `Notice` periodically while no audio arrives."""
        raise NotImplementedError

    @classmethod
    def choices(cls) -> list[str]:
        """List the available sources of this kind, as a user would type them."""
        return []

    def reference(self, channels: Sequence[str]) -> Array | None:
        """Return a recording's reference positions as (frames, `channels`), to show beside the estimate."""
        return None


class Sink:
    """Receives a server's frames. It is created from its `url`, `NAME://...`. Only `frames` must be overridden.

    `start` is called when the first audio arrives. It is called again after lost audio, after a change of
    model, lookahead or source, and for each utterance of a client.
    """

    name: ClassVar[str]
    posts: tuple[str, ...] = ()
    """Post stages whose columns the sink needs."""
    lossless: ClassVar[bool] = False
    """Whether a sink that falls behind blocks the source. Otherwise its oldest frames are dropped."""
    animates: bool = False
    """Whether the sink moves a face. It then gets each frame when its sound would be heard, however fast the audio
    arrives, and calls to `rest`. On a server with no source of its own, it gets the clients' frames."""
    frame_rate: float = FRAME_RATE
    """The sink's frame rate. The server retimes the frames to it and preserves closures."""
    records: ClassVar[bool] = False
    """Whether `NAME://DIRECTORY` saves a recording. A `control` message with `record` opens the first such kind."""

    def __init__(self, url: str) -> None:
        self.url = url

    def start(self, hello: dict[str, Any]) -> None:
        """Begin a segment, described by the protocol's `hello` message. The audio that follows starts at its `seq`."""

    def clock(self, start_time: float) -> None:
        """Update `start_time`, the Unix time of frame time 0.

        It tracks a sound card's clock drift, in steps too small to reorder frames.
        """

    def audio(self, samples: Array) -> None:
        """Receive the source's `samples`, before the corresponding frames."""

    def frames(self, track: Track) -> None:
        """Receive the next frames in `track`, at least one."""
        raise NotImplementedError

    def rest(self) -> None:
        """Return the face to rest after speech ends or is cancelled. Only a sink that animates gets this call.

        It is not called twice without frames between. The next frames wait for it, so take 0.1 s at most.
        """

    def close(self) -> None:
        """Release resources. This is called once, last, also after an error."""
