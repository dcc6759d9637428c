"""Runs one round of a model: the audio of many streams in, and their frames out, ready to send."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ...audio.pcm import decode_pcm
from ...core.constants import FRAME_RATE, Array
from ...core.errors import SagittalError
from ...inference.extras import list_extras
from ...inference.lookahead import LookaheadLimit
from ...inference.model import Model
from ...inference.stream_batch import Batch, BatchFrames
from ...plugin.stage import Request
from ...tracks.labels import Label
from ...tracks.retiming import Retimer
from ...tracks.track import Track
from ..protocol.frame_encoding import PackedFrames, pack_frames

MAX_PHONE_COUNT = 8192
PHONE_HISTORY_S = 1.0
"""How long a phone is kept after its frames were output, for stages that read past phones."""


@dataclass(frozen=True)
class StreamSettings:
    sample_rate: int
    encoding: str
    audio_channels: int
    channel: int | None
    lookahead: LookaheadLimit
    extras: frozenset[str]
    frame_rate: float = FRAME_RATE
    needs_tracks: bool = True
    """Whether the frames must be delivered as a `Track`. If not, they are delivered as msgpack where possible."""
    has_phones: bool = False
    """Whether the client sends timed phones. They belong to a batch's request, so such a stream has its own batch."""

    def decode_audio(self, data: bytes) -> Array:
        return decode_pcm(data, self.encoding).reshape(-1, self.audio_channels)


class ScheduledStream(Protocol):
    """What a `Scheduler` serves: a `ClientStream` or a `SourceStream`. All calls come from the event loop."""

    def add_turn(self, round: "Round", max_seconds: float) -> bool:
        """Add up to `max_seconds` of pending audio to `round`, and return whether more is pending."""

    def pop_processed_seconds(self) -> float:
        """Return the duration of the audio added to rounds since the last call."""

    def on_packed_frames(self, data: bytes, offsets: list[int], start: int, stop: int) -> None:
        """Receive frames `start` to `stop` of a `PackedFrames`. Not called with `needs_tracks`."""

    def on_track(self, track: Track, retimed: Track) -> None:
        """Receive frames at the model's frame rate, and `retimed` to the stream's."""

    def on_utterance_end(self) -> None: ...

    def on_error(self, error: Exception) -> None: ...


class Slot:
    """A stream's entry in a batch. Only the scheduler's thread changes it."""

    def __init__(self, client: ScheduledStream, settings: StreamSettings, batch: Batch, phones: list[Label]) -> None:
        self.client, self.settings, self.batch = client, settings, batch
        self.phones = phones
        """The current utterance's phones. With `has_phones`, this list is the `Request.phones` of `batch`."""
        self.needs_tracks = settings.needs_tracks or settings.frame_rate != FRAME_RATE
        self.is_s16le = settings.encoding == "s16le"
        self.stream_id: int | None = None
        """The id in `batch` during an utterance, and None between utterances."""
        self.channel = settings.channel
        """The selected audio channel, from 1. It is only updated with `needs_tracks`."""
        self.retimer = Retimer(settings.frame_rate)


@dataclass
class Round:
    audio: list[tuple[Slot, bytes]] = field(default_factory=list)
    phones: list[tuple[Slot, list[Label]]] = field(default_factory=list)
    endings: list[tuple[Slot, bool]] = field(default_factory=list)
    """Utterances that end after their audio, and whether to flush their last frames."""
    callbacks: list[Callable[[], None]] = field(default_factory=list)
    """Called after the result has been delivered."""


class PackedOutput(NamedTuple):
    frames: PackedFrames
    clients: list[ScheduledStream | None]
    """The owner of each run of `counts[i]` frames; None if it gets them as a `TrackOutput`."""
    counts: list[int]


class TrackOutput(NamedTuple):
    client: ScheduledStream
    track: Track
    retimed: Track


@dataclass
class RoundResult:
    outputs: list[PackedOutput | TrackOutput] = field(default_factory=list)
    ended: list[ScheduledStream] = field(default_factory=list)
    errors: list[tuple[ScheduledStream, Exception]] = field(default_factory=list)
    frame_count: int = 0

    def deliver(self) -> None:
        """Pass each stream its frames in order, then its error or the end of its utterance."""
        for output in self.outputs:
            if isinstance(output, PackedOutput):
                (data, offsets), start = output.frames, 0
                for client, count in zip(output.clients, output.counts):
                    if client:
                        client.on_packed_frames(data, offsets, start, start + count)
                    start += count
                continue
            try:
                output.client.on_track(output.track, output.retimed)
            except Exception as error:  # such as a plugin's column that cannot be serialized
                output.client.on_error(error)
        for client, failure in self.errors:
            client.on_error(failure)
        for client in self.ended:
            client.on_utterance_end()


