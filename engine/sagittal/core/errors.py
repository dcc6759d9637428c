"""User-facing errors and warnings, each with a one-line message."""

import difflib
import importlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import requires
from types import ModuleType

from pydantic import ValidationError

_subject: ContextVar[str] = ContextVar("subject", default="")


class SagittalError(Exception):
    """A problem with an input, an option or the installation. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return " ".join(super().__str__().splitlines())  # quoted library messages and file contents may have newlines


class StageError(SagittalError):
    """A stage raised an exception or broke its contract. The message names the stage."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> SagittalError:
    """Return the error for a `name` not in `known`, suggesting the closest match. `kind` is a noun: "column"."""
    choices = sorted(known)
    close_matches = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean {close_matches[0]!r}?" if close_matches else f"choose from: {', '.join(choices) or 'none'}"
    return SagittalError(f"unknown {kind} {name!r}; {hint}")


def format_validation_error(error: ValidationError) -> str:
    """Format the first failure in the validation `error` as `key: message`."""
    failure = error.errors()[0]
    key = ".".join(map(str, failure["loc"]))
    message = failure["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import the optional dependency `module`, or raise an error saying that `purpose` needs the extra `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        packages = " ".join(f'"{requirement}"' for requirement in _list_requirements(extra) or [library])
        raise SagittalError(
            f"{purpose} needs {library}, from the extra `{extra}`; run: pip install {packages} ({error})"
        ) from error


def _list_requirements(extra: str) -> list[str]:
    """List the requirements of `extra`, since pip can resolve the extra itself only from Sagittal's path or URL."""
    from packaging.requirements import Requirement

    requirements = map(Requirement, requires("sagittal") or ())
    return [f"{r.name}{r.specifier}" for r in requirements if r.marker and r.marker.evaluate({"extra": extra})]


@contextmanager
def warnings_about(subject: object) -> Iterator[None]:
    """Prefix this thread's messages to the logger `sagittal` with `subject`, as in `with warnings_about(path):`.

    A stage does not know which file it is processing, so a loop over files uses this to identify each one.
    """
    token = _subject.set(str(subject))
    try:
        yield
    finally:
        _subject.reset(token)


def _prefix_subject(record: logging.LogRecord) -> bool:
    if subject := _subject.get():
        record.msg, record.args = f"{subject}: {record.getMessage()}", None
    return True


logging.getLogger("sagittal").addFilter(_prefix_subject)
