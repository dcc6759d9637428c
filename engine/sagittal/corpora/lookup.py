"""Finds the `corpus.toml` that describes a single file."""

from pathlib import Path

from ..anatomy.sensors import Point
from ..plugin.file_selection import is_recording
from ..plugin.track_files import find_sidecar_track
from .config import CONFIG_FILE, CorpusConfig
from .corpus import Corpus
from .directory import CorpusDirectory
from .utterance import Utterance


def find_utterance(path: Path) -> tuple[Utterance, tuple[Point, ...]] | None:
    """Return the utterance and the palate that the nearest `corpus.toml` gives a file, or None if none describes it.

    Args:
        path: An audio file or a track. A track without audio must be in the same directory as `corpus.toml`, unless
            that has a `[head]` section, and have the suffix of the corpus's tracks.
    """
    path = path.parent.resolve() / path.name
    directory = _find_root(path)
    if directory is None:
        return None
    corpus = Corpus(directory, strict=False, needs_tracks=False)
    for utterance in corpus.utterances.values():
        if path in (utterance.audio_path, utterance.track_path):
            return utterance, corpus.speakers[utterance.speaker].palate()
    if corpus.config.head:
        config = open_corpus_directory(path.parent).config
        return (Utterance(path.stem, path, path, None, config), config.read_palate()) if config.is_raw(path) else None
    track_suffixes = {u.track_path.suffix.lower() for u in corpus.utterances.values() if u.track_path.is_file()}
    is_export = track_suffixes and path.suffix.lower() not in track_suffixes and not is_recording(path)
    if directory != path.parent or is_export:
        return None
    track_path = (find_sidecar_track(path) or path.with_suffix(".csv")) if is_recording(path) else path
    return Utterance(path.stem, path, track_path, None, corpus.config), corpus.config.read_palate()


def open_corpus_directory(path: Path) -> CorpusDirectory:
    """Open the directory `path`. It inherits the nearest `corpus.toml` above it if that corrects head movement."""
    root = _find_root(path.resolve() / CONFIG_FILE)
    if root is None or root == path.resolve() or not CorpusConfig.load(root).head:
        return CorpusDirectory(path, needs_tracks=False)
    depth = len(path.resolve().relative_to(root).parts)
    if depth <= len(path.parents) and path.parents[depth - 1].resolve() == root:  # keep the user's spelling
        return CorpusDirectory(path, CorpusDirectory(path.parents[depth - 1]), needs_tracks=False)
    return CorpusDirectory(path.resolve(), CorpusDirectory(root), needs_tracks=False)


def _find_root(path: Path) -> Path | None:
    return next((parent for parent in path.parents if (parent / CONFIG_FILE).is_file()), None)
