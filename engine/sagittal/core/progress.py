"""Progress reporting for long loops."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

Progress = Callable[[Sequence[Any], str], Iterable[Any]]
"""Wraps a long loop: `for item in progress(items, "What is being done")`."""


def quietly(items: Sequence[Any], _description: str) -> Iterable[Any]:
    """Return `items` unchanged: the `Progress` that displays nothing."""
    return items
