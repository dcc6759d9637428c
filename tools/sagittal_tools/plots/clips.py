"""Animates a recording's figure as MP4 with audio, or as GIF."""

import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg

import sagittal
from sagittal import Array, SagittalError

from .inputs import MAX_AUDIO_S, PlotInput
from .traces import RecordingFigure

FRAME_RATES = {".gif": 25, ".mp4": 50}  # at 25 Hz a short closure can fall between two frames
CLIP_SUFFIXES = tuple(FRAME_RATES)
DPI = {".gif": 70, ".mp4": 100}
AUDIO_SAMPLE_RATE = 48000
SPEED_RANGE = (0.1, 2.0)


def check_clip(plot_input: PlotInput, speed: float) -> None:
    if not SPEED_RANGE[0] <= speed <= SPEED_RANGE[1]:
        raise SagittalError(f"--speed must be in [{SPEED_RANGE[0]:g}, {SPEED_RANGE[1]:g}], got {speed:g}")
    if (plot_input.end - plot_input.start) / min(speed, 1) > MAX_AUDIO_S:
        raise SagittalError(f"a clip may last at most {MAX_AUDIO_S} s; choose a range with --start and --end")


def save_clip(figure: RecordingFigure, plot_input: PlotInput, speed: float, path: Path, suffix: str) -> None:
    """Write the animation to `path` in the format `suffix`. A `speed` of 0.5 is half as fast, at the same pitch."""
    frame_rate = FRAME_RATES[suffix]
    figure.figure.set_dpi(DPI[suffix])
    images = _render_images(figure, np.arange(plot_input.start, plot_input.end + 1e-9, speed / frame_rate))
    with warnings.catch_warnings(action="ignore"):  # missing-glyph warnings
        if suffix == ".mp4":
            return _write_mp4(path, images, frame_rate, plot_input, speed)
        from PIL import Image

        frames = (Image.fromarray(image) for image in images)
        next(frames).save(path, "GIF", save_all=True, append_images=frames, duration=1000 // frame_rate, loop=0)


def _render_images(figure: RecordingFigure, times: Array) -> Iterator[Array]:
    """Yield a (rows, columns, RGB) image for each of `times`, with even dimensions for H.264, by blitting."""
    canvas = FigureCanvasAgg(figure.figure)
    for artist in figure.animated_artists:
        artist.set(visible=True, animated=True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.figure.bbox)
    for time in times:
        figure.set_time(time)
        canvas.restore_region(background)
        for artist in figure.animated_artists:
            figure.figure.draw_artist(artist)
        pixels = np.asarray(canvas.buffer_rgba())
        yield pixels[: len(pixels) // 2 * 2, : pixels.shape[1] // 2 * 2, :3].copy()


def _write_mp4(path: Path, images: Iterator[Array], frame_rate: int, plot_input: PlotInput, speed: float) -> None:
    import av

    first = next(images)
    with av.open(str(path), "w", format="mp4", options={"movflags": "faststart"}) as container:
        video = container.add_stream("h264", frame_rate, {"preset": "veryfast", "crf": "20"})
        video.height, video.width, video.pix_fmt = *first.shape[:2], "yuv420p"
        if plot_input.audio:
            samples, sample_rate = plot_input.audio
            audio = container.add_stream("aac", AUDIO_SAMPLE_RATE, layout="mono")
            delay = np.zeros(round(max(-plot_input.start, 0) * sample_rate), np.float32)
            stretched = np.concatenate(list(sagittal.slowed([delay, samples], sample_rate, speed)))
            audio_frame = av.AudioFrame.from_ndarray(stretched[None], format="flt", layout="mono")
            audio_frame.sample_rate, audio_frame.pts = sample_rate, 0
            container.mux([*audio.encode(audio_frame), *audio.encode(None)])
        for image in chain([first], images):
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(video.encode(None))
