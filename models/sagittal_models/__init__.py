"""The built-in models, and the demo speech and corpus."""

from pathlib import Path

import sagittal

FOLDER = Path(__file__).parent
DEMO_SPEECH = FOLDER / "demo.flac"
DEMO_CORPUS = FOLDER / "demo-corpus"


@sagittal.hookimpl
def sagittal_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.model"))}


class Demo(sagittal.Recording):
    """A few seconds of synthetic speech."""

    name = "demo"

    def __init__(self, argument: str) -> None:
        super().__init__(str(DEMO_SPEECH))
        self.description = "demo"

    @classmethod
    def choices(cls) -> list[str]:
        return [cls.name]


@sagittal.hookimpl
def sagittal_sources() -> list[type[sagittal.Source]]:
    return [Demo]
