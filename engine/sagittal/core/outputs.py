"""Overwrite protection: a command replaces only its own unchanged output from the same inputs.

A CSV file has no room for a signature, so each output's checksum is recorded in the user's state directory, with a
digest of the command and its inputs. A file without a record, as on another machine, is never replaced.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from uuid import uuid4

from platformdirs import user_state_path

from .atomic_write import replacing
from .errors import SagittalError
from .input_files import PathLike

MEASURED, DERIVED = "m", "d"
MAX_RECORD_FILE_BYTES = 1 << 19  # bytes in each of 256 files, which hold at least the last million outputs
SAMPLE_COUNT, SAMPLE_BYTES = 256, 1 << 16  # an input over 16 MB is identified by its size and evenly spaced samples

_job_digest: ContextVar[str] = ContextVar("job_digest", default="")
job_inputs: ContextVar[Sequence[PathLike | None]] = ContextVar("job_inputs", default=())
"""The `inputs` of the enclosing `identify_outputs`."""


@contextmanager
def identify_outputs(command: str, inputs: Sequence[PathLike | None]) -> Iterator[None]:
    """Attribute the outputs written in the block to `command` on `inputs`. They replace only those of the same job.

    It applies to every `replacing_own` in this thread, so also to `write_track` and a format's side files.

    Args:
        command: The name of the operation, such as "invert".
        inputs: A file is identified by its content, a directory by its absolute path, and a name that is not a path
            by its spelling. A pipe, or None, equals no other input.
    """
    identities = sorted(map(_identify_input, inputs))
    digest_token = _job_digest.set(hashlib.sha256(repr((command, identities)).encode()).hexdigest()[:16])
    inputs_token = job_inputs.set(inputs)
    try:
        yield
    finally:
        _job_digest.reset(digest_token)
        job_inputs.reset(inputs_token)


@contextmanager
def replacing_own(path: PathLike, *, overwrite: bool = False, measured: bool = False) -> Iterator[Path]:
    """Like `replacing`, but raise `SagittalError` instead of replacing a file that fails `check_replaceable`.

    Args:
        path: The output file.
        overwrite: Replace any existing file.
        measured: The new file holds measured movement. Only such a file may replace another that does.
    """
    if not overwrite:
        check_replaceable(path, measured=measured)
    with replacing(path) as temporary_path:
        yield temporary_path
        if not overwrite:  # again, because a live recording may have taken hours
            check_replaceable(path, measured=measured)
        if temporary_path.is_file():
            _append_record(temporary_path, MEASURED if measured else DERIVED)


def check_replaceable(path: PathLike, *, measured: bool = False) -> None:
    """Raise `SagittalError` unless `path` is absent, empty, or an unchanged output of Sagittal.

    Within `identify_outputs` it must be an output of the same job. A measured track may be replaced only if
    `measured` is true. Call this before long work, to fail early.
    """
    path = Path(path)
    if not path.is_file() or not path.stat().st_size:
        return
    records, job_digest = _read_records(path), _job_digest.get()
    if not records:
        cause = "the file exists, and Sagittal did not write it or it was changed since"
    elif not measured and any(kind == MEASURED for kind, _ in records):
        cause = "the file is a measured track"
    elif job_digest and not any(digest == job_digest for _, digest in records):
        cause = "the file is the output of another command or of other inputs"
    else:
        return
    raise SagittalError(f"{path}: {cause}; choose another name, or give --overwrite")


def _identify_input(source: PathLike | None) -> str:
    if source is None:
        return uuid4().hex
    path = Path(source)
    with suppress(OSError):  # the command itself reports an unreadable input
        if path.is_dir():
            return str(path.resolve())
        if not path.exists():
            return str(path)
        if path.is_file():
            size, digest = path.stat().st_size, hashlib.sha256()
            with path.open("rb") as file:
                for offset in range(0, size, max(size // SAMPLE_COUNT, SAMPLE_BYTES)):
                    file.seek(offset)
                    digest.update(file.read(SAMPLE_BYTES))
            return f"{size}:{digest.hexdigest()}"
    return uuid4().hex


def _locate_record(path: Path) -> tuple[str, Path]:
    """Return the checksum of the file `path`, and the file that holds its records."""
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return checksum, user_state_path("sagittal") / "written" / checksum[:2]


def _read_records(path: Path) -> list[tuple[str, str]]:
    """Return the kind and job digest of each write of this content. The digest is empty for a library call."""
    try:
        checksum, record_path = _locate_record(path)
        return re.findall(rf"{checksum} ({MEASURED}|{DERIVED})(\w*)\n", record_path.read_text("latin-1"))
    except OSError:
        return []


def _append_record(path: Path, kind: str) -> None:
    checksum, record_path = _locate_record(path)
    with suppress(OSError):  # with a read-only home directory, the output is simply never replaced
        record_path.parent.mkdir(parents=True, exist_ok=True)
        with record_path.open("a") as file:  # one short append, so that parallel writers do not interleave
            file.write(f"{checksum} {kind}{_job_digest.get()}\n")
        if record_path.stat().st_size > MAX_RECORD_FILE_BYTES:
            record_path.write_bytes(record_path.read_bytes()[-MAX_RECORD_FILE_BYTES // 2 :])
