"""`sagittal convert`."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import sagittal
from sagittal import ORIGIN_COLUMN, Anatomy, Array, RawTrack, SagittalError, Track, TrackOptions, find_format
from sagittal_plugins.formats import RowWriter

from ..batch import find_sidecar_recording, refuse_to_overwrite
from .common import Overwrite, Posts, parse_settings, print_notice
from .pipes import SEPARATORS

ReadingSets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A format option, such as unit=cm.")
]
InputFormat = Annotated[
    str | None, typer.Option("--from", metavar="FORMAT", help="The input format; by default from the suffix.")
]


def convert(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A track file.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help=".csv, .tsv, .npz, .mat (MVIEW) or .wav (Praat).")],
    settings: ReadingSets = None,
    format: InputFormat = None,
    to: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="The output format; by default from the suffix.")
    ] = None,
    post: Posts = None,
    model: Annotated[
        str | None,
        typer.Option("--model", "-m", metavar="MODEL", help="Post stages use this model's rest positions and palate."),
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Copy every column as it is, to see what a file holds.")] = False,
    audio: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The sound for an MVIEW file; by default, the one beside IN.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Convert a track to another format, or add columns to it."""
    refuse_to_overwrite(target, source, audio)
    format_class, read_settings = find_format(target, "write_track", to), parse_settings(settings)
    posts = list(dict.fromkeys([*(post or ()), *format_class.posts]))
    post_settings = {key: read_settings.pop(key) for key in list(read_settings) if key.partition(".")[0] in posts}
    if raw:
        if posts:
            raise SagittalError("post stages need positions in mm; leave out --raw")
        raw_track, options = sagittal.read_raw(source, format, read_settings)
        if "rate" in raw_track.lacking(options) and format_class.name in SEPARATORS:
            with sagittal.identify_outputs("convert", [source]):
                return _write_without_times(target, raw_track, SEPARATORS[format_class.name], overwrite)
        track = _to_unconverted_track(raw_track, options)
    else:
        utterance, palate = sagittal.find_utterance(source) or (None, ())
        if utterance:
            refuse_to_overwrite(target, *utterance.config.list_calibration_files())
            track = utterance.config.read_track(source, format, read_settings)
        else:
            track = sagittal.read_track(source, format, read_settings)
        anatomy = sagittal.load(model).anatomy if model else None
        if posts and palate and not anatomy and not track.estimated:
            anatomy = Anatomy.of(track.channels, track.values, palate)
        track = sagittal.apply_posts(track, posts, post_settings, anatomy)
    recording = audio or find_sidecar_recording(source)
    refuse_to_overwrite(target, recording)
    sound = (
        partial(_read_sound, source, audio, recording)
        if recording or sagittal.format_for(source, "read_audio")
        else None
    )
    with sagittal.identify_outputs("convert", [source]):
        sagittal.write_track(target, track, to, sound, sound_path=recording, overwrite=overwrite)
    if posts and not model and not sagittal.load().anatomy.holds(track):
        derived = "rest positions" if palate else "rest positions and palate"
        print_notice(f"{source}: any {derived} are this track's own; to compare tracks, give one --model")


def _make_unique_names(raw_track: RawTrack) -> tuple[str, ...]:
    has_duplicates = len(set(raw_track.names)) < len(raw_track.names)
    return tuple(f"{name} {number}" if has_duplicates else name for number, name in enumerate(raw_track.names, 1))


def _to_unconverted_track(raw_track: RawTrack, options: TrackOptions) -> Track:
    names = _make_unique_names(raw_track)
    times = raw_track.times_with(options)
    return Track(names, times, raw_track.values, raw_track.extras, raw_track.estimated, provenance=raw_track.provenance)


def _write_without_times(target: Path, raw_track: RawTrack, separator: str, overwrite: bool) -> None:
    """Write `raw_track` without a `time` column, since its sample rate is unknown."""
    columns = Track(
        _make_unique_names(raw_track), np.arange(len(raw_track.values)), raw_track.values, raw_track.extras
    ).columns()
    del columns["time"]
    if raw_track.estimated:
        columns[ORIGIN_COLUMN] = np.ones(len(raw_track.values), bool)
    with (
        sagittal.replacing_own(target, overwrite=overwrite, measured=not raw_track.estimated) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        RowWriter(file, separator).write_columns(columns)


def _read_sound(source: Path, explicit_audio: Path | None, recording: Path | None) -> tuple[Array, int]:
    """Return `explicit_audio`, else the audio embedded in `source`, else `recording`, else no samples."""
    if not explicit_audio:
        with suppress(SagittalError):  # `source` may have no audio
            return sagittal.read_embedded_audio(source)
    return sagittal.read_audio(recording) if recording else (np.zeros(0), sagittal.SAMPLE_RATE)
