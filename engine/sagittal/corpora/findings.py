"""The results of a corpus check, grouped so that each cause is reported once."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations, takewhile
from typing import Any, Literal

from ..core.errors import SagittalError
from ..plugin.track_files import read_raw
from ..tracks.column_mapping import RawTrack, TrackOptions
from ..tracks.labels import Label
from ..tracks.track import Track
from .config import CheckName, split_format_settings
from .utterance import Utterance

log = logging.getLogger("sagittal")
FindingLevel = Literal["fault", "mended", "note"]
MAX_LISTED_EXCLUSIONS = 12


@dataclass(frozen=True)
class Finding:
    """One result of `Corpus.check`. A `level` of `fault` prevents use of the corpus; `mended` and `note` do not."""

    level: FindingLevel
    text: str
    """The files, the cause and, for a fault, the remedy."""
    utterances: tuple[str, ...] = ()
    """The names of the utterances affected."""


def log_finding(finding: Finding) -> None:
    log.warning("%s: %s", finding.level.capitalize(), finding.text)


def get_faulty_names(findings: Iterable[Finding]) -> set[str]:
    """Return the names of the utterances that have a fault among `findings`."""
    return {name for finding in findings if finding.level == "fault" for name in finding.utterances}


@dataclass
class LoadedUtterance:
    """An utterance with its track and labels, after the corrections so far."""

    utterance: Utterance
    track: Track
    labels: list[Label]

    def correct(self, **changes: Any) -> None:
        self.utterance = replace(self.utterance, correction=replace(self.utterance.correction, **changes))
        self.track, self.labels = self.utterance.track(), self.utterance.labels() or []

    def read_raw(self) -> tuple[RawTrack, TrackOptions]:
        return read_raw(self.utterance.track_path, *split_format_settings(self.utterance.config.track))

    def accepts(self, check: CheckName) -> bool:
        """Return whether `corpus.toml` accepts `check`, which then neither corrects nor rejects the files."""
        return check in self.utterance.config.checks.accept


@dataclass
class _FindingGroup:
    example: str
    utterances: list[Utterance] = field(default_factory=list)


class FindingCollector:
    """Groups findings by `cause`, which must be equal across files. The first file's `example` is shown."""

    def __init__(self) -> None:
        self._groups: dict[tuple[FindingLevel, str, str, CheckName | None, str], _FindingGroup] = {}
        self._unreadable: dict[str, tuple[str, dict[str, str]]] = {}

    def add_correction(self, utterance: Utterance, cause: str, example: str = "") -> None:
        self._add("mended", utterance, cause, example)

    def add_note(self, utterance: Utterance, cause: str, example: str = "") -> None:
        self._add("note", utterance, cause, example)

    def add_fault(
        self, utterance: Utterance, check: CheckName | None, cause: str, example: str = "", remedy: str = ""
    ) -> None:
        """Add a fault that `corpus.toml` can accept by the name `check`. The default `remedy` is exclusion."""
        if check in utterance.config.checks.accept:
            self.add_note(utterance, f"{cause}, which corpus.toml accepts", example)
        else:
            self._add("fault", utterance, cause, example, remedy, check)

    def add_read_error(self, utterance: Utterance, error: SagittalError) -> None:
        """Add `error`, whose message has the remedy. Messages that differ only in numbers are grouped."""
        paths = (utterance.audio_path, utterance.track_path, utterance.labels_path)
        path = next((str(path) for path in paths if path and str(error).startswith(f"{path}: ")), utterance.name)
        cause = str(error).removeprefix(f"{path}: ")
        self._unreadable.setdefault(re.sub(r"[\d.]+", "", cause), (cause, {}))[1][utterance.name] = path

    def to_list(self) -> list[Finding]:
        findings = [
            Finding("fault", f"{format_name_list(paths.values())}: {cause}", tuple(paths))
            for cause, paths in self._unreadable.values()
        ]
        for (level, cause, remedy, check, config_path), group in self._groups.items():
            names = [utterance.name for utterance in group.utterances]
            text = f"{format_name_list(names)}: {cause}"
            if group.example:
                text += f" (in {names[0]}, {group.example})" if len(names) > 1 else f" ({group.example})"
            if level == "fault":
                text += f"; in {config_path}, {remedy or suggest_exclusion(group.utterances)}"
            if check:
                text += f', or accept = ["{check}"] under [checks] if the files are right'
            findings.append(Finding(level, text, tuple(names)))
        return findings

    def _add(
        self,
        level: FindingLevel,
        utterance: Utterance,
        cause: str,
        example: str,
        remedy: str = "",
        check: CheckName | None = None,
    ) -> None:
        key = (level, cause, remedy, check, str(utterance.config_path))
        utterances = self._groups.setdefault(key, _FindingGroup(example)).utterances
        if not utterances or utterances[-1].name != utterance.name:
            utterances.append(utterance)


def suggest_exclusion(utterances: list[Utterance]) -> str:
    """Return the remedy that excludes `utterances`."""
    names = [json.dumps(utterance.own_name, ensure_ascii=False) for utterance in utterances]
    ellipsis = ", ..." if len(names) > MAX_LISTED_EXCLUSIONS else ""
    return f"put exclude = [{', '.join(names[:MAX_LISTED_EXCLUSIONS])}{ellipsis}] under [files]"


def suggest_speakers(groups: Sequence[Sequence[Utterance]]) -> str:
    """Return the remedy that makes each of `groups` a speaker, by name prefix if the prefixes differ."""
    names = [[utterance.own_name for utterance in group] for group in groups]
    prefixes = [_get_common_prefix(group_names) for group_names in names]
    if any(first.startswith(second) for first, second in permutations(prefixes, 2)):
        entries = [f'["{group_names[0]}", ...]' for group_names in names]
    else:
        entries = [f'"{prefix}*"' for prefix in prefixes]
    lines = " and ".join(f"speaker{number} = {entry}" for number, entry in enumerate(entries, 1))
    return f"name each speaker under [speakers], as in {lines}"


def _get_common_prefix(names: Sequence[str]) -> str:
    return "".join(letters[0] for letters in takewhile(lambda letters: len(set(letters)) == 1, zip(*names)))


def format_name_list(names: Iterable[str]) -> str:
    """Join the first three `names`, followed by the count of the rest."""
    all_names = list(names)
    return ", ".join(all_names[:3]) + (f" and {len(all_names) - 3} more" if len(all_names) > 3 else "")
