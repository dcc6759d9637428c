"""The summary that `corpus check` prints."""

from collections import Counter

import numpy as np

from sagittal import RESIDUAL_COLUMN, SPLITS, Corpus, Speaker, Track, Utterance, fold_phones, get_label_origin

SpeakerSummary = tuple[list[str], list[tuple[str, ...]]]
"""Lines of text, and the rows of a table of channels."""


def summarize_speakers(corpus: Corpus) -> list[SpeakerSummary]:
    """Summarise the readable utterances of each speaker of the checked `corpus`."""
    return [summary for speaker in corpus.speakers.values() if (summary := _summarize_speaker(corpus, speaker))]


def _summarize_speaker(corpus: Corpus, speaker: Speaker) -> SpeakerSummary | None:
    utterances = [utterance for name in speaker.names if (utterance := corpus.utterances[name]).summary]
    if not utterances:
        return None
    tracks = [utterance.track() for utterance in utterances]
    label_lists = [labels for utterance in utterances if (labels := utterance.labels())]
    phones = set(fold_phones(label.phone for labels in label_lists for label in labels).values())
    label_origins = Counter(get_label_origin(labels) for labels in label_lists)
    minutes = sum(utterance.audio_summary().seconds for utterance in utterances) / 60
    rates = sorted({round(1 / np.median(np.diff(track.times))) for track in tracks if len(track) > 1})
    estimate_count = sum(track.estimated for track in tracks)
    origin = "estimated by a model, not measured" if estimate_count == len(tracks) else "measured"
    if 0 < estimate_count < len(tracks):
        origin = f"{estimate_count} of them estimated by a model"
    sizes = {split: sum(utterance.speaker == speaker.name for utterance in corpus.split(split)) for split in SPLITS}
    order = "known, so drift is removed" if speaker.recording_order else "unknown"
    lines = [
        f"{speaker.name}: {len(tracks)} utterances, {minutes:.1f} minutes",
        f"tracks: {', '.join(map(str, rates))} Hz, {origin}",
        "splits: " + ", ".join(f"{size} {split}" for split, size in sizes.items()),
        f"labels: {len(label_lists)} utterances, {len(phones)} phones"
        + "".join(f"; {count} {name}" for name, count in label_origins.items() if name != "given"),
        f"recording order: {order}; palate: {len(speaker.palate())} points",
    ]
    lines += _summarize_residuals(utterances, tracks)
    rows: list[tuple[str, ...]] = [("channel", "mean, mm", "sd, mm", "missing")]
    for name in dict.fromkeys(name for track in tracks for name in track.channels):
        column = np.concatenate([track[name] for track in tracks if name in track.channels])
        if len(finite := column[np.isfinite(column)]):
            rows.append((name, f"{finite.mean():.1f}", f"{finite.std():.1f}", f"{1 - len(finite) / len(column):.1%}"))
    return lines, rows


def _summarize_residuals(utterances: list[Utterance], tracks: list[Track]) -> list[str]:
    """Return a line on how far the references are from rigid, if the tracks are corrected for head movement."""
    mean_squares = {
        utterance.name: np.nanmean(track[RESIDUAL_COLUMN] ** 2)
        for utterance, track in zip(utterances, tracks)
        if RESIDUAL_COLUMN in track
    }
    if not mean_squares:
        return []
    worst_name = max(mean_squares, key=mean_squares.__getitem__)
    mean, worst = np.sqrt([np.mean(list(mean_squares.values())), mean_squares[worst_name]])
    return [f"head: corrected; the references' RMS residual is {mean:.2f} mm, at most {worst:.2f} mm ({worst_name})"]
