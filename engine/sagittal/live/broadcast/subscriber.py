"""A subscriber's bounded queue. On overflow the oldest frames are dropped, and a `gap` message reports them."""

import asyncio
from collections import deque
from collections.abc import Iterable

from ..metrics import ServerMetrics
from ..protocol.messages import MESSAGE_EXTRAS, Message
from ..transport.connection import Connection

MAX_QUEUE_LENGTH = 500


class Subscriber:
    def __init__(self, extras: Iterable[str], is_owner: bool, metrics: ServerMetrics) -> None:
        self.extras, self.is_owner, self._metrics = frozenset(extras), is_owner, metrics
        if not is_owner:
            self.extras -= {"audio"}  # it may be the owner's microphone
        self._queue: deque[Message] = deque()
        self._evicted_hello: Message | None = None
        self._dropped_count = 0
        self._wakeup = asyncio.Event()
        self._finished = False

    def put(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if message["type"] not in MESSAGE_EXTRAS or message["type"] in self.extras:
                self._queue.append(message | {"owner": self.is_owner} if message["type"] == "hello" else message)
        while len(self._queue) > MAX_QUEUE_LENGTH:
            oldest = self._queue.popleft()
            if oldest["type"] == "hello":
                self._evicted_hello = oldest
            elif oldest["type"] in ("frame", "gap"):
                self._dropped_count += oldest.get("dropped", 1)
                if oldest["type"] == "frame":
                    self._metrics.row["dropped_frames_total"] += 1
        self._wakeup.set()

    def finish(self) -> None:
        self._finished = True
        self._wakeup.set()

    async def send_queued(self, connection: Connection) -> None:
        """Send queued messages to `connection` until `finish` has been called and the queue is empty."""
        while self._queue or not self._finished:
            await self._wakeup.wait()
            outgoing = [self._evicted_hello] if self._evicted_hello else []
            if self._dropped_count:
                outgoing.append({"type": "gap", "dropped": self._dropped_count})
            outgoing += self._queue
            self._evicted_hello, self._dropped_count = None, 0
            self._queue.clear()
            self._wakeup.clear()
            await connection.send(outgoing)
