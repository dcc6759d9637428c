"""`sagittal build`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import sagittal
from sagittal import Corpus, Model, Options, SagittalError
from sagittal_models import DEMO_CORPUS

from ..batch import refuse_to_overwrite
from . import common
from .common import parse_settings, print_status, show_progress

MethodName = Annotated[str, typer.Argument(metavar="METHOD", help="gmem, cmem, codebook, lstm, bilstm, or a plugin's.")]
CorpusName = Annotated[str, typer.Argument(metavar="CORPUS", help="A corpus directory, or `demo`.")]
CorpusNames = Annotated[
    list[str], typer.Argument(metavar="CORPUS...", help="Corpus directories, or `demo`. Each is a separate speaker.")
]
ModelOutput = Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")]
Preset = Annotated[str | None, typer.Option(metavar="NAME", help="A named group of options, such as `paper`.")]


class WithMethodOptions(TyperCommand):
    """`--help` after a method's name lists its options too, and those of other stages that are named."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["methods"] = [name for name in args if name in sagittal.installed().methods]
        ctx.meta["words"] = {word for arg in args for word in arg.split("=")}
        return super().parse_args(ctx, args)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        registry = sagittal.installed()
        hint = f"`{ctx.command_path} METHOD --help` lists a method's options."
        for name in ctx.meta.get("methods", [])[:1]:
            with formatter.section(f"Options of {name}, for --set"):
                formatter.write_dl(format_option_rows(registry.methods[name].Options))
            named_stages = ctx.meta["words"] | {registry.methods[name].Options.describe()["features"].default}
            for kind in (*registry.features.items.values(), *registry.posts.items.values()):
                if kind.name in named_stages and (rows := format_option_rows(kind.Options)):
                    with formatter.section(f"Options of {kind.name}, for --set"):
                        formatter.write_dl([(f"{kind.name}.{setting}", text) for setting, text in rows])
            hint = "With `--set features=NAME` or `--post NAME`, that stage's options are listed too."
        formatter.write_paragraph()
        formatter.write_text(hint)


def format_option_rows(options: type[Options]) -> list[tuple[str, str]]:
    rows = []
    for info in options.describe().values():
        notes = [info.help, "Per channel." if info.per_channel else "", "" if info.rebuild else "Needs no rebuild."]
        rows.append(
            (info.name if info.default is None else f"{info.name}={info.default}", " ".join(filter(None, notes)))
        )
    return rows + [(f"preset={n}", " ".join(f"{k}={v}" for k, v in s.items())) for n, s in options.presets.items()]


def resolve_corpus_directory(name: str) -> Path:
    return DEMO_CORPUS if name == "demo" and not Path(name).is_dir() else Path(name)


def open_corpus(*names: str, absolute: bool = False) -> Corpus:
    """Open the corpora `names`. `absolute` paths are for cluster workers, which have another working directory."""
    directories = [resolve_corpus_directory(name) for name in names]
    return Corpus([directory.absolute() for directory in directories] if absolute else directories)


def parse_method_settings(settings: list[str] | None, preset: str | None) -> dict[str, str]:
    return parse_settings(settings) | ({"preset": preset} if preset else {})


@contextmanager
def open_checkpoint_directory(
    output: Path, command: str, corpus: Corpus, settings: dict[str, str], overwrite: bool
) -> Iterator[Path]:
    """Validate the `output` of `command`, and yield a checkpoint directory that remains only after an interruption."""
    checkpoint_directory = output.with_name(f"{output.name}.checkpoint")
    with sagittal.identify_outputs(command, corpus.directories):
        _check_output(output, overwrite, *corpus.files(), *map(Path, settings.values()))
        checkpoint_directory.mkdir(parents=True, exist_ok=True)
        try:
            yield checkpoint_directory
            shutil.rmtree(checkpoint_directory)
        finally:
            with suppress(OSError):
                checkpoint_directory.rmdir()


def _check_output(output: Path, overwrite: bool, *inputs: Path) -> None:
    if output.is_dir():
        raise SagittalError(f"{output}: the output is a directory; name the model file, such as {output / 'my.model'}")
    refuse_to_overwrite(output, *inputs)
    if not overwrite:
        sagittal.check_replaceable(output)


def save_model(model: Model, output: Path, overwrite: bool) -> None:
    _check_output(output, overwrite)  # again, because training may have taken hours
    model.save(output)
    provenance = model.manifest.provenance
    speakers = f" of {len(provenance['speakers'])} speakers" if len(provenance["speakers"]) > 1 else ""
    size = f"{len(provenance['train'])} utterances{speakers}, {output.stat().st_size / 1e6:.1f} MB"
    print_status(f"Wrote {output}: {model.method.name}, {len(model.channels)} channels, {size}")
    if provenance["estimated_tracks"]:
        print_status(
            "It learned from estimated tracks, not measurements, so it can only imitate the model that made them"
        )


def build(
    method: MethodName,
    corpora: CorpusNames,
    output: ModelOutput,
    settings: common.Sets = None,
    preset: Preset = None,
    post: common.Posts = None,
    overwrite: common.Overwrite = False,
) -> None:
    """Build a model from one or more corpora. After an interruption, the same command resumes training."""
    sagittal.installed().methods[method]  # an unknown name fails before the corpus is opened
    corpus, parsed_settings = open_corpus(*corpora), parse_method_settings(settings, preset)
    with open_checkpoint_directory(
        output, f"build {method}", corpus, parsed_settings, overwrite
    ) as checkpoint_directory:
        model = sagittal.build(
            method, corpus, parsed_settings, post=post or (), progress=show_progress, checkpoints=checkpoint_directory
        )
        model.warm_up()  # fills the compilation cache
        save_model(model, output, overwrite)


def import_onnx(
    network: Annotated[Path, typer.Argument(metavar="NET.onnx", help="One input of features; its first output in mm.")],
    output: ModelOutput,
    channels: Annotated[str, typer.Option(metavar="A,B", help="The outputs' names, in order, such as tt_x,tt_y.")],
    settings: common.Sets = None,
    overwrite: common.Overwrite = False,
) -> None:
    """Make a model of a network that was trained elsewhere. `sagittal build onnx --help` lists the options."""
    from ..importing import import_onnx_model

    channel_names = [name.strip().lower() for name in channels.split(",")]
    with sagittal.identify_outputs("import-onnx", [network]):
        _check_output(output, overwrite, network)
        model = import_onnx_model(network, channel_names, parse_settings(settings))
        model.save(output)
    print_status(
        f"Wrote {output}: {len(model.channels)} channels, with {model.lookahead_ms():g} ms of lookahead when live"
    )
