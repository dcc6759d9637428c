"""`--post pitch` beside Praat's autocorrelation method, on the same recordings.

usage: python benchmarks/pitch.py AUDIO...
"""

import sys

import numpy as np
import parselmouth

import sagittal


def main(paths: list[str]) -> None:
    model = sagittal.load(post=["pitch"])
    for name, lookahead in (("live", None), ("files", "all")):
        pairs = []
        for path in paths:
            audio, rate = sagittal.read_audio(path)
            praat = parselmouth.Sound(audio.T.astype(float), rate).to_pitch(0.01)
            track = model.invert(audio, rate, lookahead=lookahead)
            pairs.append([track["pitch"], [praat.get_value_at_time(time) for time in track.times]])
        estimated, reference = np.concatenate(pairs, axis=1)
        both_voiced = np.isfinite(estimated * reference)
        match_rate = np.mean(abs(estimated / reference - 1)[both_voiced] < 0.05)
        print(
            f"{name}: {match_rate:.1%} of the {both_voiced.sum()} frames that both call "
            f"voiced are within 5%; they agree on voicing in {np.mean(np.isnan(estimated) == np.isnan(reference)):.1%}"
        )


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    main(sys.argv[1:])
