"""The stream engine: frames the audio of any number of streams, and runs it through each stage of a model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ..audio.channel_selection import ChannelSelector
from ..audio.framing import Framer, as_floats
from ..audio.input_columns import InputColumnExtractor
from ..core.constants import FRAME_RATE, Array
from ..core.errors import SagittalError
from ..plugin.features import Features
from ..plugin.stage import Request, Stage
from ..plugin.stream import index_frames
from ..tracks.frames import Columns, join_columns
from ..tracks.provenance import Provenance
from ..tracks.track import Track
from .lookahead import LookaheadLimit, allocate_lookahead, get_window_extent
from .speech_detector import add_speech_detector
from .stage_executor import StreamErrors, StreamGroup, create_executors, merge_groups, takes_samples
from .state_table import StateTable

MAX_SINGLE_FRAMES = 2
"""The most frames of one stream for which running a graph frame by frame is cheaper than one call."""
NO_PROVENANCE = Provenance()


@dataclass(slots=True)
class BatchFrames:
    """The frames that became final in one call to a `Batch`.

    Args:
        channels: The names of the columns of `columns["values"]`.
        streams: The IDs of the streams that have frames.
        counts: The frame count of each of `streams`.
        first_seq: The number of the first frame of each of `streams`.
        columns: The rows of one stream after another, with the positions as `values`.
        errors: The streams that failed, by ID. They are closed.
    """

    channels: tuple[str, ...]
    streams: list[int]
    counts: list[int]
    first_seq: list[int]
    columns: Columns
    errors: dict[int, SagittalError]

    def tracks(self) -> dict[int, Track]:
        """Return each stream's frames as a track, by ID. This is slower than reading `columns`."""
        starts = accumulate(self.counts, initial=0)
        return {
            stream_id: _make_track(self.channels, seq, index_frames(self.columns, slice(start, start + frame_count)))
            for stream_id, frame_count, start, seq in zip(self.streams, self.counts, starts, self.first_seq)
        }


