"""`sagittal tune`, `evaluate` and `reproduce`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import sagittal
from sagittal import SagittalError, Settings

from ..batch import refuse_to_overwrite
from ..parallel import ModelRef, Workers
from . import common
from .build import (
    CorpusNames,
    MethodName,
    ModelOutput,
    Preset,
    open_checkpoint_directory,
    open_corpus,
    parse_method_settings,
    save_model,
)
from .common import escape_for_terminal, parse_lookahead, parse_settings, print_status, show_progress, show_table

if TYPE_CHECKING:
    from ..experiments.folds import BuildSpec
    from ..experiments.results import EvaluationResult
    from ..experiments.scoring import Evaluator
    from ..experiments.systems import System
    from ..experiments.tables import ResultTable

Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write one page with tables and plots.")]


def tune(
    method: MethodName,
    corpora: CorpusNames,
    output: ModelOutput,
    grid: Annotated[list[str] | None, typer.Option(metavar="KEY=A,B,C", help="Try these values of an option.")] = None,
    settings: common.Sets = None,
    preset: Preset = None,
    post: common.Posts = None,
    overwrite: common.Overwrite = False,
    jobs: common.Jobs = None,
    scheduler: common.Scheduler = None,
) -> None:
    """Search a method's options on the dev split, and build the best model. The same command resumes."""
    from ..experiments import tuning

    dataset = open_corpus(*corpora, absolute=bool(scheduler))
    grids = {key: values.split(",") for key, values in parse_settings(grid, "--grid takes KEY=A,B,C").items()}
    fixed_settings, workers = parse_method_settings(settings, preset), Workers(jobs, scheduler)
    with open_checkpoint_directory(
        output, f"tune {method}", dataset, fixed_settings, overwrite
    ) as checkpoint_directory:
        model = tuning.tune_method(
            method, dataset, fixed_settings, grids, post or (), checkpoint_directory, workers, show_progress
        )
        save_model(model, output, overwrite)
    show_table(sorted(model.manifest.provenance["tuned"].items()))


