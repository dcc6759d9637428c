"""Discovery of a study's recordings, with their tracks, labels and speakers."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from pathlib import Path

from ..anatomy.sensors import Anatomy, Point
from ..core.errors import SagittalError
from ..core.options import Settings
from ..corpora.config import CONFIG_FILE, CorpusConfig
from ..corpora.corpus import Corpus
from ..corpora.directory import BUNDLE_SUFFIX, LIST_FILES, CorpusDirectory
from ..corpora.lookup import open_corpus_directory
from ..corpora.utterance import Utterance
from ..plugin.file_selection import is_recording
from ..plugin.track_files import format_for
from .transcripts import find_transcript

log = logging.getLogger("sagittal")


@dataclass(frozen=True)
class StudyRecording:
    """One recording to measure. Without `has_track`, its audio is inverted."""

    utterance: Utterance
    has_audio: bool
    has_track: bool
    is_explicit: bool
    """Whether the user named the file, rather than a directory that contains it."""
    palate: tuple[Point, ...] = ()
    anatomy: Anatomy | None = None
    """The speaker's anatomy, computed from all of their tracks."""


@dataclass(frozen=True)
class Study:
    """The interpretation of the inputs. The fields are the parameters of `measure` with the same names."""

    estimate: bool
    speakers: str | None
    tier: str | None
    settings: Settings

    def find_recordings(self, inputs: Sequence[Path]) -> list[StudyRecording]:
        """Return the distinct recordings in `inputs`, searching directories recursively, and log the skipped files."""
        recordings: dict[tuple[Path, bool], StudyRecording] = {}
        directories: list[CorpusDirectory] = []
        open_directory = cache(open_corpus_directory)
        for path in inputs:
            if not path.exists():
                raise SagittalError(f"{path}: no such file or directory")
            if path.is_dir():
                tree = list(_walk_directories(open_directory(path)))
                directories += tree
                matches = [recording for directory in tree for recording in self._list_recordings(directory)]
            else:
                matches = [self._resolve_file(path, open_directory(path.parent))]
            if not matches:
                raise SagittalError(f"{path}: the directory holds no audio, and no track with labels")
            for recording in matches:
                recordings.setdefault((recording.utterance.track_path.resolve(), recording.has_track), recording)
        _log_skipped_files(directories, list(recordings.values()))
        return self._assign_speakers(list(recordings.values()))

    def _list_recordings(self, directory: CorpusDirectory) -> Iterator[StudyRecording]:
        # A table with neither audio nor labels is not a track, but an earlier result or a list of speakers.
        for name in sorted(directory.audio.keys() | (directory.tracks.keys() & directory.labels.keys())):
            yield self._make_recording(directory, name, directory.audio.get(name), directory.tracks.get(name), False)

    def _resolve_file(self, path: Path, directory: CorpusDirectory) -> StudyRecording:
        files = (*directory.audio.items(), *directory.tracks.items())
        name = next((name for name, file in files if file == path), path.stem)
        if is_recording(path):
            return self._make_recording(directory, name, path, None, True)
        audio_path = directory.audio.get(name) or (path if format_for(path, "read_audio") else None)
        return self._make_recording(directory, name, audio_path, path, True)

    def _make_recording(
        self, directory: CorpusDirectory, name: str, audio_path: Path | None, track_path: Path | None, is_explicit: bool
    ) -> StudyRecording:
        track_path = None if self.estimate and audio_path else track_path
        path = track_path or audio_path
        assert path is not None
        utterance = Utterance(
            path.as_posix(),
            audio_path or path,
            path,
            directory.labels.get(name),
            apply_reading_options(directory.config, self.settings, self.tier),
            directory.path.resolve().name,
            config_path=directory.config_path,
            own_name=name,
        )
        palate = directory.palate if track_path else ()
        return StudyRecording(utterance, audio_path is not None, track_path is not None, is_explicit, palate)

    def _assign_speakers(self, recordings: list[StudyRecording]) -> list[StudyRecording]:
        """Name each speaker by `speakers`, or else by `[speakers]` in `corpus.toml`, or else by the directory."""
        configured_speakers = {
            utterance.audio_path.resolve(): utterance.speaker
            for root in {r.utterance.config_path.parent for r in recordings if r.utterance.config.speakers}
            for utterance in Corpus(root, strict=False, needs_tracks=False).utterances.values()
        }
        directories: dict[str, set[Path]] = {}
        for utterance in (recording.utterance for recording in recordings):
            directories.setdefault(utterance.speaker, set()).add(_get_session_directory(utterance).resolve())

        def get_speaker(utterance: Utterance) -> str:
            if self.speakers:
                return _extract_speaker(self.speakers, utterance.name)
            is_ambiguous = len(directories[utterance.speaker]) > 1  # such as anna/wav and ben/wav
            default = _get_session_directory(utterance).as_posix() if is_ambiguous else utterance.speaker
            return configured_speakers.get(utterance.audio_path.resolve(), default)

        return [replace(r, utterance=replace(r.utterance, speaker=get_speaker(r.utterance))) for r in recordings]