class Batch:
    """Runs any number of streams through one model, at a fraction of the cost of separate streams.

    `Model.batch` creates one. `open` adds a stream, `push` takes a block for each of any streams, and `flush` ends one.
    A stream's frames depend neither on the block sizes nor on the other streams. A batch is not thread-safe.

    Args:
        stages: The model's `stages`.
        sample_rate: The sample rate of every stream, in Hz.
        lookahead: As for `Model.stream`.
        request: The labels and extras that each stage is opened with.
    """

    def __init__(self, stages: Sequence[Stage], sample_rate: int, lookahead: LookaheadLimit, request: Request) -> None:
        features = cast(Features, stages[0])
        self.channels = features.channels
        self.sample_rate = sample_rate
        self._framer = Framer(sample_rate, get_window_extent(stages))
        allocations, self.lookahead_ms = allocate_lookahead(stages, sample_rate, lookahead)
        self._is_offline = lookahead == "all"
        self._features_use_audio = features.uses_audio
        self._posts_use_audio = any(stage.uses_audio for stage in stages[1:])
        self._input_extractor = InputColumnExtractor(
            features.window,
            audio=self._features_use_audio or self._posts_use_audio,
            spectrum="spectrum" in request.extras,
            raw=takes_samples(features),
        )
        self._executors = create_executors(
            add_speech_detector([(stage, replace(request, lookahead=n)) for stage, n in zip(stages, allocations)])
        )
        has_other_inputs = self._posts_use_audio or "spectrum" in request.extras
        self._is_one_graph = len(self._executors) == 1 and takes_samples(features) and not has_other_inputs
        self._input_states = StateTable()
        self._phases: dict[int, int] = {}
        """Each open stream's position in the `Framer` cycle. Streams with equal phases can be framed together."""
        self._next_seq: dict[int, int] = {}
        self._multichannel: dict[int, tuple[ChannelSelector, int]] = {}
        """The channel selector and the channel count of each stream that is not mono."""

    def __len__(self) -> int:
        return len(self._phases)

    def open(self, audio_channels: int = 1, channel: int | None = None) -> int:
        """Add a stream and return its ID. The ID of a stream that has ended is reused.

        Args:
            audio_channels: The number of audio channels in each block.
            channel: The audio channel to use, from 1. By default, the one that contains speech.
        """
        selector = ChannelSelector(self.sample_rate, audio_channels, channel, self._is_offline)
        stream_id = next(stream_id for stream_id in count() if stream_id not in self._phases)
        try:
            for executor in self._executors:
                executor.open(stream_id)
        except SagittalError:
            self.close(stream_id)
            raise
        self._phases[stream_id] = self._next_seq[stream_id] = 0
        self._input_states.store([stream_id], self._framer.start())
        if audio_channels > 1:
            self._multichannel[stream_id] = selector, audio_channels
        return stream_id

    def channel(self, number: int) -> int | None:
        """Return the audio channel, from 1, that stream `number` uses, or None until one is selected."""
        return self._multichannel[number][0].channel if number in self._multichannel else 1

    def push(self, blocks: Mapping[int, ArrayLike | bytes]) -> BatchFrames:
        """Process the next audio of any streams. Blocks of equal length share the most work.

        Args:
            blocks: Each stream's audio, by ID: (samples,) or (samples, channels) of floats within ±1, int16 or int32,
                or bytes of 16-bit little-endian samples.
        """
        if not blocks.keys() <= self._phases.keys():
            self._check_open(min(blocks.keys() - self._phases.keys()))
        errors: StreamErrors = {}
        groups = []
        for blocks_by_id in self._group_blocks(blocks, errors):
            try:
                samples = _stack_blocks(list(blocks_by_id.values()))
            except SagittalError as error:
                errors |= dict.fromkeys(blocks_by_id, error)
                continue
            stream_ids = list(blocks_by_id)
            if columns := self._measure_inputs(self._cut_windows(stream_ids, samples)):
                groups.append((stream_ids, columns))
        groups = self._run_stages(merge_groups(groups) if len(groups) > 1 else groups, errors)
        return self._collect_frames(groups, errors)

    def flush(self, number: int) -> BatchFrames:
        """End stream `number` and return its last frames."""
        self._check_open(number)
        try:
            columns = self._flush_stages(number)
            return self._collect_frames([([number], columns)] if columns else [], {})
        except SagittalError as error:
            return self._collect_frames([], {number: error})

    def close(self, number: int) -> None:
        """Discard stream `number` without its last frames, if it is still open."""
        self._phases.pop(number, None)
        self._multichannel.pop(number, None)
        for executor in self._executors:
            executor.close(number)

    def _check_open(self, stream_id: int) -> None:
        if stream_id not in self._phases:
            raise SagittalError(f"stream {stream_id} has been flushed or has failed; open a new one")

    def _group_blocks(self, blocks: Mapping[int, Any], errors: StreamErrors) -> Iterable[dict[int, Any]]:
        """Reduce `blocks` to mono, and group those that have the same phase, length and type."""
        groups: dict[object, dict[int, Any]] = {}
        for stream_id, block in blocks.items():
            try:
                if stream_id in self._multichannel:
                    selector, channel_count = self._multichannel[stream_id]
                    samples = _decode_s16le(block, channel_count) if type(block) is bytes else block
                    block = selector.push(as_floats(samples, channel_count))
                elif type(block) is not bytes and (type(block) is not np.ndarray or not block.ndim):
                    block = np.atleast_1d(block)
            except (SagittalError, ValueError) as error:
                errors[stream_id] = SagittalError(str(error))
                continue
            layout = len(block) if type(block) is bytes else (block.shape, block.dtype)
            groups.setdefault((self._phases[stream_id], layout), {})[stream_id] = block
        return groups.values()

    def _cut_windows(self, stream_ids: list[int], samples: Array, last: bool = False) -> Array:
        """Cut `samples`, of shape (streams, samples), into windows of shape (streams, frames, samples)."""
        state = self._input_states.load(stream_ids)
        phase = self._phases[stream_ids[0]]
        windows, framer_state = self._framer.cut_windows(samples, state, phase, last)
        self._input_states.store(stream_ids, framer_state)
        if (next_phase := self._framer.advance_position(phase, samples.shape[1])) != phase:
            self._phases.update(dict.fromkeys(stream_ids, next_phase))
        return windows

    def _measure_inputs(self, windows: Array) -> Columns:
        """Return the input columns of the features stage, which are empty if there are no `windows`."""
        columns = self._input_extractor.measure(windows) if windows.shape[1] else {}
        if columns and self._features_use_audio:
            columns["values"] = columns["audio"].copy() if self._posts_use_audio else columns.pop("audio")
        return columns

    def _run_stages(self, groups: list[StreamGroup], errors: StreamErrors) -> list[StreamGroup]:
        """Push `groups` through every stage, and close the streams in `errors`."""
        for executor in self._executors:
            groups = executor.push(groups, errors)
        for stream_id in errors:
            self.close(stream_id)
        if self._posts_use_audio:
            for _, columns in groups:
                del columns["audio"]
        return groups

    def _flush_stages(self, stream_id: int) -> Columns:
        """Return the last frames of `stream_id`, and close it even if a stage fails."""
        try:
            is_mono = stream_id not in self._multichannel
            samples = np.empty(0, np.float32) if is_mono else self._multichannel[stream_id][0].flush()
            columns = self._measure_inputs(self._cut_windows([stream_id], samples[None], last=True))
            for executor in self._executors:
                columns = executor.flush(stream_id, columns)
        finally:
            self.close(stream_id)
        if self._posts_use_audio:
            columns.pop("audio", None)
        return columns

    def _collect_frames(self, groups: list[StreamGroup], errors: StreamErrors) -> BatchFrames:
        frames = BatchFrames(self.channels, [], [], [], {}, errors)
        outputs = []
        for stream_ids, columns in groups:
            frame_count = columns["values"].shape[1]
            frames.streams += stream_ids
            frames.counts += [frame_count] * len(stream_ids)
            for stream_id in stream_ids:
                frames.first_seq.append(self._next_seq[stream_id])
                self._next_seq[stream_id] += frame_count
            row_count = frame_count * len(stream_ids)
            outputs.append({name: column.reshape(row_count, *column.shape[2:]) for name, column in columns.items()})
        frames.columns = join_columns(outputs)
        return frames


