"""A corpus: recordings of one or more speakers, each with a track and optional phone labels."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path, PurePosixPath

from ..anatomy.sensors import Point
from ..core.errors import SagittalError, unknown_name
from ..core.input_files import PathLike
from ..core.progress import Progress, quietly
from ..inference.model import Model, load
from ..plugin.file_selection import labels_by_name
from .checks import check_utterances
from .directory import LIST_STEMS, CorpusDirectory
from .findings import Finding, format_name_list, log_finding
from .naming import find_speakers, get_titles, resolve_list, suggest_layout
from .splits import SPLITS, complete_splits, group_by_text, sort_by_hash
from .utterance import Utterance

MAX_REPORTED_FAULTS = 3


@dataclass
class Speaker:
    """One speaker of a corpus, with a `name`. Positions are comparable only within a speaker."""

    name: str
    names: list[str] = field(default_factory=list)
    """The names of the speaker's utterances."""
    directories: list[CorpusDirectory] = field(default_factory=list)
    recording_order: list[str] | None = None
    """The same names in recording order, or None if that is unknown."""

    def palate(self) -> tuple[Point, ...]:
        """Read the measured palate from back to front. The result is empty if there is none."""
        return self.directories[0].config.read_palate()


@dataclass
class _SpeakerDirectory:
    """One speaker's utterances in one directory, and the names among them in each of `LIST_STEMS`."""

    directory: CorpusDirectory
    names: list[str]
    lists: dict[str, list[str] | None] = field(default_factory=dict)