def evaluate(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...", help="Model files or built-in names; with --folds, also METHOD[:KEY=VALUE]."
        ),
    ],
    corpus: Annotated[list[str], typer.Option(help="A corpus directory, or `demo`. Repeat it for more speakers.")],
    split: Annotated[
        str | None, typer.Option(help="test, dev, train or all; by default test, or all with --folds.")
    ] = None,
    folds: Annotated[
        str | None,
        typer.Option(
            metavar="speakers|K", help="Cross-validate methods: leave out each speaker, or a Kth of the sentences."
        ),
    ] = None,
    lookahead: common.LookaheadText = None,
    settings: common.Sets = None,
    post: common.Posts = None,
    constrained: Annotated[bool, typer.Option("--constrained", help="Also score with phone constraints.")] = False,
    smoothed: Annotated[bool, typer.Option("--smoothed", help="Also score with smoothing, or without it.")] = False,
    prepared: Annotated[
        bool, typer.Option("--prepared", help="Score on filtered 100 Hz tracks, as the papers do.")
    ] = False,
    remove_offsets: Annotated[
        bool | None,
        typer.Option(
            "--remove-offsets/--keep-offsets",
            help="Subtract each speaker's mean error first. By default this is done for any-voice models.",
        ),
    ] = None,
    critical: Annotated[str, typer.Option(help="Critical channels: auto, mocha, arpabet or a file.")] = "auto",
    allow_seen: Annotated[
        bool, typer.Option("--allow-seen", help="Score on utterances a model was built from.")
    ] = False,
    by: Annotated[
        list[str] | None, typer.Option(metavar="WHAT", help="Also print a table by tract-variable, phone or utterance.")
    ] = None,
    as_json: common.AsJson = False,
    report: Report = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIRECTORY", help="Also write CSV, LaTeX and figures, and keep the folds' models."
        ),
    ] = None,
    overwrite: common.Overwrite = False,
    jobs: common.Jobs = None,
    scheduler: common.Scheduler = None,
) -> None:
    """Score models against a corpus's tracks, or cross-validate methods on it."""
    from ..experiments.folds import build_fold_systems, split_into_folds, summarize_folds
    from ..experiments.references import reduce_corpus
    from ..experiments.scoring import Evaluator
    from ..experiments.seen import reject_seen, reject_seen_by_base
    from ..experiments.systems import System, list_variants
    from ..experiments.tables import BREAKDOWNS, OPTIONAL_BREAKDOWNS, build_tables

    for unknown in set(by or ()) - BREAKDOWNS.keys():
        raise sagittal.unknown_name("table", unknown, OPTIONAL_BREAKDOWNS)
    limit, overrides, workers = parse_lookahead(lookahead, "all"), parse_settings(settings), Workers(jobs, scheduler)
    dataset, split = open_corpus(*corpus, absolute=bool(scheduler)), split or ("all" if folds else "test")
    if report:
        refuse_to_overwrite(report, *map(Path, [*models, critical]), *dataset.files())
    dataset = (dataset if folds else reduce_corpus(dataset, split, prepared)).checked(show_progress)
    job_inputs: list[Path | str] = [*dataset.directories, *models]
    with sagittal.identify_outputs("evaluate", job_inputs):
        _check_outputs(overwrite, report, output and output / "results.json")
    evaluator = Evaluator(dataset, split, prepared, critical, remove_offsets)
    if constrained and not all(utterance.labels() for utterance in evaluator.utterances):
        raise SagittalError(f"{dataset.name}: --constrained needs phone labels; `sagittal corpus label` makes them")
    held_out = [] if allow_seen else evaluator.utterances
    specs = _parse_build_specs(models, overrides, post or ()) if folds else {}
    # With folds, the settings and post stages apply to the methods that are built.
    run_options = ({}, ()) if folds else (overrides, post or ())
    names = _get_model_names([model for model in models if model not in specs])
    systems_by_argument = {
        model: System(name, ModelRef.of(model, *run_options), limit) for model, name in names.items()
    }
    reject_seen(systems_by_argument.values(), held_out)
    with ExitStack() as stack:
        fold_summary = None
        if folds:
            # A cluster's workers must see the models, and are more likely to share the working directory than /tmp.
            parent = "." if scheduler else None
            directory = Path(output / "models" if output else stack.enter_context(TemporaryDirectory(dir=parent)))
            build = partial(
                build_fold_systems, specs, directory=directory.absolute(), workers=workers, progress=show_progress
            )
            fold_corpora = split_into_folds(dataset, folds)
            reject_seen_by_base(fold_corpora, held_out, build)
            fold_systems = build(fold_corpora)
            reject_seen(fold_systems, held_out)
            systems_by_argument |= {system.name: replace(system, lookahead=limit) for system in fold_systems}
            fold_summary = summarize_folds(fold_corpora, folds)
        systems = [systems_by_argument[model] for model in dict.fromkeys(models)]
        for system in systems:
            system.model.open().warm_up()  # before forking, so that the workers do not each compile the kernels
        variants = [variant for system in systems for variant in list_variants(system, constrained, smoothed)]
        result = replace(evaluator.evaluate(variants, workers, show_progress), folds=fold_summary)
        _print_result(
            result, build_tables(result, [kind for kind in OPTIONAL_BREAKDOWNS if kind in (by or ())]), as_json
        )
        with sagittal.identify_outputs("evaluate", job_inputs):
            _write_outputs(result, build_tables(result), evaluator, systems, workers, report, output, overwrite)


