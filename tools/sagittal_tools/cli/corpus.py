"""`sagittal corpus`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import sagittal
from sagittal import CONFIG_FILE, DEFAULT_MODEL, SagittalError, unknown_name

from . import common
from .build import CorpusName, CorpusNames, resolve_corpus_directory
from .common import TYPER_SETTINGS, escape_for_terminal, parse_settings, print_status, show_progress
from .convert import ReadingSets

app = typer.Typer(**TYPER_SETTINGS, help="Describe, check, label or download a corpus.")


@app.command()
def init(directory: Path, settings: ReadingSets = None) -> None:
    """Draft a corpus.toml for a directory of recordings."""
    from ..corpora.draft import draft_config

    path = directory / CONFIG_FILE
    if not directory.is_dir():
        raise SagittalError(f"{directory}: no such directory")
    if path.exists():
        raise SagittalError(f"{path}: the file already exists; edit or remove it")
    draft = draft_config(directory, parse_settings(settings))
    with sagittal.replacing(path) as temporary_path:
        temporary_path.write_text(draft.text, encoding="utf-8")
    if draft.published_corpus:
        print_status(f"The files have the layout of {draft.published_corpus}")
    if draft.speakers:
        print_status(f"Each of these directories is taken as a speaker: {', '.join(draft.speakers)}")
    for reason, names in draft.excluded.items():
        print_status(f"Excluded {', '.join(names)}: {reason}")
    missing_keys = ", ".join(
        "channels or per_sensor" if key == "channels" and "per_sensor" in draft.text else key
        for key in draft.missing_keys
    )
    print_status(
        f"Wrote {path}; "
        + (f"fill in {missing_keys}, and " if missing_keys else "")
        + "then run `sagittal corpus check`"
    )


@app.command()
def check(
    corpora: CorpusNames,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FIGURE", help="Draw the sensors and the palate: .png, .svg or .pdf."),
    ] = None,
    overwrite: common.Overwrite = False,
) -> None:
    """Summarise a corpus, and report what is wrong with it."""
    from ..corpora.check import summarize_speakers

    corpus = sagittal.Corpus([resolve_corpus_directory(name) for name in corpora], strict=False)
    if output:
        from ..plots.clouds import draw_sensor_clouds
        from ..plots.style import STILL_SUFFIXES, save_still

        if output.suffix.lower() not in STILL_SUFFIXES:
            raise SagittalError(f"{output}: the figure's extension must be one of {' '.join(STILL_SUFFIXES)}")
    checked = corpus.check(show_progress, sagittal.load())
    findings = sorted(checked.findings or [], key=lambda finding: finding.level, reverse=True)
    for lines, channel_rows in summarize_speakers(checked):
        print(*map(escape_for_terminal, lines), sep="\n")
        common.show_table(channel_rows)
    for finding in findings:
        print(escape_for_terminal(f"{finding.level.upper()} {finding.text}"))
    fault_count, corrected_count = (
        sum(finding.level == level for finding in findings) for level in ("fault", "mended")
    )
    print(
        f"{fault_count or 'no'} {'fault' if fault_count == 1 else 'faults'}"
        + (f" left; {corrected_count} mended in reading" if corrected_count else "")
    )
    if output:
        with (
            sagittal.identify_outputs("corpus check", corpus.directories),
            sagittal.replacing_own(output, overwrite=overwrite) as temporary_path,
        ):
            save_still(draw_sensor_clouds(checked), temporary_path)
        print_status(f"Wrote {output}")
    if fault_count:
        raise typer.Exit(1)


@app.command()
def download(
    name: Annotated[str, typer.Argument(metavar="mocha")],
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", help="The directory that receives one corpus per speaker.")
    ] = Path("mocha"),
    speaker: Annotated[list[str] | None, typer.Option(help="fsew0 or msak0; by default both.")] = None,
    accept: Annotated[
        bool, typer.Option("--accept-terms", "--yes", help="Accept the licence without a prompt.")
    ] = False,
    url: Annotated[str | None, typer.Option(help="The URL of a mirror of the archives' directory.")] = None,
) -> None:
    """Download a published corpus."""
    from ..corpora import mocha

    if name != "mocha":
        raise unknown_name("corpus", name, ["mocha"])
    if unknown := set(speaker or ()) - set(mocha.SPEAKERS):
        raise unknown_name("speaker", min(unknown), mocha.SPEAKERS)
    print_status(mocha.TERMS)
    if not (accept or (sys.stdin.isatty() and typer.confirm("Do you accept these terms?", err=True))):
        raise SagittalError("the terms were not accepted; to accept them, add --accept-terms")
    absent_speakers = [candidate for candidate in mocha.SPEAKERS if not (output_directory / candidate).exists()]
    for speaker_name in speaker or absent_speakers or mocha.SPEAKERS:
        utterance_count = mocha.download(
            speaker_name, output_directory / speaker_name, url or mocha.HOME, show_progress
        )
        print_status(f"{output_directory / speaker_name}: {utterance_count} utterances")


@app.command()
def label(
    corpus: CorpusName,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIRECTORY", help="By default, beside the recordings.")
    ] = None,
    model: common.ModelName = DEFAULT_MODEL,
    text: common.Text = None,
) -> None:
    """Write phones for recordings that have no labels: aligned to NAME.txt, or else guessed. They need no tracks."""
    from ..corpora.labelling import label_corpus

    loaded_corpus = sagittal.Corpus(resolve_corpus_directory(corpus), needs_tracks=False)
    errors: list[SagittalError] = []
    counts, skipped_count = label_corpus(
        loaded_corpus, sagittal.load(model), output, show_progress, text, errors.append
    )
    for error in errors:
        common.print_notice(str(error))
    written = " and ".join(f"{origin} phones for {count} recordings" for origin, count in sorted(counts.items()))
    print_status(f"Wrote {written or 'no labels'}" + (f"; {skipped_count} already had labels" if skipped_count else ""))
    if errors:
        raise typer.Exit(1)