class BatchPool:
    """The streams of one model, in one `Batch` for each combination of sample rate, lookahead and extras."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._batches: dict[object, Batch] = {}
        self._slot_counts: dict[Batch, int] = {}
        self._active_slots: dict[Batch, dict[int, Slot]] = {}

    def add_stream(self, client: ScheduledStream, settings: StreamSettings) -> Slot:
        sample_rate, lookahead = settings.sample_rate, settings.lookahead
        lookahead_ms = self._model.lookahead_ms(lookahead, sample_rate)
        key = object() if settings.has_phones else (sample_rate, lookahead == "all", lookahead_ms, settings.extras)
        phones: list[Label] = []
        if (batch := self._batches.get(key)) is None:
            extras = settings.extras & list_extras(self._model.stages)  # the server itself adds the others
            request = Request(extras=extras, phones=phones if settings.has_phones else ())
            batch = self._batches[key] = Batch(self._model.stages, sample_rate, lookahead, request)
            self._slot_counts[batch], self._active_slots[batch] = 0, {}
        slot = Slot(client, settings, batch, phones)
        self._slot_counts[batch] += 1
        try:
            self._open_utterance(slot)  # now, so that invalid settings are refused before `hello`
        except Exception:
            self.remove_stream(slot)
            raise
        return slot

    def remove_stream(self, slot: Slot) -> None:
        self._close_utterance(slot)
        self._slot_counts[slot.batch] -= 1
        if not self._slot_counts[slot.batch]:
            del self._slot_counts[slot.batch], self._active_slots[slot.batch]
            self._batches = {key: batch for key, batch in self._batches.items() if batch is not slot.batch}

    def run_round(self, round: Round) -> RoundResult:
        result = RoundResult()
        blocks_by_batch: dict[Batch, dict[int, Array | bytes]] = {batch: {} for batch in self._active_slots}
        for slot, phones in round.phones:
            try:
                self._add_phones(slot, phones)
            except Exception as error:
                result.errors.append((slot.client, error))
        for slot, data in round.audio:
            try:
                stream_id = self._open_utterance(slot) if slot.stream_id is None else slot.stream_id
                blocks_by_batch[slot.batch][stream_id] = data if slot.is_s16le else slot.settings.decode_audio(data)
            except Exception as error:
                result.errors.append((slot.client, error))
        for batch, blocks in blocks_by_batch.items():
            try:
                if blocks:
                    self._collect_frames(batch, batch.push(blocks), result)
            except Exception as error:  # a bug in the engine; a stage's failure is in `BatchFrames.errors`
                slots = self._active_slots[batch]
                result.errors += [(slots[stream_id].client, error) for stream_id in blocks if stream_id in slots]
        for slot, flush in round.endings:
            try:
                if flush and slot.stream_id is not None:
                    self._collect_frames(slot.batch, slot.batch.flush(slot.stream_id), result, is_open=False)
                    retimed = slot.retimer.flush()
                    result.outputs.append(TrackOutput(slot.client, retimed.rows(slice(0)), retimed))
                result.ended.append(slot.client)
            except Exception as error:
                result.errors.append((slot.client, error))
            self._close_utterance(slot)
        return result

    def _add_phones(self, slot: Slot, phones: list[Label]) -> None:
        if len(slot.phones) + len(phones) > MAX_PHONE_COUNT:
            raise SagittalError(f"over {MAX_PHONE_COUNT} phones are ahead of the audio; send them with their audio")
        if slot.stream_id is None:  # first, so that the stages open alike however the messages were timed
            self._open_utterance(slot)
        slot.phones[:] = sorted(slot.phones + phones)

    def _open_utterance(self, slot: Slot) -> int:
        slot.stream_id = slot.batch.open(slot.settings.audio_channels, slot.settings.channel)
        slot.retimer = Retimer(slot.settings.frame_rate)
        self._active_slots[slot.batch][slot.stream_id] = slot
        return slot.stream_id

    def _close_utterance(self, slot: Slot) -> None:
        if slot.stream_id is not None:
            slot.batch.close(slot.stream_id)
            del self._active_slots[slot.batch][slot.stream_id]
            slot.stream_id = None
            slot.phones.clear()

    def _collect_frames(self, batch: Batch, frames: BatchFrames, result: RoundResult, is_open: bool = True) -> None:
        active_slots = self._active_slots[batch]
        slots = [active_slots[stream_id] for stream_id in frames.streams]
        if slots and (phones := slots[0].phones):
            oldest_s = frames.first_seq[0] / FRAME_RATE - PHONE_HISTORY_S
            del phones[: max(bisect_left(phones, (oldest_s,)) - 1, 0)]
        result.frame_count += sum(frames.counts)
        packed_clients = [None if slot.needs_tracks else slot.client for slot in slots]
        packed = pack_frames(_compute_seq(frames), frames.columns) if any(packed_clients) else None
        if packed:
            result.outputs.append(PackedOutput(packed, packed_clients, frames.counts))
        if slots and (not packed or None in packed_clients):
            for slot, (stream_id, track) in zip(slots, frames.tracks().items()):
                if not packed or slot.needs_tracks:
                    result.outputs.append(TrackOutput(slot.client, track, slot.retimer.push(track)))
                    if is_open and stream_id not in frames.errors:
                        slot.channel = batch.channel(stream_id)
        for stream_id, error in frames.errors.items():
            result.errors.append((active_slots[stream_id].client, error))
            self._close_utterance(active_slots[stream_id])


def _compute_seq(frames: BatchFrames) -> Array:
    """Return the frame number of each row of `frames.columns`."""
    counts = np.array(frames.counts)
    ends = counts.cumsum()
    return np.arange(ends[-1]) + np.repeat(frames.first_seq - (ends - counts), counts)
