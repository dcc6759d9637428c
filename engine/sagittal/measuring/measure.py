"""The `measure` function, which turns a study's files into a table."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from os import PathLike as OsPath
from os.path import commonpath
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import SagittalError, require, warnings_about
from ..core.input_files import PathLike
from ..core.options import Settings
from ..core.outputs import identify_outputs
from ..core.progress import Progress, quietly
from ..corpora.features import usable_cores
from ..corpora.findings import log_finding
from ..inference.model import DEFAULT_MODEL, Model, identify_model, load
from ..plugin.track_files import write_tiers
from ..tracks.frames import Columns
from ..tracks.labels import fold_phones, match_phones, normalize_phone
from .gestures import DEFAULT_GESTURE_CUTOFF_HZ, DEFAULT_GESTURE_THRESHOLD, GESTURE_COLUMNS, GestureDetector
from .landmark_tiers import read_edited_tiers
from .study import Study, StudyRecording
from .table import SPREAD_SUFFIX, TIMES, Measurements, unify_spellings
from .tokens import TokenMeasurer
from .validation import validate_speaker

log = logging.getLogger("sagittal")
ModelSource = Model | Callable[[], Model]
ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]
MAX_POINTS = 101
STATISTIC_SUFFIX = re.compile(r"_(at_\d+|mean|min|max)$")


def measure(
    inputs: PathLike | Iterable[PathLike],
    model: PathLike | ModelSource = DEFAULT_MODEL,
    *,
    phones: Iterable[str] = (),
    points: int = 0,
    summary: bool = False,
    velocities: bool = False,
    z_scores: bool = False,
    gestures: bool = False,
    articulators: Mapping[str, str] | None = None,
    gesture_threshold: float = DEFAULT_GESTURE_THRESHOLD,
    gesture_cutoff: float = DEFAULT_GESTURE_CUTOFF_HZ,
    textgrids: PathLike | None = None,
    estimate: bool = False,
    channel: int | None = None,
    speakers: str | None = None,
    text: str | None = None,
    tier: str | None = None,
    word_tier: str | None = None,
    settings: Settings | None = None,
    overwrite: bool = False,
    on_error: Callable[[SagittalError], None] | None = None,
    progress: Progress = quietly,
    parallel_map: ParallelMap | None = None,
) -> Measurements:
    """Return a table with a row for each phone: its channels and tract variables at the midpoint.

    Args:
        inputs: Audio files, track files and directories, which are searched recursively.
        model: The model that inverts audio without a measured track. With `parallel_map`, it may be a function that
            a worker calls to load the model.
        phones: If not empty, only the rows of these phones are kept.
        points: The number of equidistant points from each phone's start to its end to add, 0 or in [2, 101].
        summary: Add each phone's mean, minimum and maximum.
        velocities: Add velocities in mm/s.
        z_scores: Add z-scores within each speaker.
        gestures: Add the gestural landmarks.
        articulators: Overrides the articulator of a phone's gesture, as in `{"r": "tb", "l": "tt+td"}`.
        gesture_threshold: The fraction of the range of speed at which a movement starts and ends.
        gesture_cutoff: The cutoff in Hz of the low-pass filter on the speed whose minima delimit a gesture.
        textgrids: A directory that receives each recording's phones and landmarks. Landmarks that were corrected
            there are read back.
        estimate: Invert the audio even where there is a track.
        channel: The audio channel, from 1. By default it is that of the speaker of `tier`, or the one with speech.
        speakers: A regular expression that extracts the speaker from a file's name.
        text: What every recording says, which replaces its labels. By default `NAME.txt` is aligned where the phones
            are missing or model-labelled; `""` ignores it.
        tier: The name of the phone tier.
        word_tier: The name of the word tier.
        settings: The options for reading tracks, with the keys of `TrackOptions`.
        overwrite: Replace existing TextGrids, except those with corrected landmarks.
        on_error: Receives the `SagittalError` of each bad file. By default the first one is raised.
        progress: Wraps each long loop, to report its progress.
        parallel_map: Replaces the default thread pool's `map`.
    """
    if points and not 2 <= points <= MAX_POINTS:
        raise SagittalError(f"points must be in [2, {MAX_POINTS}], since they include start and end, got {points}")
    if gestures or velocities:  # once, and before any file is inverted
        require("scipy", "research", "measuring gestures or velocities")
    paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | OsPath) else inputs)]
    recordings = Study(estimate, speakers, tier, settings or {}).find_recordings(paths)
    detector = GestureDetector(articulators or {}, gesture_threshold, gesture_cutoff) if gestures else None
    measurer = TokenMeasurer(points, summary, velocities, detector, word_tier, channel, text)
    source = load(model) if isinstance(model, str | OsPath) else model
    # An estimate does not record its audio channel, so none is reused where the options may select one.
    model_identifier = "" if channel or tier else identify_model(_get_model(source))
    column_sets, on_error = [], on_error or _raise_error
    with ExitStack() as stack:
        if parallel_map is None:
            pool = ThreadPoolExecutor(usable_cores())
            stack.callback(pool.shutdown, cancel_futures=True)
            parallel_map = pool.map
        recordings = _validate_tracks(recordings, model_identifier, parallel_map, progress, on_error)
        textgrid_paths = _get_textgrid_paths(recordings, Path(textgrids)) if textgrids and recordings else {}
        jobs = [(recording, textgrid_paths.get(recording.utterance.name)) for recording in recordings]
        results = parallel_map(partial(_measure_recording, measurer, source, overwrite), jobs)
        for _ in progress(jobs, "Measuring"):
            if isinstance(result := next(results), SagittalError):
                on_error(result)
            else:
                column_sets.append(result)
    table = unify_spellings(Measurements.join(column_sets))
    table = _select_phones(table, [phones] if isinstance(phones, str) else list(phones))
    return _add_z_scores(table) if z_scores and column_sets else table


def _raise_error(error: SagittalError) -> None:
    raise error


def _get_model(source: ModelSource) -> Model:
    return source if isinstance(source, Model) else source()


def _validate_tracks(
    recordings: list[StudyRecording],
    model_identifier: str,
    parallel_map: ParallelMap,
    progress: Progress,
    on_error: Callable[[SagittalError], None],
) -> list[StudyRecording]:
    """Return `recordings` in order, corrected, and without those whose tracks have a fault."""
    by_speaker: dict[str, list[StudyRecording]] = {}
    for recording in recordings:
        if recording.has_track:
            by_speaker.setdefault(recording.utterance.speaker, []).append(recording)
    usable: dict[str, StudyRecording] = {}
    results = parallel_map(partial(validate_speaker, model_identifier), list(by_speaker.values()))
    for _ in progress(list(by_speaker), "Checking the tracks"):
        speaker_recordings, findings = next(results)
        usable |= speaker_recordings
        for finding in findings:
            if finding.level == "fault":
                on_error(SagittalError(finding.text))
            else:
                log_finding(finding)
    validated = [usable.get(r.utterance.name) if r.has_track else r for r in recordings]
    return list({(r.utterance.name, r.has_track): r for r in validated if r}.values())


def _measure_recording(
    measurer: TokenMeasurer, source: ModelSource, overwrite: bool, job: tuple[StudyRecording, Path | None]
) -> Columns | SagittalError:
    recording, textgrid_path = job
    try:
        edited_tiers = read_edited_tiers(textgrid_path) if textgrid_path else {}
        with warnings_about(recording.utterance.name):
            columns, tiers = measurer.measure_tokens(recording, _get_model(source), edited_tiers)
        if edited_tiers and (absent := sorted(tiers.keys() - {"words", "phones", *edited_tiers})):
            log.warning("%s: the file was edited, so it is kept without the tiers %s", textgrid_path, ", ".join(absent))
        if textgrid_path and not edited_tiers:
            with identify_outputs("measure", [recording.utterance.audio_path]):  # a worker has no enclosing job
                write_tiers(textgrid_path, tiers, overwrite=overwrite)
    except SagittalError as error:
        names_file = str(error).startswith(str(recording.utterance.track_path.with_suffix("")))
        return error if names_file else SagittalError(f"{recording.utterance.name}: {error}")
    return columns


def _get_textgrid_paths(recordings: Sequence[StudyRecording], output_directory: Path) -> dict[str, Path]:
    """Map each recording's name to a path that keeps its subdirectories, and its suffix if stems collide."""
    files = {recording.utterance.name: Path(recording.utterance.name).absolute() for recording in recordings}
    root = commonpath([file.parent for file in files.values()])
    stems = [f.with_suffix("") for f in files.values()]
    has_equal_stems = len(set(stems)) < len(stems)
    paths = {
        name: output_directory / f"{(file if has_equal_stems else file.with_suffix('')).relative_to(root)}.TextGrid"
        for name, file in files.items()
    }
    input_paths = {
        recording.utterance.labels_path.resolve() for recording in recordings if recording.utterance.labels_path
    }
    for path in paths.values():
        if path.resolve() in input_paths:
            raise SagittalError(f"{path}: the file is also an input; write the TextGrids to another directory")
    return paths


