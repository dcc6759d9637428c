"""The entry point of `sagittal`. Its imports are minimal, so that an early interrupt also exits without a traceback."""

import _thread
import signal
import sys
import threading
from typing import Any

INTERRUPTED_STATUS = 130


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwinds as Ctrl-C does, so no partial file remains
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # nohup ignores it
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    sys.unraisablehook = _reraise_interrupt
    try:
        from . import cli

        try:
            status = cli.run(sys.argv[1:])
        except Exception as error:
            status = INTERRUPTED_STATUS if _is_caused_by_interrupt(error) else cli.report_error(error)
    except BaseException as error:
        if not _is_caused_by_interrupt(error):
            raise
        status = INTERRUPTED_STATUS
    sys.exit(status)


def _is_caused_by_interrupt(error: BaseException | None) -> bool:
    """Search the exception chain, since an extension module interrupted during import raises its own error."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _reraise_interrupt(unraisable: Any) -> None:
    """Raise an interrupt again that Python discarded in a finaliser or a callback from native code."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        timer = threading.Timer(0.05, _thread.interrupt_main, [signal.SIGTERM])
        timer.daemon = True
        timer.start()
    else:
        sys.__unraisablehook__(unraisable)


if __name__ == "__main__":
    main()