class Pipeline:
    """One stream: takes audio in blocks of any size, and returns the frames that have become final.

    `Model.stream` creates one. `lookahead_ms` is how much audio must follow a frame before the frame is returned.

    Args:
        stages: The model's `stages`.
        sample_rate: The sample rate of the audio, in Hz.
        audio_channels: The number of audio channels in each block.
        lookahead: As for `Model.stream`.
        request: The labels and extras that each stage is opened with.
        channel: The audio channel to use, from 1. By default, the one that contains speech.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        sample_rate: int,
        audio_channels: int,
        lookahead: LookaheadLimit,
        request: Request,
        channel: int | None = None,
    ) -> None:
        self._batch = Batch(stages, sample_rate, lookahead, request)
        self._stream_id = self._batch.open(audio_channels, channel)
        self._audio_channels = audio_channels
        # Kept here because `channel` is still readable after the batch has closed the stream.
        self._selector = self._batch._multichannel[self._stream_id][0] if audio_channels > 1 else None
        self.channels = self._batch.channels
        self.sample_rate = sample_rate
        self.lookahead_ms = self._batch.lookahead_ms
        self.next_seq = 0
        """The number of the next frame to be returned."""

    @property
    def channel(self) -> int | None:
        """The audio channel in use, from 1, or None until one is selected."""
        return self._selector.channel if self._selector else 1

    def push(self, audio: ArrayLike | bytes) -> Track:
        """Process `audio`: (samples,) or (samples, channels) of floats within ±1, int16 or int32, or `s16le` bytes."""
        # This bypasses `Batch.push`, whose grouping of blocks and frames is pure overhead for one stream.
        batch, stream_ids = self._batch, [self._stream_id]
        batch._check_open(self._stream_id)
        block = _decode_s16le(audio, self._audio_channels) if isinstance(audio, bytes) else audio
        samples = as_floats(block, self._audio_channels)
        windows = batch._cut_windows(stream_ids, self._selector.push(samples)[None] if self._selector else samples.T)
        if batch._is_one_graph and self.next_seq and 0 < windows.shape[1] <= MAX_SINGLE_FRAMES:
            try:
                return self._emit_track(batch._executors[0].push_frames(stream_ids, windows[0]))
            except SagittalError:
                batch.close(self._stream_id)
                raise
        columns = batch._measure_inputs(windows)
        errors: StreamErrors = {}
        groups = batch._run_stages([(stream_ids, columns)] if columns else [], errors)
        if errors:
            raise errors[self._stream_id]
        return self._emit_track(index_frames(groups[0][1], 0) if groups else {})

    def flush(self) -> Track:
        """End the stream and return its last frames."""
        self._batch._check_open(self._stream_id)
        return self._emit_track(index_frames(self._batch._flush_stages(self._stream_id), 0))

    def run(self, blocks: Iterable[ArrayLike | bytes]) -> Iterator[Track]:
        """Push each of `blocks`, then flush. `Track.join` concatenates the results."""
        for block in blocks:
            yield self.push(block)
        yield self.flush()

    def _emit_track(self, columns: Columns) -> Track:
        track = _make_track(self.channels, self.next_seq, columns)
        self.next_seq += len(track.times)
        return track


def _make_track(channels: tuple[str, ...], first_seq: int, columns: Columns) -> Track:
    """Wrap one stream's `columns`, of shape (frames, ...), in a track that takes ownership of them."""
    values = columns.pop("values") if columns else np.empty((0, len(channels)), np.float32)
    if len(values) == 1:  # several times faster
        times = np.array([first_seq / FRAME_RATE])
    else:
        times = np.arange(first_seq, first_seq + len(values), dtype=float) / FRAME_RATE
    return Track(channels, times, values, columns, True, FRAME_RATE, NO_PROVENANCE)


def _stack_blocks(blocks: list[Any]) -> Array:
    """Convert mono `blocks` of one length and type to float32 of shape (streams, samples)."""
    if type(blocks[0]) is bytes:
        _decode_s16le(blocks[0], 1)  # two odd lengths would add up to a valid one
        samples = _decode_s16le(b"".join(blocks), 1)
    else:
        samples = np.concatenate(blocks) if len(blocks) > 1 else blocks[0]
    return as_floats(samples, 1).reshape(len(blocks), len(samples) // len(blocks))


def _decode_s16le(data: bytes, audio_channels: int) -> Array:
    if len(data) % (2 * audio_channels):
        raise SagittalError(f"{len(data)} bytes are not a whole number of 16-bit samples in {audio_channels} channels")
    return np.frombuffer(data, "<i2").reshape(-1, audio_channels)
