"""The result of an evaluation. The field names are the keys of its JSON; a metric is None where it is undefined."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Score:
    rmse: float | None
    r: float | None


@dataclass(frozen=True)
class Metrics(Score):
    r_utt: float | None
    rmse_critical: float | None
    rmse_non_critical: float | None


@dataclass(frozen=True)
class SpeakerChannelMetrics(Metrics):
    offset: float | None
    """The mean error in mm."""


@dataclass(frozen=True)
class SpeakerMetrics(Metrics):
    channels: dict[str, SpeakerChannelMetrics]


@dataclass(frozen=True)
class UtteranceScore:
    speaker: str
    rmse: float | None
    r: float | None


@dataclass(frozen=True)
class PhoneChannelScore:
    rmse: float | None


@dataclass(frozen=True)
class PhoneScore:
    samples: int
    rmse: float | None
    channels: dict[str, PhoneChannelScore]


@dataclass(frozen=True)
class SystemInfo:
    name: str
    variant_of: str | None
    cross_validated: bool
    seen_utterances: int
    seen_speakers: list[str]
    """The scored speakers of whom the model has seen any recording, in whichever split."""
    built_from_estimates: bool
    offsets_removed: bool
    lookahead: float | Literal["all"]
    lookahead_ms: float
    cost: float
    """The median over utterances of the CPU seconds per second of audio."""


@dataclass(frozen=True)
class SystemResult(SystemInfo):
    rmse: float
    r: float
    r_utt: float | None
    rmse_critical: float | None
    rmse_non_critical: float | None
    coverage_90: float | None
    offset_mm: float
    channels: dict[str, Metrics]
    speakers: dict[str, SpeakerMetrics]
    by_utterance: dict[str, UtteranceScore]
    phones: dict[str, PhoneScore]
    tract_variables: dict[str, Score]
    rmse_interval: list[float] | None = None
    r_interval: list[float] | None = None


@dataclass(frozen=True)
class PairComparison:
    """The bootstrap probability that `model` has a lower RMSE than `over`, and the interval of the improvement."""

    model: str
    over: str
    probability: float
    improvement_percent: list[float]


@dataclass(frozen=True)
class FoldSummary:
    by: Literal["speaker", "sentence"]
    count: int
    sentences: int
    utterances: int
    tests: list[list[str]]


@dataclass(frozen=True)
class SweepPoint:
    model: str
    setting: str
    value: float
    rmse: float
    r: float
    cost: float


@dataclass(frozen=True)
class LossScores:
    """A network's RMSE by other readings of Fang's scoring."""

    by_utterance: float
    """The mean of the test utterances' RMSEs."""
    own_loss: float
    """The network's training loss, computed on the test split."""
    train: float
    train_critical: float | None
    """With `train`, on an evenly spaced sample of the training split."""


@dataclass(frozen=True)
class EvaluationResult:
    corpus: str
    split: str
    utterances: int
    speakers: list[str]
    tracks: str
    estimated_utterances: int
    unscored_channels: list[str]
    unscored_utterances: int
    resampled: Literal["speakers", "utterances"] | None
    models: list[SystemResult]
    pairs: list[PairComparison] = field(default_factory=list)
    # Only some commands set the remaining fields, and the JSON omits those that are None.
    folds: FoldSummary | None = None
    mocha: bool | None = None
    phones: str | None = None
    sweeps: list[SweepPoint] | None = None
    speaker_pairs: dict[str, list[PairComparison]] | None = None
    loss_scores: dict[str, LossScores] | None = None

    def to_json(self) -> str:
        values = {name: value for name, value in asdict(self).items() if value is not None or name == "resampled"}
        return json.dumps(values, indent=1)
