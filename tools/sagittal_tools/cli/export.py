"""The `export` command."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

import sagittal
from sagittal_models import DEMO_SPEECH

from ..batch import refuse_to_overwrite
from .common import LookaheadText, Overwrite, Posts, Sets, parse_lookahead, parse_settings, print_status


def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file, or a built-in name.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PATH", help="FILE.onnx, or a directory for a static web site.")
    ],
    lookahead: LookaheadText = None,
    post: Posts = None,
    settings: Sets = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as one streaming ONNX graph, which runs without Python."""
    is_site = output.is_dir() or not output.suffix
    if output.is_file() if is_site else output.suffix.lower() != ".onnx":
        raise sagittal.SagittalError(f"{output}: the output must be a file with the extension .onnx, or a directory")
    post = post or []
    if is_site and not {"visemes", "no-visemes"} & set(post):  # the page draws the lips from them
        post = [*post, "visemes"]
    refuse_to_overwrite(output, Path(model))
    loaded = sagittal.load(model, post=post, settings=parse_settings(settings))
    content = sagittal.export_onnx(loaded, parse_lookahead(lookahead))
    files = {output: content}
    if is_site:
        from sagittal.live import build_site

        files = {output / name: data for name, data in build_site(content, DEMO_SPEECH).items()}
    # The stack renames the files only after all are written, so a refusal or a full disk changes none.
    with sagittal.identify_outputs("export", [model]), ExitStack() as stack:
        for path, data in files.items():
            stack.enter_context(sagittal.replacing_own(path, overwrite=overwrite)).write_bytes(data)
    size_mb = sum(map(len, files.values())) / 1e6
    print_status(f"Wrote {output}: {size_mb:.1f} MB")
