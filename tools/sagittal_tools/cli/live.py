"""`sagittal serve`, `tap` and `devices`."""

import base64
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import sagittal
import sagittal_plugins
from sagittal import DEFAULT_MODEL, SagittalError
from sagittal_models import DEMO_SPEECH
from sagittal_plugins.formats import RowWriter

from ..open_files import raise_open_file_limit
from . import common, service
from .common import parse_lookahead, parse_settings, print_notice, show_table

if TYPE_CHECKING:
    from sagittal.live import Message, Server

DeviceOption = Annotated[
    str | None, typer.Option(metavar="NAME|NUMBER", help="The microphone; see `sagittal devices`.")
]
SinksOption = Annotated[
    list[str] | None, typer.Option(metavar="URL", help="osc://HOST:PORT, vmc://HOST, lsl://NAME, record://DIRECTORY.")
]
CaFileOption = Annotated[Path | None, typer.Option("--ca", metavar="FILE", help="A certificate to trust for TLS.")]


def serve(
    source: Annotated[
        str | None, typer.Argument(help="mic, demo, a file, or - for a pipe; else clients send audio.")
    ] = None,
    model: common.ModelName = DEFAULT_MODEL,
    offer: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="An additional model that clients may request by name.")
    ] = None,
    listen: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="unix://PATH; tcp, tls, ws or wss://HOST:PORT; http://HOST:PORT for health."),
    ] = None,
    sink: SinksOption = None,
    lookahead: common.LookaheadText = None,
    post: common.Posts = None,
    set: common.Sets = None,  # Click derives SAGITTAL_SERVE_SET from this name
    loop: Annotated[bool, typer.Option("--loop", help="Repeat a file.")] = False,
    device: DeviceOption = None,
    channel: common.Channel = None,
    rate: common.Rate = None,
    encoding: common.Encoding = "s16le",
    audio_channels: common.AudioChannels = 1,
    workers: Annotated[int, typer.Option(min=0, max=1024, help="Processes that serve; 0 gives one per core.")] = 1,
    max_connections: Annotated[int, typer.Option(min=1, help="The connection limit, over all workers.")] = 1024,
    max_load: Annotated[
        float, typer.Option(min=0, help="Refuse a stream that would take a worker past this share of its core.")
    ] = 0.85,
    max_lookahead: Annotated[
        float, typer.Option(metavar="MS", help="The maximum lookahead that a client may request.")
    ] = 1000,
    drain: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long SIGTERM waits for clients' streams to end.")
    ] = 25,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read the token from this file, not SAGITTAL_TOKEN.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="ORIGIN", help="Let these web pages connect.")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="PEM certificate for tls and wss.")] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its private key, if that is in another file.")
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Log only refusals and errors.")] = False,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help=f"These options in TOML. They can also be variables, such as {service.VARIABLE_PREFIX}_WORKERS.",
            is_eager=True,
            callback=service.load_settings,
        ),
    ] = None,
    parent: Annotated[int | None, typer.Option(hidden=True, is_eager=True, allow_from_autoenv=False)] = None,
    real_time: Annotated[bool, typer.Option("--real-time", hidden=True, allow_from_autoenv=False)] = False,
) -> None:
    """Run a server that streams frames to other programs."""
    import asyncio

    from sagittal.live import Access, Limits, WorkerPool

    source = common.resolve_source(source, common.parse_raw_audio(rate, encoding, audio_channels))
    token = sagittal.read_text(token_file).strip() if token_file else None
    if token == "":
        raise SagittalError(f"{token_file}: the token file is empty")
    factory = _ServerFactory(
        list(sagittal.installed().files),
        model,
        offer or [],
        parse_settings(set),
        add_device_to_source(source, device),
        real_time,
        sink or [],
        quiet,
        {
            "listen": listen or (),
            "posts": post or (),
            "lookahead": parse_lookahead(lookahead),
            "longest_lookahead_ms": max_lookahead,
            "loop": loop,
            "channel": channel,
            "access": Access(token, allow_origin or (), tls_cert, tls_key, demo=DEMO_SPEECH),
            "limits": Limits(max_connections, max_load, drain),
        },
    )
    raise_open_file_limit(max_connections)
    worker_count = workers or sagittal.usable_cores()
    server = factory.create_server() if worker_count == 1 else WorkerPool(factory.create_server, worker_count)
    asyncio.run(service.run_service(server, parent, token_file))


