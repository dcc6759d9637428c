"""The `sagittal` command. Subcommands import heavy libraries only when they run."""

import argparse
import io
import logging
import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

import sagittal

from . import bench, build, convert, corpus, experiments, export, invert, live, measure, monitor, plot, plugins, recipe
from .common import TYPER_SETTINGS, print_notice

app = typer.Typer(
    **TYPER_SETTINGS, epilog="--plugin FILE.py, anywhere on the line, loads a plugin that is not installed."
)
app.command()(monitor.monitor)
app.command()(invert.invert)
app.command()(measure.measure)
app.command()(live.serve)
app.command()(live.tap)
app.command(cls=build.WithMethodOptions)(build.build)
app.command(cls=build.WithMethodOptions)(experiments.tune)
app.command()(experiments.evaluate)
app.command()(experiments.reproduce)
app.command()(build.import_onnx)
app.command()(export.export)
app.command()(convert.convert)
app.command()(plot.plot)
app.command()(bench.bench)
app.command("recipe")(recipe.make_built_in_models)
app.command()(plugins.models)
app.command()(live.devices)
app.add_typer(corpus.app, name="corpus")
app.add_typer(plugins.app, name="plugins")


def _show_version(requested: bool) -> None:
    if requested:
        print(f"sagittal {version('sagittal')}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", is_eager=True, callback=_show_version)
    ] = False,
) -> None:
    """Estimate lip, jaw, tongue and velum positions from speech."""


def report_error(error: Exception) -> int:
    """Print a user-facing `error` and return the exit status. Any other exception is re-raised."""
    match error:
        case BrokenPipeError():
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # otherwise the flush at exit would fail
            return 0
        case sagittal.SagittalError() | argparse.ArgumentError():
            return _report_failure(str(error))
        case OSError():
            return _report_failure(f"{error.filename or 'input or output failed'}: {error.strerror or error}")
        case MemoryError():
            return _report_failure("out of memory; try a smaller beam, tolerance or corpus, or fewer --jobs")
        case typer.Abort():
            return 1
    if not hasattr(error, "format_message"):  # typer does not export its usage errors' class
        raise error
    context = getattr(error, "ctx", None)
    return _report_failure(
        f"{error.format_message()} See `{context.command_path if context else 'sagittal'} --help`.", 2
    )


class _EscapingHandler(logging.Handler):
    """Escapes control characters in warnings, which quote file names and labels."""

    def emit(self, record: logging.LogRecord) -> None:
        print_notice(self.format(record))


def run(arguments: list[str]) -> int:
    logging.lastResort = _EscapingHandler(logging.WARNING)
    if isinstance(sys.stdout, io.TextIOWrapper):  # tables hold IPA, which Windows' usual encodings lack
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    plugin_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    plugin_parser.add_argument("--plugin", type=Path, action="append", default=[])
    parsed, arguments = plugin_parser.parse_known_args(arguments)
    for path in parsed.plugin:
        sagittal.installed().add_file(path)
    command = typer.main.get_command(app)
    try:
        with command.make_context("sagittal", arguments or ["--help"]) as context:
            command.invoke(context)
    except typer.Exit as exit_request:
        return exit_request.exit_code
    sys.stdout.flush()
    return 0


def _report_failure(message: str, status: int = 1) -> int:
    print_notice(message)
    return status
