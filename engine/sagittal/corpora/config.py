"""The schema of `corpus.toml`, which locates a lab's files and configures their readers."""

import glob
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError, field_validator

from ..anatomy.sensors import Point
from ..core.constants import Array
from ..core.errors import SagittalError, format_validation_error
from ..core.input_files import read_text
from ..core.options import Settings
from ..core.toml import read_toml
from ..plugin.track_files import format_for, read_raw, read_track, report_file_errors
from ..tracks.column_mapping import MILLIMETRES, TrackOptions, Unit, rotate_points
from ..tracks.head_correction import HeadFrame
from ..tracks.labels import Label
from ..tracks.track import Track

CONFIG_FILE = "corpus.toml"
"""The name of the file that configures how a corpus directory is read."""
FOLDER_PLACEHOLDER = "{folder}"
INHERITED_KEYS = ("unit", "forward", "rotation")
CheckName = Literal[
    "times",
    "labels",
    "coverage",
    "samples",
    "unit",
    "axes",
    "speakers",
    "estimates",
    "repeats",
    "palate",
    "head",
    "synchrony",
]
PALATE_STEP_MM = 2.5
MAX_PALATE_SLOPE = 2.5
SWEEP_MEDIAN_SAMPLES = 5


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class FilesSection(_Section):
    """Patterns with one `*` for the utterance's name, and optionally `{folder}` for a speaker's directory."""

    audio: str = ""
    tracks: str = ""
    labels: str = ""
    exclude: list[str] = []
    order: Literal["unknown", "names"] = "unknown"
    sentence: re.Pattern[str] | None = None
    """A regular expression for the part of a name that identifies the sentence."""

    def resolve_pattern(self, pattern: str, root: Path, subdirectory: Path) -> Path:
        """Return `pattern` for the speaker in `subdirectory` of `root`, the directory of `corpus.toml`."""
        return (
            root / pattern.replace(FOLDER_PLACEHOLDER, subdirectory.as_posix())
            if FOLDER_PLACEHOLDER in pattern
            else root / subdirectory / pattern
        )

    def extract_sentence(self, name: str) -> str:
        match = self.sentence.search(name) if self.sentence else None
        return ("".join(match.groups("")) or match[0]) if match else ""


