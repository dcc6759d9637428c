"""File formats for tracks and labels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ..core import options as declared
from ..core.constants import Array
from ..tracks.column_mapping import RawTrack, TrackOptions
from ..tracks.labels import Label
from ..tracks.track import Track

Sound = Callable[[], tuple[Array, int]]
"""A function that returns samples and their sample rate."""


@dataclass(frozen=True)
class Destination:
    """The output file of a format, and its context."""

    scratch: Path
    """The temporary file to write. It is renamed to `path` on success."""
    path: Path
    sound: Sound | None = None
    """Reads the track's audio, if known."""
    sound_path: Path | None = None
    """The file that holds that audio, if there is one."""
    overwrite: bool = False
    """The user's choice, for a format that writes a second file with `replacing_own`."""


class Format:
    """A file format. Subclass it, and override whichever of the `read_` and `write_` methods the format has.

    `self.options` holds the user's settings, as an instance of `Options`. An exception in a reader reaches the user as
    one line that names the file.
    """

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    """The endings of the file names, in lower case and with the dot."""
    any_suffix: ClassVar[bool] = False
    """Whether `recognises` alone identifies a track file, whatever its suffix."""
    Options: ClassVar[type[declared.Options]] = TrackOptions
    options: Any
    """The instance of `Options`. Annotate it in the subclass (`options: TrackOptions`) for editors and mypy."""
    posts: ClassVar[tuple[str, ...]] = ()
    """Post stages whose columns the writer needs. `invert` and `convert` add them."""

    def __init__(self, options: Any) -> None:
        self.options = options

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Return whether `path` is in this format. Override this if several formats share a suffix."""
        return True

    @classmethod
    def can(cls, action: str) -> bool:
        """Return whether the format overrides the method named `action`."""
        return getattr(cls, action) is not getattr(Format, action)

    def read_track(self, path: Path) -> Track | RawTrack:
        """Read `path` as a `Track` in mm, x forward and y up, or as a `RawTrack` to be mapped. NaN is missing."""
        raise NotImplementedError

    def write_track(self, to: Destination, track: Track) -> None:
        """Write `track` to `to.scratch`. A readable format should store `track.estimated`."""
        raise NotImplementedError

    def write_pieces(self, to: Destination, pieces: Iterable[Track]) -> None:
        """Write a track in `pieces`. Override this if the format can be written incrementally."""
        self.write_track(to, Track.join(pieces))

    def read_labels(self, path: Path) -> list[Label]:
        """Read the phones in `path`, with times in seconds."""
        raise NotImplementedError

    def read_tiers(self, path: Path) -> dict[str, list[Label]]:
        """Read every tier of labels in `path`, by name. A point label has equal start and end times."""
        raise NotImplementedError

    def write_tiers(self, to: Destination, tiers: Mapping[str, Sequence[Label]]) -> None:
        """Write `tiers`, as `read_tiers` returns them, to `to.scratch`."""
        raise NotImplementedError

    def read_audio(self, path: Path) -> tuple[Array, int]:
        """Read the samples and sample rate embedded in the track file `path`."""
        raise NotImplementedError
