"""Target postures: captured at the cursor, or the model's mean for a phone."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

import sagittal
from sagittal import Anatomy, Array


class Target(BaseModel):
    """`moves` is each channel's displacement from rest in mm, so a target applies to any model."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    moves: dict[str, float]
    spreads: dict[str, float] = {}

    @classmethod
    def from_values(cls, name: str, anatomy: Anatomy, values: Array, spreads: Array | None) -> Self:
        def key_by_channel(row: Array) -> dict[str, float]:
            return dict(zip(anatomy.channels, row.astype(float).round(3).tolist()))

        moves = key_by_channel(values - anatomy.rest)
        return cls(name=name, moves=moves, spreads={} if spreads is None else key_by_channel(spreads))

    def get_values(self, anatomy: Anatomy) -> Array:
        return np.add(anatomy.rest, [self.moves.get(name, np.nan) for name in anatomy.channels])

    def get_spread(self, anatomy: Anatomy) -> Array:
        return np.array([self.spreads.get(name, np.nan) for name in anatomy.channels])


def make_phone_targets(anatomy: Anatomy) -> dict[str, Target]:
    """Return a target for each phone in `anatomy`, keyed by a title with its IPA symbol and its model label."""
    targets, ipa_by_phone = {}, sagittal.phones_to_ipa(anatomy.postures)
    for phone, posture in anatomy.postures.items():
        name = f"/{ipa_by_phone[phone]}/"
        targets[f"{name:6} {phone.lower()}"] = Target.from_values(
            name, anatomy, np.array(posture.mean), np.array(posture.spread)
        )
    return targets
