"""Open Sound Control: every column of every frame."""

from typing import Any

import numpy as np

from sagittal import SILENCE, Anatomy, Track, tract_variables

from ..post.blendshapes import BLENDSHAPES
from ..post.visemes import VISEME_COLUMNS, VOWEL_COLUMNS
from .udp import UdpSink, encode_osc_message

REST_VALUES: dict[str, float | str] = {
    **dict.fromkeys((*BLENDSHAPES, *VISEME_COLUMNS, *VOWEL_COLUMNS), 0.0),
    "viseme_sil": 1.0,
    "speech": 0,
    "phone": SILENCE,
    "ipa": "",
}


class Osc(UdpSink):
    """`osc://HOST:PORT` gets `/sagittal/frame`, then `/sagittal/NAME` for each channel and column."""

    name = "osc"

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._names: list[str] = []
        self._rest_values = REST_VALUES

    def start(self, hello: dict[str, Any]) -> None:
        anatomy = Anatomy(**hello)
        variables = tract_variables(anatomy, np.array([anatomy.rest]))
        self._rest_values = {
            **REST_VALUES,
            **dict(zip(anatomy.channels, anatomy.rest)),
            **{name: column.item() for name, column in variables.items()},
        }

    def frames(self, track: Track) -> None:
        self._names = names = [*track.channels, *(name for name, column in track.extras.items() if column.ndim == 1)]
        for seq, values, *cells in zip(track.seq.tolist(), track.values.tolist(), *(track[n].tolist() for n in names)):
            column_messages = (encode_osc_message(f"/sagittal/{name}", cell) for name, cell in zip(names, cells))
            self.send([encode_osc_message("/sagittal/frame", seq, *values), *column_messages])

    def rest(self) -> None:
        """Send the rest values without `/sagittal/frame`, so that a recording receiver gets only estimated frames."""
        names = [name for name in self._names if name in self._rest_values]
        self.send(
            [
                encode_osc_message("/sagittal/rest"),
                *(encode_osc_message(f"/sagittal/{n}", self._rest_values[n]) for n in names),
            ]
        )
