"""`sagittal measure`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import sagittal
from sagittal import (
    DEFAULT_MODEL,
    Measurements,
    SagittalError,
)

from ..batch import refuse_to_overwrite, resolve_demo_path
from ..metadata import Metadata
from ..parallel import ModelRef, Workers
from . import common
from .common import parse_settings, print_notice, print_status, show_progress
from .convert import ReadingSets

Tier = Annotated[str | None, typer.Option(metavar="NAME", help="The tier that holds the phones.")]
GestureThreshold = Annotated[
    float, typer.Option(metavar="FRACTION", help="The fraction of the speed range that delimits a movement.")
]
GestureCutoff = Annotated[
    float, typer.Option(metavar="HZ", help="The low-pass cutoff for the speed that delimits gestures.")
]


def measure(
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Audio, tracks, directories, or demo.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help=".csv or .tsv; by default, standard output.")
    ] = None,
    phones: Annotated[str | None, typer.Option(metavar="A,B", help="Only these phones.")] = None,
    points: Annotated[int, typer.Option(metavar="N", help="Add N points from each phone's start to its end.")] = 0,
    summary: Annotated[bool, typer.Option("--summary", help="Add each phone's mean, minimum and maximum.")] = False,
    velocities: Annotated[bool, typer.Option("--velocities", help="Add velocities, in mm/s.")] = False,
    z_scores: Annotated[bool, typer.Option("--z-scores", help="Add z-scores within each speaker.")] = False,
    gestures: Annotated[bool, typer.Option("--gestures", help="Add each phone's gestural landmarks.")] = False,
    articulators: Annotated[
        list[str] | None,
        typer.Option(
            "--articulator",
            metavar="PHONE=SENSOR",
            help="A gesture's sensor; -tb is a lowering, tt+td a double articulation.",
        ),
    ] = None,
    gesture_threshold: GestureThreshold = 0.2,
    gesture_cutoff: GestureCutoff = 10.0,
    textgrids: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="Write phones and landmarks for Praat; read corrections back."),
    ] = None,
    metadata: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A table of columns to add by speaker, file, word or phone."),
    ] = None,
    speakers: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="Extracts the speaker from a file name; by default its directory."),
    ] = None,
    text: common.Text = None,
    tier: Tier = None,
    word_tier: Annotated[str | None, typer.Option(metavar="NAME", help="The tier that holds the words.")] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Invert the audio even where there is a track.")] = False,
    model: common.ModelName = DEFAULT_MODEL,
    post: common.Posts = None,
    channel: common.Channel = None,
    settings: ReadingSets = None,
    jobs: common.Jobs = None,
    overwrite: common.Overwrite = False,
) -> None:
    """Make a table with a row for each phone: positions, tract variables and gestures."""
    paths, ref, failures = [resolve_demo_path(path) for path in inputs], ModelRef.of(model, posts=post or ()), []
    if output:
        refuse_to_overwrite(output, *paths, *(metadata or ()), Path(ref.name))
        Measurements.separator_for(output)  # rejects a bad extension before the work
        if not overwrite:
            with sagittal.identify_outputs("measure", paths):
                sagittal.check_replaceable(output)
    metadata_tables = [Metadata.read(path) for path in metadata or ()]
    ref.open()

    def report_error(error: SagittalError) -> None:
        print_notice(str(error))
        failures.append(error)

    has_several_files = len(paths) > 1 or paths[0].is_dir()
    with Workers(jobs).start(sys.maxsize if has_several_files else 1) as parallel_map:
        table = sagittal.measure(
            paths,
            ref.open,
            phones=split_names(phones),
            points=points,
            summary=summary,
            velocities=velocities,
            z_scores=z_scores,
            gestures=gestures or bool(articulators),
            articulators=_parse_articulators(articulators or []),
            gesture_threshold=gesture_threshold,
            gesture_cutoff=gesture_cutoff,
            textgrids=textgrids,
            estimate=estimate,
            channel=channel,
            speakers=speakers,
            text=text,
            tier=tier,
            word_tier=word_tier,
            settings=parse_settings(settings),
            overwrite=overwrite,
            on_error=report_error,
            progress=show_progress,
            parallel_map=parallel_map,
        )
    for metadata_table in metadata_tables if table.columns else ():
        table, unmatched = metadata_table.add_columns(table)
        if unmatched:
            print_notice(f"{metadata_table.path}: no row for {unmatched[0]} ({len(unmatched)} unmatched in all)")
    if table.columns and output:
        with sagittal.identify_outputs("measure", paths):
            table.save(output, overwrite=overwrite)
        print_status(f"Wrote {output}: {_describe_table(table)}")
    elif table.columns:
        table.write(sys.stdout)
    if failures:
        raise typer.Exit(1)


def _parse_articulators(pairs: list[str]) -> dict[str, str]:
    articulators: dict[str, str] = {}
    for pair in pairs:
        for phone, sensor in parse_settings([pair], "--articulator takes PHONE=SENSOR").items():
            if articulators.setdefault(phone, sensor) != sensor:
                raise SagittalError(
                    f"--articulator gives {phone!r} both {articulators[phone]} and {sensor}; "
                    f"for two gestures, write {phone}={articulators[phone]}+{sensor}"
                )
    return articulators


def split_names(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def _describe_table(table: Measurements) -> str:
    counts = [("phone", len(table)), *((name, len(set(table[name]))) for name in ("file", "speaker"))]
    parts = [f"{count} {name}" if count == 1 else f"{count} {name}s" for name, count in counts]
    kinds = Counter(table["origin"]) + Counter(text for text in table["labels"] if text != "given")
    if "gesture" in table.columns:
        kinds["with a clear gesture"] = int((table["gesture"] == "clear").sum())
        kinds += Counter(text for text in (*table["landmarks"], *table["second_landmarks"]) if text == "corrected")
    return ", ".join(parts) + "; " + ", ".join(f"{count} {kind}" for kind, count in kinds.items())
