"""Compare the visemes with those of two npm packages, against MOCHA's phone labels. It needs Node.js and npm.

Every system is reduced to one shape per 10 ms, with its default settings and no transcript, and scored by the same
code, at the constant time shift that gives it the most right classes, since HeadAudio's decisions lag.
`headaudio-pitch` is HeadAudio with its option `speakerMeanHz` set to each speaker's median pitch.
The Rhubarb here is a WebAssembly port, whose speed and output may differ from the native program's.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy.signal import resample_poly

import sagittal
from sagittal_plugins.post.visemes import VISEME_COLUMNS, VISEMES

PACKAGES = ("@met4citizen/headaudio@0.1.0", "rhubarb-lip-sync-wasm@0.1.8")
# HeadAudio's pre-emphasis assumes a browser's rate.
SAMPLE_RATES = {"headaudio": 48000, "headaudio-pitch": 48000, "rhubarb": 16000}
VISEME_PHONES = {
    "PP": "p b m",
    "FF": "f v",
    "TH": "th dh",
    "DD": "t d",
    "kk": "k g ng",
    "CH": "ch jh sh zh",
    "SS": "s z",
    "nn": "n l",
    "RR": "r @@",
    "aa": "a aa ai o ow uh @",
    "E": "e ei eir",
    "ih": "i ii iy i@ y",
    "oh": "oo oi ou",
    "ou": "u uu w",
}
PHONE_VISEMES = {phone: viseme for viseme, phones in VISEME_PHONES.items() for phone in phones.split()}
CLASS_SHAPES = {
    "closed": "PP A",
    "labiodental": "FF G",
    "rounded": "oh ou RR E_cue F",
    "open": "aa E C D",
    "narrow": "TH DD kk CH SS nn ih B H",
    "rest": "sil X",
}
"""The classes that both the visemes and Rhubarb's shapes can express. `E_cue` is Rhubarb's E."""
SHAPE_CLASSES = {shape: name for name, shapes in CLASS_SHAPES.items() for shape in shapes.split()}
CLOSURE_TOLERANCE_FRAMES = 2  # on each side of a phone, since the labels were aligned automatically
SHIFTS = range(11)  # in frames of 10 ms, by which the shapes are moved earlier

Result = dict[str, Any]
"""`changes`, a list of (time in seconds, shape), and `cpu_s`."""


def run_peer(peer: str, utterances: list[sagittal.Utterance], directory: Path) -> list[Result]:
    """Return the results of `peer` for one speaker, computing only those that are not yet in `directory`."""
    paths = [directory / f"{utterance.audio_path.stem}.{peer}" for utterance in utterances]
    pending = {path: utterance for path, utterance in zip(paths, utterances) if not Path(f"{path}.json").exists()}
    for path, utterance in pending.items():
        audio, rate = utterance.audio()
        audio = resample_poly(audio, SAMPLE_RATES[peer], rate)
        (audio * 32768).clip(-32768, 32767).astype("<i2").tofile(path)
    if pending:
        if not (directory / "node_modules").exists():
            subprocess.run(["npm", "install", "--ignore-scripts", "--prefix", directory, *PACKAGES], check=True)
        script = shutil.copy(Path(__file__).with_name("run.mjs"), directory)
        model = sagittal.load(post=["pitch"])
        pitch = np.nanmedian(np.concatenate([model.invert(*item.audio())["pitch"] for item in utterances[:10]]))
        subprocess.run(["node", script, peer, str(pitch), *pending], check=True, stdout=subprocess.DEVNULL)
    return [json.loads(Path(f"{path}.json").read_text()) for path in paths]


def run_model(model: sagittal.Model, utterance: sagittal.Utterance, lookahead: Literal["all"] | None) -> Result:
    audio, rate = utterance.audio()
    start_time = time.process_time()
    track = model.invert(audio, rate, lookahead=lookahead)
    cpu_s = time.process_time() - start_time
    strongest = np.argmax([track[column] for column in VISEME_COLUMNS], axis=0)
    return {"changes": list(zip(track.times, np.array(VISEMES)[strongest])), "cpu_s": cpu_s}


def sample_shapes(result: Result, duration: float, has_visemes: bool) -> list[str]:
    """Return the shape of each 10 ms frame, until the largest shift after `duration`."""
    shapes = np.full(round(100 * duration) + SHIFTS.stop, "sil", dtype=object)
    for start, shape in result["changes"]:
        shapes[round(100 * start) :] = "E_cue" if shape == "E" and not has_visemes else shape
    return list(shapes)


def iterate_outcomes(shapes: list[str], labels: list[sagittal.Label], has_visemes: bool) -> Iterator[tuple[str, bool]]:
    """Yield (metric name, outcome) for each phone in `labels` that has a viseme."""
    classes = [SHAPE_CLASSES[shape] for shape in shapes]
    for start, end, phone in labels:
        if not (viseme := PHONE_VISEMES.get(phone)):
            continue
        middle = round(50 * (start + end))
        if viseme == "PP":
            first = max(round(100 * start) - CLOSURE_TOLERANCE_FRAMES, 0)
            yield "closures", "closed" in classes[first : round(100 * end) + CLOSURE_TOLERANCE_FRAMES]
        else:
            yield "false closures", classes[middle] == "closed"
        if classes[middle] == "closed":
            yield "closure precision", viseme == "PP"
        yield "right class", classes[middle] == SHAPE_CLASSES[viseme]
        if has_visemes:
            yield "right viseme", shapes[middle] == viseme


def print_scores(name: str, results: list[Result], utterances: list[sagittal.Utterance]) -> None:
    has_visemes = name != "rhubarb"
    outcomes_by_shift: list[dict[str, list[bool]]] = [defaultdict(list) for _ in SHIFTS]
    for result, utterance in zip(results, utterances, strict=True):
        labels = utterance.labels() or []
        shapes = sample_shapes(result, labels[-1].end, has_visemes)
        for shift in SHIFTS:
            for metric, outcome in iterate_outcomes(shapes[shift:], labels, has_visemes):
                outcomes_by_shift[shift][metric].append(outcome)
    shift = max(SHIFTS, key=lambda shift: sum(outcomes_by_shift[shift]["right class"]))
    outcomes = outcomes_by_shift[shift]
    duration = sum(len(audio) / rate for audio, rate in (utterance.audio() for utterance in utterances))
    scores = [f"{metric} {np.mean(cases):.1%} of {len(cases)}" for metric, cases in sorted(outcomes.items())]
    cpu_ms = 1000 * sum(result["cpu_s"] for result in results) / duration
    print(f"{name}, shifted {10 * shift} ms: {', '.join(scores)}, CPU {cpu_ms:.1f} ms/s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speakers", nargs="+", type=Path, help="MOCHA's speaker directories")
    parser.add_argument("--split", default="test", choices=["dev", "test"])
    parser.add_argument("--model", default=sagittal.DEFAULT_MODEL)
    parser.add_argument("--peers", nargs="*", default=list(SAMPLE_RATES), choices=list(SAMPLE_RATES))
    parser.add_argument("--cache", type=Path, help="a directory that keeps the packages and the peers' results")
    arguments = parser.parse_args()
    splits = [sagittal.Corpus(speaker).split(arguments.split) for speaker in arguments.speakers]
    utterances = [utterance for split in splits for utterance in split]
    model = sagittal.load(arguments.model, post=["visemes"])
    for lookahead in (None, "all"):
        run_model(model, utterances[0], lookahead)  # a warm-up, as for the peers
        results = [run_model(model, utterance, lookahead) for utterance in utterances]
        print_scores(f"{model.name}, lookahead {model.lookahead_ms(lookahead):g} ms", results, utterances)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.cache or Path(temporary_directory)).absolute()
        directory.mkdir(parents=True, exist_ok=True)
        for peer in arguments.peers:
            results = [result for split in splits for result in run_peer(peer, split, directory)]
            print_scores(peer, results, utterances)


if __name__ == "__main__":
    main()
