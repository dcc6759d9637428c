"""The file browser."""

import os
from pathlib import Path

from sagittal import AUDIO_SUFFIXES

from ..text import sanitize_text
from .dialogs import ChoiceDialog

PARENT = "../"


class FileBrowser(ChoiceDialog):
    """Lists directories and audio files. Typed text filters the list or is a path. Returns an absolute file path."""

    def __init__(self, prompt: str, directory: Path) -> None:
        super().__init__(prompt, [])
        self.prompt = prompt
        self.input.placeholder = "Type to narrow the list, or type a path"
        self._list_directory(directory)

    def find_matches(self, text: str) -> list[str]:
        matches = super().find_matches(text)
        is_path = bool(text) and os.path.exists(self._resolve_path(text))  # noqa: PTH110 (Path.exists raises on a long name)
        return [text, *matches] if is_path and not {text, f"{text}/"} & set(matches) else matches

    def select_choice(self, choice: str) -> None:
        if (path := self._resolve_path(choice)).is_dir():
            self._list_directory(path)
            self.input.value = ""
            self.apply_filter("")
        else:
            self.dismiss(str(path))

    def _resolve_path(self, text: str) -> Path:
        return self.directory / os.path.expanduser(text)  # noqa: PTH111 (Path.expanduser raises on an unknown user)

    def _list_directory(self, directory: Path) -> None:
        self.directory, self.choices = directory.resolve(), {}
        note = ""
        try:
            with os.scandir(self.directory) as scan:
                entries = sorted(
                    (entry for entry in scan if entry.name[0] != "."), key=lambda entry: entry.name.casefold()
                )
            files = [
                entry for entry in entries if Path(entry.name).suffix.lower() in AUDIO_SUFFIXES and entry.is_file()
            ]
            self.choices = {entry.name: f"{entry.stat().st_size / 1e6:7.1f} MB" for entry in files}
            self.choices |= {f"{entry.name}/": "" for entry in entries if entry.is_dir()}
        except OSError as error:
            note = f" ({error.strerror})"
        self.choices[PARENT] = ""
        at_home = self.directory.is_relative_to(home := Path.home().resolve())
        display_path = "~" / self.directory.relative_to(home) if at_home else self.directory
        self.label.update(sanitize_text(f"{self.prompt} in {display_path}{note}"))
