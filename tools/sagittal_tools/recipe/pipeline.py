"""The whole recipe, from directories of speech to the built-in models. Each slow step is cached in OUTPUT/work."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import sagittal
from sagittal import Array, Corpus, LookaheadLimit, Model, Parts, Progress, SagittalError, replacing
from sagittal_plugins.training import quantize_parts, to_parts

from ..parallel import Workers
from . import music
from .agreement import measure_agreement
from .alignment import AlignedRecording, LabelledAudio, align_recordings, pronounce
from .assemble import assemble_models, finish_model, wrap_network
from .clip import Clip, VoiceClips
from .encoder_map import fit_encoder_map
from .examples import EncoderExampleGenerator, ExampleGenerator
from .feature_store import FeatureStore, measure_encoder_width, open_encoder
from .measured_targets import MeasuredTargets
from .phones import Segment
from .recordings import (
    SpeechRecording,
    check_unique_names,
    find_recordings,
    read_instruments,
    read_measured,
)
from .report import measure_phones, measure_speech_detection
from .student import Student, define_students, train_student
from .teacher import label_speech

FOLD_STEP_COUNT = 600
"""For each network that is trained without one measured speaker, to be scored on that speaker."""
HELD_OUT_SPEAKERS = ("1272", "1988", "2277", "3000")
"""LibriSpeech's speakers who are only reported on."""
HELD_OUT_SINGER_STRIDE = 7
"""Every so many singers are only reported on."""
MAX_RECORDINGS_PER_SPEAKER = 700
MIDI_PIECES, HELD_OUT_MIDI_PIECES = 300, 40
HELD_OUT_PROGRAMS = {"piano and guitar": music.PIANOS + music.GUITARS, "strings and winds": music.STRINGS_AND_WINDS}
CALIBRATION_RECORDINGS = 200
MEMORY_NAMES, MAX_MEMORY_RECORDINGS = ("gmem", "codebook"), 60
"""The memories are slow, so their figures come from about this many recordings of each set."""


