"""Detection of the tracks, audio, labels and speakers in a directory tree."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from sagittal import AUDIO_SUFFIXES, SagittalError, format_for, format_suffixes, is_estimate, read_raw

from .head_draft import is_calibration_name

FOLDER_PLACEHOLDER = "{folder}"
"""In a pattern, the name of a speaker's subdirectory."""
FORMATS_WITHOUT_SUFFIX = ("by2014",)


@dataclass(frozen=True)
class FileGroup:
    """The files in one directory that have one suffix."""

    directory: PurePosixPath
    suffix: str
    files: dict[str, Path] = field(default_factory=dict, compare=False)

    @property
    def sample(self) -> Path:
        return self.files[min(self.files)]


@dataclass(frozen=True)
class FileLayout:
    patterns: dict[str, str]
    """For `audio`, `tracks` and `labels`, as far as there are any."""
    speakers: dict[str, str]
    sample: Path
    format: str
    excluded: list[str]


def find_layout(directory: Path) -> FileLayout:
    groups = _group_files(directory)
    # The files of an EMU database are paired without patterns.
    emu_groups = (g for g in groups if g.directory.name.endswith("_bndl") or not g.directory.parts)
    if sample := next((g.sample for g in emu_groups if _detect_track_format(g, set()) == "ssff"), None):
        return FileLayout({}, {}, sample, "ssff", [])
    audio_groups = [group for group in groups if group.suffix.lower() in AUDIO_SUFFIXES]
    audio_names = {name for group in audio_groups for name in group.files}
    formats = {group: name for group in groups if (name := _detect_track_format(group, audio_names))}
    if not formats:
        raise SagittalError(
            f"{directory}: no track file found; the known extensions are {' '.join(format_suffixes('read_track'))}"
        )
    tracks = max(
        formats, key=lambda group: (bool(audio_names & group.files.keys()), _is_measured(group), len(group.files))
    )
    label_groups = [g for g in groups if g not in formats and format_for(g.sample, "read_labels")]
    candidates_by_kind = {
        "audio": _find_companion_group(audio_groups, tracks),
        "tracks": tracks,
        "labels": _find_companion_group(label_groups, tracks),
    }
    groups_by_kind = {kind: group for kind, group in candidates_by_kind.items() if group}
    patterns, speakers = _find_speaker_patterns(groups_by_kind, groups)
    # Text files of no known format are tracks only where they have audio; the rest are notes and lists.
    non_tracks = sorted(tracks.files.keys() - audio_names) if formats[tracks] in FORMATS_WITHOUT_SUFFIX else []
    sample = tracks.files[
        min(tracks.files.keys() - set(non_tracks), key=lambda name: (is_calibration_name(name), name))
    ]
    return FileLayout(patterns, speakers, sample, formats[tracks], non_tracks)


def _group_files(directory: Path) -> list[FileGroup]:
    groups: dict[FileGroup, FileGroup] = {}
    for path in sorted(directory.rglob("*")):
        relative_path = PurePosixPath(path.relative_to(directory).as_posix())
        if path.is_file() and not any(part.startswith(".") for part in relative_path.parts):
            group = FileGroup(relative_path.parent, path.suffix)
            groups.setdefault(group, group).files[path.stem] = path
    return list(groups)


def _detect_track_format(group: FileGroup, audio_names: set[str]) -> str | None:
    if group.suffix.lower() in AUDIO_SUFFIXES:
        return None
    if kind := format_for(group.sample, "read_track"):
        return kind.name
    if not (with_audio := audio_names & group.files.keys()):
        return None
    for name in FORMATS_WITHOUT_SUFFIX:
        with suppress(SagittalError):
            read_raw(group.files[min(with_audio)], name)
            return name
    return None


def _is_measured(group: FileGroup) -> bool:
    with suppress(SagittalError):  # a file that needs settings to be read is not one of our estimates
        return not is_estimate(group.sample)
    return True


def _find_companion_group(candidates: Sequence[FileGroup], tracks: FileGroup) -> FileGroup | None:
    """Return the one of `candidates` that shares the names of `tracks` and is closest in the tree."""

    def get_score(group: FileGroup) -> tuple[bool, int, int, int]:
        shared_count = len(group.files.keys() & tracks.files.keys())
        return (
            shared_count > len(tracks.files) / 2,
            len(set(group.directory.parts) & set(tracks.directory.parts)),
            shared_count,
            len(group.files),
        )

    return max(candidates, key=get_score, default=None)


def _find_speaker_patterns(
    groups_by_kind: dict[str, FileGroup], groups: Sequence[FileGroup]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the file patterns, and each speaker's directory if the layout repeats under several names."""
    patterns = {kind: str(group.directory / f"*{group.suffix}") for kind, group in groups_by_kind.items()}
    parts = groups_by_kind["tracks"].directory.parts
    for depth, speaker_part in enumerate(parts):
        if not all(speaker_part in group.directory.parts for kind, group in groups_by_kind.items() if kind != "labels"):
            continue
        names = [
            group.directory.parts[depth]
            for group in groups
            if group.suffix == groups_by_kind["tracks"].suffix
            and len(group.directory.parts) == len(parts)
            and group.directory.parts[:depth] + group.directory.parts[depth + 1 :] == parts[:depth] + parts[depth + 1 :]
        ]
        if len(names) < 2:
            continue
        prefix = "/".join(parts[: depth + 1]) + "/"
        if all(pattern.startswith(prefix) for pattern in patterns.values()):
            directories = {name: "/".join([*parts[:depth], name]) for name in names}
            return {kind: pattern.removeprefix(prefix) for kind, pattern in patterns.items()}, directories
        general_patterns = {
            kind: f"/{pattern}".replace(f"/{speaker_part}/", f"/{FOLDER_PLACEHOLDER}/", 1)[1:]
            for kind, pattern in patterns.items()
        }
        return general_patterns, {name: name for name in names}
    return patterns, {}
