"""Options and terminal output shared by the commands."""

import signal
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

import typer

from sagittal import ENCODINGS, LookaheadLimit, RawAudio, SagittalError

TYPER_SETTINGS: dict[str, Any] = {
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 110},
}
PROGRESS_DELAY_S = 2.0

ModelName = Annotated[str, typer.Option("--model", "-m", metavar="MODEL", help="A model file, or a built-in name.")]
LookaheadText = Annotated[
    str | None, typer.Option("--lookahead", metavar="MS|all", help="The maximum future audio that may affect a frame.")
]
Posts = Annotated[
    list[str] | None, typer.Option("--post", metavar="NAME", help="Add a post stage; no-NAME removes one.")
]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set an option: NAME, NAME.CHANNEL or POST.NAME.")
]
Jobs = Annotated[int | None, typer.Option("--jobs", "-j", min=1, help="Worker processes; by default one per core.")]
Scheduler = Annotated[str | None, typer.Option(metavar="URL", help="Run on this Dask scheduler's workers.")]
Rate = Annotated[int | None, typer.Option(metavar="HZ", help="The audio is raw samples at this rate, with no header.")]
Encoding = Annotated[str, typer.Option(help=f"The encoding of raw samples: {', '.join(ENCODINGS)}.")]
AudioChannels = Annotated[int, typer.Option(help="The channel count of raw samples.")]
Text = Annotated[
    str | None,
    typer.Option("--text", metavar="WORDS", help="The English transcript; by default NAME.txt. --text= ignores that."),
]
Channel = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="The audio channel, from 1; by default the one that contains speech."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace any existing output, not only one from the same command and inputs."),
]


def parse_lookahead(text: str | None, default: LookaheadLimit = None) -> LookaheadLimit:
    if text is None:
        return default
    try:
        return "all" if text.lower() == "all" else float(text.removesuffix("ms"))
    except ValueError:
        raise SagittalError(f"--lookahead takes milliseconds or `all`, not {text!r}") from None


def parse_settings(pairs: Iterable[str] | None, usage: str = "--set takes KEY=VALUE") -> dict[str, str]:
    settings = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise SagittalError(f"{usage}, not {pair!r}")
        settings[key.strip()] = value.strip()
    return settings


def parse_raw_audio(rate: int | None, encoding: str, audio_channels: int) -> RawAudio | None:
    if rate is None and (encoding.lower(), audio_channels) != (RawAudio.encoding, RawAudio.audio_channels):
        raise SagittalError("--encoding and --audio-channels describe raw samples, so give their --rate too")
    return None if rate is None else RawAudio(rate, encoding.lower(), audio_channels)


def resolve_source(source: str | None, raw: RawAudio | None) -> str | None:
    """Return the engine's name for `source`, including the `raw` layout if it is standard input."""
    if source in ("-", "stdin"):
        return format_stdin_source(raw)
    if raw:
        raise SagittalError("--rate describes raw samples in a pipe; give - as the source, and pipe them in")
    return source


def format_stdin_source(raw: RawAudio | None) -> str:
    return f"stdin:{raw.sample_rate},{raw.encoding},{raw.audio_channels}" if raw else "stdin"


def list_stop_signals() -> list[signal.Signals]:
    """Return SIGINT and SIGTERM, and SIGHUP where it exists and is not ignored, as it is under nohup."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals


def escape_for_terminal(text: str) -> str:
    """Return `text` on one line, with control characters escaped."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def print_status(text: str) -> None:
    print(escape_for_terminal(text), file=sys.stderr, flush=True)


def print_notice(text: str) -> None:
    """Print `text` to standard error, prefixed with the program name."""
    print_status(f"sagittal: {text}")


def show_table(rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` in aligned columns, as plain text that is never wrapped or truncated."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(escape_for_terminal(str(cell))) for cell in row))
    for line in Console(width=1 << 20).render_lines(table, pad=False) if table.rows else ():
        print("".join(segment.text for segment in line).rstrip())


def show_progress(items: Sequence[Any], description: str) -> Iterator[Any]:
    """Yield `items` with a progress bar on a terminal, or otherwise with periodic lines after `PROGRESS_DELAY_S`."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import track

        yield from track(items, escape(escape_for_terminal(description)), console=Console(stderr=True), transient=True)
        return
    next_report_time = time.monotonic() + PROGRESS_DELAY_S
    for completed_count, item in enumerate(items):
        if time.monotonic() > next_report_time:
            print_status(f"{description}: {completed_count} of {len(items)}")
            next_report_time = time.monotonic() + 5 * PROGRESS_DELAY_S
        yield item
