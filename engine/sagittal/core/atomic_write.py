"""Atomic output files."""

import os
import platform
import re
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from uuid import uuid4

from .errors import SagittalError
from .input_files import PathLike

TEMPORARY_NAME = re.compile(r"\.sagittal-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{12}(\.[^.]*)?")
FOREIGN_EXPIRY_S = 24 * 3600  # whether a process on another host is alive cannot be checked
ALL_PERMISSIONS = 0o7777
_permission_masks: dict[Path, int] = {}
"""The permission bits allowed to each temporary file that this process is writing."""


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Write `path` atomically: `with replacing(path) as temporary_path:` yields a path with the same suffix.

    The temporary file replaces `path` only if the block succeeds. Those that killed processes left in the same
    directory are deleted.
    """
    target = Path(path)
    if target.exists() and not target.is_file() and not target.is_dir():  # /dev/null, a pipe
        yield target
        return
    target = target.resolve()
    temporary_path = target.with_name(f".sagittal-{_get_host_id()}-{os.getpid()}-{uuid4().hex[:12]}{Path(path).suffix}")
    _permission_masks[temporary_path] = ALL_PERMISSIONS
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _delete_orphans(target.parent)
        yield temporary_path
        if target.is_file():  # a private file stays private
            temporary_path.chmod(target.stat().st_mode & _permission_masks[temporary_path])
        temporary_path.replace(target)
    except OSError as error:
        raise SagittalError(f"{path}: cannot write it: {error.strerror or error}") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()
        del _permission_masks[temporary_path]


def restrict_permissions(temporary_path: Path, source: PathLike | None) -> None:
    """Make an output no more readable than the file `source`, such as a recording that it embeds.

    Call it before writing to `temporary_path`, which comes from `replacing`. A `source` of None stands for an unknown
    one, such as a pipe, and leaves access to the owner alone.
    """
    if temporary_path not in _permission_masks:  # a device or a pipe
        return
    temporary_path.touch()
    status, mask = temporary_path.stat(), stat.S_IRWXU
    if source is not None:
        source_status = Path(source).stat()
        group_reads, others_read = source_status.st_mode & stat.S_IRGRP, source_status.st_mode & stat.S_IROTH
        if group_reads and others_read:
            mask = ALL_PERMISSIONS
        elif group_reads and status.st_gid == source_status.st_gid:
            mask |= stat.S_IRWXG
    _permission_masks[temporary_path] &= mask
    if stat.S_IMODE(status.st_mode) & ~mask:
        temporary_path.chmod(status.st_mode & mask)


def discard_unfinished() -> None:
    """Delete the temporary files of `replacing`, in a process that is about to exit without unwinding."""
    for temporary_path in _permission_masks:
        temporary_path.unlink(missing_ok=True)


@cache
def _get_host_id() -> str:
    """Identify the scope of process IDs: the host, and on Linux the container's PID namespace."""
    scope = platform.node()
    with suppress(OSError):
        scope += str(Path("/proc/self/ns/pid").readlink())
    return f"{zlib.crc32(os.fsencode(scope)):08x}"


@lru_cache(maxsize=64)
def _delete_orphans(directory: Path) -> None:
    """Delete the temporary files of dead processes. Cached, so that many outputs list `directory` only once."""
    for path in directory.glob(".sagittal-*"):
        if match := TEMPORARY_NAME.fullmatch(path.name):
            import psutil

            with suppress(OSError):
                if match["host"] == _get_host_id():
                    is_orphan = not psutil.pid_exists(int(match["pid"]))
                else:
                    is_orphan = time.time() - path.stat().st_mtime > FOREIGN_EXPIRY_S
                if is_orphan:
                    path.unlink()
