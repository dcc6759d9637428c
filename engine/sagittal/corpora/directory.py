"""The recordings and name lists in one directory of a corpus."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from ..anatomy.sensors import Point
from ..core.errors import SagittalError
from ..core.input_files import files_by_name, read_text
from ..plugin.file_selection import labels_by_name, recordings_by_name
from ..plugin.track_files import format_for, tracks_by_name
from .config import CONFIG_FILE, FOLDER_PLACEHOLDER, CorpusConfig
from .splits import SPLITS

LIST_STEMS = (*SPLITS, "order")
LIST_FILES = tuple(f"{stem}.txt" for stem in LIST_STEMS)
BUNDLE_SUFFIX = "_bndl"
"""Marks the directory of one recording in an EMU database. Its files count as those of its parent, the session."""


class CorpusDirectory:
    """`audio`, `tracks` and `labels` map names to paths. Without a `corpus.toml`, that of `parent` applies."""

    def __init__(self, path: Path, parent: "CorpusDirectory | None" = None, needs_tracks: bool = True) -> None:
        self.path = path
        self.needs_tracks = needs_tracks
        self.config_path: Path = path / CONFIG_FILE
        if parent and not self.config_path.exists():
            self.config_path = parent.config_path
        root = self.config_path.parent
        self.relative_path = path.relative_to(root)
        self.config = CorpusConfig.load(root).resolve_paths(root, self.relative_path)
        self.excluded_names: set[str] = set()
        patterns = self.config.files
        self._calibration_names: set[str] = set()
        # Exports that lie beside raw recordings are corrected already.
        raw_pattern = f"*{Path(self.config.head.biteplate).suffix}" if self.config.head else ""
        self.tracks = self._find_files(patterns.tracks or raw_pattern, tracks_by_name)
        embedded_audio = {name: file for name, file in self.tracks.items() if format_for(file, "read_audio")}
        self.audio = embedded_audio | self._find_files(patterns.audio, recordings_by_name)
        self.labels = self._find_files(patterns.labels, labels_by_name)

    @property
    def names(self) -> list[str]:
        return sorted(name for name in self.audio if name in self.tracks or not self.needs_tracks)

    @cached_property
    def palate(self) -> tuple[Point, ...]:
        return self.config.read_palate()

    def find_subdirectories(self, pattern: str) -> list["CorpusDirectory"]:
        """Return the subdirectories that match the glob `pattern` and contain recordings."""
        if not Path(pattern).parts or Path(pattern).is_absolute():
            return []
        prefix, placeholder, _ = self.config.files.tracks.partition(FOLDER_PLACEHOLDER)
        root = self.path / prefix if placeholder else self.path
        paths = [path for path in sorted(root.glob(pattern)) if path.is_dir() and not path.name.startswith(".")]
        directories = [CorpusDirectory(self.path / path.relative_to(root), self, self.needs_tracks) for path in paths]
        return [directory for directory in directories if directory.names]

    def read_list(self, stem: str) -> tuple[Path, list[str]] | None:
        """Return the path and the lines of `STEM.txt`, or None if it does not exist."""
        path = next((path for name, path in self.list_files(".txt").items() if name.lower() == stem), None)
        if path is None:
            return None
        lines = (line.strip(' \t",;').replace("\\", "/") for line in read_text(path).splitlines())
        return path, [line for line in lines if line and not line.startswith("#")]

    def list_files(self, *suffixes: str) -> dict[str, Path]:
        """Map names to the files with one of `suffixes`. With `{folder}` patterns, the directory need not exist."""
        return files_by_name(self.path, suffixes) if self.path.is_dir() else {}

    def _glob(self, pattern: str) -> dict[str, Path]:
        if Path(pattern).name.count("*") != 1 or pattern.count("*") != 1:
            raise SagittalError(
                f"{self.config_path}: {pattern!r} needs one * in the file's name; list subdirectories under [speakers]"
            )
        full_pattern = self.config.files.resolve_pattern(pattern, self.config_path.parent, self.relative_path)
        regex = re.compile("([^.].*)".join(map(re.escape, full_pattern.name.split("*"))), re.IGNORECASE)
        paths = sorted(full_pattern.parent.glob("*"))
        return {match[1]: path for path in paths if (match := regex.fullmatch(path.name))}

    def _find_files(self, pattern: str, scan: Callable[[Path], dict[str, Path]]) -> dict[str, Path]:
        """Find files by `pattern`, or else by `scan`, omitting calibration files, name lists and excluded names."""
        directories = [self.path, *sorted(self.path.glob(f"*{BUNDLE_SUFFIX}"))]
        if pattern:
            files = self._glob(pattern)
        else:
            files = {name: path for entry in directories if entry.is_dir() for name, path in scan(entry).items()}
        exclude = set(self.config.files.exclude)
        self.excluded_names |= {name for name in files if exclude & {name, (self.relative_path / name).as_posix()}}
        calibration_files = self.config.list_calibration_files()
        self._calibration_names |= {name for name, path in files.items() if path in calibration_files}
        omitted = self.excluded_names | self._calibration_names
        return {
            name: path for name, path in files.items() if name not in omitted and path.name.lower() not in LIST_FILES
        }