class HeadSection(_Section):
    """The sensors and the recording that define the occlusal frame. A sensor is a name or a number from 1."""

    references: tuple[str | int, ...] = Field(min_length=3)
    biteplate: str
    front: str | int
    """The biteplate's sensor at the incisors."""
    back: tuple[str | int, ...] = Field(min_length=1, max_length=2)
    """Its sensor between the molars, or those at the left and right molars."""

    @field_validator("back", mode="before")
    @classmethod
    def _wrap_single_sensor(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value


class PalateSection(_Section):
    """A text file with one point per line (horizontal, then vertical), or a recording in which `sensor` traces it."""

    file: str = "palate.txt"
    sensor: str | int | None = None
    unit: Unit | None = None
    forward: Literal["x", "-x"] | None = None

    def read_points(self, track_section: Settings) -> tuple[Point, ...]:
        """Read the points in mm. `track_section` gives the rotation, and the default unit and direction."""
        path, rows = Path(self.file), []
        for line in filter(str.strip, read_text(path).splitlines()):
            cells = line.replace(";", " ").replace("−", "-").split()
            cells = [c.strip(",").replace(",", ".") for c in cells] if len(cells) > 1 else line.split(",")
            try:
                x, y = (float(cell.strip('"')) for cell in cells if cell)
                rows.append((x, y))
            except ValueError:
                if re.search(r"\d[.,]\d|^\W*\d", line):  # anything else is a title or a header
                    raise SagittalError(f"{path}: expected two numbers, not {line[:40]!r}") from None
                if re.findall(r"(?<![a-z])[xyz](?![a-z])", line.lower()) in (["y", "x"], ["z", "x"]):
                    raise SagittalError(
                        f"{path}: the header has x second, but the first column must run along the mouth and the "
                        "second up; swap the columns, or remove the header if they already do"
                    ) from None
        if len(rows) < 2 or not np.isfinite(rows).all():
            raise SagittalError(f"{path}: a palate needs two or more lines of two numbers")
        options = TrackOptions().updated({key: track_section[key] for key in INHERITED_KEYS if key in track_section})
        scale = MILLIMETRES[self.unit or options.unit or "mm"]
        direction = -1 if (self.forward or options.forward).startswith("-") else 1
        points = rotate_points(np.array(rows) * scale * [direction, 1], options.rotation)
        return tuple(dict(sorted(points.round(2).tolist())).items())  # the highest point at each x


class ChecksSection(_Section):
    accept: list[CheckName] = []
    """The checks that neither correct nor reject these files."""
    align_sessions: bool = False
    """Whether a group of utterances with displaced sensors is another session, to be shifted onto the largest group."""


class CorpusConfig(_Section):
    files: FilesSection = FilesSection()
    speakers: dict[str, str | list[str]] = {}
    """For each speaker, subdirectories or patterns for the utterances' names."""
    track: dict[str, Any] = {}
    """`format`, and that format's options."""
    labels: dict[str, Any] = {}
    phones: dict[str, str] = {}
    head: HeadSection | None = None
    palate: PalateSection | None = None
    checks: ChecksSection = ChecksSection()
    _track_overrides: Settings = PrivateAttr({})

    @classmethod
    def load(cls, directory: Path) -> "CorpusConfig":
        path = directory / CONFIG_FILE
        sessions = {
            entry.name.removesuffix("_ses"): glob.escape(entry.name)
            for entry in sorted(directory.glob("*_ses"))
            if any(entry.glob("*_bndl"))
        }
        try:  # by default, each session of an EMU database is a speaker
            return cls.model_validate({"speakers": sessions} | (read_toml(path) if path.exists() else {}))
        except ValidationError as error:
            raise SagittalError(f"{path}: {format_validation_error(error)}") from error

    def resolve_paths(self, root: Path, subdirectory: Path) -> "CorpusConfig":
        """Return a copy with the paths of the biteplate and the palate for `subdirectory` of the corpus in `root`."""

        def resolve_file(section: _Section | None, key: str) -> _Section | None:
            if section is None:
                return None
            name = getattr(section, key)
            path = self.files.resolve_pattern(name, root, subdirectory)
            return section.model_copy(update={key: str(path if self.speakers or path.exists() else root / name)})

        sections = {"head": resolve_file(self.head, "biteplate"), "palate": resolve_file(self.palate, "file")}
        return self.model_copy(update=sections)

    def override_track(self, settings: Settings) -> "CorpusConfig":
        """Return a copy with a command's `settings` over `[track]`. Unlike that section, they apply to estimates."""
        config = self.model_copy(update={"track": self.track | dict(settings)})
        config._track_overrides = settings
        return config

    @property
    def track_offset(self) -> float:
        return float(self.track.get("offset", 0))

    def rename_phones(self, labels: Iterable[Label]) -> list[Label]:
        return [label._replace(phone=self.phones.get(label.phone, label.phone)) for label in labels]

    def list_calibration_files(self) -> list[Path]:
        """Return the biteplate recording and the palate file, as far as they are configured."""
        return [Path(name) for name in (self.head and self.head.biteplate, self.palate and self.palate.file) if name]

    def is_raw(self, path: Path) -> bool:
        """Return whether `path` has the format of the biteplate recording. Any other track is a corrected export."""
        if self.head is None or path.suffix.lower() != Path(self.head.biteplate).suffix.lower():
            return False
        paths = (path, Path(self.head.biteplate))
        return len({format_for(file, "read_track") for file in paths if file.is_file()}) < 2

    def read_track(self, path: Path, format: str | None = None, settings: Settings | None = None) -> Track:
        """Read `path` according to `[track]` and `[head]`. `format` and `settings` override `[track]`.

        An estimate that names its model is already in Sagittal's unit and axes, so neither section applies to it.
        """
        if self.head and not self.is_raw(path):
            return read_track(path, format, settings)
        try:
            track = self._read_with_track_section(path, format, settings)
            if not (track.provenance.model and self.track):
                return track
        except SagittalError:
            if not _has_model_provenance(path):
                raise
        override_format, overrides = split_format_settings(self._track_overrides)
        return read_track(path, format or override_format, {**overrides, **(settings or {})})

    def _read_with_track_section(self, path: Path, format: str | None, settings: Settings | None) -> Track:
        section_format, section_settings = split_format_settings(self.track)
        format, settings = format or section_format, {**section_settings, **(settings or {})}
        if self.head is None:
            return read_track(path, format, settings)
        biteplate = Path(self.head.biteplate)
        modified_time = biteplate.stat().st_mtime_ns if biteplate.exists() else 0
        frame = _read_head_frame(self.head, format, json.dumps(settings, default=str), modified_time)
        raw, options = read_raw(path, format, settings)
        with report_file_errors(path):
            return frame.correct_track(raw, options)

    def read_palate(self) -> tuple[Point, ...]:
        """Read the palate from back to front, in the coordinates of the tracks. It is empty if there is none."""
        if self.palate is None:
            return ()
        path = Path(self.palate.file)
        if self.palate.sensor is None:
            if self.is_raw(path):
                raise SagittalError(f"{path}: put sensor = NUMBER under [palate], for the sensor that traces it")
            return self.palate.read_points(self.track)
        points = self.read_track(path, settings={"sensors": {"probe": self.palate.sensor}, "channels": {}}).values
        points = points[np.isfinite(points).all(axis=1)]
        if self.head:
            points = points[points[:, 0] <= 0]  # the rest is in front of the incisors
        if len(points) < SWEEP_MEDIAN_SAMPLES or np.ptp(points[:, 0]) < 4 * PALATE_STEP_MM:
            raise SagittalError(f"{path}: sensor {self.palate.sensor} under [palate] does not move along the palate")
        return _find_upper_edge(points)


def _has_model_provenance(path: Path) -> bool:
    with suppress(SagittalError):
        return bool(read_raw(path)[0].provenance.model)
    return False


@lru_cache(maxsize=8)
def _read_head_frame(head: HeadSection, format: str | None, settings_json: str, modified_time: int) -> HeadFrame:
    """Read the biteplate recording. `modified_time` only invalidates the cache."""
    raw, options = read_raw(head.biteplate, format, json.loads(settings_json))
    with report_file_errors(Path(head.biteplate)):
        return HeadFrame.from_biteplate(raw, options, head.references, head.front, head.back)


def _find_upper_edge(points: Array) -> tuple[Point, ...]:
    """Return the highest of `points` (samples, 2) in each step of x, after a median filter that removes spikes."""
    points = np.median(sliding_window_view(points, SWEEP_MEDIAN_SAMPLES, axis=0), axis=2)
    by_step = {x // PALATE_STEP_MM: (x, y) for x, y in points[points[:, 1].argsort()].round(2).tolist()}
    edge = np.array(sorted(by_step.values()))
    # Beyond the ends of the sweep, the edge drops to the path on which the probe entered or left the mouth.
    run, rise = abs(np.diff(edge, axis=0)).T
    segments = np.split(edge, np.flatnonzero(rise > MAX_PALATE_SLOPE * np.maximum(run, PALATE_STEP_MM)) + 1)
    return tuple((x, y) for x, y in max(segments, key=lambda segment: (len(segment) > 2, segment[:, 1].max())).tolist())


def split_format_settings(section: Settings) -> tuple[str | None, Settings]:
    """Return the `format` key of `section`, and its other keys."""
    return section.get("format"), {key: value for key, value in section.items() if key != "format"}
