"""Generation of an articulograph session with head movement, from positions that are known in the occlusal frame."""

import numpy as np
import soundfile
from scipy.spatial.transform import Rotation

from sagittal import interpolate_frames

RATE = 200
# x forward, y left, z up, in mm: the nasion, both mastoids, and the upper incisors
REFERENCES = np.array([[5, 0, 75], [-100, 68, 25], [-100, -68, 25], [2, 0, 8]], float)
BITEPLATE = np.array([[0, 0, 0], [-40, 20, 0], [-40, -20, 0], [-40, 0, 0]], float)
FIRST_ARTICULATOR = len(REFERENCES) + 1
SENSOR_COUNT = 12


def get_palate_height(x):
    return 17 - ((x + 32) / 9) ** 2


def move_head(positions, seed, noise=0.05):
    """Append `positions` (samples, sensors, 3) to the references, and move all of them with a nodding head."""
    rng = np.random.default_rng(seed)
    points = np.concatenate([np.tile(REFERENCES, (len(positions), 1, 1)), positions], axis=1)
    waves = np.sin(np.arange(len(points))[:, None] / RATE * rng.uniform(2, 5, 6) + rng.uniform(0, 6, 6))
    rotations = Rotation.from_rotvec(0.15 * waves[:, :3]) * Rotation.from_rotvec([0.4, -1.3, 2.0])
    moved = points @ rotations.as_matrix().swapaxes(1, 2) + 15 * waves[:, None, 3:] + [20, -50, -250]
    moved += rng.normal(0, noise, moved.shape)
    return np.pad(moved, ((0, 0), (0, SENSOR_COUNT - moved.shape[1]), (0, 0)), constant_values=np.nan)


def write_positions(path, positions):
    """Write (samples, sensors, 3) as Carstens `.pos` or NDI `.tsv`."""
    if path.suffix == ".pos":
        header = f"AG50xDATA_V002\n00000128\nNumberOfChannels={SENSOR_COUNT}\nSamplingFrequencyHz={RATE}\n"
        samples = np.pad(np.nan_to_num(positions), ((0, 0), (0, 0), (0, 4))).astype("<f4")
        path.write_bytes(header.encode().ljust(128, b"\0") + samples.tobytes())
        return
    lines = ["Wav Time" + "".join(f"\tP{n}\tFrame\tState\tQ0\tQx\tQy\tQz\tTx\tTy\tTz" for n in range(SENSOR_COUNT))]
    for index, points in enumerate(np.nan_to_num(positions, nan=-3.697314e28).tolist()):
        cells = (f"\tP{n}\t{index}\tOK\t1\t0\t0\t0\t{x:.7g}\t{y:.7g}\t{z:.7g}" for n, (x, y, z) in enumerate(points))
        lines.append(f"{index / RATE}{''.join(cells)}")
    path.write_text("\n".join(lines) + "\n")


def write_take(path, audio, sample_rate, track, seed=0):
    """Write `audio`, and `track` as the sensors from `FIRST_ARTICULATOR` on. Return the positions that were written."""
    soundfile.write(path.with_suffix(".wav"), audio, sample_rate)
    values = interpolate_frames(np.arange(len(audio) * RATE // sample_rate) / RATE, track.times, track.values)
    positions = move_head(np.insert(values.reshape(len(values), -1, 2), 1, 0, axis=2), seed)
    write_positions(path, positions)
    return positions


def write_calibration(directory, suffix):
    """Write the biteplate recording, and a sweep in which the probe goes back along the palate and returns below it."""
    write_positions(directory / f"biteplate{suffix}", move_head(np.tile(BITEPLATE, (RATE // 2, 1, 1)), 100))
    x = np.concatenate([np.linspace(-2, -62, RATE), np.linspace(-62, 20, RATE // 2)])
    heights = np.concatenate([get_palate_height(x[:RATE]), np.full(RATE // 2, -8)])
    write_positions(directory / f"palate{suffix}", move_head(np.column_stack([x, 0 * x, heights])[:, None], 101))