def _select_phones(table: Measurements, phones: list[str]) -> Measurements:
    """Return the rows of `table` for `phones`. `AA` also matches `aa`, `AA0` and `AA1`."""
    if not phones or not len(table):
        return table
    table_phones = set(table["phone"].tolist())
    matches, folded = match_phones(phones, table_phones), fold_phones([*table_phones, *phones])
    if absent := [phone for phone in phones if phone not in matches]:
        log.warning("no token is labelled %s", " ".join(absent))
    unstressed = {
        folded[match] for phone, match in matches.items() if folded[phone].lower() == normalize_phone(phone).lower()
    }
    selected = set(matches.values()) | {phone for phone in table_phones if folded[phone] in unstressed}
    return table.rows(np.array([phone in selected for phone in table["phone"].tolist()], bool))


def _add_z_scores(table: Measurements) -> Measurements:
    """Add z-scores, scaling all of a measure's columns by its midpoints so that trajectories keep their shape."""
    keys = [f"{origin} {speaker}" for origin, speaker in zip(table["origin"], table["speaker"])]
    groups = np.unique(keys, return_inverse=True)[1].astype(int)
    scores = {}
    with np.errstate(invalid="ignore", divide="ignore"):
        for name, column in table.columns.items():
            if column.dtype != object and name not in (*TIMES, *GESTURE_COLUMNS) and not name.endswith(SPREAD_SUFFIX):
                midpoints = table.columns.get(STATISTIC_SUFFIX.sub("", name), column)
                is_finite = np.isfinite(midpoints)
                count = np.bincount(groups, is_finite)
                mean = (np.bincount(groups, np.where(is_finite, midpoints, 0)) / count)[groups]
                variance = (np.bincount(groups, np.where(is_finite, midpoints - mean, 0) ** 2) / (count - 1))[groups]
                scores[f"{name}_zscore"] = np.where(variance > 1e-12, (column - mean) / np.sqrt(variance), np.nan)
    return Measurements(table.columns | scores)
