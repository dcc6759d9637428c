"""How well the visemes agree with aligned phones, at 30 frames a second, on speakers that the models never heard.

usage: python benchmarks/visemes.py DEV_CLEAN ALIGNMENTS [MODEL]

DEV_CLEAN is LibriSpeech's directory of that name, and ALIGNMENTS the work/alignments.json that `sagittal recipe`
writes. Those phones are model-labelled and have errors of their own.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import sagittal
from sagittal_plugins.formats.rhubarb import make_mouth_cues
from sagittal_plugins.post.visemes import CLOSED, PHONE_VISEME_INDICES, SILENT, VISEME_COLUMNS, VOWEL_COLUMNS
from sagittal_tools.recipe.phones import ARPABET, AS_ARPABET, PHONES, Segment
from sagittal_tools.recipe.recordings import find_recordings

SPEAKERS = ("1272", "1988", "2277", "3000")
FRAME_RATE = 30
CLOSED_THRESHOLD = 0.9  # of `viseme_PP`


def iterate_observations(track: sagittal.Track, phones: list[Segment]) -> Iterator[tuple[str, float]]:
    """Yield (metric name, outcome) pairs. A frame is on screen for half a frame on either side of its time."""
    video = sagittal.retime(track, FRAME_RATE)
    weights = np.column_stack([video[column] for column in VISEME_COLUMNS])
    vowels = np.column_stack([video[column] for column in VOWEL_COLUMNS])
    cues = make_mouth_cues(track)
    cue_at = np.repeat([cue.shape for cue in cues], [cue.end - cue.start for cue in cues])
    shapes = cue_at[np.minimum(np.floor(100 * video.times + 1e-6).astype(int), len(cue_at) - 1)]
    for cue in [*cues, *make_mouth_cues(video)]:
        yield "cues shorter than 40 ms", cue.end - cue.start < 4
    for name, start, length in phones:
        viseme = SILENT if name == "SIL" else PHONE_VISEME_INDICES.get(name)
        distances = abs(video.times - (start + (length - 1) / 2) / 100)
        during, middle = distances <= length / 200 + 0.5 / FRAME_RATE, distances.argmin()
        if viseme == CLOSED:
            yield "p, b and m in which viseme_PP reaches 0.9", weights[during, CLOSED].max() >= CLOSED_THRESHOLD
            yield (
                "p, b and m in which the VRM vowels sum to under 0.1",
                vowels[during].sum(axis=1).min() < 1 - CLOSED_THRESHOLD,
            )
            yield "p, b and m that show Rhubarb's shape A", "A" in shapes[during]
        elif viseme != SILENT:
            yield "other phones with viseme_PP at 0.9 in their middle", weights[middle, CLOSED] >= CLOSED_THRESHOLD
        if viseme == SILENT:
            yield "pauses whose middle is viseme_sil", weights[middle].argmax() == SILENT
        elif viseme is not None:
            yield "phones whose middle has the right strongest viseme", weights[middle].argmax() == viseme


def to_arpabet(rows: list[list]) -> list[Segment]:
    return [Segment(ARPABET[AS_ARPABET[PHONES.index(phone)]], start, length) for phone, start, length in rows]


def main(speech: Path, alignments: Path, model_name: str = sagittal.DEFAULT_MODEL) -> None:
    rows = json.loads(alignments.read_text())
    recordings = find_recordings([f"en-us={speech / speaker}" for speaker in SPEAKERS])
    aligned = [(recording.path, to_arpabet(rows[recording.name])) for recording in recordings if recording.name in rows]
    model = sagittal.load(model_name, post=["visemes"])
    for lookahead in (None, "all"):
        cases = defaultdict(list)
        for path, phones in aligned:
            for name, case in iterate_observations(
                model.invert(*sagittal.read_audio(path), lookahead=lookahead), phones
            ):
                cases[name].append(case)
        print(f"{model.name}, {len(aligned)} recordings, lookahead {model.lookahead_ms(lookahead):g} ms")
        for name, outcomes in sorted(cases.items()):
            print(f"  {name}: {np.mean(outcomes):.1%} ({sum(outcomes)} of {len(outcomes)})")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
