"""The dashboard's persistent settings."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError

import sagittal
from sagittal import SagittalError

from .targets import Target


class Preferences(BaseModel):
    """`Preferences()` holds unsaved defaults. Changes to `Preferences.load(path)` are written to `path`."""

    model_config = ConfigDict(extra="allow")  # preserves keys written by a later release

    theme: str = "textual-dark"
    panels: list[str] = ["tract", "timeline"]
    traces: list[str] = []
    """The selected traces; empty for the defaults."""
    muted: bool = False
    targets: list[Target] = []
    _path: Path | None = PrivateAttr(None)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read `path`. An invalid file is an error and is not replaced, since it holds the user's targets."""
        try:
            preferences = cls.model_validate_json(sagittal.read_text(path)) if path.exists() else cls()
        except ValidationError as error:
            raise SagittalError(f"{path}: {error.errors()[0]['msg']}; fix this file or delete it") from error
        preferences._path = path
        return preferences

    def update_fields(self, **changes: object) -> None:
        """Apply `changes`, and write only those fields so that concurrent dashboards keep each other's changes."""
        for name, value in changes.items():
            setattr(self, name, value)
        if self._path:
            stored = self.load(self._path).model_copy(update=changes)
            with sagittal.replacing(self._path) as temporary_path:
                temporary_path.write_text(stored.model_dump_json(indent=1), encoding="utf-8")

    def load_targets(self) -> list[Target]:
        """Return the targets currently in the file."""
        return self.load(self._path).targets if self._path else self.targets
