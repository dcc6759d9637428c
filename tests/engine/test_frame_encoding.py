from itertools import pairwise

import msgpack
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sagittal import Track
from sagittal.live import frames
from sagittal.live.protocol.frame_encoding import pack_frames

COLUMNS = {
    "level": lambda rng, n: rng.normal(0, 50, n).astype(np.float32),
    "pitch": lambda rng, n: np.where(rng.random(n) < 0.5, np.nan, rng.normal(200, 50, n)),
    "speech": lambda rng, n: rng.random(n) < 0.5,
    "switched": lambda rng, n: rng.random((n, 20)) < 0.5,
    "episode": lambda rng, n: rng.integers(-5, 2**31, (n, 3)),
    "phone": lambda rng, n: rng.choice(["sil", "aa", "p", "", "tʃ", "\U0001f600"], n),
}


@given(st.integers(1, 9), st.integers(0, 2**33), st.permutations(list(COLUMNS)), st.integers(0, len(COLUMNS)))
def test_packed_frames_are_the_frame_messages(count, first, names, column_count):
    rng = np.random.default_rng(first)
    values, extras = rng.normal(0, 30, (count, 2)), {name: COLUMNS[name](rng, count) for name in names[:column_count]}
    track = Track(("a", "b"), (first + np.arange(count)) / 100, values, extras)
    data, offsets = pack_frames(track.seq, {"values": values, **extras})
    decoded = [msgpack.unpackb(data[start:stop]) for start, stop in pairwise(offsets)]
    assert repr(decoded) == repr(frames(track))
    assert offsets[-1] == len(data)


def test_columns_with_no_fixed_layout_are_left_to_msgpack():
    for column in map(np.array, (["a" * 64], [{}], [[[0.0]]], [[np.nan, 1]], [["a"]])):
        assert pack_frames(np.arange(1), {"values": np.zeros((1, 2)), "odd": column}) is None
