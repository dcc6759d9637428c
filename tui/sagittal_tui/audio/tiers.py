"""Label tiers in frame indices: the estimated phones, and the tiers of an audio file's label file."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sagittal
from sagittal import FRAME_RATE, Label, ipa


class Interval(NamedTuple):
    """A label over the frames [`start`, `stop`)."""

    start: int
    stop: int
    text: str


class LabelTier:
    """The non-empty `labels`, each extended to at least one frame."""

    def __init__(self, name: str, labels: Iterable[Label]) -> None:
        self.name = name
        spans = ((round(start * FRAME_RATE), round(end * FRAME_RATE), text) for start, end, text in labels if text)
        self.intervals = [Interval(start, max(stop, start + 1), text) for start, stop, text in spans]
        self._edges = np.array([interval[:2] for interval in self.intervals]).reshape(-1, 2)

    def find_overlapping(self, start: int, stop: int) -> list[Interval]:
        overlapping = (self._edges[:, 0] < stop) & (self._edges[:, 1] > start)
        return [self.intervals[index] for index in np.flatnonzero(overlapping)]


def make_tiers(tiers: dict[str, list[Label]], phone_tier: str = "") -> list[LabelTier]:
    """Return the non-empty `tiers`: `phone_tier` first, and then by descending label count."""
    label_tiers = [LabelTier(name, _prepare_labels(name, labels)) for name, labels in tiers.items()]
    return sorted(
        (tier for tier in label_tiers if tier.intervals), key=lambda t: (t.name != phone_tier, -len(t.intervals))
    )


def read_label_file(audio: Path) -> tuple[dict[str, list[Label]], str]:
    """Return the tiers as the nearest `corpus.toml` describes them, and the name of its phone tier."""
    utterance, _ = sagittal.find_utterance(audio) or (None, ())
    if not (utterance and utterance.labels_path):
        path = sagittal.find_labels(audio.parent, audio.stem)
        return sagittal.read_tiers(path) if path else {}, ""
    tiers = {
        name: labels if sagittal.is_word_tier(name) else utterance.config.rename_phones(labels)
        for name, labels in utterance.read_tiers().items()
    }
    configured_tier = str(utterance.config.labels.get("tier", "")).lower()
    return tiers, next((name for name in tiers if name.lower() == configured_tier), "")


def _prepare_labels(tier_name: str, labels: list[Label]) -> list[Label]:
    """Drop silences. Convert to IPA only if all `labels` are ARPAbet, or an IPA "y" would become "j"."""
    speech_labels = [label for label in labels if ipa(label.phone)]
    if not sagittal.is_word_tier(tier_name) and all(ipa(text.upper()) != text.upper() for _, _, text in speech_labels):
        return [label._replace(phone=ipa(label.phone)) for label in speech_labels]
    return speech_labels