class Corpus:
    """The recordings in one or more directories.

    Each directory is one speaker, unless its `corpus.toml` names several. `train.txt`, `dev.txt` and `test.txt` list
    the splits, and `order.txt` the recording order. The constructor pairs the files and reads only their texts.
    `checked()` validates them, and all building and scoring calls it.

    Args:
        folder: A directory, or a sequence of them.
        labels: A directory of label files to use instead of the corpus's own.
        strict: If False, faults in the pairing of files are appended to `faults` instead of being raised.
        needs_tracks: If False, audio without a track is an utterance too.
    """

    def __init__(
        self,
        folder: PathLike | Sequence[PathLike],
        *,
        labels: PathLike | None = None,
        strict: bool = True,
        needs_tracks: bool = True,
    ) -> None:
        self.directories = [Path(path) for path in ([folder] if isinstance(folder, str | os.PathLike) else folder)]
        self.faults: list[str] = []
        self.findings: list[Finding] | None = None
        """The results of the check, or None before it."""
        self.estimated: list[str] = []
        """After the check, the names of the utterances whose tracks a model estimated."""
        self.utterances: dict[str, Utterance] = {}
        self.speakers: dict[str, Speaker] = {}
        self._labels_directory = Path(labels) if labels else None
        self._strict = strict
        self._notes: list[Finding] = []
        self._splits: dict[str, list[str]] = {split: [] for split in SPLITS}
        titles = get_titles(self.directories)
        self._roots = [CorpusDirectory(path, None, needs_tracks) for path in self.directories]
        self.name = " + ".join(titles)
        self.folder = self.directories[0]
        self.config = self._roots[0].config
        counts = Counter(name for root, title in zip(self._roots, titles) for name in root.config.speakers or [title])
        ambiguous_speakers = {name for name, count in counts.items() if count > 1}
        parts = [
            part for root, title in zip(self._roots, titles) for part in self._add(root, title, ambiguous_speakers)
        ]
        known_texts = self._merge_sentences(parts) if needs_tracks else set()
        known_texts |= {
            u.sentence for u in self.utterances.values() if u.config.files.sentence or u.sentence != u.audio_path.stem
        }
        split_by_sentence: dict[str, str] = {}
        for part in parts:
            # Equal file names do not show equal texts, and would leave a smaller speaker with no test utterance.
            split_by_sentence = {text: split for text, split in split_by_sentence.items() if text in known_texts}
            self._assign_splits(part, split_by_sentence)

    def split(self, name: str) -> list[Utterance]:
        """Return the utterances of the split `name`: `train`, `dev` or `test`."""
        if name not in SPLITS:
            raise unknown_name("split", name, SPLITS)
        return [self.utterances[member] for member in self._splits[name]]

    def sentences(self) -> list[str]:
        """Return the distinct sentences, in a pseudo-random order that is the same on every machine."""
        return sort_by_hash(utterance.sentence for utterance in self.utterances.values())

    def check(self, progress: Progress = quietly, model: Model | None = None) -> "Corpus":
        """Read every file, reporting to `progress`, and return a copy with corrected utterances and `findings`.

        With `model`, the tracks are also compared with its estimates, to find those out of step with their audio.
        """
        return self._check(progress, model, is_sampled=False) if self.findings is None else self

    def _check(self, progress: Progress, model: Model | None, is_sampled: bool) -> "Corpus":
        palates = {name: speaker.palate() for name, speaker in self.speakers.items()}
        loaded, findings = check_utterances(list(self.utterances.values()), palates, progress, model, is_sampled)
        checked = copy(self)
        checked.__dict__.pop("channels", None)  # the check may have dropped a sensor
        checked.utterances = self.utterances | {item.utterance.name: item.utterance for item in loaded}
        checked.findings = [*(Finding("fault", fault) for fault in self.faults), *self._notes, *findings]
        checked.estimated = [item.utterance.name for item in loaded if item.track.estimated]
        return checked

    def checked(self, progress: Progress = quietly) -> "Corpus":
        """Run `check` with `progress`, raise `SagittalError` for a fault, and log the other findings.

        A sample of each speaker's tracks is compared with the default model's estimates.
        """
        checked = self._check(progress, load(), is_sampled=True) if self.findings is None else self
        findings = checked.findings or []
        if faults := [finding.text for finding in findings if finding.level == "fault"]:
            omitted_count = len(faults) - MAX_REPORTED_FAULTS
            suffix = f". `sagittal corpus check` lists {omitted_count} more" if omitted_count > 0 else ""
            raise SagittalError(". Also, ".join(faults[:MAX_REPORTED_FAULTS]) + suffix)
        if checked is not self:
            for finding in findings:
                log_finding(finding)
        return checked

    def with_splits(self, train: Iterable[str], dev: Iterable[str] = (), test: Iterable[str] = ()) -> "Corpus":
        """Return a copy whose splits are the utterances named in `train`, `dev` and `test`."""
        corpus = copy(self)
        corpus._splits = dict(zip(SPLITS, (list(train), list(dev), list(test))))
        return corpus

    @cached_property
    def channels(self) -> tuple[str, ...]:
        """The union of the speakers' channels."""
        utterances = (self.utterances[speaker.names[0]] for speaker in self.speakers.values())
        return tuple(dict.fromkeys(channel for utterance in utterances for channel in utterance.track().channels))

    def files(self) -> list[Path]:
        """Return the paths of all input files."""
        paths = [path for u in self.utterances.values() for path in (u.audio_path, u.track_path, u.labels_path)]
        speaker_directories = (directory for speaker in self.speakers.values() for directory in speaker.directories)
        for directory in dict.fromkeys([*self._roots, *speaker_directories]):
            paths += [*directory.list_files(".txt", ".toml").values(), *directory.config.list_calibration_files()]
        return [path for path in paths if path]

    def palate(self) -> tuple[Point, ...]:
        """Read the measured palate of the only speaker. The result is empty with none, or with several speakers."""
        return next(iter(self.speakers.values())).palate() if len(self.speakers) == 1 else ()

    @property
    def recording_order(self) -> list[str] | None:
        """The names of the utterances whose recording order is known, in that order, grouped by speaker."""
        return [name for speaker in self.speakers.values() for name in speaker.recording_order or ()] or None

    def _report_fault(self, message: str) -> None:
        if self._strict:
            raise SagittalError(message)
        self.faults.append(message)

    def _add(self, root: CorpusDirectory, title: str, ambiguous_speakers: set[str]) -> list[_SpeakerDirectory]:
        """Add the speakers under `root`. A name in `ambiguous_speakers` gets `title` as a prefix."""
        root_prefix = PurePosixPath(title if len(self.directories) > 1 else "")
        parts = []
        names_by_directory: dict[CorpusDirectory, list[str]] = {root: []}
        for speaker, directory, sentences in find_speakers(root, title):
            speaker = f"{title}/{speaker}" if speaker in ambiguous_speakers and speaker != title else speaker
            prefix = root_prefix / directory.path.relative_to(root.path).as_posix()
            if names := self._add_utterances(speaker, directory, prefix, sentences):
                parts.append(_SpeakerDirectory(directory, names))
            for container in dict.fromkeys((root, directory)):
                names_by_directory.setdefault(container, []).extend(names)
        for directory in names_by_directory:
            self._report_unpaired_files(directory)
        if unassigned := [stem for stem in root.names if str(root_prefix / stem) not in self.utterances]:
            self._report_fault(
                f"{root.config_path}: no entry under [speakers] matches {format_name_list(unassigned)}; add one"
            )
        if not parts:
            self._report_fault(f"{root.path}: the directory holds no recordings; {suggest_layout(root)}")
        for stem in LIST_STEMS:
            lists = {d: resolve_list(d, stem, names, self._report_fault) for d, names in names_by_directory.items()}
            for part in parts:
                listed = lists[root if lists[part.directory] is None else part.directory]
                members = set(part.names)
                part.lists[stem] = listed and [name for name in listed if name in members]
        return parts

    def _add_utterances(
        self, speaker_name: str, directory: CorpusDirectory, prefix: PurePosixPath, sentences: dict[str, str]
    ) -> list[str]:
        """Add an utterance for each file stem in `sentences`, and return their names."""
        labels = directory.labels
        if self._labels_directory:
            labels = labels_by_name(path) if (path := self._labels_directory / prefix).is_dir() else {}
        names = [str(prefix / stem) for stem in sentences]
        for name, (stem, sentence) in zip(names, sentences.items()):
            if name in self.utterances:
                raise SagittalError(
                    f"{directory.config_path}: {name} belongs to both {self.utterances[name].speaker} and "
                    f"{speaker_name}; make their entries under [speakers] differ"
                )
            self.utterances[name] = Utterance(
                name,
                directory.audio[stem],
                directory.tracks.get(stem, directory.path / f"{stem}.csv"),
                labels.get(stem),
                directory.config,
                speaker_name,
                directory.config.files.extract_sentence(stem) or sentence,
                directory.config_path,
                (directory.relative_path / stem).as_posix(),
            )
        if names:
            speaker = self.speakers.setdefault(speaker_name, Speaker(speaker_name))
            speaker.names += names
            speaker.directories.append(directory)
        return names

    def _merge_sentences(self, parts: list[_SpeakerDirectory]) -> set[str]:
        """Give the takes of one text the same `sentence`, unless `corpus.toml` sets it or too few would remain.

        Return the sentences that have several takes.
        """
        candidates = [utterance for utterance in self.utterances.values() if not utterance.config.files.sentence]
        transcript_paths = {}
        for part in parts:
            text_files = part.directory.list_files(".txt")
            for name in part.names:
                path = text_files.get(PurePosixPath(name).name)
                if path and path not in (self.utterances[name].track_path, self.utterances[name].labels_path):
                    transcript_paths[name] = path
        merged = dict(self.utterances)
        groups = group_by_text(candidates, transcript_paths)
        for group in groups:
            merged |= {utterance.name: replace(utterance, sentence=group[0].sentence) for utterance in group}
        for part in parts:
            old_count, new_count = (len({u[name].sentence for name in part.names}) for u in (self.utterances, merged))
            if new_count >= min(len(SPLITS), old_count):
                self.utterances |= {name: merged[name] for name in part.names}
            elif old_count >= len(SPLITS):
                text = f"{part.directory.path}: there are fewer than three texts, so the splits share them"
                self._notes.append(Finding("note", text))
        return {group[0].sentence for group in groups}

    def _assign_splits(self, part: _SpeakerDirectory, split_by_sentence: dict[str, str]) -> None:
        """Add the utterances of `part` to the splits and to their speaker's recording order."""
        utterances = [self.utterances[name] for name in part.names]
        order = part.lists["order"]
        if part.directory.config.files.order == "names":
            order = sorted(part.names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))
        if order:
            speaker = self.speakers[utterances[0].speaker]
            speaker.recording_order = [*(speaker.recording_order or ()), *order]
        for first, second in combinations(SPLITS, 2):
            if overlap := sorted(set(part.lists[first] or ()) & set(part.lists[second] or ())):
                self._report_fault(
                    f"{part.directory.path}: {format_name_list(overlap)} is in both {first}.txt and {second}.txt; "
                    "keep one"
                )
        for split, names in complete_splits(utterances, part.lists, split_by_sentence).items():
            self._splits[split] += names

    def _report_unpaired_files(self, directory: CorpusDirectory) -> None:
        audio, tracks = directory.audio, directory.tracks
        for missing_kind, files, counterparts in (("track", audio, tracks), ("audio", tracks, audio)):
            unpaired = [path.name for name, path in files.items() if name not in counterparts]
            if unpaired and directory.needs_tracks:
                self._report_fault(
                    f"{directory.path}: no {missing_kind} for {format_name_list(unpaired)}; "
                    "add it, or move the file away"
                )
        unpaired_labels = [p.name for name, p in directory.labels.items() if name not in audio and name not in tracks]
        for names, cause in (
            (sorted(directory.excluded_names), "excluded by corpus.toml"),
            (unpaired_labels, "no recording has the name of the label file, so it is left out"),
        ):
            if names:
                self._notes.append(Finding("note", f"{directory.path}: {format_name_list(names)}: {cause}"))
