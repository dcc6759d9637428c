"""Snapshots of each view on synthetic frames. After an intended change: pytest tests/tui --snapshot-update."""

import numpy as np
import pytest
from scripted import ANATOMY, REST, FakeClient, open_files
from support import wait_until_app

import sagittal
from sagittal_tui import Dashboard, Preferences

VIEWS = {
    "live": ("live", ""),
    "file": ("file", "down down down x"),
    "comparison": ("compared", "down down down down"),
    "lips-and-vowels": ("file", "2 3 down down down down down down T i y enter"),
    "head": ("file", "f down down down down down"),
    "traces": ("file", "c"),
    "targets": ("file", "T"),
    "browser": ("file", "o"),
    "help": ("live", "question_mark"),
}


def make_setup(keys):
    async def set_up(pilot):
        app = pilot.app
        if app.view.stream:
            await wait_until_app(app, "clients 1")
        else:
            await wait_until_app(
                app, lambda: app.view.playing and app.view.frames.file.scanned_frame_count > app.view.frames.newest
            )
            app.player.pause()
            app.player.seek(0)
        for key in keys.split():
            await pilot.press(key)
        for entry in app.screen.query("Input"):
            entry.cursor_blink = False
        for _ in range(2):  # the readouts may change the layout, and then the drawings must follow
            app.update_readouts()
            await pilot.pause()
            app.draw()
        await pilot.pause()

    return set_up


def create_dashboard(kind, directory):
    return Dashboard(FakeClient() if kind == "live" else open_files(directory, compared=kind == "compared"))


@pytest.mark.parametrize("size", [(80, 24), (120, 40)], ids=["80x24", "120x40"])
@pytest.mark.parametrize("view", VIEWS)
def test_view(snap_compare, tmp_path, view, size):
    kind, keys = VIEWS[view]
    assert snap_compare(create_dashboard(kind, tmp_path), terminal_size=size, run_before=make_setup(keys))


def test_without_colour(snap_compare, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert snap_compare(create_dashboard("compared", tmp_path), run_before=make_setup("down down x"))


def create_tilted_memory_dashboard():
    """Create a dashboard with five sensors rotated by 20 degrees about another origin, and a measured track."""
    columns = [0, 1, 2, 3, 6, 7, 8, 9, 10, 11]

    def transform(values):
        rotated = (values[..., columns[::2]] + 1j * values[..., columns[1::2]]) * np.exp(-1j * np.radians(20))
        return np.stack([rotated.real, rotated.imag], axis=-1).reshape(*values.shape[:-1], -1).round(3) + 60

    channels, travel = ([field[column] for column in columns] for field in (ANATOMY.channels, ANATOMY.travel))
    client = FakeClient(
        sagittal.Anatomy(channels=channels, rest=transform(REST).tolist(), travel=travel),
        transform,
        hello={"reference": "measured"},
        reference=lambda values: np.roll(values, 3, axis=0),
        episode=lambda values: np.full(values.shape, 12),
        switched=lambda values: values % 1 > 0.8,
        beam=lambda values: np.full(values.shape, 0.6),
    )
    return Dashboard(client, preferences=Preferences(theme="textual-light"))


def test_a_tilted_memory_on_a_light_theme(snap_compare):
    assert snap_compare(create_tilted_memory_dashboard(), terminal_size=(100, 30), run_before=make_setup(""))
