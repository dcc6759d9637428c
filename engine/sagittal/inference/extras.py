"""The names of the optional outputs that a stream may request."""

from collections.abc import Collection, Iterable
from typing import cast

from ..core.errors import SagittalError
from ..plugin.registry import installed
from ..plugin.stage import Stage


def list_extras(stages: Iterable[Stage] = ()) -> set[str]:
    """Return `spectrum`, and the extras that `stages` or any installed stage declares.

    A stage need not be in the model, so that a program can request `decoder` whichever model it is given.
    """
    registry = installed()
    catalogues = registry.features, registry.methods, registry.posts
    stage_classes = [stage_class for catalogue in catalogues for stage_class in catalogue.items.values()]
    return {"spectrum", *(name for stage in (*stages, *stage_classes) for name in cast(Stage, stage).extras)}


def validate_extras(extras: Iterable[str], choices: Collection[str]) -> frozenset[str]:
    """Return `extras` as a set. Raise `SagittalError` if one of them is not among `choices`."""
    names = frozenset([extras] if isinstance(extras, str) else extras)
    if unknown_names := names.difference(choices):
        raise SagittalError(f"unknown extra {min(unknown_names)!r}; choose from: {', '.join(sorted(choices))}")
    return names
