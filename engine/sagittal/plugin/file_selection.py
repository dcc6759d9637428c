"""Selection of the recording and the label file among files that share a name, such as a study and its exports."""

from pathlib import Path

from ..audio.reader import AUDIO_SUFFIXES
from ..core.errors import SagittalError
from ..core.input_files import group_files_by_stem
from ..tracks.labels import LABEL_ORIGINS, get_label_origin
from .track_files import format_for, format_suffixes, read_labels, read_raw


def is_recording(path: Path) -> bool:
    """Return whether `path` has an audio suffix and is not a track stored as sound, such as a Praat export."""
    return path.suffix.lower() in AUDIO_SUFFIXES and not (path.is_file() and format_for(path, "read_track"))


def recordings_by_name(directory: Path) -> dict[str, Path]:
    """Return the recordings in `directory` by stem. Among several for one stem, `AUDIO_SUFFIXES` gives the order."""
    candidates = group_files_by_stem(directory, AUDIO_SUFFIXES)
    return {name: path for name, paths in candidates.items() if (path := next(filter(is_recording, paths), None))}


def find_labels(directory: Path, stem: str) -> Path | None:
    """Return the most reliable label file in `directory` for the recording `stem`, or None if it has none."""
    paths = group_files_by_stem(directory, format_suffixes("read_labels"), stem).get(stem, [])
    return _select_labels(paths, group_files_by_stem(directory, AUDIO_SUFFIXES, stem).get(stem, []))


def labels_by_name(directory: Path) -> dict[str, Path]:
    """Return the result of `find_labels` for each stem in `directory`."""
    audio_paths = group_files_by_stem(directory, AUDIO_SUFFIXES)
    candidates = group_files_by_stem(directory, format_suffixes("read_labels")).items()
    return {stem: path for stem, paths in candidates if (path := _select_labels(paths, audio_paths.get(stem, [])))}


def _select_labels(paths: list[Path], audio_paths: list[Path]) -> Path | None:
    """Return the first of the best-ranked `paths`, omitting estimates from other audio than `audio_paths`."""
    paths = [path for path in paths if format_for(path, "read_labels") and not _is_of_other_audio(path, audio_paths)]
    return min(paths, key=_rank_labels) if len(paths) > 1 else next(iter(paths), None)


def _rank_labels(path: Path) -> float:
    """Rank given phones first, then a file that needs settings, aligned phones, model-labelled ones, and none."""
    try:
        labels = read_labels(path)
    except SagittalError:  # it may hold given phones
        return 0.5
    return LABEL_ORIGINS.index(get_label_origin(labels)) if labels else len(LABEL_ORIGINS)


def _is_of_other_audio(labels_path: Path, audio_paths: list[Path]) -> bool:
    """Return whether `labels_path` belongs to an estimate whose audio is none of the recordings in `audio_paths`."""
    # The TextGrid of a Praat export belongs to the track in its WAV file.
    track_path = labels_path.with_suffix(".wav") if labels_path.suffix.lower() == ".textgrid" else labels_path
    if not (audio_paths and track_path.is_file() and format_for(track_path, "read_track")):
        return False
    try:
        provenance = read_raw(track_path)[0].provenance
    except SagittalError:  # reported when the labels are read
        return False
    recordings = list(filter(is_recording, audio_paths))
    return bool(recordings and provenance.audio) and not any(map(provenance.matches_audio, recordings))
