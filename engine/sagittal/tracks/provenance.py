"""The model and the audio from which a track was estimated."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

PROVENANCE_COLUMNS = ("estimated_by", "estimated_from")
"""The columns or fields in which a file stores `Provenance.model` and `Provenance.audio`."""
DIGEST_LENGTH = 12


class Provenance(NamedTuple):
    """The inputs of an estimated track. Each is an identifier `NAME@DIGEST`, or an empty string if unknown.

    Args:
        model: The result of `identify_model` for the model.
        audio: The result of `identify_audio` for the audio file.
    """

    model: str = ""
    audio: str = ""

    @property
    def model_name(self) -> str:
        """The name of the model, without its digest."""
        return self.model.rpartition("@")[0] or self.model

    def matches_model(self, identifier: str) -> bool:
        """Return whether the model with this `identifier` made the track, under any name."""
        return "@" in self.model and _get_digest(self.model) == _get_digest(identifier)

    def matches_audio(self, path: Path) -> bool:
        """Return whether the track was estimated from the content of the audio file at `path`, under any name."""
        return "@" in self.audio and _get_digest(self.audio) == _get_digest(identify_audio(path))

    def to_fields(self) -> dict[str, str]:
        """Return the known identifiers, by their names in `PROVENANCE_COLUMNS`."""
        return {name: identifier for name, identifier in zip(PROVENANCE_COLUMNS, self) if identifier}

    @classmethod
    def from_fields(cls, fields: Mapping[str, object]) -> "Provenance":
        """Invert `to_fields`. Other keys of `fields` are ignored."""
        return cls(*(str(fields.get(name, "")) for name in PROVENANCE_COLUMNS))


def format_identifier(name: str, digest: str) -> str:
    """Return `NAME@DIGEST`. Unprintable characters of `name`, such as undecodable bytes, become `?`."""
    printable_name = "".join(character if character.isprintable() else "?" for character in name)
    return f"{printable_name}@{digest[:DIGEST_LENGTH]}"


def identify_audio(path: Path) -> str:
    """Return `NAME@DIGEST` for the file at `path`, or an empty string if `path` is not a regular file."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return format_identifier(path.name, hashlib.file_digest(file, "sha256").hexdigest())


def _get_digest(identifier: str) -> str:
    return identifier.rpartition("@")[2]
