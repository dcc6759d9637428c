"""Landmarks as Praat point tiers: writing them, and reading back a person's corrections."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ..core.errors import SagittalError
from ..core.outputs import check_replaceable
from ..plugin.track_files import read_tiers
from ..tracks.frames import Columns
from ..tracks.labels import Label, normalize_phone
from .gestures import MAX_REACH_S, GestureSlots, TokenGesture
from .trajectory import LANDMARKS, Trajectory

Tiers = dict[str, list[Label]]
POINT_NAMES = tuple(landmark.removesuffix("_time").replace("_", " ") for landmark in LANDMARKS)
POINT_TEXT = re.compile(rf"(.+?)\s+({'|'.join(POINT_NAMES)})", re.IGNORECASE)
TIER_NAME = re.compile(r"\w+ \((measured|estimated)\)")
TIME_DECIMALS = 4


def make_landmark_tiers(slots: GestureSlots, origin: str) -> Tiers:
    """Return a point tier per articulator. Coincident landmarks share a point, as Praat requires."""
    points: dict[str, dict[float, list[str]]] = {}
    for slot in slots.values():
        if not isinstance(slot.gesture, str):
            tier = points.setdefault(f"{slot.articulator.name} ({origin})", {})
            for name, time in zip(POINT_NAMES, slot.gesture):
                tier.setdefault(round(time, TIME_DECIMALS), []).append(f"{slot.token.phone} {name}")
    return {
        name: [Label(time, time, ", ".join(texts)) for time, texts in sorted(texts_by_time.items())]
        for name, texts_by_time in sorted(points.items())
    }


def read_edited_tiers(path: Path) -> Tiers:
    """Return the tiers of the TextGrid at `path` if it holds landmarks and was changed since Sagittal wrote it."""
    try:
        check_replaceable(path)
    except SagittalError:
        tiers = read_tiers(path)
        return tiers if any(map(TIER_NAME.fullmatch, tiers)) else {}
    return {}


def apply_corrections(
    slots: GestureSlots, signals: Columns, tiers: Mapping[str, Sequence[Label]], origin: str
) -> GestureSlots:
    """Return `slots` with the landmarks in `tiers`, for each articulator that has a tier of this `origin`.

    A gesture whose points were deleted becomes `rejected`. One whose points were moved or added is measured again.
    """
    corrected = dict(slots)
    for name in {slot.articulator.name for slot in slots.values() if slot.gesture != "no sensor"}:
        if (tier_name := f"{name} ({origin})") not in tiers:
            continue
        keys_by_phone: dict[str, list[tuple[int, int]]] = {}
        for key, slot in slots.items():
            if slot.articulator.name == name:
                keys_by_phone.setdefault(normalize_phone(slot.token.phone), []).append(key)
                if not isinstance(slot.gesture, str):
                    corrected[key] = slot._replace(gesture="rejected", source="corrected")
        try:
            for phone, times in _parse_gestures(tiers[tier_name]):
                key = _pop_nearest_token(keys_by_phone.get(phone, []), slots, phone, times)
                slot = corrected[key] = slots[key]
                if not _has_landmarks(slot, times):
                    trajectory = Trajectory(signals, slot.articulator, times[0], times[-1])
                    corrected[key] = slot._replace(gesture=trajectory.measure_gesture(times), source="corrected")
        except SagittalError as error:
            raise SagittalError(f"tier {tier_name!r}: {error}") from error
    return corrected


def _parse_gestures(points: Sequence[Label]) -> Iterator[tuple[str, Sequence[float]]]:
    """Yield the phone and the landmark times of each gesture. The nth points of each name and phone belong together."""
    times_by_phone: dict[str, dict[str, list[float]]] = {}
    for point in sorted(points):
        for text in re.split(r"(?<=[a-z]{3}),\s*", point.phone):
            if not (match := POINT_TEXT.fullmatch(text)):
                raise SagittalError(
                    f"{text!r} at {point.start:g} s must be a phone and one of: {', '.join(POINT_NAMES)}"
                )
            times_by_name = times_by_phone.setdefault(normalize_phone(match[1]), {name: [] for name in POINT_NAMES})
            times_by_name[match[2].lower()].append(point.start)
    for phone, times_by_name in times_by_phone.items():
        for index in range(max(map(len, times_by_name.values()))):
            times = [column[index] if index < len(column) else math.nan for column in times_by_name.values()]
            if not (np.diff(times) >= 0).all():
                raise SagittalError(
                    f"the points of {phone!r} from {np.nanmin(times):g} s on are incomplete or out of order; "
                    f"a gesture needs all or none of: {', '.join(POINT_NAMES)}"
                )
            yield phone, times


def _pop_nearest_token(
    keys: list[tuple[int, int]], slots: GestureSlots, phone: str, times: Sequence[float]
) -> tuple[int, int]:
    """Remove from `keys`, which are in order of time, the token that the landmarks at `times` belong to."""
    maximum = times[LANDMARKS.index("maximum_constriction")]

    def compute_distance(index: int) -> float:
        slot = slots[keys[index]]
        return -math.inf if _has_landmarks(slot, times) else max(slot.token.start - maximum, maximum - slot.token.end)

    position = bisect_left(keys, maximum, key=lambda key: slots[key].token.end)
    nearest = min(range(max(position - 2, 0), min(position + 2, len(keys))), key=compute_distance, default=None)
    if nearest is None or compute_distance(nearest) > MAX_REACH_S:
        raise SagittalError(f"the gesture of {phone!r} at {maximum:g} s has no such phone with that articulator nearby")
    return keys.pop(nearest)


def _has_landmarks(slot: TokenGesture, times: Sequence[float]) -> bool:
    return not isinstance(slot.gesture, str) and all(
        abs(a - b) < 10**-TIME_DECIMALS for a, b in zip(slot.gesture, times)
    )
