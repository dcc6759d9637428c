"""File inversion: input discovery, output naming, and the job for one file."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import sagittal
from sagittal import (
    AUDIO_SUFFIXES,
    BLOCK_S,
    FRAME_RATE,
    Array,
    AudioFile,
    Label,
    LookaheadLimit,
    Progress,
    Provenance,
    RawAudio,
    Retimer,
    SagittalError,
    Source,
    Track,
    format_suffixes,
    identify_audio,
    identify_model,
    is_recording,
    quietly,
    recordings_by_name,
)
from sagittal_models import DEMO_SPEECH

from .parallel import ModelRef

MAX_PROGRESS_DURATION_S = 24 * 3600  # a header may declare any duration
MAX_LISTED_FILES = 5

Notify = Callable[[str], None]
"""Receives a one-line message for the user."""


class FileJobResult(NamedTuple):
    notes: list[str]
    error: str = ""


@dataclass(frozen=True)
class FileJob:
    """The inversion of one recording. It can be pickled for a worker process."""

    audio: Path
    model: ModelRef
    lookahead: LookaheadLimit
    labels: Path | None = None
    output: Path | None = None
    format: str | None = None
    overwrite: bool = False
    channel: int | None = None
    frame_rate: float = FRAME_RATE
    raw: RawAudio | None = None
    text: str | None = None

    def invert(self, audio: AudioFile | Source, blocks: Iterable[Array], notify: Notify) -> Iterator[Track]:
        """Yield the frames for `blocks` of `audio`, and `notify` of the selected channel once it is known."""
        labels = self._read_labels(notify)
        channel_count = audio.audio_channels
        try:
            model = self.model.open()
            stream = model.stream(
                audio.sample_rate,
                lookahead=self.lookahead,
                audio_channels=channel_count,
                channel=self.channel,
                labels=labels,
            )
        except SagittalError as error:
            raise SagittalError(f"{self.audio}: {error}") from error
        audio_identifier = identify_audio(self.audio) if isinstance(audio, AudioFile) else ""
        # The suffix changes the digest, so that `measure` does not reuse a steered estimate as the model's own.
        provenance = Provenance(identify_model(model) + ("+labels" if labels else ""), audio_identifier)
        has_reported = channel_count == 1 or self.channel is not None
        for chunk in Retimer(self.frame_rate).run(stream.run(blocks)):
            if stream.channel and not has_reported:
                notify(f"{self.audio}: using channel {stream.channel} of {channel_count}; --channel chooses another")
                has_reported = True
            yield replace(chunk, provenance=provenance)

    def invert_file(self, notify: Notify, progress: Progress = quietly) -> Iterator[Track]:
        with AudioFile(self.audio, self.raw) as file:
            chunks = self.invert(file, file.blocks(), notify)
            for _ in progress(range(int(min(file.likely_duration, MAX_PROGRESS_DURATION_S) / BLOCK_S)), "Inverting"):
                yield from islice(chunks, 1)
            yield from chunks
            for note in file.notes:
                notify(f"{self.audio}: {note}")

    def read_audio(self) -> tuple[Array, int]:
        samples, rate = sagittal.read_audio(self.audio, self.raw)
        return samples[:, self.channel - 1] if self.channel and samples.ndim > 1 else samples, rate

    def run(self, progress: Progress = quietly) -> FileJobResult:
        """Invert `audio` and write `output`. A `SagittalError` is returned in the result."""
        assert self.output is not None
        notes: list[str] = []
        try:
            refuse_to_overwrite(
                self.output, self.audio, self.labels or sagittal.find_transcript(self.audio), Path(self.model.name)
            )
            sound, sound_path = (self.read_audio, self.audio) if self.audio.is_file() else (None, None)
            chunks = self.invert_file(notes.append, progress)
            with sagittal.warnings_about(self.audio), sagittal.identify_outputs("invert", [self.audio]):
                sagittal.write_track(
                    self.output, chunks, self.format, sound, sound_path=sound_path, overwrite=self.overwrite
                )
        except SagittalError as error:
            return FileJobResult([], str(error))
        return FileJobResult(notes)

    def _align_phones(self, notify: Notify) -> list[Label] | None:
        try:
            return sagittal.align_transcript(self.audio, self.text, channel=self.channel, raw=self.raw).get("phones")
        except SagittalError as error:
            if self.text:
                raise
            # The user did not ask for `NAME.txt`, which may hold anything, and the audio alone is enough.
            notify(f"The audio is inverted without a transcript. {error}")
            return None

    def _read_labels(self, notify: Notify) -> list[Label] | None:
        if self.labels is None:
            return self._align_phones(notify)
        if not self.labels.is_dir():
            return sagittal.read_labels(self.labels)
        if path := sagittal.find_labels(self.labels, self.audio.stem):
            return sagittal.read_labels(path)
        raise SagittalError(f"{self.audio}: {self.labels} has no {self.audio.stem}.lab or .TextGrid")


def refuse_to_overwrite(output: Path, *inputs: Path | None) -> None:
    input_paths = [*filter(None, inputs), *sagittal.installed().files]
    if output.is_file() and any(path.is_file() and output.samefile(path) for path in input_paths):
        raise SagittalError(f"{output}: the output is also an input; choose another output")


def resolve_demo_path(path: Path) -> Path:
    return DEMO_SPEECH if str(path) == "demo" and not path.exists() else path


def find_sidecar_recording(track: Path) -> Path | None:
    return recordings_by_name(track.parent).get(track.stem)


def find_audio_files(inputs: Sequence[Path], notify: Notify, suffixes: Sequence[str]) -> list[Path]:
    """Expand each directory in `inputs` to its recordings, and remove duplicates."""
    files = []
    for path in map(resolve_demo_path, inputs):
        files += _scan_directory(path, notify, suffixes) if path.is_dir() else [path]
    return list({file.absolute(): file for file in files}.values())


def _scan_directory(directory: Path, notify: Notify, suffixes: Sequence[str]) -> list[Path]:
    """Return the recordings in `directory`, and `notify` of skipped files other than hidden and sidecar files."""
    entries = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    recordings = [path for path in entries if path.suffix.lower() in suffixes and not path.is_dir()]
    recordings = [path for path in recordings if is_recording(path) or path.suffix.lower() not in AUDIO_SUFFIXES]
    sidecar_suffixes = {
        ".txt",
        *format_suffixes("read_track"),
        *format_suffixes("read_labels"),
        *format_suffixes("write_track"),
    }
    recording_set, stems = set(recordings), {path.stem for path in recordings}
    skipped = [
        f"{path.name}/" if path.is_dir() else path.name
        for path in entries
        if path not in recording_set and not (path.stem in stems and path.suffix.lower() in sidecar_suffixes)
    ]
    skipped_text = ", ".join(skipped[:MAX_LISTED_FILES])
    if len(skipped) > MAX_LISTED_FILES:
        skipped_text += f" and {len(skipped) - MAX_LISTED_FILES} more"
    if not recordings:
        raise SagittalError(
            f"{directory}: the directory has no audio file" + (f", only {skipped_text}" if skipped else "")
        )
    if skipped:
        notify(f"{directory}: skipped {skipped_text}; name any that holds audio as an input")
    return recordings


def make_output_names(files: Sequence[Path]) -> list[str]:
    """Return the stem of each of `files`, or for duplicate stems the relative path, as in `left-take1.wav`."""
    counts = Counter(file.stem.casefold() for file in files)
    duplicate_parents = [file.resolve().parent for file in files if counts[file.stem.casefold()] > 1]
    used_names, names = {stem for stem, count in counts.items() if count == 1}, []
    for file in files:
        name = file.stem
        if counts[name.casefold()] > 1:
            name = "-".join(
                [*file.resolve().parent.relative_to(os.path.commonpath(duplicate_parents)).parts, file.name]
            )
            while name.casefold() in used_names:
                name += "+"
            used_names.add(name.casefold())
        names.append(name)
    return names
