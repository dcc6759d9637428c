"""Graphs hold phones as indices into a table."""

from threading import Lock

import numpy as np

from ..core.constants import Array
from ..tracks.alphabets import ARPABET_TO_IPA
from ..tracks.labels import SILENCE, ipa

STANDARD_PHONES = (SILENCE, *(phone for phone in ARPABET_TO_IPA if phone.isalpha()))


class PhoneTable:
    """`STANDARD_PHONES`, then any other phone in the order of first use. Streams on several threads may share one."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._indices: dict[str, int] = {}
        self.names: dict[str, Array] = {}
        """The text of each index in the columns `phone` and `ipa`."""
        self.encode(np.array(STANDARD_PHONES))

    def encode(self, phones: Array) -> Array:
        """Return the index of each of `phones`, as float32."""
        names = phones.ravel().tolist()
        with self._lock:
            known_count = len(self._indices)
            indices = [self._indices.setdefault(name, len(self._indices)) for name in names]
            if len(self._indices) > known_count:
                self.names = {"phone": np.array(list(self._indices)), "ipa": np.array(list(map(ipa, self._indices)))}
        return np.array(indices, np.float32).reshape(phones.shape)
