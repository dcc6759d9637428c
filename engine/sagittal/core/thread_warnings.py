"""Suppression of Python warnings in one thread.

`warnings.catch_warnings` saves and restores the filters of the whole process. Overlapping uses on several threads
restore them out of order, which leaves every warning ignored.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_suppressing = ContextVar("is_suppressing", default=False)


class _MatchWhileSuppressing(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _is_suppressing.get()


class _SuppressedWarning(Warning, metaclass=_MatchWhileSuppressing):
    """A filter category that matches every warning inside `suppress_warnings`, and none outside."""


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Ignore the warnings that the current thread issues inside the block."""
    if not warnings.filters or warnings.filters[0][2] is not _SuppressedWarning:
        warnings.simplefilter("ignore", _SuppressedWarning)
    token = _is_suppressing.set(True)
    try:
        yield
    finally:
        _is_suppressing.reset(token)
