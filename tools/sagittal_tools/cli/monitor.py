"""`sagittal monitor`."""

import signal
import sys
from typing import TYPE_CHECKING, Annotated

import platformdirs
import typer

import sagittal
from sagittal import DEFAULT_MODEL, SagittalError

from . import common
from .live import CaFileOption, DeviceOption, SinksOption, add_device_to_source

if TYPE_CHECKING:
    from sagittal_tui import LaunchOptions, OpenedFiles


def monitor(
    context: typer.Context,
    source: Annotated[
        str | None,
        typer.Argument(help="A file, demo, mic, or - for a pipe. By default your running server, or else mic."),
    ] = None,
    attempt: Annotated[str | None, typer.Argument(help="A second file of the same words, to compare.")] = None,
    model: Annotated[str | None, typer.Option("--model", "-m", help="A model file, or a built-in name.")] = None,
    connect: Annotated[str | None, typer.Option(metavar="URL", help="Watch this server instead.")] = None,
    lookahead: common.LookaheadText = None,
    post: common.Posts = None,
    sink: SinksOption = None,
    device: DeviceOption = None,
    channel: common.Channel = None,
    text: common.Text = None,
    rate: common.Rate = None,
    encoding: common.Encoding = "s16le",
    audio_channels: common.AudioChannels = 1,
    ca: CaFileOption = None,
) -> None:
    """Show the dashboard for a file, a microphone, a pipe or a server."""
    if not sys.stdout.isatty():
        raise SagittalError("the dashboard needs a terminal; for frames in a pipe, use `sagittal serve` and `tap`")
    if source != "-" and not sys.stdin.isatty():
        raise SagittalError("the dashboard takes its keys from the terminal; for piped audio, use `sagittal monitor -`")
    raw = common.parse_raw_audio(rate, encoding, audio_channels)
    common.resolve_source(source, raw)  # rejects `raw` without a pipe
    import sagittal_tui as tui
    from sagittal.live import AsyncClient, default_server

    preferences = tui.Preferences.load(platformdirs.user_config_path("sagittal") / "dashboard.json")
    plugins = [f"--plugin={path}" for path in sagittal.installed().files]
    options = tui.LaunchOptions(
        command=[sys.executable, "-P", "-m", "sagittal_tools", *plugins],
        model=model or DEFAULT_MODEL,
        lookahead=common.parse_lookahead(lookahead),
        posts=post or (),
        sinks=sink or (),
        channel=channel,
        microphone=add_device_to_source("mic", device) or "mic",
    ).with_traces(preferences.traces)
    has_engine_options = any((source, model, lookahead, post, sink, device, channel))
    session_source: AsyncClient | tui.EngineProcess | tui.OpenedFiles
    if connect and has_engine_options:
        raise SagittalError("--connect watches a running server; change its model or source with the keys m and i")
    if text and (connect or sink or not (source and tui.resolve_audio_file(source))):
        raise SagittalError("--text needs an audio file, and no --sink or --connect")
    if connect or (not has_engine_options and default_server().is_listening()):
        session_source = AsyncClient(connect, wait=float("inf"), ca_file=ca)
    elif source and (files := _open_files(options, source, attempt, text)):
        session_source = files
    elif source == "-":
        raw_arguments = (
            [f"--rate={rate}", f"--encoding={encoding}", f"--audio-channels={audio_channels}"] if raw else []
        )
        session_source = options.create_engine(source, raw_arguments, context.with_resource(tui.redirect_piped_audio()))
    else:
        session_source = options.create_engine(add_device_to_source(source, device) or "mic")
    app = tui.Dashboard(session_source, options, preferences)
    for signal_number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(signal_number, lambda *_: app.exit())
    with tui.silence_native_stderr():
        app.run()
    raise typer.Exit(app.return_code or 0)


def _open_files(options: "LaunchOptions", source: str, attempt: str | None, text: str | None) -> "OpenedFiles | None":
    """Open `source` and `attempt` for the player. Return None if `source` needs a live engine or has sinks."""
    from sagittal_tui import OpenedFiles, resolve_audio_file

    path, attempt_path = resolve_audio_file(source), resolve_audio_file(attempt) if attempt else None
    if attempt and (options.sinks or not (path and attempt_path)):
        raise SagittalError("a comparison takes two files and no --sink; to record an attempt, open one and press r")
    return OpenedFiles(options, path, attempt_path, text) if path and not options.sinks else None
