"""One system's metrics, overall and per speaker, channel, utterance, phone and tract variable."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sagittal import SPREAD_90, Array, compute_offsets

from .references import Reference, TractVariableMap
from .results import (
    Metrics,
    PhoneChannelScore,
    PhoneScore,
    Score,
    SpeakerChannelMetrics,
    SpeakerMetrics,
    SystemInfo,
    SystemResult,
    UtteranceScore,
)
from .statistics import (
    COUNT,
    SUM_COUNT,
    compute_correlation,
    compute_rmse,
    compute_sums,
    compute_sums_by_label,
    nanmean,
)


@dataclass(frozen=True)
class SampledEstimate:
    """A model's output for one utterance, sampled at the reference's times."""

    values: Array
    spread: Array | None
    cost: float
    """CPU seconds per second of audio."""


class SpeakerSums:
    """The sums of one system on one speaker. `remove_offsets` first subtracts each channel's mean error."""

    def __init__(
        self,
        references: Sequence[Reference],
        estimates: Sequence[SampledEstimate],
        variable_map: TractVariableMap,
        remove_offsets: bool,
    ) -> None:
        self.references = references
        self.offsets = compute_offsets((e.values, r.track.values) for r, e in zip(references, estimates))
        shift = np.nan_to_num(self.offsets) if remove_offsets else 0
        self.critical, self.non_critical = np.zeros((2, SUM_COUNT, len(self.offsets)))
        self.phones: dict[str, Array] = {}
        self.variables: dict[str, Array] = {}
        utterance_sums, covered_count = [], 0.0
        for reference, estimate in zip(references, estimates):
            values, measured, spread = estimate.values - shift, reference.track.values, estimate.spread
            utterance_sums.append(compute_sums(values, measured))
            covered_count += np.nan if spread is None else np.sum(abs(values - measured) <= SPREAD_90 * spread)
            if reference.critical is not None:
                self.critical += compute_sums(values, measured, reference.critical)
                self.non_critical += compute_sums(values, measured, ~reference.critical)
            if reference.phones is not None:
                for phone, sums in compute_sums_by_label(values, measured, reference.phones).items():
                    self.phones[phone] = self.phones.get(phone, 0) + sums
            measured_variables = variable_map(measured)
            for name, variable in variable_map(values).items():
                sums = compute_sums(variable[:, None], measured_variables[name][:, None])
                self.variables[name] = self.variables.get(name, 0) + sums
        self.phones.pop("", None)
        self.utterances = np.array(utterance_sums)
        """(utterances, 7, channels)"""
        self.coverage = covered_count / self.utterances[:, COUNT].sum()

    def compute_metrics(self) -> Array:
        """Return (5, channels), with the fields of `Metrics` in order."""
        totals = self.utterances.sum(axis=0)
        r_utt = nanmean(compute_correlation(self.utterances), axis=0)
        critical, non_critical = compute_rmse(self.critical), compute_rmse(self.non_critical)
        return np.array([compute_rmse(totals), compute_correlation(totals), r_utt, critical, non_critical])


def summarize_system(info: SystemInfo, speakers: dict[str, SpeakerSums], channels: Sequence[str]) -> SystemResult:
    """Compute each metric per speaker and then average, so that offsets between speakers never count toward r."""

    def split_channels(metrics: Array) -> dict[str, list[Any]]:
        return {name: _round_metrics(column) for name, column in zip(channels, metrics.T) if np.isfinite(column[0])}

    metrics = np.array([speaker.compute_metrics() for speaker in speakers.values()])
    speaker_metrics, utterances, phones = {}, {}, {}
    for (name, speaker), values in zip(speakers.items(), metrics):
        by_channel = split_channels(np.vstack([values, speaker.offsets]))
        channel_metrics = {channel: SpeakerChannelMetrics(*column) for channel, column in by_channel.items()}
        speaker_metrics[name] = SpeakerMetrics(
            **vars(Metrics(*_round_metrics(nanmean(values)))), channels=channel_metrics
        )
        for reference, sums in zip(speaker.references, speaker.utterances):
            utterances[reference.utterance.name] = UtteranceScore(name, **vars(_compute_score(sums[None])))
    for phone, sums in sorted(_stack_by_key(speaker.phones for speaker in speakers.values()).items()):
        by_channel = split_channels(nanmean(compute_rmse(sums), axis=0)[None])
        channel_scores = {channel: PhoneChannelScore(*column) for channel, column in by_channel.items()}
        phones[phone] = PhoneScore(int(sums[:, COUNT].max(axis=1).sum()), _compute_score(sums).rmse, channel_scores)
    variables = _stack_by_key(speaker.variables for speaker in speakers.values())
    coverage, offset = _round_metrics(
        np.mean([(s.coverage, nanmean(abs(s.offsets))) for s in speakers.values()], axis=0)
    )
    return SystemResult(
        **vars(info),
        **vars(Metrics(*_round_metrics(nanmean(nanmean(metrics), axis=0)))),
        coverage_90=coverage,
        offset_mm=offset,
        channels={name: Metrics(*column) for name, column in split_channels(nanmean(metrics, axis=0)).items()},
        speakers=speaker_metrics,
        by_utterance=utterances,
        phones=phones,
        tract_variables={name: _compute_score(sums) for name, sums in variables.items()},
    )


def _compute_score(sums: Array) -> Score:
    """Average the metrics of (speakers, 7, channels) `sums` over channels, and then over speakers."""
    return Score(*_round_metrics(nanmean(nanmean(np.array([compute_rmse(sums), compute_correlation(sums)])))))


def _round_metrics(values: Array) -> list[Any]:
    """Convert `values` for JSON: three decimals, and None for NaN."""
    return [round(value, 3) if np.isfinite(value) else None for value in values.tolist()]


def _stack_by_key(mappings: Iterable[dict[str, Array]]) -> dict[str, Array]:
    groups: dict[str, list[Array]] = {}
    for mapping in mappings:
        for key, sums in mapping.items():
            groups.setdefault(key, []).append(sums)
    return {key: np.array(group) for key, group in groups.items()}