def reproduce(
    corpora: CorpusNames,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="The directory for the models.")
    ] = Path("reproduction"),
    seeds: Annotated[int, typer.Option(min=1, help="Networks to train for each loss.")] = 1,
    steps: Annotated[int | None, typer.Option(min=1, help="The maximum training steps per network.")] = None,
    beam: Annotated[int | None, typer.Option(min=1, help="The beam width; by default the paper's.")] = None,
    tuned: Annotated[bool, typer.Option("--tune", help="Tune the memories on dev first, as the paper does.")] = False,
    only: Annotated[Literal["memories", "losses"] | None, typer.Option(help="Run one paper's experiment.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set an option of the networks.")
    ] = None,
    as_json: common.AsJson = False,
    report: Report = None,
    overwrite: common.Overwrite = False,
    jobs: common.Jobs = None,
) -> None:
    """Run both papers' comparisons, with separate models for each speaker. The same command resumes."""
    from ..experiments.folds import hash_corpus_files
    from ..experiments.paper_tables import build_paper_tables
    from ..experiments.papers import Reproduction
    from ..experiments.tables import build_tables

    network_settings = None
    if only != "memories":
        sagittal.require("torch", "train", "the comparison of the losses")
        network_settings = {"steps": steps, **parse_settings(settings)}
    dataset, workers = open_corpus(*corpora).checked(show_progress), Workers(jobs)
    if report:
        refuse_to_overwrite(report, *dataset.files())
    with sagittal.identify_outputs("reproduce", dataset.directories):
        _check_outputs(overwrite, report)
    directory = output / f"{dataset.name}-{hash_corpus_files(dataset)}"
    reproduction = Reproduction(dataset, directory, workers, show_progress, seeds, beam, tuned)
    result, evaluator, plotted_systems = reproduction.run(only != "losses", network_settings)
    paper_tables = build_paper_tables(result)
    _print_result(result, paper_tables, as_json)
    tables = [*paper_tables, *build_tables(result)]
    with sagittal.identify_outputs("reproduce", dataset.directories):
        _write_outputs(result, tables, evaluator, plotted_systems, workers, report, None, overwrite)


def _parse_build_specs(models: Iterable[str], settings: Settings, posts: Sequence[str]) -> dict[str, "BuildSpec"]:
    """Return a spec for each of `models` that names a method, such as `lstm` or `lstm:members=1:seed=2`."""
    from ..experiments.folds import BuildSpec

    methods, specs = sagittal.installed().methods, {}
    for argument in models:
        method, *overrides = re.split(r":(?=[\w.]+=)", argument)
        if method in methods:
            specs[argument] = BuildSpec(method, {**settings, **parse_settings(overrides)}, tuple(posts))
    if not specs:
        raise SagittalError(f"--folds builds its own models, so name a method: {', '.join(methods.items)}")
    return specs


def _get_model_names(models: Sequence[str]) -> dict[str, str]:
    """Map each of `models` to its file name, or to itself if two have the same file name."""
    counts = Counter(Path(model).name for model in set(models))
    return {model: model if counts[Path(model).name] > 1 else Path(model).name for model in models}


def _print_result(result: "EvaluationResult", tables: Sequence["ResultTable"], as_json: bool) -> None:
    from ..experiments.tables import format_heading, get_glossary

    if as_json:
        return print(result.to_json())
    print("\n".join(map(escape_for_terminal, format_heading(result))))
    for table in tables:
        for index, rows in enumerate(table.split_columns()):
            print("" if index else f"\n{escape_for_terminal(table.title)}")
            show_table(rows)
    print("\nKey")
    show_table(get_glossary(result, tables).items())


def _check_outputs(overwrite: bool, *paths: Path | None) -> None:
    """Fail before the work if one of `paths` cannot be drawn or may not be replaced."""
    for path in filter(None, paths):
        sagittal.require("matplotlib", "research", f"drawing the figures of {path}")
        if not overwrite:
            sagittal.check_replaceable(path)


def _write_outputs(
    result: "EvaluationResult",
    tables: Sequence["ResultTable"],
    evaluator: "Evaluator",
    systems: Sequence["System"],
    workers: Workers,
    report: Path | None,
    directory: Path | None,
    overwrite: bool,
) -> None:
    """Write `report` and the files in `directory`, each if given. `systems` are the ones to plot."""
    if not report and not directory:
        return
    from ..experiments.export import write_files
    from ..experiments.figures import ResultFigures
    from ..experiments.report import write_report
    from ..experiments.sweeps import run_sweeps

    if result.sweeps is None:
        channels = list(result.models[0].channels)
        result = replace(result, sweeps=run_sweeps(evaluator, systems, channels, workers, show_progress))
    figures = ResultFigures(result, evaluator, systems)
    for path, write in ((report, write_report), (directory, write_files)):
        if path:
            write(path, result, tables, figures, overwrite)
            print_status(f"Wrote {path}")
