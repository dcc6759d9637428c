"""Assignment of utterances to sentences, and of sentences to the train, dev and test splits."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..core.errors import SagittalError
from ..core.input_files import read_text
from ..tracks.labels import SILENCE, SILENT_LABELS, fold_phones, is_word_tier
from .utterance import Utterance

SPLITS = ("train", "dev", "test")
"""The splits of a corpus: for training, for early stopping and tuning, and for scoring."""
HELD_OUT_FRACTION = 0.1


def sort_by_hash(names: Iterable[str]) -> list[str]:
    """Return the distinct `names` in a pseudo-random order that is the same on every machine."""
    return sorted(set(names), key=lambda name: hashlib.sha256(name.encode()).digest())


def complete_splits(
    utterances: Sequence[Utterance], lists: Mapping[str, list[str] | None], split_by_sentence: dict[str, str]
) -> dict[str, list[str]]:
    """Return the splits of one speaker's `utterances`. Without a train list, unlisted sentences fill absent `lists`.

    `split_by_sentence` holds the assignments for earlier speakers, which take priority, and receives the new ones.
    """
    splits = {split: lists[split] or [] for split in SPLITS}
    if lists["train"] is not None:
        return splits
    listed_names = {name for names in splits.values() for name in names}
    unlisted = [utterance for utterance in utterances if utterance.name not in listed_names]
    sentences = sort_by_hash(utterance.sentence for utterance in unlisted)
    if len(sentences) < len(SPLITS):
        return splits | {"train": [utterance.name for utterance in unlisted]}
    quota = max(round(HELD_OUT_FRACTION * len({utterance.sentence for utterance in utterances})), 1)
    inherited = [split_by_sentence.get(sentence) for sentence in sentences]
    open_splits = [split for split in ("test", "dev") if lists[split] is None]
    vacancies = iter([split for split in open_splits for _ in range(quota - inherited.count(split))])
    for sentence, split in zip(sentences, inherited):
        split_by_sentence[sentence] = split or next(vacancies, "train")
    for utterance in unlisted:
        split = split_by_sentence[utterance.sentence]
        splits[split if split in open_splits else "train"].append(utterance.name)
    return splits


def group_by_text(utterances: Iterable[Utterance], transcript_paths: Mapping[str, Path]) -> list[list[Utterance]]:
    """Return the groups of two or more `utterances` that have the same words or the same phones.

    `transcript_paths` maps an utterance's name to the file that holds its text.
    """
    groups: dict[str, list[Utterance]] = {}
    first_name_by_text: dict[tuple[str, ...], str] = {}
    for utterance in utterances:
        group = groups[utterance.name] = [utterance]
        for text in _read_texts(utterance, transcript_paths.get(utterance.name)):
            earlier_group = groups[first_name_by_text.setdefault(text, utterance.name)]
            if earlier_group is not group:
                earlier_group += group
                groups |= {member.name: earlier_group for member in group}
                group = earlier_group
    return [group for name, group in groups.items() if group[0].name == name and len(group) > 1]


def _read_texts(utterance: Utterance, transcript_path: Path | None) -> list[tuple[str, ...]]:
    """Return the word and phone sequences of `utterance`. The check reports the files that cannot be read."""
    transcripts, phones = [], []
    with suppress(SagittalError):
        transcripts += [read_text(transcript_path)] if transcript_path else []
    with suppress(SagittalError):
        transcripts += [
            " ".join(label.phone for label in labels if label.phone.lower() not in SILENT_LABELS)
            for name, labels in utterance.read_tiers().items()
            if is_word_tier(name) and any(label.phone for label in labels)
        ]
        phones = [label.phone for label in utterance.labels() or []]
    spellings = fold_phones(phones)
    texts = [("words", *re.findall(r"[^\W_]+", transcript.casefold())) for transcript in transcripts]
    texts.append(("phones", *(spellings[phone] for phone in phones if spellings[phone] != SILENCE)))
    return [text for text in texts if len(text) > 1]
