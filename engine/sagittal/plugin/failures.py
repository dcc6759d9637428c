"""One-line descriptions of exceptions that plugin code raises."""

import traceback
from pathlib import Path

from ..core.errors import SagittalError

CALLER_PACKAGES = ("sagittal", "importlib", "pluggy", "contextlib")
"""The packages whose stack frames lie between an exception handler in the engine and a plugin's code."""


def describe_exception(error: BaseException) -> str:
    """Format `error` as its type, its message, and the file and line of the plugin code that raised it.

    The plugin is the first package in the traceback after `CALLER_PACKAGES`. Its innermost frame is reported, so an
    exception inside NumPy points at the plugin's call. A `SagittalError` is already written for users.
    """
    if isinstance(error, SagittalError):
        return str(error)
    plugin_package, location = None, ""
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        package, *submodules = frame.f_globals.get("__name__", "").split(".")
        if plugin_package is None and package not in CALLER_PACKAGES:
            plugin_package = package
        if package == plugin_package:
            # The path starts at the package, because a server sends this text to its clients.
            path = Path(frame.f_code.co_filename)
            depth = len(submodules) + (2 if path.stem == "__init__" else 1)
            location = f" ({Path(*path.parts[-depth:])}, line {line_number})"
    return f"{type(error).__name__}: {error}{location}"
