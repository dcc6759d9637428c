"""The Virtual Motion Capture protocol, which programs that show VRM avatars receive."""

import struct
import time

import numpy as np

from sagittal import Array, Track, unknown_name

from ..post.blendshapes import BLENDSHAPES
from ..post.visemes import VOWEL_COLUMNS
from .udp import UdpSink, encode_osc_message

# A receiver ignores the names that its avatar lacks, and some tell `jawOpen` from `JawOpen`.
SHAPE_SETS = {
    "vrm0": dict(zip("AIUEO", VOWEL_COLUMNS)),
    "vrm1": {column.removeprefix("vrm_"): column for column in VOWEL_COLUMNS},
    "arkit": {name: name for name in BLENDSHAPES},
    "perfectsync": {name[0].upper() + name[1:]: name for name in BLENDSHAPES},
}
"""For each kind of avatar, the column that drives each of its shapes."""
DEFAULT_SHAPE_SETS = "vrm0,vrm1"  # every VRM avatar has the vowels, and would add ARKit's shapes to them
FADE_GAINS = (0.75, 0.45, 0.2, 0.0, 0.0)  # rest is sent twice, because UDP may lose a packet
FADE_STEP_S = 1 / 60


class Vmc(UdpSink):
    """`vmc://HOST[:PORT]` gets the VRM vowels. `?shapes=arkit,perfectsync` sends ARKit's shapes instead."""

    name = "vmc"
    default_port = 39539
    setting_names = ("rate", "shapes")
    frame_rate = 60
    posts = ("blendshapes", "visemes")

    def __init__(self, url: str) -> None:
        super().__init__(url)
        columns: dict[str, str] = {}
        for shape_set in self.settings.get("shapes", DEFAULT_SHAPE_SETS).lower().split(","):
            if shape_set not in SHAPE_SETS:
                self.close()
                raise unknown_name("set of shapes", shape_set, SHAPE_SETS)
            columns |= SHAPE_SETS[shape_set]
        self._columns = list(columns.values())
        # Only a message's last four bytes, the weight, change from frame to frame.
        self._message_prefixes = [encode_osc_message("/VMC/Ext/Blend/Val", name, 0.0)[:-4] for name in columns]
        self._apply_message = encode_osc_message("/VMC/Ext/Blend/Apply")
        self._last_weights: Array = np.zeros(len(columns))

    def frames(self, track: Track) -> None:
        for weights in np.column_stack([track[column] for column in self._columns]):
            self._send_weights(weights)
            self._last_weights = weights

    def rest(self) -> None:
        for step, gain in enumerate(FADE_GAINS):
            if step:
                time.sleep(FADE_STEP_S)
            self._send_weights(gain * self._last_weights)

    def _send_weights(self, weights: Array) -> None:
        messages = (prefix + struct.pack(">f", weight) for prefix, weight in zip(self._message_prefixes, weights))
        self.send([*messages, self._apply_message])
