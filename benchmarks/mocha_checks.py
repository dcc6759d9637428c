"""A built-in model against MOCHA's velum sensor and palatography, and its interval in each recording condition.

usage: python benchmarks/mocha_checks.py PUBLISHED_MOCHA [--split test] [--model default] [--lookahead 25]

PUBLISHED_MOCHA holds the directories fsew0_v1.1 and msak0_v1.1, for their .epg files. The conditions are those of
../shared/robustness.py.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
sys.path.insert(0, str(SHARED))

import numpy as np
import robustness
from scipy import ndimage

import sagittal

EPG_RATE, EPG_FRAME_BYTES = 200, 12
"""A frame has one byte for each row of electrodes from back to front, and four bytes of padding."""
EPG_REGIONS = {"tt": slice(5, 8), "td": slice(0, 1)}
MIN_CLOSURE_FRAMES = 2
CONTACT_MM = 1.0
TOLERANCE_FRAMES = 2


def read_palatogram(path: Path, times: sagittal.Array) -> sagittal.Array:
    """Return (times, rows, columns) of contact flags."""
    rows = np.fromfile(path, np.uint8).reshape(-1, EPG_FRAME_BYTES)[:, :8]
    contacts = np.unpackbits(rows[:, :, None], axis=2).astype(bool)
    return sagittal.interpolate_frames(times, np.arange(len(contacts)) / EPG_RATE, contacts)


def match_events(events: sagittal.Array, other: sagittal.Array) -> list[bool]:
    """For each run of the flags `events`, return whether `other` is set in it or within `TOLERANCE_FRAMES`."""
    is_near = ndimage.binary_dilation(other, iterations=TOLERANCE_FRAMES)
    runs = ndimage.find_objects(ndimage.label(events)[0])
    return [is_near[run].any() for run in runs if len(events[run]) >= MIN_CLOSURE_FRAMES]


def sample_track(track: sagittal.Track, times: sagittal.Array) -> dict[str, sagittal.Array]:
    return {
        name: sagittal.interpolate_frames(times, track.times, track[name]) for name in (*track.channels, *track.extras)
    } | {"time": times}


def invert_speech(model, utterance, lookahead, transform, speed):
    """Return the estimate and the measurement, at the frames between the first and the last phone."""
    audio = transform(utterance.audio()[0])
    estimate = model.invert(0.5 * audio / np.abs(audio).max(), sagittal.SAMPLE_RATE, lookahead=lookahead)
    phones = [label for label in utterance.labels() if label.phone not in ("sil", "breath")]
    times = np.arange(phones[0].start, phones[-1].end, 1 / sagittal.FRAME_RATE)
    return sample_track(estimate, times / speed), sample_track(utterance.track(), times)


def check_speaker(model, utterances, lookahead, epg_directory, results):
    for condition, (transform, speed) in robustness.make_conditions(SHARED / "data/rooms").items():
        pairs = [invert_speech(model, utterance, lookahead, transform, speed) for utterance in utterances]
        errors = np.concatenate([np.column_stack([a[c] - b[c] for c in model.channels]) for a, b in pairs])
        spreads = np.concatenate([estimate["spread"] for estimate, _ in pairs])
        is_covered = np.abs(errors - np.nanmean(errors, axis=0)) <= sagittal.SPREAD_90 * spreads
        results[f"covered, {condition}"].append(is_covered[np.isfinite(errors)].mean())
        for utterance, (estimate, measured) in zip(utterances, pairs) if condition == "clean" else ():
            for channel in ("v_x", "v_y"):
                results[f"r_utt, {channel}"].append(np.corrcoef(estimate[channel], measured[channel])[0, 1])
            palatogram = read_palatogram(epg_directory / f"{utterance.audio_path.stem}.epg", measured["time"])
            for sensor, rows in EPG_REGIONS.items():
                # The tract is closed where each of the four central columns has contact in some row.
                is_closed = palatogram[:, rows, 2:6].any(axis=1).all(axis=1)
                is_touching = estimate[f"{sensor}_degree"] <= CONTACT_MM
                results[f"{sensor}: palatogram closures found"] += match_events(is_closed, is_touching)
                results[f"{sensor}: contacts that it confirms"] += match_events(is_touching, is_closed)
                contact_counts = palatogram[:, rows].sum(axis=(1, 2))
                correlation = robustness.score.correlation(contact_counts, -estimate[f"{sensor}_degree"])
                results[f"{sensor}: r_utt with the contact count"].append(correlation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("published", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", default="default")
    parser.add_argument("--lookahead", default=25, type=lambda text: text if text == "all" else float(text))
    arguments = parser.parse_args()
    model = sagittal.load(arguments.model, post=["tract"])
    results = defaultdict(list)
    for speaker in robustness.SPEAKERS:
        utterances = sagittal.Corpus(SHARED / "data/mocha" / speaker).split(arguments.split)
        check_speaker(model, utterances, arguments.lookahead, arguments.published / f"{speaker}_v1.1", results)
    print(json.dumps({name: round(float(np.nanmean(values)), 3) for name, values in results.items()}, indent=1))


if __name__ == "__main__":
    main()
