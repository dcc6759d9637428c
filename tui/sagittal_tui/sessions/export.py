"""Exports a screenshot, or the selection as a picture or a clip."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import sagittal
from sagittal import FRAME_RATE, Array, SagittalError, Track

from ..audio.recording import make_timestamped_path
from ..screens.dialogs import ChoiceDialog
from ..state.frames import FrameCache, get_track_caption
from . import processes
from .session import DashboardSession, show_notification

CONTEXT_FRAMES = 2 * FRAME_RATE  # `plot` also uses the frames around a short range to compute a measured track's offset
EXPORT_FORMATS = {
    "a picture": (".png", 1.0),
    "a clip with sound": (".mp4", 1.0),
    "a clip at half speed": (".mp4", 0.5),
    "a clip at quarter speed": (".mp4", 0.25),
}


def save_screenshot(session: DashboardSession) -> None:
    path = make_timestamped_path(Path(), "sagittal", ".svg")
    with sagittal.replacing(path) as temporary_path:
        temporary_path.write_text(session.app.export_screenshot(), encoding="utf-8")
    show_notification(session.app, f"Saved {path}")


def write_overlay_tracks(frames: FrameCache, seqs: Array, origin: int, directory: Path) -> list[Path]:
    """Write the frames `seqs` of each overlay to `directory`, as a track with time 0 at frame `origin`."""
    paths = []
    times = (seqs - origin) / FRAME_RATE
    for key, caption in frames.overlays.items():
        if frames.has_column(key) and np.isfinite(values := frames.get_rows(key, seqs)).any():
            extras = {"pitch": frames.get_rows(f"{key} pitch", seqs)} if frames.has_column(f"{key} pitch") else {}
            is_estimated = key != "reference" or caption == get_track_caption(estimated=True)
            name = f"{caption}, aligned" if key == "attempt" else caption  # `plot` puts the file name in the legend
            paths.append(directory / (re.sub(r"[^\w .,()-]", "", name) + ".csv"))
            sagittal.write_track(paths[-1], Track(frames.anatomy.channels, times, values, extras, is_estimated))
    return paths


async def save_selection(session: DashboardSession, traces: list[str]) -> None:
    """Draw the selection, or else the visible range, with `sagittal plot`: `traces` and their overlays."""
    view = session.view
    session.player.pause()
    assert view.frames is not None
    start, stop = view.selection or view.window
    start, stop = max(start, view.frames.oldest), min(stop, view.frames.newest + 1)
    prompt = f"Save {'the selection' if view.selection else 'what is in view'} as"
    if not (kind := await session.app.push_screen_wait(ChoiceDialog(prompt, list(EXPORT_FORMATS)))):
        return
    suffix, speed = EXPORT_FORMATS[kind]
    path = make_timestamped_path(Path(), "sagittal", suffix)
    options = [f"--output={path}", f"--model={session.model}", f"--channels={','.join(traces)}", f"--speed={speed}"]
    options += [f"--post={name}" for name in session.options.posts]
    with session.prepare_plot_arguments(start, stop) as audio, TemporaryDirectory() as directory:
        if view.stream:  # the exported audio starts at `start`
            seqs, origin = np.arange(start, stop), start
        else:
            seqs, origin = np.arange(view.frames.newest + 1)[max(start - CONTEXT_FRAMES, 0) : stop + CONTEXT_FRAMES], 0
        tracks = write_overlay_tracks(view.frames, seqs, origin, Path(directory))
        process = await processes.start_process([*session.options.command, "plot", *audio, *map(str, tracks), *options])
        view.activity = "saving…"
        try:
            if error := await processes.wait_for_error(process):
                raise SagittalError(error)
        finally:
            view.activity = ""
            await processes.stop_process(process)
    show_notification(session.app, f"Saved {path}")
