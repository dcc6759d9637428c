"""Mouth cues as Rhubarb Lip Sync writes them, which 2D animation tools and game engines import."""

import json
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sagittal import Array, Destination, Format, Options, SagittalError, Track

VISEME_SHAPES = {"sil": "X", "PP": "A", "FF": "G", "aa": "C", "E": "C", "oh": "E", "RR": "E", "ou": "F"}
"""Rhubarb's shape for a viseme. All others are B, with the teeth nearly together."""
SHAPES = "ABCDEFGHX"
WIDE_OPEN_THRESHOLD = 0.75  # the `vrm_aa` at which shape C (open) becomes D (wide open)
MIN_CUE_DURATION = 4  # hundredths of a second


class Cue(NamedTuple):
    """One mouth shape, from `start` to `end` in hundredths of a second."""

    start: int
    end: int
    shape: str


def make_mouth_cues(track: Track) -> list[Cue]:
    """Convert the visemes of `track` to contiguous cues. None is under 40 ms, unless the whole track is."""
    if not len(track):
        return [Cue(0, 0, "X")]
    if "vrm_aa" not in track.extras:
        raise SagittalError("Rhubarb's cues are made from visemes; make the track with --post visemes")
    step = np.median(np.diff(track.times)) if len(track) > 1 else 0.01
    edges = np.rint(100 * np.append(track.times, track.times[-1] + step)).astype(int).tolist()
    edges[0] = 0
    cues: list[Cue] = []
    end_frame = 0
    for shape, run in groupby(_classify_frames(track).tolist()):
        start_frame, end_frame = end_frame, end_frame + len(list(run))
        _append_cue(cues, Cue(edges[start_frame], edges[end_frame], shape))
    if len(cues) > 1 and cues[-1].end - cues[-1].start < MIN_CUE_DURATION:
        last_cue = cues.pop()
        cues[-1] = cues[-1]._replace(end=last_cue.end)
    return _insert_inbetweens(cues)


def _insert_inbetweens(cues: list[Cue]) -> list[Cue]:
    """Show C at each end of a D that borders on A or B. A D that is too short for that becomes C."""
    result: list[Cue] = []
    shapes = ["X", *(cue.shape for cue in cues), "X"]
    for previous_shape, cue, next_shape in zip(shapes, cues, shapes[2:]):
        parts = [cue]
        if cue.shape == "D" and {previous_shape, next_shape} & {"A", "B"}:
            start = cue.start + MIN_CUE_DURATION * (previous_shape in "AB")
            end = cue.end - MIN_CUE_DURATION * (next_shape in "AB")
            parts = [Cue(cue.start, start, "C"), Cue(start, end, "D"), Cue(end, cue.end, "C")]
            if end - start < MIN_CUE_DURATION:
                parts = [cue._replace(shape="C")]
        for part in parts:
            _append_cue(result, part)
    return result


def _classify_frames(track: Track) -> Array:
    weights = {shape: np.zeros(len(track)) for shape in SHAPES}
    for name, column in track.extras.items():
        if name.startswith("viseme_"):
            weights[VISEME_SHAPES.get(name.removeprefix("viseme_"), "B")] += column
    shapes = np.array(list(SHAPES))[np.argmax(list(weights.values()), axis=0)]
    shapes[(shapes == "C") & (track["vrm_aa"] >= WIDE_OPEN_THRESHOLD)] = "D"
    if "phone" in track.extras:
        shapes[(shapes == "B") & (track["phone"] == "L")] = "H"
        shapes[(shapes == "E") & (track["phone"] == "OW")] = "F"
    return shapes


def _append_cue(cues: list[Cue], cue: Cue) -> None:
    """Append `cue`. If the previous cue is too short, extend it if it is a closure, or else merge it into `cue`."""
    if cues and cues[-1].end - cues[-1].start < MIN_CUE_DURATION and cues[-1].shape != cue.shape:
        short_cue = cues.pop()
        if short_cue.shape == "A":
            cues.append(short_cue._replace(end=min(short_cue.start + MIN_CUE_DURATION, cue.end)))
        cue = cue._replace(start=cues[-1].end if cues else 0)
    if cues and cues[-1].shape == cue.shape:
        cues[-1] = cues[-1]._replace(end=cue.end)
    elif cue.end > cue.start:
        cues.append(cue)


class RhubarbJson(Format):
    """Rhubarb Lip Sync's mouth cues, as JSON."""

    name = "rhubarb-json"
    suffixes = (".json",)
    Options = Options
    posts = ("visemes",)

    def write_track(self, to: Destination, track: Track) -> None:
        if to.path.name.lower().endswith(".motion3.json"):
            raise SagittalError(f"{to.path}: Live2D motion files are not supported; for Rhubarb's cues use NAME.json")
        cues = make_mouth_cues(track)
        document = {
            "metadata": {
                "soundFile": str(to.sound_path.absolute()) if to.sound_path else "",
                "duration": cues[-1].end / 100,
            },
            "mouthCues": [{"start": start / 100, "end": end / 100, "value": shape} for start, end, shape in cues],
        }
        to.scratch.write_text(json.dumps(document, indent=2) + "\n", "utf-8")


class RhubarbTsv(Format):
    """Rhubarb Lip Sync's mouth cues, as lines of start and shape. The last line is the end, with the mouth at rest."""

    name = "rhubarb-tsv"
    suffixes = (".tsv",)
    Options = Options
    posts = ("visemes",)

    def write_track(self, to: Destination, track: Track) -> None:
        cues = make_mouth_cues(track)
        lines = [*((cue.start, cue.shape) for cue in cues), (cues[-1].end, "X")]
        to.scratch.write_text("".join(f"{time / 100:.2f}\t{shape}\n" for time, shape in lines), "utf-8")
