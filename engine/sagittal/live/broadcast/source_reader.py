"""Reads a blocking source on a thread of its own."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...core.constants import FRAME_RATE, Array
from ...core.errors import SagittalError
from ...plugin.endpoints import Gap, Notice, Source
from ...plugin.failures import describe_exception

MAX_QUEUED_ITEMS = 5
MAX_MERGED_S = 0.05


class SourceBlock(NamedTuple):
    samples: Array
    """A copy, since it is retained and the source may reuse its buffer."""
    arrival_time: float


SourceItem = SourceBlock | Gap | Notice | Exception | None
"""None marks the end of the source."""


class SourceReader:
    """Reads only a few items ahead, so that a live source detects an overrun early and skips to the present."""

    def __init__(self, source: Source, repeat: bool) -> None:
        self._source, self._repeat = source, repeat and not source.live and not source.bursty
        self._items: deque[SourceItem] = deque()
        self._item_available, self._free_slots = asyncio.Event(), threading.Semaphore(MAX_QUEUED_ITEMS)
        self._loop = asyncio.get_running_loop()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._read_source, name="sagittal-source", daemon=True)
        self._thread.start()

    async def read_item(self) -> SourceItem:
        """Return the next item. Queued short blocks are merged, so that a busy server catches up."""
        while not self._items and not self._stopping.is_set():
            self._item_available.clear()
            await self._item_available.wait()
        if self._stopping.is_set():
            return None
        item, max_samples = self._pop_item(), MAX_MERGED_S * self._source.sample_rate
        while isinstance(item, SourceBlock) and self._items and isinstance(following := self._items[0], SourceBlock):
            if len(item.samples) + len(following.samples) > max_samples:
                break
            item = SourceBlock(np.concatenate([item.samples, following.samples]), following.arrival_time)
            self._pop_item()
        return item

    def stop(self) -> None:
        """Make `read_item` return None at once, even if the source is blocked."""
        self._stopping.set()
        self._item_available.set()
        self._free_slots.release()

    def _pop_item(self) -> SourceItem:
        self._free_slots.release()
        return self._items.popleft()

    async def close(self) -> None:
        self.stop()
        await asyncio.to_thread(self._thread.join, 0.5)

    def _read_source(self) -> None:
        try:
            for item in self._source.blocks() if self._source.live else self._pace_blocks():
                if not self._put_item(
                    item if isinstance(item, Gap | Notice) else SourceBlock(np.array(item), time.monotonic())
                ):
                    return
            self._put_item(None)
        except Exception as error:
            failure = SagittalError(f"source {self._source.name!r} failed: {describe_exception(error)}")
            failure.__cause__ = error
            self._put_item(error if isinstance(error, SagittalError) else failure)

    def _pace_blocks(self) -> Iterator[Array | Gap | Notice]:
        rate, due_time = self._source.sample_rate, time.monotonic()
        while True:
            for item in self._source.blocks():
                if isinstance(item, Gap | Notice):
                    yield item
                    continue
                for block in np.array_split(item, max(len(item) * FRAME_RATE // rate, 1)):
                    due_time += len(block) / rate
                    self._stopping.wait(due_time - time.monotonic())
                    yield block
            if not self._repeat:
                return

    def _put_item(self, item: SourceItem) -> bool:
        if not self._stopping.is_set():
            self._free_slots.acquire()
            self._items.append(item)
            with suppress(RuntimeError):  # the event loop is closed
                self._loop.call_soon_threadsafe(self._item_available.set)
        return not self._stopping.is_set()
