"""The gestures of phone tokens, and their columns in a table."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..core.constants import FRAME_RATE
from ..core.errors import SagittalError
from ..tracks.frames import Columns
from ..tracks.labels import Label, match_phones, phones_to_ipa
from .articulators import LIPS, Articulator, is_stop, select_articulators
from .trajectory import LANDMARKS, Gesture, SearchRange, Trajectory

DEFAULT_GESTURE_THRESHOLD = 0.2
DEFAULT_GESTURE_CUTOFF_HZ = 10.0  # MVIEW's 0.2 times the Nyquist frequency, for a track at 100 Hz
MAX_REACH_S = 0.3  # from a token to its gesture's velocity peaks
NEIGHBOUR_S = 0.1
MAX_CLOSURE_GAP_MM = 3.0
SEGMENT_S = 30  # a long recording is searched in segments, so that memory stays bounded
PREFIXES = ("", "second_")
"""Of the columns of a token's first and second gesture."""
LANDMARK_COLUMNS = tuple(prefix + name for prefix in PREFIXES for name in LANDMARKS)
GESTURE_COLUMNS = tuple(prefix + name for prefix in PREFIXES for name in Gesture._fields)


class TokenGesture(NamedTuple):
    """The result of the search on one `articulator` of one `token`."""

    token: Label
    articulator: Articulator
    gesture: Gesture | str
    """A string is the reason for its absence."""
    source: str = "detected"
    """Or `refiltered` if the search needed twice the cutoff, or `corrected` if a person placed the landmarks."""


GestureSlots = dict[tuple[int, int], TokenGesture]
"""By the index of the token, and the index of the articulator within that token."""


@dataclass(frozen=True)
class GestureDetector:
    """The fields are `articulators`, `gesture_threshold` and `gesture_cutoff` of `measure`."""

    overrides: Mapping[str, str]
    threshold: float
    cutoff: float

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise SagittalError(f"the gesture threshold must be a fraction in (0, 1), got {self.threshold:g}")
        if not 1 <= self.cutoff <= FRAME_RATE / 2:
            raise SagittalError(f"the gesture cutoff must be in [1, {FRAME_RATE // 2}] Hz, got {self.cutoff:g}")
        for override in self.overrides.values():
            select_articulators("", (), override)

    def detect_gestures(
        self, signals: Columns, tokens: Sequence[Label], phone_set: Sequence[str], requires_closure: bool
    ) -> GestureSlots:
        """Search each articulator of each of `tokens`.

        Args:
            signals: The channels and tract variables at 100 Hz.
            tokens: The phones whose gestures are sought.
            phone_set: All labels of the file, from which the alphabet is detected.
            requires_closure: Reject the gesture of a stop whose articulator stays far from closure.
        """
        available = {name.removesuffix("_y") for name in signals}
        phones, ipa_by_phone = {token.phone for token in tokens}, phones_to_ipa(phone_set)
        overrides = {phone: self.overrides[key] for phone, key in match_phones(phones, self.overrides).items()}
        articulators = {p: select_articulators(ipa_by_phone[p], available, overrides.get(p)) for p in phones}
        slots: GestureSlots = {}
        keys_by_articulator: dict[Articulator, list[tuple[int, int]]] = {}
        for index, token in sorted(enumerate(tokens), key=lambda item: item[1]):
            for rank, articulator in enumerate(articulators[token.phone]):
                slots[index, rank] = TokenGesture(token, articulator, "no sensor")
                if articulator.name in available:
                    keys_by_articulator.setdefault(articulator, []).append((index, rank))
        for articulator, keys in keys_by_articulator.items():
            results = self._search_tokens(signals, articulator, [tokens[index] for index, _ in keys])
            for key, (result, source) in zip(keys, results):
                slot = slots[key] = slots[key]._replace(gesture=result, source=source)
                phone = slot.token.phone
                is_checked = requires_closure and phone not in overrides and is_stop(ipa_by_phone[phone])
                if is_checked and isinstance(result, Gesture) and _stays_open(signals, articulator, result):
                    slots[key] = slot._replace(gesture="no closure")
        return slots

    def _search_tokens(
        self, signals: Columns, articulator: Articulator, tokens: list[Label]
    ) -> Iterator[tuple[Gesture | str, str]]:
        """Yield the result and its source for each of `tokens`: all those of `articulator`, in order of time."""
        for _, segment in groupby(_get_search_ranges(tokens), lambda item: item.phone[0] // SEGMENT_S):
            ranges = list(segment)
            end = max(search_range.phone[1] for search_range in ranges)
            trajectory = Trajectory(signals, articulator, ranges[0].phone[0], end)
            for search_range in ranges:
                result, source = trajectory.find_gesture(search_range, self.threshold, self.cutoff), "detected"
                if isinstance(result, str):  # the filter erases the minimum of a brief constriction, such as a tap
                    result = trajectory.find_gesture(search_range, self.threshold, 2 * self.cutoff)
                    source = source if isinstance(result, str) else "refiltered"
                yield result, source


def _get_search_ranges(tokens: Sequence[Label]) -> list[SearchRange]:
    """Limit each search to the midpoints of the nearest of `tokens` that do not touch it, so as not to take theirs."""
    padded = [Label(-math.inf, -math.inf, ""), *tokens, Label(math.inf, math.inf, "")]
    starts, ends = [token.start for token in padded], np.maximum.accumulate([token.end for token in padded]).tolist()
    ranges = []
    for previous, (start, end, _), following in zip(padded, tokens, padded[2:]):
        earlier = padded[bisect_left(ends, start - 1 / FRAME_RATE) - 1]
        later = padded[bisect_right(starts, end + 1 / FRAME_RATE)]
        head = max((earlier.start + earlier.end) / 2, start - MAX_REACH_S)
        tail = min((later.start + later.end) / 2, end + MAX_REACH_S)
        has_neighbour = start - previous.end < NEIGHBOUR_S, following.start - end < NEIGHBOUR_S
        ranges.append(SearchRange((start, end), (head, tail), has_neighbour))
    return ranges


def _stays_open(signals: Columns, articulator: Articulator, gesture: Gesture) -> bool:
    """Return whether the distance to the palate, or between the lips, is known and large throughout the plateau."""
    gap = signals.get("lip_opening" if articulator.name == LIPS else f"{articulator.name}_degree")
    plateau = slice(math.floor(gesture.target * FRAME_RATE), math.ceil(gesture.release * FRAME_RATE) + 1)
    return gap is not None and bool((gap[plateau] > MAX_CLOSURE_GAP_MM).all())


def make_gesture_columns(slots: GestureSlots, token_count: int) -> Columns:
    columns: Columns = {}
    for rank, prefix in enumerate(PREFIXES):
        texts = np.full((3, token_count), "", object)
        texts[1] = "no articulator"
        values = np.full((len(Gesture._fields), token_count), np.nan)
        for index in range(token_count):
            if slot := slots.get((index, rank)):
                texts[:, index] = slot.articulator.name, "clear", slot.source
                if isinstance(slot.gesture, str):
                    texts[1, index] = slot.gesture
                else:
                    values[:, index] = slot.gesture
        names = ("articulator", "gesture", "landmarks", *Gesture._fields)
        columns |= {prefix + name: column for name, column in zip(names, [*texts, *values])}
    return columns
