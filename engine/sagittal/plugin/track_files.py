"""Reading and writing tracks and labels through the registered formats."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from ..audio.reader import AUDIO_SUFFIXES
from ..core.atomic_write import restrict_permissions
from ..core.constants import Array
from ..core.csv_cells import escape_controls
from ..core.errors import SagittalError
from ..core.input_files import PathLike, group_files_by_stem
from ..core.options import Settings
from ..core.outputs import job_inputs, replacing_own
from ..core.thread_warnings import suppress_warnings
from ..tracks.column_mapping import RawTrack
from ..tracks.labels import Label
from ..tracks.track import Track
from .failures import describe_exception
from .format import Destination, Format, Sound
from .registry import BUILT_IN_DISTRIBUTION, installed

PHONES_TIER = "phones"


def format_suffixes(action: str) -> list[str]:
    """Return the suffixes of all formats that have `action`, a method of `Format` such as `read_track`.

    Audio suffixes are omitted for reading, since a `.wav` in a directory is a recording.
    """
    format_classes = installed().formats.items.values()
    suffixes = dict.fromkeys(
        suffix for format_class in format_classes if format_class.can(action) for suffix in format_class.suffixes
    )
    return [suffix for suffix in suffixes if action.startswith("write") or suffix not in AUDIO_SUFFIXES]


def read_track(path: PathLike, format: str | None = None, settings: Settings | None = None) -> Track:
    """Read a track in mm, with x forward and y up. Its `estimated` tells whether a model made it.

    Args:
        path: The track file.
        format: The format's name. By default it is chosen by the file's suffix.
        settings: What the file does not state, as in `{"unit": "cm", "up": "z"}`. The keys are those of `TrackOptions`.
    """
    raw, options = read_raw(path, format, settings)
    with report_file_errors(Path(path)):
        return raw.as_track(options)


def read_raw(path: PathLike, format: str | None = None, settings: Settings | None = None) -> tuple[RawTrack, Any]:
    """Return the columns of `path` before any conversion of unit or axes, and the options parsed from `settings`."""
    with _open_reader(Path(path), "read_track", format, settings) as reader:
        track = reader.read_track(Path(path))
        return RawTrack.of(track) if isinstance(track, Track) else track, reader.options


def is_estimate(path: PathLike) -> bool:
    """Return whether the track file `path` states that a model made it."""
    return read_raw(path)[0].estimated


def choose_track(paths: Iterable[Path]) -> Path:
    """Return the preferred one of `paths`, the track files of one recording.

    The order is: a measured track; a file that cannot be read without settings, since it may be measured; an estimate.
    Ties are broken by the order in which the formats were registered.
    """
    suffixes = format_suffixes("read_track")
    priorities = {suffix: index for index, suffix in enumerate(suffixes)}
    candidates = sorted(paths, key=lambda path: priorities.get(path.suffix.lower(), len(priorities)))

    def get_rank(path: Path) -> int:
        try:
            return 2 if is_estimate(path) else 0
        except SagittalError:
            return 1 if format_for(path, "read_track") else 3

    return min(candidates, key=get_rank) if len(candidates) > 1 else candidates[0]


def tracks_by_name(folder: Path) -> dict[str, Path]:
    """Return the track files in `folder` by stem. Among several for one stem, a measured track is preferred."""
    return {name: choose_track(paths) for name, paths in group_track_files(folder).items()}


def find_sidecar_track(recording: Path) -> Path | None:
    """Return the preferred track file that has the directory and the stem of `recording`, if any."""
    paths = group_track_files(recording.parent, recording.stem).get(recording.stem)
    return choose_track(paths) if paths else None


def group_track_files(directory: Path, prefix: str = "") -> dict[str, list[Path]]:
    """Group the track files of `directory` whose names start with `prefix` by stem."""
    track_suffixes = format_suffixes("read_track")
    groups = group_files_by_stem(directory, track_suffixes, prefix)
    known_suffixes = (*track_suffixes, *format_suffixes("read_labels"), *AUDIO_SUFFIXES)
    recognised: set[str] = set()
    paths = (path for path in directory.iterdir() if path.name.startswith(prefix) and not path.name.startswith("."))
    for path in sorted(path for path in paths if not path.name.lower().endswith(known_suffixes)):
        if path.stem not in recognised and (format_class := format_for(path, "read_track")):
            recognised.add(path.stem)
            # Two SSFF files of one stem give the same track, and choosing between candidates reads each of them.
            if all(format_for(other, "read_track") is not format_class for other in groups.get(path.stem, ())):
                groups.setdefault(path.stem, []).append(path)
    return groups


def read_labels(path: PathLike, format: str | None = None, settings: Settings | None = None) -> list[Label]:
    """Read the phones in a label file, with times in seconds.

    Args:
        path: The label file.
        format: The format's name. By default it is chosen by the file's suffix.
        settings: The format's options. `{"tier": "words"}` reads another tier.
    """
    with _open_reader(Path(path), "read_labels", format, settings) as reader:
        return _escape_labels(reader.read_labels(Path(path)))


def read_tiers(path: PathLike, format: str | None = None, settings: Settings | None = None) -> dict[str, list[Label]]:
    """Read every tier of a label file, by name. A file that holds only phones gives one tier, `phones`.

    A point label has equal start and end times. `path`, `format` and `settings` are as for `read_labels`.
    """
    with _open_reader(Path(path), "read_labels", format, settings) as reader:
        has_tiers = reader.can("read_tiers")
        tiers = reader.read_tiers(Path(path)) if has_tiers else {PHONES_TIER: reader.read_labels(Path(path))}
        return {escape_controls(name): _escape_labels(labels) for name, labels in tiers.items()}


def _escape_labels(labels: Iterable[Label]) -> list[Label]:
    """Escape control characters on input, so that no label can control a terminal or invalidate an SVG file."""
    return [label if label[2].isprintable() else label._replace(phone=escape_controls(label[2])) for label in labels]


def read_embedded_audio(path: Path) -> tuple[Array, int]:
    """Return the samples and sample rate embedded in the track file `path`, such as MVIEW's."""
    with _open_reader(path, "read_audio", None, None) as reader:
        return reader.read_audio(path)


