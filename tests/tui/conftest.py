import asyncio

import miniaudio
import pytest

from sagittal_tui.audio import output


@pytest.fixture(autouse=True)
def isolate_home_and_audio(tmp_path, private_runtime_directory, monkeypatch):
    """Isolate the preferences, and send audio only to a PulseAudio server that the test starts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    monkeypatch.setenv("PULSE_SERVER", f"unix:{private_runtime_directory / 'pulse.sock'}")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(output, "list_backends", lambda: [miniaudio.Backend.PULSEAUDIO])


@pytest.fixture(autouse=True)
def skip_idle_wait(monkeypatch):
    """Skip the pilot's wait for an idle CPU after each key, which always times out while the dashboard plays."""

    async def yield_to_event_loop(*_):
        for _ in range(3):
            await asyncio.sleep(0.005)

    monkeypatch.setattr("textual.app.wait_for_idle", yield_to_event_loop)