@dataclass(frozen=True)
class _ServerFactory:
    """The picklable arguments from which the main process and each worker create a `Server`."""

    plugins: list[Path]
    model: str
    other_models: list[str]
    settings: dict[str, str]
    source: str | None
    real_time: bool
    """Whether a pipe is played like a file: from the first subscriber on, and in real time."""
    sinks: list[str]
    quiet: bool
    options: dict[str, Any]

    def create_server(self) -> "Server":
        from sagittal.live import Server

        service.configure_logging(self.quiet)
        service.tune_interpreter()
        for path in self.plugins:
            sagittal.installed().add_file(path)
        model = sagittal.load(self.model).configured(self.settings, self.options["posts"])
        is_pipe = (self.source or "").partition(":")[0] == "stdin"
        if is_pipe:
            model.warm_up()  # before the pipe is read, so that no audio waits
        source = sagittal.open_source(self.source) if self.source else None
        if source and is_pipe and self.real_time:
            source.live = False
        other_models, sinks = map(sagittal.load, self.other_models), map(sagittal.open_sink, self.sinks)
        return Server(model, source, sinks=list(sinks), other_models=list(other_models), **self.options)


def add_device_to_source(source: str | None, device: str | None) -> str | None:
    if device is not None and source not in (None, "mic"):
        raise SagittalError(f"--device chooses a microphone, but the source is {source}")
    return source if device is None else f"mic:{device}"


def tap(
    url: Annotated[str | None, typer.Argument(help="By default, your own server.")] = None,
    format: Annotated[str, typer.Option(help="csv gives the frames; jsonl and msgpack give every message.")] = "csv",
    extras: Annotated[list[str] | None, typer.Option("--extra", help="spectrum, decoder, status or reference.")] = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for a server.")] = 6,
    reconnect: Annotated[bool, typer.Option("--reconnect", help="Wait for the server again when it ends.")] = False,
    ca: CaFileOption = None,
) -> None:
    """Print a server's frames."""
    import asyncio

    from sagittal.live import AsyncClient

    print_messages = _CsvPrinter() if format == "csv" else create_message_printer(format)

    async def relay_messages() -> None:
        async for message in AsyncClient(url, wait=wait, ca_file=ca).subscribe(extras or (), reconnect=reconnect):
            print_messages([message])

    asyncio.run(relay_messages())


class _CsvPrinter:
    def __init__(self) -> None:
        self.rows = RowWriter(sys.stdout)
        self.channels: list[str] = []

    def __call__(self, messages: list["Message"]) -> None:
        from sagittal.live import track_of

        for message in messages:
            if message["type"] == "hello":
                self.channels = message["channels"]
            elif message["type"] == "frame":
                self.rows.write(track_of(self.channels, [message]))
            elif message["type"] == "gap":
                print_notice(f"{message['dropped']} frames are missing")


def create_message_printer(format: str | None) -> Callable[[list["Message"]], None]:
    import msgpack

    encoders = {"jsonl": _encode_json_line, "msgpack": msgpack.packb}
    if format not in encoders:
        raise SagittalError(f"standard output takes csv, jsonl or msgpack, not {format}")

    def print_messages(messages: list["Message"]) -> None:
        sys.stdout.buffer.writelines(map(encoders[format], messages))
        sys.stdout.buffer.flush()

    return print_messages


def _encode_json_line(message: "Message") -> bytes:
    return json.dumps(message, default=lambda data: base64.b64encode(data).decode()).encode() + b"\n"


def devices() -> None:
    """List the microphones."""
    microphones = sagittal_plugins.list_devices()
    if not microphones:
        raise SagittalError("no microphone was found")
    rows = [(d.index, d.name, d.audio_channels, d.sample_rate, "default" if d.is_default else "") for d in microphones]
    show_table([("number", "name", "channels", "rate", ""), *rows])
