"""What known phones change: lip closures at 30 frames a second, visemes, and agreement with measured movement.

usage: python benchmarks/phones.py SPEAKERS [SPLIT [MODEL...]]

SPEAKERS is a directory, such as MOCHA's, that holds a labelled corpus for each speaker.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import sagittal
from sagittal_plugins.post.phones import BILABIALS, convert_phone_set
from sagittal_plugins.post.visemes import CLOSED, PHONE_VISEME_INDICES, VISEME_COLUMNS

FRAME_RATE = 30
CLOSED_WEIGHT, CLOSED_MM = 0.9, 1.0


def iterate_observations(
    model: sagittal.Model, track: sagittal.Track, measured: sagittal.Track, labels: list[sagittal.Label]
) -> Iterator[tuple[str, float]]:
    """Yield (metric name, outcome) pairs. A frame is on screen for half a frame on either side of its time."""
    video = sagittal.retime(track, FRAME_RATE)
    weights = np.column_stack([video[column] for column in VISEME_COLUMNS])
    closures = {
        "viseme_PP": weights[:, CLOSED] >= CLOSED_WEIGHT,
        "lips": video["ul_y"] - video["ll_y"] - model.anatomy.lips_touch_at() < CLOSED_MM,
    }
    spellings = convert_phone_set({label.phone for label in labels})
    spoken = [(start, end, pair[0]) for start, end, name in labels if (pair := spellings[name]) and pair[1]]
    for start, end, phone in spoken:
        distances = abs(video.times - (start + end) / 2)
        for name, is_closed in closures.items():
            if phone in BILABIALS:
                yield f"{name} closed", is_closed[distances <= (end - start + 1 / FRAME_RATE) / 2].any()
            else:
                yield f"{name} falsely closed", is_closed[distances.argmin()]
        if phone in PHONE_VISEME_INDICES:
            yield "right viseme", weights[distances.argmin()].argmax() == PHONE_VISEME_INDICES[phone]
    times = measured.times[(measured.times >= spoken[0][0]) & (measured.times < spoken[-1][1])]
    for channel in set(track.channels) & set(measured.channels):
        pair = np.array([np.interp(times, each.times, each[channel]) for each in (track, measured)])
        correlation = np.corrcoef(pair[:, np.isfinite(pair[1])])[0, 1]
        yield "r_utt", correlation
        if channel in ("ul_y", "ll_y"):
            yield f"r_utt of {channel}", correlation


def main(directory: str, split: str = "test", *model_names: str) -> None:
    speakers = sorted(path for path in Path(directory).iterdir() if path.is_dir())
    utterances = [each for speaker in speakers for each in sagittal.Corpus(speaker).split(split)]
    recordings = [(each.audio(), each.track(), labels) for each in utterances if (labels := each.labels())]
    for model_name in model_names or [sagittal.DEFAULT_MODEL]:
        model = sagittal.load(model_name, post=["visemes"])
        for has_phones in (False, True):
            outcomes = defaultdict(list)
            for audio, measured, labels in recordings:
                track = model.invert(*audio, lookahead=None, labels=labels if has_phones else None)
                for name, outcome in iterate_observations(model, track, measured, labels):
                    outcomes[name].append(outcome)
            print(f"{model.name}, {len(recordings)} recordings, {'with' if has_phones else 'without'} phones")
            for name, values in sorted(outcomes.items()):
                print(f"  {name}: {np.mean(values):.3f} (n = {len(values)})")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
