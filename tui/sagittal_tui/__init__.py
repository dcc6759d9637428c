"""The dashboard: a protocol client for live engines, and a player that inverts files in process."""

from .actions import resolve_audio_file
from .app import Dashboard
from .sessions.engine_process import EngineProcess
from .sessions.file_session import OpenedFiles
from .sessions.session import LaunchOptions
from .state.preferences import Preferences
from .terminal import redirect_piped_audio, silence_native_stderr

__all__ = [
    "Dashboard",
    "EngineProcess",
    "LaunchOptions",
    "OpenedFiles",
    "Preferences",
    "redirect_piped_audio",
    "resolve_audio_file",
    "silence_native_stderr",
]
