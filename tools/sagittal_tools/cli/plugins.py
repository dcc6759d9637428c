"""`sagittal models` and `sagittal plugins`."""

import inspect
import shlex
from pathlib import Path
from typing import Annotated

import typer

import sagittal
from sagittal import read_model

from . import common
from .common import TYPER_SETTINGS, escape_for_terminal, parse_settings, print_status, show_table

app = typer.Typer(**TYPER_SETTINGS)


def models() -> None:
    """List the built-in models."""
    rows = [("name", "method", "MB", "description")]
    for name, path in sagittal.installed().models.items.items():
        manifest = read_model(path)[0]
        rows.append((name, manifest.pipeline[1].name, f"{path.stat().st_size / 1e6:.1f}", manifest.description))
    show_table(rows)


@app.callback(invoke_without_command=True)
def plugins(context: typer.Context) -> None:
    """List what is installed and what failed to load; start or check a plugin."""
    if context.invoked_subcommand:
        return
    registry = sagittal.installed()
    rows = [("kind", "name", "from", "")]
    for catalogue in registry.catalogues.values():
        for name, item in catalogue.items.items():
            summary = "" if isinstance(item, Path) else inspect.cleandoc(item.__doc__ or "").partition("\n")[0]
            if catalogue is registry.features and name == registry.defaults["features"]:
                summary += " The default."
            rows.append((catalogue.kind, name, catalogue.origins[name], summary))
    show_table(rows + [("FAILED", "", failure.plugin, failure.reason) for failure in registry.failures])


@app.command()
def new(
    name: Annotated[str, typer.Argument(help="The method's name, such as my-method.")],
    output_directory: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, a new directory of that name.")
    ] = None,
) -> None:
    """Write a package with a working method, ready to install, test and change."""
    from ..scaffold import write_package

    output_directory = output_directory or Path(name)
    write_package(name, output_directory)
    pip_path = shlex.quote(str(output_directory if output_directory.is_absolute() else f"./{output_directory}"))
    print_status(f"Wrote {output_directory}. Next: pip install -e {pip_path} && sagittal plugins check {name}")


@app.command()
def check(
    name: Annotated[str, typer.Argument(help="A method, features, a post stage, or a model file.")],
    settings: common.Sets = None,
) -> None:
    """Check that a stage satisfies the streaming contract."""
    from sagittal import testing

    model = sagittal.load(name) if Path(name).is_file() else testing.model_with(name, parse_settings(settings))
    failed = False
    for run_check in testing.CHECKS:
        try:
            run_check(model)
            print(f"ok      {run_check.__doc__}")
        except (testing.ConformanceError, sagittal.SagittalError) as error:
            print(escape_for_terminal(f"FAILED  {run_check.__doc__} But {error}"))
            failed = True
    if failed:
        raise typer.Exit(1)
    cost = testing.cost(model)
    print(f"Live it costs {cost:.2g} CPU seconds per second, with {model.lookahead_ms():g} ms of lookahead.")
