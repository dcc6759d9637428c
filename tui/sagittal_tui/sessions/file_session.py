"""A file session: inverts an open file in process, and compares it with another recording."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from textual.app import App

import sagittal
from sagittal import FRAME_RATE, Model, SagittalError

from ..audio.recording import make_timestamped_path, record_attempt
from ..audio.sound_file import PlayerFile
from ..screens.browser import FileBrowser
from ..state.alignment import TimeAlignment
from ..state.file_frames import FileFrames, InversionConfig
from ..state.frames import FRAMES_PER_MINUTE
from ..state.player import Player
from .session import NOTHING, RECORDINGS_DIRECTORY, DashboardSession, LaunchOptions, show_notification
from .transcript import load_transcript_tiers

Result = TypeVar("Result")
ANOTHER_RECORDING = "another recording…"
ALL_LOOKAHEAD = "all that the model can use"


def load_model(name: str, options: LaunchOptions) -> Model:
    return sagittal.load(name).configured(post=["pitch", *options.posts])


class OpenedFiles:
    """A validated file and model, and optionally an `attempt` at the same words. The constructor blocks."""

    def __init__(
        self, options: LaunchOptions, path: Path, attempt: Path | None = None, text: str | None = None
    ) -> None:
        self.file = PlayerFile(path, options.channel, text)
        self.attempt = PlayerFile(attempt, options.channel, text) if attempt else None
        if self.attempt:
            _check_lengths((0, self.file.frame_count), self.attempt)
        lookahead = "all" if options.lookahead is None else options.lookahead
        self.inversion = _validate_inversion(InversionConfig(load_model(options.model, options), lookahead), self.file)


def _validate_inversion(inversion: InversionConfig, file: PlayerFile) -> InversionConfig:
    for model in filter(None, (inversion.model, inversion.second)):
        model.stream(file.sample_rate, lookahead=inversion.lookahead)
    return inversion


def _check_lengths(span: tuple[int, int], attempt: PlayerFile | None = None) -> None:
    if span[1] - span[0] > FRAMES_PER_MINUTE:
        raise SagittalError(
            "a minute at most can be compared; open the long file alone, select a part, and press v or r"
        )
    if attempt and attempt.frame_count > FRAMES_PER_MINUTE:
        raise SagittalError(
            f"{attempt.name}: the recording is over a minute long; open it first and select a part to compare"
        )


class FileSession(DashboardSession):
    """`frames` belongs to the opened file. After a swap, the view shows the attempt's frames instead."""

    def __init__(self, app: App[Any], player: Player, options: LaunchOptions, opened: OpenedFiles) -> None:
        super().__init__(app, player, options)
        self.frames = FileFrames(opened.file, opened.inversion)
        self.alignment: TimeAlignment | None = None
        self._initial_attempt = opened.attempt
        self._closed, self._stop_recording = threading.Event(), threading.Event()
        self._change_lock = asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []
        self._autoplay, self._reported_error = True, ""
        view = self.view
        view.stream, view.selection, view.looping, view.speed = None, None, False, 1
        view.frames, view.cursor, view.window_start = self.frames, 0, 0
        self._start_background_work(opened.file)

    async def run(self) -> None:
        if self._initial_attempt:
            await self._start_comparison(self._initial_attempt, (0, self.frames.newest + 1))

    async def close(self) -> None:
        self._closed.set()
        self._stop_recording.set()
        self.frames.close()
        self._end_comparison()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def tick(self) -> None:
        view, visible_frames = self.view, self.view.frames
        assert isinstance(visible_frames, FileFrames)
        visible_frames.request_range(view.seq, *view.window)
        if visible_frames.error and visible_frames.error != self._reported_error:
            self._reported_error = visible_frames.error
            show_notification(self.app, visible_frames.error, is_error=True)
        if self._autoplay and view.ready and (self.alignment or not self._initial_attempt):
            self._autoplay = False
            self.player.play()

    async def choose_model(self) -> None:
        if name := await self.ask_for_model(
            "Model", sagittal.installed().models.items, self.frames.inversion.model.name
        ):
            await self._update_inversion(model=await self._run_in_thread("loading…", load_model, name, self.options))
            self.model = name

    async def choose_comparison(self) -> None:
        second = self.frames.inversion.second
        current = second.name if second else self.alignment.attempt.file.name if self.alignment else NOTHING
        choices = [NOTHING, ANOTHER_RECORDING, *sagittal.installed().models.items]
        answer = await self.ask_for_model("Compare with", choices, current)
        if answer == ANOTHER_RECORDING:
            span = self._get_comparison_span()
            browser = FileBrowser("Compare with a file", self.frames.file.path.parent)
            if path := await self.app.push_screen_wait(browser):
                attempt = await self._run_in_thread("opening…", PlayerFile, Path(path), self.options.channel)
                await self._start_comparison(attempt, span)
        elif answer == NOTHING:
            self._end_comparison()
            await self._update_inversion(second=None)
        elif answer:
            await self._update_inversion(second=await self._run_in_thread("loading…", sagittal.load, answer))

    async def choose_lookahead(self) -> None:
        if (answer := await self.ask_for_lookahead(ALL_LOOKAHEAD, self.frames.inversion.lookahead)) is not None:
            await self._update_inversion(lookahead="all" if isinstance(answer, str) else answer)

    async def record(self) -> None:
        """Start recording an attempt at the selection or the whole file, or stop recording."""
        if self.view.recording_attempt:
            self._stop_recording.set()
            return
        span = self._get_comparison_span()
        path = make_timestamped_path(RECORDINGS_DIRECTORY.absolute(), "attempt", ".wav")
        self.player.pause()
        self._stop_recording.clear()
        self.view.recording_attempt = True
        try:
            microphone = await self._run_in_thread("wait…", sagittal.open_source, self.options.microphone)
            await self._run_in_thread("speak, then press r", record_attempt, microphone, path, self._stop_recording)
        finally:
            self.view.recording_attempt = False
        show_notification(self.app, f"Saved {RECORDINGS_DIRECTORY / path.name}")
        await self._start_comparison(await self._run_in_thread("opening…", PlayerFile, path), span)
        self.player.seek(span[0])
        self.player.play()

    def swap(self) -> None:
        """Show and play the other compared recording, at the aligned position."""
        view, alignment = self.view, self.alignment
        if not alignment or not view.frames:
            raise SagittalError("there is no other recording; record one with r, or choose one with v")
        start, stop = view.selection or (0, 1)
        cursor, first, last = alignment.map_seqs(view.frames, [view.seq, start, stop - 1]).tolist()
        playing, cursor_offset = view.playing, view.seq - view.window[0]
        self.player.pause()
        view.frames, view.cursor = alignment.get_other(view.frames), cursor
        view.selection = view.selection and (first, last + 1)
        view.scroll_to(cursor - cursor_offset)
        if playing:
            self.player.play()

    @contextmanager
    def prepare_plot_arguments(self, start: int, stop: int) -> Iterator[list[str]]:
        visible_frames = self.view.frames
        assert isinstance(visible_frames, FileFrames)
        file = visible_frames.file
        yield [
            str(file.path),
            f"--channel={file.channel}",
            f"--start={start / FRAME_RATE}",
            f"--end={stop / FRAME_RATE}",
        ]

    def _get_comparison_span(self) -> tuple[int, int]:
        """Return the selection in the opened file, or else the last compared span, or else the whole file."""
        selection = self.view.selection if self.view.frames is self.frames else None
        span = selection or (self.alignment.span if self.alignment else (0, self.frames.newest + 1))
        _check_lengths(span)
        return span

    async def _start_comparison(self, file: PlayerFile, span: tuple[int, int]) -> None:
        _check_lengths(span, file)
        async with self._change_lock:
            attempt = FileFrames(file, self.frames.inversion)
            try:
                alignment = await self._run_in_thread("aligning…", TimeAlignment, self.frames, span, attempt)
            except BaseException:
                attempt.close()
                raise
            self._end_comparison()
            self.alignment = alignment
            alignment.attach_overlays()
            if not alignment.words_match:
                message = f"{file.name} and {self.frames.file.name} seem to have different words"
                show_notification(self.app, f"{message}; select the matching part and press v", is_error=True)
            if not file.scanned_frame_count:
                self._start_background_work(file)

    def _end_comparison(self) -> None:
        if self.alignment:
            if self.view.frames is self.alignment.attempt:
                self.swap()
            self.alignment.attempt.close()
            self.frames.detach("attempt")
            self.alignment = None

    async def _update_inversion(self, **changes: Any) -> None:
        async with self._change_lock:
            inversion = _validate_inversion(replace(self.frames.inversion, **changes), self.frames.file)
            alignment = self.alignment
            self._end_comparison()
            self.frames.close()
            self.view.frames = self.frames = FileFrames(self.frames.file, inversion)
        if alignment:
            await self._start_comparison(alignment.attempt.file, alignment.span)

    def _start_background_work(self, file: PlayerFile) -> None:
        for note in file.notes:
            show_notification(self.app, note)
        threading.Thread(target=file.scan_envelope, args=[self._closed], name="sagittal-envelope", daemon=True).start()
        if file.needs_alignment:
            file.needs_alignment = False
            self._tasks.append(asyncio.create_task(self._show_transcript(file)))

    async def _show_transcript(self, file: PlayerFile) -> None:
        if error := await load_transcript_tiers(file):
            show_notification(self.app, f"The labels are not shown. {error}")
        elif self.view.frames:
            self.view.frames.revision += 1

    async def _run_in_thread(self, activity: str, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run `function` in a thread while the title shows `activity`. Cancel the caller if the session has closed."""
        self.view.activity = activity
        try:
            result = await asyncio.to_thread(function, *arguments)
        finally:
            self.view.activity = ""
        if self._closed.is_set():
            raise asyncio.CancelledError
        return result
