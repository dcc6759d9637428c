"""The figure of `corpus check`: where each sensor goes, under the palate."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sagittal import Anatomy, Corpus, SagittalError, Speaker, Track, plain_name

from .style import COLOURS, FOREGROUND_COLOUR, escape_text, hide_outer_spines

MAX_POINT_COUNT = 8000  # per sensor
MAX_TRACK_COUNT = 200  # per speaker


def draw_sensor_clouds(corpus: Corpus) -> Figure:
    """Draw a panel for each speaker of the checked `corpus` who has a readable track."""
    panels = []
    for speaker in corpus.speakers.values():
        utterances = [utterance for name in speaker.names if (utterance := corpus.utterances[name]).summary]
        if tracks := [utterance.track() for utterance in utterances[:: len(utterances) // MAX_TRACK_COUNT + 1]]:
            panels.append((speaker, tracks))
    if not panels:
        raise SagittalError(f"{corpus.name}: no track can be read, so there is nothing to draw")
    column_count = min(len(panels), 2)
    row_count = -(-len(panels) // column_count)
    figure = Figure(figsize=(7.5 * column_count, 4.5 * row_count), layout="constrained")
    for number, (speaker, tracks) in enumerate(panels, 1):
        _draw_speaker(figure.add_subplot(row_count, column_count, number), speaker, tracks)
    return figure


def _draw_speaker(axes: Axes, speaker: Speaker, tracks: list[Track]) -> None:
    sensors = Anatomy.bare(tracks[0].channels).sensors
    for index, sensor in enumerate(sensors):
        names = (f"{sensor}_x", f"{sensor}_y")
        x, y = np.concatenate([track.select_values(names) for track in tracks]).T
        step, colour = len(x) // MAX_POINT_COUNT + 1, COLOURS[index % len(COLOURS)]
        axes.scatter(x[::step], y[::step], s=3, color=colour, alpha=0.25, linewidths=0, rasterized=True)
        axes.scatter([], [], s=25, color=colour, label=escape_text(plain_name(sensor)))
    if palate := speaker.palate():
        axes.plot(*np.transpose(palate), color=FOREGROUND_COLOUR, label="Palate")
    if speaker.directories[0].config.head:
        axes.axhline(0, color=FOREGROUND_COLOUR, linewidth=0.6, linestyle="--", label="Occlusal plane")
    axes.set(title=escape_text(f"{speaker.name} ({tracks[0].origin})"), xlabel="Frontness, mm", ylabel="Height, mm")
    axes.set_aspect("equal", adjustable="datalim")
    hide_outer_spines(axes)
    if sensors:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
