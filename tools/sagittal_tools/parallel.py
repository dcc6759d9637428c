"""An ordered `map` over this process, a process pool or a Dask cluster."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import sagittal
from sagittal import Model, Progress, SagittalError

Result = TypeVar("Result")
Mapper = Callable[[Callable[[Any], Result], Sequence[Any]], Iterator[Result]]


@dataclass(frozen=True)
class Workers:
    jobs: int | None = 1
    """None for every core."""
    scheduler: str | None = None
    """A Dask scheduler, whose workers must see the same files at the same paths."""

    @contextmanager
    def start(self, max_item_count: int) -> Iterator[Mapper[Any]]:
        """Yield an order-preserving `map`. The workers and their caches persist until the block exits."""
        jobs = min(self.jobs or sagittal.usable_cores(), max_item_count)
        if jobs < 2 and not self.scheduler:
            yield map
            return
        with ExitStack() as stack:
            executor = stack.enter_context(
                _connect_cluster(self.scheduler) if self.scheduler else _start_process_pool(jobs)
            )
            plugins = sagittal.installed().files

            def parallel_map(function: Callable[[Any], Result], items: Sequence[Any]) -> Iterator[Result]:
                with _block_stop_signals():  # submitting starts the workers, which inherit the signal mask
                    futures = [executor.submit(_call_with_plugins, plugins, function, item) for item in items]
                return (futures.pop(0).result() for _ in items)

            yield parallel_map

    def run_all(self, function: Callable[[Any], None], items: Sequence[Any], progress: Progress, title: str) -> None:
        """Call `function` on each of `items` for its side effect, and report to `progress` under `title`."""
        with self.start(len(items)) as parallel_map:
            results = parallel_map(function, items)
            for _ in progress(items, title):
                next(results)


@contextmanager
def _block_stop_signals() -> Iterator[None]:
    """Block SIGINT and SIGTERM, which would print a traceback in a worker that has not installed its handlers."""
    _mask_stop_signals("SIG_BLOCK")
    try:
        yield
    finally:
        _mask_stop_signals("SIG_UNBLOCK")


def _mask_stop_signals(how: str) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(getattr(signal, how), {signal.SIGINT, signal.SIGTERM})


@contextmanager
def _start_process_pool(jobs: int) -> Iterator[Executor]:
    # Forked workers start at once and share the models that are already loaded.
    default_method = "fork" if sys.platform == "linux" else "spawn"
    context = multiprocessing.get_context(multiprocessing.get_start_method(allow_none=True) or default_method)
    pool = ProcessPoolExecutor(jobs, context, initializer=_prepare_worker)
    # A forked worker must not collect what it inherits: an audio decoder would deadlock joining its threads.
    gc.freeze()
    try:
        yield pool
    except BrokenExecutor as error:
        raise SagittalError("a worker process was killed, perhaps for lack of memory; try fewer --jobs") from error
    except BaseException:
        for worker in multiprocessing.active_children():
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        gc.unfreeze()


@contextmanager
def _connect_cluster(scheduler: str) -> Iterator[Executor]:
    distributed = sagittal.require("distributed", "cluster", "--scheduler")
    try:
        client = distributed.Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise SagittalError(f"{scheduler}: no Dask scheduler answers there ({error})") from error
    with client:
        yield client.get_executor(pure=False)


def _prepare_worker() -> None:
    from threadpoolctl import threadpool_limits

    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for libraries yet to be loaded
    threadpool_limits(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _exit_worker)
    _mask_stop_signals("SIG_UNBLOCK")


def _exit_worker(*_: object) -> None:
    sagittal.discard_unfinished()
    os._exit(1)


def _call_with_plugins(plugins: list[Path], function: Callable[[Any], Result], item: Any) -> Result:
    for path in plugins:
        sagittal.installed().add_file(path)
    return function(item)


@dataclass(frozen=True)
class ModelRef:
    """A picklable reference to a model, which each worker loads once."""

    name: str
    settings: tuple[tuple[str, Any], ...] = ()
    posts: tuple[str, ...] = ()
    modified: int = field(default=0, repr=False)

    @classmethod
    def of(cls, name: str, settings: dict[str, Any] | None = None, posts: Sequence[str] = ()) -> "ModelRef":
        is_file = name not in sagittal.installed().models and Path(name).is_file()
        location, modified = (str(Path(name).absolute()), Path(name).stat().st_mtime_ns) if is_file else (name, 0)
        return cls(location, tuple((settings or {}).items()), tuple(posts), modified)

    def open(self) -> Model:
        return _configure_model(self)


@lru_cache(maxsize=2)
def _load_model(name: str, _modified: int) -> Model:
    return sagittal.load(name)


@lru_cache(maxsize=2)
def _configure_model(ref: ModelRef) -> Model:
    return _load_model(ref.name, ref.modified).configured(dict(ref.settings), ref.posts)
