"""A connection that began with `start`: it sends its own audio and receives the frames, utterance by utterance."""

import asyncio
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ...audio.pcm import ENCODINGS
from ...tracks.labels import Label
from ...tracks.track import Track
from ..broadcast.audio_history import AudioHistory
from ..broadcast.sink_worker import ClientSinks
from ..protocol import messages
from ..protocol.messages import STALL_TIMEOUT_S, Message, ProtocolError, TimedPhones, parse_message
from ..scheduling.batch_pool import Round, Slot, StreamSettings
from ..scheduling.scheduler import Scheduler
from ..transport.connection import Connection
from ..transport.direct_reader import DirectReader

MAX_PENDING_BYTES = 1 << 19
MAX_PENDING_UTTERANCES = 64
PHONE_BYTES = 256
"""What a pending phone counts towards `MAX_PENDING_BYTES`."""
SINK_POLL_INTERVAL_S = 0.05

Ending = Literal["flush", "cancel", "end", "input_error"]


@dataclass
class _EndedUtterance:
    audio: bytearray
    phones: list[Label]
    ending: Ending


class ClientStream:
    """A `ScheduledStream`. It runs in event loop callbacks, since task switches would cost as much as the model."""

    def __init__(self, connection: Connection, settings: StreamSettings, sinks: ClientSinks | None) -> None:
        self._connection, self._settings, self._sinks = connection, settings, sinks
        self._sample_rate = settings.sample_rate
        self._sample_bytes = ENCODINGS[settings.encoding] * settings.audio_channels
        self._audio = bytearray()
        self._phones: list[Label] = []
        self._ended_utterances: deque[_EndedUtterance] = deque()
        self._endings_in_round: deque[Ending] = deque()
        self._pending_bytes = self._processed_bytes = self._pending_cancel_count = 0
        self._history = AudioHistory(settings.sample_rate, settings.audio_channels)
        self._input_closed = self._input_paused = self._finished = False
        self.wants_drain_notice = False
        self._backpressure_timer: asyncio.TimerHandle | None = None
        self._result: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._scheduler: Scheduler
        self._slot: Slot
        self._hello: Message | None = None

    async def run(
        self, scheduler: Scheduler, received: list[Message], model_names: Iterable[str], reader: DirectReader
    ) -> None:
        """Handle `received` and later messages until `end` or `stop`, then send the last frames."""
        self._scheduler, connection = scheduler, self._connection
        try:
            self._slot = slot = await scheduler.get_slot(self)
            self._hello = messages.build_hello(scheduler.model, slot.batch.lookahead_ms + slot.retimer.lookahead_ms) | {
                "frame_rate": slot.retimer.frame_rate,
                "sample_rate": self._sample_rate,
                "audio_channels": self._settings.audio_channels,
                "models": list(model_names),
                "sinks": bool(self._sinks),
                "phones": self._settings.has_phones,
            }
            connection.write([self._hello])
            connection.on_backpressure_released = self._on_backpressure_released
            stop_requested, self._input_closed = self._input_closed, False
            connection.set_handlers(self._on_message, self._on_input_end, received)
            reader.register(connection, self._on_audio)
            if stop_requested:
                self.stop()
            await self._result
        except BaseException:
            if self._sinks:
                self._sinks.cancel(self)
            raise
        finally:
            self._finished = self._input_closed = True
            self._on_backpressure_released()

    def stop(self) -> None:
        """Act as if the client had sent `end`."""
        if not self._input_closed and self._hello:
            self._end_utterance("end")
        self._input_closed = True

    def send_drain_notice(self, remaining_s: float) -> None:
        if self.wants_drain_notice and self._hello:
            self.wants_drain_notice = False
            self._connection.write([{"type": "draining", "seconds": remaining_s}])

    def pop_processed_seconds(self) -> float:
        byte_count, self._processed_bytes = self._processed_bytes, 0
        return byte_count / self._sample_bytes / self._sample_rate

    def add_turn(self, round: Round, max_seconds: float) -> bool:
        if self._finished or ((self._connection.congested or self._sinks) and self._check_backpressure()):
            return False
        audio = self._ended_utterances[0].audio if self._ended_utterances else self._audio
        if phones := self._ended_utterances[0].phones if self._ended_utterances else self._phones:
            round.phones.append((self._slot, phones.copy()))
            self._pending_bytes -= PHONE_BYTES * len(phones)
            phones.clear()
        size, sample_bytes = len(audio), self._sample_bytes
        if size % sample_bytes or size > max_seconds * self._sample_rate * sample_bytes:
            size = min(size // sample_bytes, int(max_seconds * self._sample_rate)) * sample_bytes
        if size:
            round.audio.append((self._slot, data := bytes(audio if size == len(audio) else audio[:size])))
            del audio[:size]
            self._pending_bytes -= size
            self._processed_bytes += size
            if self._sinks:
                self._history.append(self._settings.decode_audio(data))
        if self._ended_utterances and len(audio) < sample_bytes:
            self._pending_bytes -= len(audio)
            self._endings_in_round.append(ending := self._ended_utterances.popleft().ending)
            round.endings.append((self._slot, ending != "cancel"))
        if self._input_paused:
            self._update_flow_control()
        return bool(self._ended_utterances) or len(self._audio) >= sample_bytes

    def on_packed_frames(self, data: bytes, offsets: list[int], start: int, stop: int) -> None:
        if not self._pending_cancel_count and not self._finished:
            self._connection.write_packed(data, offsets, start, stop)

    def on_track(self, track: Track, retimed: Track) -> None:
        if self._pending_cancel_count or self._finished:
            return
        self._connection.write(messages.frames(retimed, self._settings.extras))
        if self._sinks and self._hello and len(track):
            seq = track.seq
            audio = self._history.get_samples(seq[0], seq[-1] + 1)
            self._history.discard_before(seq[-1])
            track = messages.drop_extras(track, messages.get_extra_columns(self._scheduler.model))
            self._sinks.play(self, self._hello, audio, track)

    def on_utterance_end(self) -> None:
        ending = self._endings_in_round.popleft()
        if self._finished:
            return
        if self._sinks:
            self._sinks.end_utterance(self)
            self._history = AudioHistory(self._sample_rate, self._settings.audio_channels)
        if ending == "input_error":
            missing_end = ProtocolError("bad_order", "the connection ended without `end`")
            self.on_error(self._connection.input_error or missing_end)
        elif ending == "end":
            self._finished = True
            if not self._result.done():
                self._result.set_result(None)
        else:
            self._connection.write([{"type": "flushed", "cancelled": self._pending_cancel_count > 0}])
            if ending == "cancel":
                self._pending_cancel_count -= 1

    def on_error(self, error: Exception) -> None:
        self._finished = True
        if not self._result.done():
            self._result.set_exception(error)

    def _on_message(self, message: Message) -> None:
        message_type = message["type"]
        if self._input_closed:
            return
        if message_type == "audio":
            if type(data := message.get("data")) is not bytes:
                raise ProtocolError("bad_message", f"audio: `data` must be bytes, got {type(data).__name__}")
            if message.get("phones") is not None:
                self._on_phones(message)
            self._on_audio(data)
        elif message_type in ("flush", "cancel", "end"):
            self._end_utterance(message_type)
        else:
            raise ProtocolError("bad_order", "after `start`, send only `audio`, `flush`, `cancel` and `end`")

    def _on_phones(self, message: Message) -> None:
        if not self._settings.has_phones:
            raise ProtocolError("bad_message", "audio: `phones` needs `phones: true` in `start`")
        phones = parse_message(TimedPhones, message).phones
        self._phones += map(Label._make, phones)
        self._pending_bytes += PHONE_BYTES * len(phones)

    def _on_audio(self, data: bytes) -> None:
        if not self._input_closed:
            self._audio += data
            self._pending_bytes += len(data)
            self._scheduler.mark_ready(self)
            if self._pending_bytes > MAX_PENDING_BYTES:
                self._update_flow_control()

    def _on_input_end(self) -> None:
        """Invert the audio that arrived before the input ended, and then report the error."""
        if not self._input_closed:
            self._end_utterance("input_error")

    def _end_utterance(self, ending: Ending) -> None:
        if ending == "cancel":
            self._audio.clear()
            self._phones.clear()
            self._pending_bytes = 0
            self._pending_cancel_count += 1
            for utterance in reversed(self._ended_utterances):
                if utterance.ending == "cancel":  # so all earlier ones are cancelled too
                    break
                utterance.audio, utterance.phones, utterance.ending = bytearray(), [], "cancel"
                self._pending_cancel_count += 1
            if self._sinks:
                self._sinks.cancel(self)
        self._ended_utterances.append(_EndedUtterance(self._audio, self._phones, ending))
        self._audio, self._phones = bytearray(), []
        self._input_closed = ending in ("end", "input_error")
        self._update_flow_control()
        self._scheduler.mark_ready(self)

    def _update_flow_control(self) -> None:
        is_full = self._pending_bytes > MAX_PENDING_BYTES or len(self._ended_utterances) > MAX_PENDING_UTTERANCES
        self._input_paused = is_full and not self._finished
        self._connection.set_reading_paused(self._input_paused)

    def _check_backpressure(self) -> bool:
        """Return whether the client or a sink cannot take more frames, and if so start a timer."""
        call_later = asyncio.get_running_loop().call_later
        if self._connection.closed:
            return False
        if self._connection.congested:
            error = ProtocolError("not_reading", f"no frame was read for {STALL_TIMEOUT_S:g} s; read while you send")
            self._backpressure_timer = self._backpressure_timer or call_later(STALL_TIMEOUT_S, self.on_error, error)
            return True
        if self._sinks and self._sinks.full and not self._pending_cancel_count:
            if not self._backpressure_timer:
                self._backpressure_timer = call_later(SINK_POLL_INTERVAL_S, self._on_backpressure_released)
            return True
        return False

    def _on_backpressure_released(self) -> None:
        if self._backpressure_timer:
            self._backpressure_timer.cancel()
            self._backpressure_timer = None
        if self._connection.closed:
            self.on_error(self._connection.input_error or ConnectionResetError())
        if not self._finished:
            self._scheduler.mark_ready(self)
