"""Phones for a corpus that has none: aligned to a transcript, or else model-labelled."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import sagittal
from sagittal import Corpus, Label, Model, Progress, SagittalError, Utterance


def label_corpus(
    corpus: Corpus,
    model: Model,
    output: Path | None,
    progress: Progress,
    text: str | None = "",
    on_error: Callable[[SagittalError], None] | None = None,
) -> tuple[Counter[str], int]:
    """Write labels for `corpus` without replacing a file. `text` is as for `align_transcript`.

    Return the number of recordings for each origin of the labels, and the number that already had labels.
    """
    targets = {
        name: output / f"{name}.lab" if output else _get_label_path(utterance)
        for name, utterance in corpus.utterances.items()
        if output or not utterance.labels()
    }
    names = [
        name
        for name, target in targets.items()
        if not target.exists() and not (output and target.with_suffix(".TextGrid").exists())
    ]
    origin_counts: Counter[str] = Counter()
    for name in progress(names, "Labelling"):
        utterance, path = corpus.utterances[name], targets[name]
        try:
            tiers = sagittal.align_transcript(utterance.audio_path, text)
        except SagittalError as error:
            if on_error is None:
                raise
            on_error(error)
            continue
        phones = tiers["phones"] if tiers else _guess_phones(utterance, model)
        has_label_settings = utterance.config.files.labels or utterance.config.labels
        if tiers and not has_label_settings and not path.with_suffix(".TextGrid").exists():
            sagittal.write_tiers(path.with_suffix(".TextGrid"), tiers)  # a .lab file cannot hold the words
        else:
            sagittal.write_tiers(path, {"phones": phones})
        origin_counts[sagittal.get_label_origin(phones)] += 1
    return origin_counts, len(corpus.utterances) - len(names)


def _guess_phones(utterance: Utterance, model: Model) -> list[Label]:
    track = model.invert(*utterance.audio())
    if "phone" not in track.extras:
        raise SagittalError(f"{model.name}: the model has no `phone` output; use the default model")
    return sagittal.phone_labels(track["phone"], track.times)


def _get_label_path(utterance: Utterance) -> Path:
    """Return the path at which the corpus expects the labels of `utterance`."""
    files, relative_name = utterance.config.files, Path(utterance.own_name)
    pattern = files.labels or "*.lab"
    if not pattern.lower().endswith(".lab"):
        raise SagittalError(
            f"{utterance.config_path}: the labels pattern is {pattern}; write the .lab files elsewhere with -o"
        )
    return files.resolve_pattern(
        pattern.replace("*", relative_name.name), utterance.config_path.parent, relative_name.parent
    )
