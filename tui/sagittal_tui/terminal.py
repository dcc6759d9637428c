"""Protects the terminal from other code that reads it or writes to it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any

from textual.app import App

from sagittal import SagittalError

if sys.platform != "win32":
    import termios
    import tty

MODE_RESTORE_INTERVAL_S = 0.25
REPAINT_INTERVAL_S = 1.0


@contextmanager
def redirect_piped_audio() -> Iterator[int]:
    """Yield a duplicate of the piped standard input, and reopen descriptor 0 on the terminal for key input.

    On exit, echo and canonical mode are restored, even if ffmpeg disabled them before the dashboard started.
    """
    if sys.stdin.isatty():
        raise SagittalError("standard input: no audio is piped in; try `ffmpeg -i FILE -f wav - | sagittal monitor -`")
    audio = os.dup(0)
    terminal = os.open("CONIN$" if sys.platform == "win32" else os.ttyname(sys.stdout.fileno()), os.O_RDWR)
    os.dup2(terminal, 0)
    os.close(terminal)
    try:
        yield audio
    finally:
        if sys.platform != "win32":
            with suppress(termios.error):  # the terminal has been closed
                modes = termios.tcgetattr(0)
                modes[tty.IFLAG] |= termios.ICRNL | termios.IXON
                modes[tty.LFLAG] |= termios.ECHO | termios.ICANON | termios.IEXTEN
                termios.tcsetattr(0, termios.TCSANOW, modes)


def guard_terminal(app: App[Any]) -> None:
    """Periodically repaint `app` and restore its terminal modes. Call this once it is running at the end of a pipe.

    ffmpeg prints its progress over the screen, and restores canonical mode when it exits.
    """
    app.set_interval(REPAINT_INTERVAL_S, lambda: app.screen.refresh())
    if sys.platform != "win32":
        modes = termios.tcgetattr(0)
        app.set_interval(MODE_RESTORE_INTERVAL_S, lambda: termios.tcsetattr(0, termios.TCSANOW, modes))


@contextmanager
def silence_native_stderr() -> Iterator[None]:
    """Point descriptor 2 at the null device, since audio libraries write to it. Textual draws on a duplicate."""
    original = sys.__stderr__
    with os.fdopen(os.dup(2), "w", encoding="utf-8") as duplicate, open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), 2)
        sys.__stderr__ = duplicate  # type: ignore[misc]
        try:
            with redirect_stderr(duplicate):
                yield
        finally:
            sys.__stderr__ = original  # type: ignore[misc]
            os.dup2(duplicate.fileno(), 2)
