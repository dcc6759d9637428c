"""The sections of a draft `corpus.toml` for raw recordings: the references, the biteplate and the palate sweep."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from sagittal import RawTrack, TrackOptions, find_references

BITEPLATE_NAME = re.compile("bite|occlus", re.IGNORECASE)
PALATE_NAME = re.compile("palat", re.IGNORECASE)
RAW_FORMATS = ("carstens", "ndi")


def is_calibration_name(name: str) -> bool:
    return bool(BITEPLATE_NAME.search(name) or PALATE_NAME.search(name))


def draft_head_sections(
    speaker_directory: Path, sample: Path, raw: RawTrack, options: TrackOptions
) -> tuple[list[str], list[str]]:
    """Return the lines of `[head]` and `[palate]`, and the keys that the user must fill in.

    `raw` holds the columns of the take `sample`. `[head]` is a comment unless there is a biteplate recording, or the
    head moves.
    """
    references, movement = find_references(raw, options) or ([], 0)
    paths = [path.relative_to(speaker_directory) for path in sorted(speaker_directory.rglob(f"*{sample.suffix}"))]
    biteplate, sweep = (_find_path(paths, pattern) for pattern in (BITEPLATE_NAME, PALATE_NAME))
    entries = [
        (
            "references",
            references,
            "[1, 2, 3]",
            "check that these are fixed to the head, as at the nasion and mastoids",
        ),
        ("biteplate", biteplate, f'"biteplate{sample.suffix}"', "the recording with the biteplate"),
        ("front", None, "7", "the biteplate's sensor at the incisors"),
        ("back", None, "[8, 9]", "its sensor between the molars, or the two at the molars"),
    ]
    if not (biteplate or movement > 1):
        comments = [f"# {key} = {value or example}  # {meaning}" for key, value, example, meaning in entries]
        return ["# [head]  # unless the positions are corrected for head movement already", *comments], []
    lines = ["[head]"] + [
        f"{key} = {json.dumps(value, ensure_ascii=False)}  # {meaning}"
        if value
        else f"# {key} = {example}  # NEEDED: {meaning}"
        for key, value, example, meaning in entries
    ]
    missing_keys = [key for key, value, _, _ in entries if not value]
    if sweep:
        file_line = f"file = {json.dumps(sweep, ensure_ascii=False)}"
        lines += ["", "[palate]", file_line, "# sensor = 7  # NEEDED: the sensor that traces the palate"]
        missing_keys.append("sensor")
    return lines, missing_keys


def _find_path(paths: Sequence[Path], pattern: re.Pattern[str]) -> str | None:
    return next((path.as_posix() for path in paths if pattern.search(path.stem)), None)
