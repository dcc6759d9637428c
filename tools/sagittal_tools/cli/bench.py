"""`sagittal bench`."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sagittal import unknown_name

from .build import open_corpus
from .common import AsJson, escape_for_terminal, print_status

if TYPE_CHECKING:
    from ..bench.processes import BenchRow

DEFAULT_SECTIONS = ["library", "command", "socket", "capacity", "endurance"]
if os.name == "posix":
    DEFAULT_SECTIONS.append("dashboard")


def bench(
    sections: Annotated[
        list[str] | None, typer.Argument(help="library, command, socket, capacity, endurance, dashboard, offline.")
    ] = None,
    models: Annotated[list[str] | None, typer.Option("--model", "-m", help="By default, one for each method.")] = None,
    corpus: Annotated[str, typer.Option(help="The source of the corpora that `offline` generates.")] = "demo",
    full: Annotated[bool, typer.Option("--full", help="Add large inputs and every section; slow.")] = False,
    as_json: AsJson = False,
) -> None:
    """Benchmark Sagittal on this machine."""
    from ..bench.sections import Bench

    results: dict[str, list[BenchRow]] = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        available = Bench(models or (), open_corpus(corpus), Path(temporary_directory), full).get_sections()
        if unknown := set(sections or ()) - available.keys():
            raise unknown_name("section", min(unknown), available)
        for name in sections or ([*DEFAULT_SECTIONS, "offline"] if full else DEFAULT_SECTIONS):
            print_status(f"{name}: {available[name].__doc__}")
            results[name] = list(available[name]() if as_json else _print_rows(available[name]()))
    if as_json:
        print(json.dumps(results, indent=1))


def _print_rows(rows: Iterable["BenchRow"]) -> Iterator["BenchRow"]:
    """Print and yield each of `rows` as soon as it is measured, since a section can take many minutes."""
    widths: list[int] = []

    def print_cells(cells: Sequence[object]) -> None:
        print(
            "  ".join(escape_for_terminal(str(cell)).ljust(width) for cell, width in zip(cells, widths)).rstrip(),
            flush=True,
        )

    for row in rows:
        if not widths:
            widths = [max(len(key), 6 if index else 24) for index, key in enumerate(row)]
            print_cells(list(row))
        print_cells(list(row.values()))
        yield row
    print()