@dataclass(frozen=True)
class Recipe:
    speech_sources: Sequence[str]
    measured_corpus: Corpus
    output_directory: Path
    encoder_name: str
    sound_fonts: Sequence[Path]
    """The first plays the training music, and the last the music that is reported on."""
    instruments_directory: Path | None
    singing_sources: Sequence[str]
    unseen_sources: Sequence[str]
    start_directory: Path | None
    """Holds the models whose networks are trained further."""
    step_share: float
    workers: Workers
    progress: Progress

    def run(self) -> None:
        """Write NAME.model for each built-in model, and figures.json."""
        if missing := [path for path in self.sound_fonts if not path.is_file()]:
            raise SagittalError(f"--sound-font {missing[0]}: no such file; pass a General MIDI sound font")
        speech = [LabelledAudio.read(item) for item in self._get_aligned(self._training_recordings)]
        encoder_map = self._fit_encoder_map()
        networks = {name: self._train_network(name, student) for name, student in self._students.items()}
        networks["default"] = quantize_parts(networks["default"], self._make_calibration_features(speech))
        models = assemble_models(networks, open_encoder(self.encoder_name), encoder_map, speech, self._fingerprints)
        for name, model in models.items():
            model.save(self.output_directory / f"{name}.model")
        figures = self._measure_models(models) | {"left-out speakers": self.cross_validate()}
        _write_json(self.output_directory / "figures.json", figures)

    @cached_property
    def _recordings(self) -> list[SpeechRecording]:
        check_unique_names([*find_recordings([*self.speech_sources, *self.unseen_sources]), *self._singing])
        by_speaker = defaultdict(list)
        for recording in find_recordings(self.speech_sources):
            by_speaker[recording.speaker].append(recording)
        return [r for group in by_speaker.values() for r in group[:: len(group) // MAX_RECORDINGS_PER_SPEAKER + 1]]

    @cached_property
    def _training_recordings(self) -> list[SpeechRecording]:
        return [recording for recording in self._recordings if not _is_held_out(recording)]

    @cached_property
    def _held_out_sets(self) -> dict[str, list[SpeechRecording]]:
        """Unseen directories that share a parent form one set, with the parent's name."""
        sets = {"English": list(filter(_is_held_out, self._recordings))}
        for recording in find_recordings(self.unseen_sources):
            sets.setdefault(Path(recording.speaker).resolve().parent.name, []).append(recording)
        return sets

    @cached_property
    def _singing(self) -> list[SpeechRecording]:
        return find_recordings(self.singing_sources, is_sung=True)

    def _select_singing(self, is_held_out: bool) -> list[AlignedRecording]:
        singers = sorted({recording.speaker for recording in self._singing})
        held_out = singers[HELD_OUT_SINGER_STRIDE - 1 :: HELD_OUT_SINGER_STRIDE]
        return self._get_aligned([r for r in self._singing if (r.speaker in held_out) == is_held_out])

    @cached_property
    def _measured_recordings(self) -> list[SpeechRecording]:
        return read_measured(self.measured_corpus)

    @cached_property
    def _fingerprints(self) -> list[str]:
        return [utterance.fingerprint() for utterance in self.measured_corpus.utterances.values()]

    @cached_property
    def _store(self) -> FeatureStore:
        store = FeatureStore(self._get_work_path("features"), self.encoder_name, self.workers)
        store.add([*self._measured_recordings, *self._training_recordings, *self._singing], self.progress)
        return store

    @cached_property
    def _alignments(self) -> dict[str, Any]:
        if not (path := self._get_work_path("alignments.json")).exists():
            held_out = [recording for recordings in self._held_out_sets.values() for recording in recordings]
            store = self._store.copy()  # so that nothing is fitted to the held-out speakers' means
            store.add(held_out, self.progress)
            recordings = [*self._training_recordings, *held_out, *self._singing]
            pronunciations = dict(zip(recordings, store.map(pronounce, recordings, self.progress, "Pronouncing")))
            fitted = self._measured_recordings, self._training_recordings
            _write_json(path, align_recordings(store, *fitted, pronunciations, self.progress))
        return dict(json.loads(path.read_text()))

    @cached_property
    def _clips(self) -> VoiceClips:
        return self._label_speech()

    @cached_property
    def _music(self) -> tuple[list[Array], list[list[Array]]]:
        piece_count = min(len(self._training_recordings), MIDI_PIECES)
        instruments = read_instruments(self.instruments_directory) if self.instruments_directory else []
        return music.render_midi(self.sound_fonts[0], piece_count, seed=0), instruments

    @cached_property
    def _students(self) -> dict[str, Student]:
        return define_students(measure_encoder_width(self.encoder_name))

    def _get_work_path(self, name: str) -> Path:
        return self.output_directory / "work" / name

    def _load_start(self, name: str) -> Model | None:
        return sagittal.load(self.start_directory / f"{name}.model") if self.start_directory else None

    def _get_aligned(self, recordings: Sequence[SpeechRecording]) -> list[AlignedRecording]:
        rows = ((recording, self._alignments.get(recording.name)) for recording in recordings)
        return [
            AlignedRecording(recording, [Segment(*s) for s in segments]) for recording, segments in rows if segments
        ]

    def _label_speech(self, left_out_speaker: str | None = None) -> VoiceClips:
        measured = [recording for recording in self._measured_recordings if recording.speaker != left_out_speaker]
        speech, singing = self._get_aligned(self._training_recordings), self._select_singing(is_held_out=False)
        return label_speech(self._store, measured, speech, singing, self.progress)

    def _fit_encoder_map(self) -> Parts:
        if not (path := self._get_work_path("encoder-map.npz")).exists():
            targets = MeasuredTargets(self._store, self._measured_recordings)
            with replacing(path) as temporary_path:
                np.savez(temporary_path, **fit_encoder_map(self._store, targets))
        with np.load(path) as stored:
            return dict(stored)

    def _train_network(self, name: str, student: Student, left_out_speaker: str | None = None) -> Parts:
        student = replace(student, step_count=max(round(self.step_share * student.step_count), 1))
        suffix = "" if left_out_speaker is None else f"-without-{left_out_speaker}"
        if not (path := self._get_work_path(f"{name}-{student.step_count}{suffix}.onnx")).exists():
            clips = self._clips if left_out_speaker is None else self._label_speech(left_out_speaker)
            worker_count = (self.workers.jobs or sagittal.usable_cores()) - 1
            generator: ExampleGenerator
            if name == "large":
                generator, start = EncoderExampleGenerator(open_encoder(self.encoder_name), clips, *self._music), None
            else:
                generator = ExampleGenerator(clips, *self._music)
                start = model.method.parts if (model := self._load_start(name)) else None
            network = train_student(student, generator, start, worker_count, path.with_suffix(".pt"), self.progress)
            with replacing(path) as temporary_path:
                temporary_path.write_bytes(to_parts(network, half=True)["network"])
        return {"layout": asdict(student.architecture), "network": path.read_bytes()}

    def _make_calibration_features(self, speech: Sequence[LabelledAudio]) -> list[Array]:
        """Return features like those of training, which set the ranges of the quantized network."""
        sample = speech[:: len(speech) // CALIBRATION_RECORDINGS + 1]
        clips = [Clip.from_phones(item.audio, item.phones) for item in sample]
        generator = ExampleGenerator(VoiceClips(clips), music.render_midi(self.sound_fonts[0], 4, seed=0), [])
        rng = np.random.default_rng(0)
        return [generator.generate(rng).features.astype(np.float32) for _ in sample]

    def _measure_models(self, models: dict[str, Model]) -> dict[str, Any]:
        sets = {name: self._get_aligned(recordings) for name, recordings in self._held_out_sets.items()}
        speech = {name: list(map(LabelledAudio.read, items)) for name, items in sets.items() if items}
        piece_count = min(sum(map(len, speech.values())) + 1, HELD_OUT_MIDI_PIECES)
        pieces = {
            name: music.render_midi(self.sound_fonts[-1], piece_count, seed=1, programs=programs)
            for name, programs in HELD_OUT_PROGRAMS.items()
        }
        singing = list(map(LabelledAudio.read, self._select_singing(is_held_out=True)))
        figures: dict[str, Any] = defaultdict(dict)
        for name, model in self.progress(list(models.items()), "Measuring"):
            lookahead = _get_lookahead(name)
            for set_name, items in speech.items():
                stride = len(items) // MAX_MEMORY_RECORDINGS + 1 if name in MEMORY_NAMES else 1
                figures[name][set_name] = measure_phones(model, items[::stride], lookahead)
            if name not in MEMORY_NAMES and "English" in speech:
                figures[name]["called speech"] = measure_speech_detection(
                    model, speech["English"], singing, pieces, lookahead
                )
        return figures

    def cross_validate(self) -> dict[str, Any]:
        """For each measured speaker, score a default network whose teacher and training left that speaker out.

        There are no figures if the start has learned from the corpus, because no speaker can then be left out.
        """
        start = self._load_start("default")
        if start and set(self._fingerprints) & set(start.manifest.provenance.get("also_seen", ())):
            return {}
        by_speaker = defaultdict(list)
        for utterance in self.measured_corpus.utterances.values():
            by_speaker[utterance.speaker].append(utterance)
        figures = {}
        for speaker, utterances in by_speaker.items() if len(by_speaker) > 1 else ():
            student = replace(self._students["default"], step_count=FOLD_STEP_COUNT)
            model = finish_model(wrap_network(self._train_network("default", student, speaker)))
            figures[speaker] = measure_agreement(model, utterances, _get_lookahead("default"))
        return figures


def _get_lookahead(name: str) -> LookaheadLimit:
    """The default model is measured as it runs live, and the others on whole files."""
    return 25 if name == sagittal.DEFAULT_MODEL else "all"


def _is_held_out(recording: SpeechRecording) -> bool:
    return recording.name.partition("-")[0] in HELD_OUT_SPEAKERS


def _write_json(path: Path, value: object) -> None:
    with replacing(path) as temporary_path:
        temporary_path.write_text(json.dumps(value))
