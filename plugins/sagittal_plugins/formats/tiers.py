"""Tiers of labels: their origin, the selection of the phone tier, and conversion to and from a track's text columns."""

import re
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from sagittal import (
    ALIGNED,
    GIVEN,
    MODEL_LABELLED,
    Array,
    Label,
    Options,
    SagittalError,
    Track,
    get_label_origin,
    option,
    phone_labels,
)

Tiers = dict[str, list[Label]]
TIER_HELP = "The tier that holds the phones; by default the only one, or the one named like `phones`."
PHONE_TIER_PATTERNS = ("phones?|phonemes?|segments?|mau", ".*(phon|segm).*", ".*")  # by priority; MAU is from MAUS
ORIGIN_SUFFIX = re.compile(rf" \(({ALIGNED}|{MODEL_LABELLED})\)$")
ESTIMATED_TIERS = ("phones", "ipa")
"""The tiers that an exported estimate derives from the model's columns."""


class TierOptions(Options):
    tier: str = option("", TIER_HELP)


def select_phone_tier(tiers: Tiers, tier_name: str) -> list[Label]:
    """Return the tier `tier_name`, by default the interval tier that is named like phones or is the only one."""
    if tier_name and tier_name in tiers:
        return tiers[tier_name]
    interval_tiers = [name for name, labels in tiers.items() if _has_intervals(labels)]
    candidates = list(tiers) if tier_name else interval_tiers
    for pattern in [re.escape(tier_name)] if tier_name else PHONE_TIER_PATTERNS:
        matches = [name for name in candidates if re.fullmatch(pattern, ORIGIN_SUFFIX.sub("", name), re.IGNORECASE)]
        if len(matches) > 1:  # a hand-corrected copy has priority over the model's tier
            matches = [name for name in matches if not ORIGIN_SUFFIX.search(name)]
        if len(matches) == 1:
            return tiers[matches[0]]
    names = ", ".join(interval_tiers) or "none"
    raise SagittalError(f"select the tier of the phones with tier=NAME; the interval tiers are: {names}")


def _has_intervals(labels: Sequence[Label]) -> bool:
    return any(label.end > label.start for label in labels)


def format_tier_name(name: str, labels: Sequence[Label]) -> str:
    """Append the origin of `labels` to `name`, as in `phones (aligned)`, unless they were given."""
    origin = get_label_origin(labels)
    return name if origin == GIVEN else f"{ORIGIN_SUFFIX.sub('', name)} ({origin})"


def restore_origins(tiers: Tiers, is_estimate: bool) -> Tiers:
    """Set each label's origin from its tier's name. `is_estimate` says that the file is an exported estimate."""
    restored = dict(tiers)
    for name, labels in tiers.items():
        if match := ORIGIN_SUFFIX.search(name):
            restored[name] = [label.with_origin(match[1]) for label in labels]
        elif is_estimate and name in ESTIMATED_TIERS:
            restored[name] = [label.with_origin(MODEL_LABELLED) for label in labels]
    return restored


def columns_to_tiers(track: Track) -> Tiers:
    """Return a tier for each text column of the evenly spaced `track`. The column `phone` becomes `phones`."""
    tiers = {}
    for name, column in track.extras.items():
        if name == "phone" and column.dtype.kind == "U" and track.estimated:
            tiers["phones"] = phone_labels(column, track.times)
        elif column.ndim == 1 and column.dtype.kind in "UO":
            runs = [(str(text), len(list(run))) for text, run in groupby(column.tolist())]
            edges = (np.cumsum([0, *(length for _, length in runs)]) / track.frame_rate).tolist()
            labels = [Label(start, end, text) for start, end, (text, _) in zip(edges, edges[1:], runs)]
            tiers["phones" if name == "phone" else name] = labels
    return tiers


def tiers_to_columns(tiers: Tiers, times: Array) -> dict[str, Array]:
    """Invert `columns_to_tiers` at `times`. Point tiers are omitted."""
    columns = {}
    for name, labels in tiers.items():
        if _has_intervals(labels):
            indices = np.searchsorted([label.start for label in labels], times + 1e-6, "right") - 1
            texts = np.array([label.phone for label in labels])
            columns["phone" if name == "phones" else name] = texts[indices.clip(0)]
    return columns
