"""A file's frames, inverted in chunks around the visible range and kept in a bounded cache."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

import sagittal
from sagittal import FRAME_RATE, Array, Columns, LookaheadLimit, Model, SagittalError

from ..audio.sound_file import PlayerFile
from .frames import FRAMES_PER_MINUTE, ChannelMap, FrameCache, get_track_caption

CHUNK_FRAMES = 5 * FRAME_RATE
MAX_CACHED_CHUNKS = 120
WARM_UP_CHUNKS = 2  # context inverted before a seek target, so that running statistics converge


@dataclass(frozen=True)
class InversionConfig:
    """The model and lookahead with which a file is inverted."""

    model: Model
    lookahead: LookaheadLimit = "all"
    second: Model | None = None
    """A second model, drawn as an overlay."""


class FileFrames(FrameCache):
    """A background thread inverts the chunks that `request_range` selects, until `close` is called."""

    def __init__(self, file: PlayerFile, inversion: InversionConfig) -> None:
        super().__init__(inversion.model.anatomy)
        self.file, self.inversion, self.tiers = file, inversion, file.tiers
        self.oldest, self.newest, self.sample_rate = 0, file.frame_count - 1, file.sample_rate
        self.error = ""
        """The last decoding or inversion error."""
        self._chunks: dict[int, Columns] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._attached: dict[str, tuple[int, Array]] = {}
        self._requested_chunks: Sequence[int] = ()
        self._chunk_iterator: Iterator[Columns] = iter(())
        self._next_index = -1
        self._inversion_lock, self._wake_event, self._closed = threading.Lock(), threading.Event(), False
        if inversion.second:
            self.overlays["second"] = inversion.second.name
        self._thread = threading.Thread(target=self._run_worker, name="sagittal-inversion", daemon=True)
        self._thread.start()

    def request_range(self, cursor: int, start: int, stop: int) -> None:
        """Queue the chunk at `cursor`, then the frames [`start`, `stop`), then 30 s on each side."""
        first = max(start - FRAMES_PER_MINUTE // 2, 0) // CHUNK_FRAMES
        last = min(stop + FRAMES_PER_MINUTE // 2, self.newest) // CHUNK_FRAMES
        in_view = range(max(start, 0) // CHUNK_FRAMES, min(stop, self.newest) // CHUNK_FRAMES + 1)
        requested = list(
            dict.fromkeys([cursor // CHUNK_FRAMES, *in_view, *range(in_view.stop, last + 1), *range(first, last)])
        )
        if requested != self._requested_chunks:
            self._requested_chunks = requested
            self._wake_event.set()

    def invert_range(self, start: int, stop: int) -> None:
        """Invert the frames [`start`, `stop`) in the calling thread."""
        for index in range(start // CHUNK_FRAMES, (stop - 1) // CHUNK_FRAMES + 1):
            self._invert_chunk(index)

    def attach(self, key: str, start: int, rows: Array) -> None:
        """Add the column `key`, whose first row belongs to frame `start`."""
        self._attached[key] = start, rows
        self.revision += 1

    def detach(self, prefix: str) -> None:
        self._attached = {key: entry for key, entry in self._attached.items() if not key.startswith(prefix)}
        self.overlays.pop(prefix, None)
        self.revision += 1

    def close(self) -> None:
        self._closed = True
        self._wake_event.set()

    def has_column(self, key: str) -> bool:
        return key in self._shapes or key in self._attached

    def get_rows(self, key: str, seqs: Array) -> Array:
        if key not in self._attached:
            return self._gather_rows(key, seqs, np.full((len(seqs), *self._shapes[key]), np.nan, np.float32))
        start, rows = self._attached[key]
        values = rows.take(seqs - start, axis=0, mode="clip").astype(np.float32)
        values[(seqs < start) | (seqs >= start + len(rows))] = np.nan
        return values

    def get_phones(self, seqs: Array) -> Array:
        return self._gather_rows("ipa", seqs, np.full(len(seqs), "", object))

    def read_audio(self, start: int, stop: int) -> Iterator[Array]:
        return self.file.read_audio(start, stop)

    def _gather_rows(self, key: str, seqs: Array, rows: Array) -> Array:
        chunk_indices, offsets = np.divmod(seqs, CHUNK_FRAMES)
        for index in set(chunk_indices.tolist()):
            if (column := self._chunks.get(index, {}).get(key)) is not None:
                in_chunk = (chunk_indices == index) & (offsets < len(column))
                rows[in_chunk] = column[offsets[in_chunk]]
        return rows

    def _run_worker(self) -> None:
        try:
            self._attach_track()
            while self._wake_event.wait() and not self._closed:
                self._wake_event.clear()
                for index in self._requested_chunks:
                    if self._wake_event.is_set():
                        break
                    self._invert_chunk(index)
        except SagittalError as error:
            self.error = str(error)

    def _attach_track(self) -> None:
        recording = self.file.recording
        try:
            utterance, _ = sagittal.find_utterance(self.file.path) or (None, ())
            if utterance and utterance.track_path.is_file():
                recording.track = utterance.track()
        except SagittalError as error:
            self.error = f"The track is not shown. {error}"
            return
        if (rows := recording.reference(self.anatomy.channels)) is not None:
            self.overlays["reference"] = get_track_caption(recording.reference_estimated)
            self.removes_offsets = self.inversion.model.any_voice and not recording.reference_estimated
            self.attach("reference", 0, rows)

    def _invert_chunk(self, index: int) -> None:
        with self._inversion_lock:
            if index in self._chunks:
                return
            if not index - WARM_UP_CHUNKS <= self._next_index <= index or self._next_index < 0:
                self._next_index = max(index - WARM_UP_CHUNKS, 0)
                self._chunk_iterator = self._generate_chunks(self._next_index)
            while self._next_index <= index:
                chunk = next(self._chunk_iterator, {})
                self._next_index += 1
            self._chunks[index] = chunk
            self._shapes = self._shapes or {key: column.shape[1:] for key, column in chunk.items()}
            if len(self._chunks) > MAX_CACHED_CHUNKS:
                del self._chunks[next(old for old in self._chunks if old not in self._requested_chunks)]
            self.revision += 1

    def _generate_chunks(self, index: int) -> Iterator[Columns]:
        model, second = self.inversion.model, self.inversion.second
        second_chunks = self._run_model(second, index, ()) if second else None
        for chunk in self._run_model(model, index, ("spectrum", "decoder")):
            if "ipa" not in chunk and "phone" in chunk:
                chunk["ipa"] = np.array([sagittal.ipa(phone) for phone in chunk["phone"].tolist()])
            if second and second_chunks:
                chunk["second"] = ChannelMap(model.anatomy, second.anatomy)(next(second_chunks)["values"])
            yield chunk

    def _read_audio_from(self, index: int) -> Iterator[Array]:
        """Yield audio from chunk `index`. A decoding error ends it and is stored, so earlier frames remain visible."""
        try:
            yield from self.file.read_audio(index * CHUNK_FRAMES, block_s=1)
        except SagittalError as error:
            self.error = str(error)

    def _run_model(self, model: Model, index: int, extras: Sequence[str]) -> Iterator[Columns]:
        """Run one stream of `model` from chunk `index` to the end of the file, and yield its chunks."""
        stream = model.stream(self.sample_rate, lookahead=self.inversion.lookahead, extras=extras)
        buffered: Columns = {}
        for track in stream.run(self._read_audio_from(index)):
            if len(track):
                buffered = sagittal.join_columns([buffered, {"values": track.values, **track.extras}])
            while buffered and len(buffered["values"]) >= CHUNK_FRAMES:
                yield {key: column[:CHUNK_FRAMES].copy() for key, column in buffered.items()}
                buffered = {key: column[CHUNK_FRAMES:] for key, column in buffered.items()}
        if buffered:
            yield buffered
