"""The limit on open files, which many connections would exceed."""

import sys
from contextlib import suppress


def raise_open_file_limit(connection_count: int) -> None:
    """Raise the soft limit to cover `connection_count` connections, unauthenticated ones, and other files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        required = 4 * connection_count + 1024
        with suppress(ValueError, OSError):
            if soft != resource.RLIM_INFINITY and soft < required:
                resource.setrlimit(resource.RLIMIT_NOFILE, (required if hard < 0 else min(required, hard), hard))
