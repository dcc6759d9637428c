"""The `corpus.toml` settings that the defects of the published USC-TIMIT require."""

from pathlib import Path

import numpy as np

from sagittal import read_raw

from .layout import FOLDER_PLACEHOLDER, FileLayout

MAX_RATE_DEVIATION = 0.005
CHECKS_SECTION = """
[checks]
accept = ["times"]  # a few tracks are synchronous but end up to 1 s early; the remaining audio has no positions
align_sessions = true  # the sensors of F5 and M1 were displaced by about 3 mm after the first recordings
"""


def find_unusable_recordings(directory: Path, layout: FileLayout) -> dict[str, list[str]]:
    """Return the names of the recordings in `directory` that must be excluded, keyed by the reason.

    The publishers computed each rate as sample count over duration. A track that lost samples therefore has a low rate,
    and is up to 0.3 s out of synchrony with its audio.
    """

    def list_files(kind: str) -> list[Path]:
        pattern = layout.patterns.get(kind)
        if pattern is None:
            return []
        subdirectories = list(layout.speakers.values()) or ["."]
        patterns = [
            pattern.replace(FOLDER_PLACEHOLDER, s) if FOLDER_PLACEHOLDER in pattern else f"{s}/{pattern}"
            for s in subdirectories
        ]
        return sorted(path for pattern in patterns for path in directory.glob(pattern) if path.name[0] != ".")

    rates = {path.stem: read_raw(path, layout.format)[0].rate or 0 for path in list_files("tracks")}
    median_rate = np.median(list(rates.values()))
    names_by_reason = {
        "the audio has no track": [path.stem for path in list_files("audio") if path.stem not in rates],
        "the track lost samples, so its rate is low and it is out of synchrony with the audio": [
            name for name, rate in rates.items() if rate < median_rate * (1 - MAX_RATE_DEVIATION)
        ],
    }
    return {reason: names for reason, names in names_by_reason.items() if names}