def apply_reading_options(config: CorpusConfig, settings: Settings, tier: str | None) -> CorpusConfig:
    """Return `config` with the track `settings` and the phone `tier`, and without the checks for training."""
    # Studies often label only their target words, and repeat them.
    accepted_checks = [*config.checks.accept, "coverage", "repeats", "estimates"]
    overrides = {
        "checks": config.checks.model_copy(update={"accept": accepted_checks}),
        "labels": config.labels | ({"tier": tier} if tier else {}),
    }
    return config.override_track(settings).model_copy(update=overrides)


def _walk_directories(directory: CorpusDirectory) -> Iterator[CorpusDirectory]:
    yield directory
    for path in sorted(directory.path.iterdir()):
        if path.is_dir() and not path.name.startswith(".") and not _is_symlink_cycle(path):
            yield from _walk_directories(CorpusDirectory(path, directory, needs_tracks=False))


def _is_symlink_cycle(path: Path) -> bool:
    return path.is_symlink() and any(path.resolve() in (p.resolve(), *p.resolve().parents) for p in path.parents)


def _log_skipped_files(directories: Sequence[CorpusDirectory], recordings: Sequence[StudyRecording]) -> None:
    """Log, in one line per directory, each visible file in `directories` that none of `recordings` uses."""
    utterances = [recording.utterance for recording in recordings]
    inputs = {path for u in utterances for path in (u.audio_path, u.track_path, u.labels_path)}
    inputs |= {path for directory in directories for path in directory.config.list_calibration_files()}
    track_stems = {utterance.track_path.with_suffix("") for utterance in utterances}
    inputs |= {find_transcript(r.utterance.audio_path) for r in recordings if r.has_audio}
    skipped = [
        path
        for directory in dict.fromkeys(directory.path for directory in directories)
        for path in sorted(directory.iterdir())
        if path not in inputs and path.name.lower() not in (CONFIG_FILE, *LIST_FILES)
        if not path.name.startswith(".") and not path.is_dir()
        if not (path.with_suffix("") in track_stems and _is_track_part(path))
    ]
    for directory, paths in groupby(skipped, lambda path: path.parent):
        names = ", ".join(path.name for path in paths)
        log.warning("%s: skipped %s (not used as the audio, track or labels of any recording)", directory, names)


def _is_track_part(path: Path) -> bool:
    """Return whether `path` is one of several files that form a track, which differ only in their suffixes."""
    format_class = format_for(path, "read_track")
    return bool(format_class and format_class.any_suffix)


def _get_session_directory(utterance: Utterance) -> Path:
    directory = utterance.track_path.parent
    return directory.parent if directory.name.endswith(BUNDLE_SUFFIX) else directory


def _extract_speaker(pattern: str, path: str) -> str:
    """Search for `pattern` in the file name of `path`, and then in the whole path."""
    try:
        match = re.search(pattern, Path(path).name) or re.search(pattern, path)
    except re.error as error:
        raise SagittalError(f"speakers={pattern!r} is not a regular expression: {error}") from error
    if not match:
        raise SagittalError(f"{path}: speakers={pattern!r} does not match the path")
    return "".join(match.groups("")) or match[0]
