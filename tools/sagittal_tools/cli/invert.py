"""`sagittal invert`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import sagittal
from sagittal import AUDIO_SUFFIXES, DEFAULT_MODEL, FRAME_RATE, Format, Retimer, SagittalError, find_format

from ..batch import FileJob, find_audio_files, make_output_names, refuse_to_overwrite
from ..parallel import ModelRef, Workers
from . import common
from .common import parse_lookahead, parse_settings, print_notice, show_progress
from .pipes import MESSAGE_FORMATS, PipedSource, print_track

RAW_SUFFIXES = (".raw", ".pcm")


def invert(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Files, directories, demo, or - for a pipe.")
    ],
    model: common.ModelName = DEFAULT_MODEL,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE|DIRECTORY", help="By default, standard output.")
    ] = None,
    format: Annotated[str | None, typer.Option(help="The tracks' format; by default the suffix's, or csv.")] = None,
    overwrite: common.Overwrite = False,
    channel: common.Channel = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE|DIRECTORY", help="Known phones, which constrain the estimate.")
    ] = None,
    text: common.Text = None,
    lookahead: common.LookaheadText = None,
    frame_rate: Annotated[float, typer.Option(metavar="HZ", help="Frames per second, such as 30.")] = FRAME_RATE,
    post: common.Posts = None,
    settings: common.Sets = None,
    jobs: common.Jobs = None,
    scheduler: common.Scheduler = None,
    rate: common.Rate = None,
    encoding: common.Encoding = "s16le",
    audio_channels: common.AudioChannels = 1,
) -> None:
    """Estimate articulator tracks from recordings."""
    output, is_piped = None if output == "-" else output, inputs == [Path("-")]
    if text and labels:
        raise SagittalError("--text and --labels both give the phones; pass one of them")
    suffixes = (*AUDIO_SUFFIXES, *RAW_SUFFIXES) if rate else AUDIO_SUFFIXES
    files = inputs if is_piped else find_audio_files(inputs, print_notice, suffixes)
    if len(files) > 1 and (output is None or (labels and not labels.is_dir())):
        raise SagittalError(
            f"{len(files)} inputs need a directory for {'--labels' if output else 'their tracks; give -o'}"
        )
    output_paths = []
    if output is not None:
        output_paths = [Path(output)] if is_piped else _resolve_output_paths(files, output, format, inputs[0].is_dir())
    format_class = _resolve_output_format(output_paths, format)
    model_ref = ModelRef.of(model, parse_settings(settings), [*(post or ()), *format_class.posts])
    max_lookahead = parse_lookahead(lookahead, None if is_piped else "all")
    # Validate the lookahead and the frame rate here, so that an error is reported once and not for every file.
    model_ref.open().stream(sagittal.SAMPLE_RATE, lookahead=max_lookahead)
    Retimer(frame_rate)
    raw = common.parse_raw_audio(rate, encoding, audio_channels)
    job = FileJob(files[0], model_ref, max_lookahead, labels, None, format, overwrite, channel, frame_rate, raw, text)
    if is_piped:
        _invert_pipe(
            replace(job, audio=Path("standard input"), output=output_paths[0] if output_paths else None), format_class
        )
    elif not output_paths:
        print_track(job.invert_file(print_notice), format or "csv", job.audio)
    else:
        if scheduler:  # Dask workers have other working directories
            files = [path.absolute() for path in files]
            output_paths = [path.absolute() for path in output_paths]
            job = replace(job, labels=labels and labels.absolute())
        _invert_files(
            [replace(job, audio=file, output=path) for file, path in zip(files, output_paths)], jobs, scheduler
        )


def _invert_pipe(job: FileJob, format_class: type[Format]) -> None:
    if job.output:
        refuse_to_overwrite(job.output, Path(job.model.name), job.labels, Path("/dev/stdin"))
    job.model.open().warm_up()
    source, embeds_audio = sagittal.open_source(common.format_stdin_source(job.raw)), format_class.can("read_audio")
    audio = PipedSource(source, keeps_audio=embeds_audio)
    chunks = job.invert(source, audio.read_blocks(), print_notice)
    if job.output:
        sound = partial(audio.get_audio, job.channel) if embeds_audio else None
        with sagittal.identify_outputs("invert", [None]):
            sagittal.write_track(job.output, chunks, job.format, sound, overwrite=job.overwrite)
    else:
        print_track(chunks, job.format or "csv")
    if audio.error:
        raise SagittalError(f"{audio.error} (the frames before that were written)")


def _invert_files(file_jobs: list[FileJob], jobs: int | None, scheduler: str | None) -> None:
    has_several_files, has_failed = len(file_jobs) > 1, False
    if has_several_files:
        file_jobs[0].model.open().warm_up()  # once, rather than in every worker
    with Workers(jobs, scheduler).start(len(file_jobs)) as parallel_map:
        results = (
            parallel_map(FileJob.run, file_jobs)
            if has_several_files or scheduler
            else iter([file_jobs[0].run(show_progress)])
        )
        for _ in show_progress(file_jobs, "Inverting") if has_several_files else file_jobs:
            result = next(results)
            for line in [result.error] if result.error else result.notes:
                print_notice(line)
            has_failed |= bool(result.error)
    if has_failed:
        raise typer.Exit(1)


def _resolve_output_format(output_paths: list[Path], format: str | None) -> type[Format]:
    if output_paths:
        return find_format(output_paths[0], "write_track", format)
    return Format if format in (None, *MESSAGE_FORMATS) else find_format(Path("standard output"), "write_track", format)


def _resolve_output_paths(files: list[Path], output: str, format: str | None, is_directory_input: bool) -> list[Path]:
    output_path = Path(output)
    if format in MESSAGE_FORMATS:
        raise SagittalError(f"{format} is for standard output; leave out -o, and use > {output}")
    is_directory_output = (
        output_path.is_dir() or output.endswith(("/", "\\")) or not (output_path.suffix or output_path.exists())
    )
    if len(files) == 1 and not is_directory_input and not is_directory_output:
        return [output_path]
    if not is_directory_output and (
        output_path.exists() or output_path.suffix.lower() in sagittal.format_suffixes("write_track")
    ):
        raise SagittalError(f"{output}: several inputs need a directory, not one file")
    suffix = find_format(output_path, "write_track", format or "csv").suffixes[0]
    return [output_path / f"{name}{suffix}" for name in make_output_names(files)]