def write_track(
    path: PathLike,
    track: Track | Iterable[Track],
    format: str | None = None,
    sound: Sound | None = None,
    *,
    sound_path: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Write a track to a file.

    Args:
        path: The output file.
        track: A track, or an iterable of its consecutive chunks.
        format: The format's name. By default it is chosen by the suffix of `path`.
        sound: A function that returns the samples and their rate, for formats that embed audio.
        sound_path: The audio file, for formats that refer to it. An output that embeds `sound` is no more readable
            than this file.
        overwrite: Whether to replace any existing file. Otherwise only Sagittal's own unmodified output is replaced,
            and an estimate never replaces a measured track.
    """
    format_class = find_format(Path(path), "write_track", format)
    chunks = iter([track] if isinstance(track, Track) else track)
    if (first := next(chunks, None)) is None:
        raise SagittalError(f"{path}: `track` has no chunks")
    with replacing_own(path, overwrite=overwrite, measured=not first.estimated) as temporary_path:
        protected_sound = partial(_embed_sound, sound, sound_path, temporary_path) if sound else None
        destination = Destination(temporary_path, Path(path), protected_sound, sound_path, overwrite)
        format_class(format_class.Options()).write_pieces(destination, chain([first], chunks))


def _embed_sound(sound: Sound, sound_path: Path | None, temporary_path: Path) -> tuple[Array, int]:
    """Call `sound`, and make the output no more readable than the files that the audio may come from."""
    audio = sound()
    for source in (*job_inputs.get(), *filter(None, [sound_path])):
        if source is None or Path(source).exists():
            restrict_permissions(temporary_path, source)
    return audio


def write_tiers(path: PathLike, tiers: Mapping[str, Sequence[Label]], *, overwrite: bool = False) -> None:
    """Write tiers of labels to a `.TextGrid`, which spans from 0 to the end of the last label.

    Args:
        path: The output file.
        tiers: The labels of each tier, by name. A tier whose labels all have zero duration becomes a point tier.
        overwrite: As for `write_track`.
    """
    format_class = find_format(Path(path), "write_tiers")
    with replacing_own(path, overwrite=overwrite) as temporary_path:
        format_class(format_class.Options()).write_tiers(
            Destination(temporary_path, Path(path), overwrite=overwrite), tiers
        )


def format_for(path: Path, action: str) -> type[Format] | None:
    """Return the first format that has `action`, accepts the suffix of `path` and, for reading, recognises the file."""
    for format_class in installed().formats.items.values():
        matches = format_class.any_suffix or path.name.lower().endswith(tuple(format_class.suffixes))
        if matches and format_class.can(action) and (action.startswith("write") or format_class.recognises(path)):
            return format_class
    return None


def find_format(path: Path, action: str, name: str | None = None) -> type[Format]:
    """Return the format `name`, or else `format_for(path, action)`. Raise `SagittalError` unless it has `action`."""
    format_class = installed().formats[name] if name else format_for(path, action)
    operation = action.replace("_", " the ")
    if format_class is None:
        problem = "unrecognised content for the" if path.suffix.lower() in format_suffixes(action) else "unsupported"
        raise SagittalError(
            f"{path}: no format can {operation} ({problem} extension {path.suffix!r}); "
            f"name a format, or use one of {' '.join(format_suffixes(action))}"
        )
    if not format_class.can(action):
        raise SagittalError(f"{path}: the {name} format cannot {operation}")
    return format_class


@contextmanager
def _open_reader(path: Path, action: str, name: str | None, settings: Settings | None) -> Iterator[Format]:
    if not path.is_file():
        raise SagittalError(f"{path}: no such file")
    with report_file_errors(path):
        format_class = find_format(path, action, name)
    with report_file_errors(path, installed().formats.origins.get(format_class.name) != BUILT_IN_DISTRIBUTION):
        yield format_class(format_class.Options().updated(settings or {}))


@contextmanager
def report_file_errors(path: Path, show_location: bool = False) -> Iterator[None]:
    """Convert any exception to a one-line error that names `path` and, with `show_location`, the plugin's line."""
    try:
        with suppress_warnings():
            yield
    except SagittalError as error:
        raise SagittalError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from error
    except Exception as error:
        cause = describe_exception(error) if show_location else f"{type(error).__name__}: {error}"
        raise SagittalError(f"{path}: the file is damaged or in another format ({cause})") from error
