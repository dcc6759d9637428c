"""How near the gestural landmarks of a model's estimates lie to those of measured movement.

usage: python benchmarks/landmarks.py CORPUS... [--model MODEL]

Each CORPUS is a directory with tracks and phone labels, such as a speaker from `sagittal corpus download mocha`. Its
test split is measured twice with the same labels: on the tracks, and on the model's estimates from the audio.
"""

import argparse
from pathlib import Path

import numpy as np

import sagittal
from sagittal import LANDMARKS, Measurements

NEAR_MS = 30


def print_report(measured: Measurements, estimated: Measurements) -> None:
    if not np.array_equal(measured["start"], estimated["start"]):
        raise ValueError("the measured and the estimated table have different tokens")
    is_measured = measured["gesture"] == "clear"
    is_paired = is_measured & (estimated["gesture"] == "clear")
    print(f"{len(set(measured['file']))} utterances, {len(measured)} tokens")
    print(f"{is_measured.sum()} have a clear measured gesture, and {is_paired.sum()} of those an estimated one too\n")
    measured, estimated = measured.rows(is_paired), estimated.rows(is_paired)
    print(f"| Landmark | Median distance, ms | 90th percentile, ms | Within {NEAR_MS} ms | Labels alone, median ms |")
    print("|---|---|---|---|---|")
    for name in LANDMARKS:
        distances = 1000 * abs(estimated[name] - measured[name])
        median, upper = np.percentile(distances, [50, 90])
        baseline = 1000 * np.median(abs(predict_from_labels(measured, name) - measured[name]))
        print(f"| `{name}` | {median:.0f} | {upper:.0f} | {np.mean(distances <= NEAR_MS):.0%} | {baseline:.0f} |")
    for name in ("amplitude", "peak_velocity"):
        print(f"median ratio of estimated to measured {name}: {np.median(estimated[name] / measured[name]):.0%}")


def predict_from_labels(table: Measurements, landmark: str) -> sagittal.Array:
    """Place `landmark` at its median delay from the token's midpoint, over the same phone in the other utterances."""
    midpoints = (table["start"] + table["end"]) / 2
    delays, phones, files = table[landmark] - midpoints, table["phone"].astype(str), table["file"].astype(str)
    others = ((phones == phone) & (files != file) for phone, file in zip(phones, files))
    return midpoints + np.array([np.median(delays[rows]) if rows.any() else 0 for rows in others])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path)
    parser.add_argument("--model", default=sagittal.DEFAULT_MODEL)
    arguments = parser.parse_args()
    paths = [utterance.track_path for path in arguments.corpora for utterance in sagittal.Corpus(path).split("test")]
    model = sagittal.load(arguments.model)
    print_report(*(sagittal.measure(paths, model, gestures=True, estimate=estimate) for estimate in (False, True)))


if __name__ == "__main__":
    main()
