"""What makes `sagittal serve` a service: settings from a file or the environment, logging, and signal handling."""

import atexit
import gc
import logging
import os
import queue
import shlex
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

import sagittal
from sagittal import SagittalError

from .common import escape_for_terminal, list_stop_signals, print_notice, print_status

if TYPE_CHECKING:
    from sagittal.live import Address, Server, WorkerPool

VARIABLE_PREFIX = "SAGITTAL_SERVE"
MAX_QUEUED_LOG_RECORDS = 10_000
LOG_FLUSH_TIMEOUT_S = 0.2
PARENT_POLL_INTERVAL_S = 0.2


def load_settings(context: typer.Context, config_file: Path | None) -> None:
    """Make Click read options that are not on the command line from the environment, and then from `config_file`."""
    if context.params.get("parent"):  # the dashboard's engine must listen where the dashboard expects it
        return
    options = {
        option.name: option
        for option in context.command.params
        if option.name and not getattr(option, "hidden", False) and not option.is_eager
    }
    variables = {
        name.removeprefix(f"{VARIABLE_PREFIX}_").lower(): value
        for name, value in os.environ.items()
        if name.startswith(f"{VARIABLE_PREFIX}_") and value
    }
    for key in variables.keys() - {*options, "config", "plugin"}:  # not an error: Kubernetes sets such variables too
        print_notice(f"the environment: {sagittal.unknown_name('setting', key, [*options, 'plugin'])}")
    if not config_file and "config" in variables:
        config_file = Path(variables["config"])
    defaults: dict[str, str | list[str]] = {}
    for name, value in (sagittal.read_toml(config_file) if config_file else {}).items():
        key = name.lower().replace("-", "_")
        if key != "plugin" and key not in options:
            raise SagittalError(f"{config_file}: {sagittal.unknown_name('setting', key, [*options, 'plugin'])}")
        if key == "plugin" or options[key].multiple:
            defaults[key] = [str(item) for item in value] if isinstance(value, list) else [str(value)]
        elif isinstance(value, list | dict):
            raise SagittalError(f"{config_file}: {key} takes one value, got {value}")
        else:
            defaults[key] = str(value)
    # Click applies the prefix only to options: `source` is an argument, and `--plugin` is parsed before Click runs.
    if "source" in variables:
        defaults["source"] = variables["source"]
    for path in (*defaults.pop("plugin", ()), *shlex.split(variables.get("plugin", ""), posix=os.name == "posix")):
        sagittal.installed().add_file(Path(path))
    context.auto_envvar_prefix, context.default_map = VARIABLE_PREFIX, defaults


def configure_logging(quiet: bool) -> None:
    """Log to standard error from a thread, and drop records if nobody reads them, so that no stream ever waits."""
    from logging.handlers import QueueHandler, QueueListener

    records: queue.Queue[logging.LogRecord] = queue.Queue(MAX_QUEUED_LOG_RECORDS)

    class DroppingQueueHandler(QueueHandler):
        def enqueue(self, record: logging.LogRecord) -> None:
            with suppress(queue.Full):
                records.put_nowait(record)

        def flush(self) -> None:
            with records.all_tasks_done:
                records.all_tasks_done.wait_for(lambda: not records.unfinished_tasks, LOG_FLUSH_TIMEOUT_S)

    class UnbufferedListener(QueueListener):
        def handle(self, record: logging.LogRecord) -> None:
            # A StreamHandler that blocks holds locks that the interpreter needs at exit.
            timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
            line = f"{timestamp} {record.levelname.lower()} {escape_for_terminal(record.getMessage())}\n"
            with suppress(OSError):
                os.write(2, line.encode(errors="replace"))

    logger = logging.getLogger("sagittal")
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.addHandler(handler := DroppingQueueHandler(records))
    UnbufferedListener(records).start()
    atexit.register(handler.flush)


def tune_interpreter() -> None:
    sys.setswitchinterval(0.0005)  # limits how long a plugin that computes in Python delays the event loop
    gc.set_threshold(20_000)  # a round allocates many short-lived objects without cycles


async def run_service(server: "Server | WorkerPool", parent_pid: int | None, token_path: Path | None) -> None:
    """Run `server`. SIGTERM drains it; SIGINT, SIGHUP, a second SIGTERM or the exit of `parent_pid` stops it."""
    import asyncio

    loop, draining = asyncio.get_running_loop(), False

    def handle_signal(signal_number: int, _frame: object) -> None:
        nonlocal draining
        if not loop.is_closed():
            loop.call_soon_threadsafe(server.drain if signal_number == signal.SIGTERM and not draining else server.stop)
        draining = True

    def on_ready(addresses: Sequence["Address"]) -> None:
        gc.freeze()  # a collection that traversed every imported module would delay all streams
        _print_addresses(addresses, token_path)

    async def watch_parent_process(pid: int) -> None:
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                await asyncio.sleep(PARENT_POLL_INTERVAL_S)
        server.stop()

    for signal_number in list_stop_signals():
        signal.signal(signal_number, handle_signal)
    watch_task = asyncio.create_task(watch_parent_process(parent_pid)) if parent_pid else None
    try:
        await server.run(on_ready)
    finally:
        if watch_task:
            watch_task.cancel()
        for handler in logging.getLogger("sagittal").handlers:
            handler.flush()


def _print_addresses(addresses: Sequence["Address"], token_path: Path | None) -> None:
    from sagittal.live import TOKEN_VARIABLE, token_file

    for address in addresses:
        print_status(f"Listening on {address}")
        if address.websocket:
            print_status(f"A page that uses it: {str(address).replace('ws', 'http', 1)}/")
    if any(address.scheme != "unix" for address in addresses):
        token_location = token_path or (TOKEN_VARIABLE if os.getenv(TOKEN_VARIABLE) else token_file())
        print_status(f"Clients need the token in {token_location}")
