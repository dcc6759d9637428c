"""`sagittal recipe`."""

from pathlib import Path
from typing import Annotated

import typer

import sagittal

from ..parallel import Workers
from . import common
from .common import print_status, show_progress

DEBIAN_SOUND_FONT = Path("/usr/share/sounds/sf2/FluidR3_GM.sf2")


def make_built_in_models(
    speech: Annotated[
        list[str],
        typer.Argument(
            metavar="LANGUAGE=DIRECTORY...",
            help="Openly licensed speech in one of espeak-ng's languages, with transcripts in metadata.csv, "
            "text or *.trans.txt.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="For the models and figures.")],
    corpus: Annotated[
        Path, typer.Option(metavar="DIRECTORY", help="Measured movement to learn from, with ARPAbet labels: USC-TIMIT.")
    ],
    start: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="Train the default.model and bilstm.model in this directory further."),
    ] = None,
    share: Annotated[float, typer.Option(min=0, help="Train for this share of the full number of steps.")] = 1.0,
    unseen: Annotated[
        list[str] | None, typer.Option(metavar="LANGUAGE=DIRECTORY", help="Speech to report on and not learn from.")
    ] = None,
    instruments: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="Recorded notes or phrases, in one subdirectory for each instrument."),
    ] = None,
    singing: Annotated[
        list[str] | None, typer.Option(metavar="LANGUAGE=DIRECTORY", help="Solo singing. Transcripts are optional.")
    ] = None,
    sound_font: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="General MIDI instruments for music. A second one is for the report."),
    ] = None,
    encoder: Annotated[
        str, typer.Option(metavar="NAME|DIRECTORY", help="A Whisper model, from Hugging Face or a directory.")
    ] = "openai/whisper-small",
    jobs: common.Jobs = None,
) -> None:
    """Make the built-in models from measured movement and open speech. The same command resumes."""
    for module in ("torch", "onnx", "transformers", "scipy", "numba"):
        sagittal.require(module, "recipe", "the recipe")
    from ..recipe.pipeline import Recipe

    Recipe(
        speech_sources=speech,
        measured_corpus=sagittal.Corpus(corpus).checked(show_progress),
        output_directory=output,
        encoder_name=encoder,
        sound_fonts=sound_font or [DEBIAN_SOUND_FONT],
        instruments_directory=instruments,
        singing_sources=singing or (),
        unseen_sources=unseen or (),
        start_directory=start,
        step_share=share,
        workers=Workers(jobs),
        progress=show_progress,
    ).run()
    print_status(f"Wrote the models and figures.json into {output}")
