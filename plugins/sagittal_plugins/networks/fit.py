"""Fits a network to a corpus, from scratch or from a pretrained base network."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sagittal import Example, Model, Parts, SagittalError, Training

from ..blending import get_measured_channel_mask
from .architecture import Architecture
from .base import get_member_graphs
from .base_blending import blend_with_base, compute_lip_closure_loss
from .batches import LEAD_IN_FRAMES, TrainingFrames
from .export import from_parts, to_parts
from .hyperparameters import BIDIRECTIONAL, CAUSAL, PLAIN, REFERENCE_FRAME_COUNT, Hyperparameters
from .initialization import adapt_network, create_network
from .losses import compute_critical_loss
from .network import Network, stack_delays
from .optimise import Schedule, mixed_precision, optimise, select_device
from .options import BiLstmOptions, LstmOptions
from .quantize import quantize_parts
from .training_data import Dataset, prepare_datasets

MIN_STEPS = 100
LIVE_BLOCKS = (None, 8, None, 12)  # alternate steps reset the backward direction as it is reset live
MAX_EVALUATED_EXAMPLES, MAX_EVALUATED_BATCH_FRAMES = 50, 8000
EARLY_STOP_STEPS = 400
ANY_VOICE_EARLY_STOP_STEPS, ANY_VOICE_MIN_IMPROVEMENT = 300, 0.003
SPEAKERS_FOR_ALL_STEPS, SINGLE_SPEAKER_ANCHOR = 7, 40


def fit_networks(
    training: Training, options: LstmOptions, architecture: Architecture, base: Model | None, members: int
) -> Parts:
    """Train `members` networks as the parts `network`, `network1`, ... `architecture` applies if `base` is None."""
    options = options if base else options.updated({"anchor": 0})
    graphs = get_member_graphs(base.method.parts) if base else []
    with _limit_threads(options.threads):
        config = _get_hyperparameters(options, architecture)
        datasets = prepare_datasets(training, options, config, from_parts(base.method.parts) if base else None)
        digest = hashlib.sha256(options.model_dump_json().encode() + b"".join(graphs))
        for dataset in datasets.values():
            for array in dataset.frames[:3]:
                digest.update(array.data)
        parts: Parts = {}
        for member in range(members):
            torch.manual_seed(seed := options.seed * members + member)
            if base:
                base_network = from_parts(base.method.parts | {"network": graphs[member % len(graphs)]})
                network = adapt_network(
                    base_network, base.channels, training, datasets["measured"].frames, options.dropout
                )
            else:
                network = create_network(architecture, training, options.dropout)
            name = f"{digest.hexdigest()[:16]}-{member}.pt"
            checkpoint = training.checkpoints / name if training.checkpoints else None
            is_blended = base and base.any_voice and training.any_voice and base.channels == training.channels
            closure_teacher = base_network if is_blended else None
            network = _train_network(network, closure_teacher, datasets, training, options, seed, checkpoint)
            if is_blended:
                frames = [dataset.frames for dataset in datasets.values()]
                base_shares = np.where(get_measured_channel_mask(training), options.base_share, 1)
                blend_with_base(network, base_network.cpu(), frames, base_shares, training.anatomy)
                training.provenance["base_share"] = options.base_share
            member_parts = quantize_parts(to_parts(network), [dataset.frames.features for dataset in datasets.values()])
            parts |= {"layout": member_parts["layout"], f"network{member or ''}": member_parts["network"]}
    return parts


@contextmanager
def _limit_threads(count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def _get_hyperparameters(options: LstmOptions, architecture: Architecture) -> Hyperparameters:
    if options.regime == "plain":
        return PLAIN
    return BIDIRECTIONAL if architecture.bidirectional else CAUSAL


def _train_network(
    network: Network,
    closure_teacher: Network | None,
    datasets: dict[str, Dataset],
    training: Training,
    options: LstmOptions,
    seed: int,
    checkpoint: Path | None,
) -> Network:
    device = select_device()
    architecture = network.to(device).architecture
    if closure_teacher:
        closure_teacher.to(device)
    config = _get_hyperparameters(options, architecture)
    live = isinstance(options, BiLstmOptions) and options.live_training
    phone_weight = config.phone_weight * float(np.mean(training.anatomy.travel))

    def compute_loss(step: int) -> Tensor:
        rng = np.random.default_rng([seed, step])
        batch = TrainingFrames.join(
            dataset.frames.sample_batch(rng, dataset.batch_size, config, architecture, options.mixup)
            for dataset in datasets.values()
        )
        features, tracks, critical, phones = (torch.from_numpy(array).to(device) for array in batch)
        block = LIVE_BLOCKS[step % len(LIVE_BLOCKS)] if live else None
        with mixed_precision(device):
            estimate = network(features, block=block)
        delays = architecture.delays
        samples = (estimate.positions, stack_delays(tracks, delays, torch.nan), stack_delays(critical, delays, False))
        first_axis = 0 if options.loss_threshold == "batch" else 1
        positions, tracks, critical = (part[:, config.warm_up_frames :].flatten(first_axis, 2) for part in samples)
        loss = compute_critical_loss(positions, tracks, critical, options.loss, options.loss_denominator == "all")
        if closure_teacher:
            with torch.no_grad(), mixed_precision(device):
                base_positions = closure_teacher(features, block=block).positions
            loss = loss + compute_lip_closure_loss(estimate.positions, base_positions, training.anatomy)
        if estimate.phones is None:
            return loss
        return loss - phone_weight * (stack_delays(phones, delays, 0) * estimate.phones.log_softmax(3)).sum(3).mean()

    schedule = _make_schedule(training, datasets, config, options, seed)
    dev_error = _make_error_function(training.dev, architecture) if training.dev else None
    trained = optimise(network, compute_loss, dev_error, schedule, checkpoint, training.progress)
    _check_training_error(trained, training, schedule.steps)
    return trained


def _make_schedule(
    training: Training, datasets: dict[str, Dataset], config: Hyperparameters, options: LstmOptions, seed: int
) -> Schedule:
    frame_count = sum(len(example.tracks[example.speech]) for example in training.train)
    if "teacher" in datasets:
        frame_count += int(np.isfinite(datasets["teacher"].frames.tracks).any(axis=1).sum())
    steps, anchor = config.steps * np.sqrt(frame_count / REFERENCE_FRAME_COUNT), options.anchor
    if training.any_voice and anchor and not options.teacher:
        # With few speakers the network soon overfits, and forgets the base network's many speakers.
        speaker_count = len({example.speaker for example in training.train})
        steps *= min(speaker_count / SPEAKERS_FOR_ALL_STEPS, 1)
        anchor *= max(SINGLE_SPEAKER_ANCHOR / speaker_count, 1)
    elif anchor and not options.teacher:
        steps *= config.anchored_step_share
    steps = options.steps or max(round(steps), MIN_STEPS)
    early_stop_steps, min_improvement = max(EARLY_STOP_STEPS, steps // 2), 0.0
    if training.any_voice and anchor:  # the anchor limits learning, so the dev error levels off early
        early_stop_steps, min_improvement = ANY_VOICE_EARLY_STOP_STEPS, ANY_VOICE_MIN_IMPROVEMENT
    return Schedule(
        steps,
        options.learning_rate,
        seed,
        weight_decay=config.weight_decay,
        early_stop_steps=early_stop_steps,
        min_improvement=min_improvement,
        anchor=anchor,
        use_muon=True,
        momentum=config.momentum,
        final_rate_share=config.final_rate_share,
        averaged_steps=config.averaged_share * steps + 1,
    )


def _make_error_function(examples: list[Example], architecture: Architecture) -> Callable[[Network], float]:
    """Return a function that computes a network's mean RMSE on the speech of a subsample of `examples`.

    Utterances of similar length are padded to a batch, since an LSTM is several times slower on a single one.
    """
    inputs, targets = [], []
    for example in sorted(_subsample(examples), key=lambda e: len(e.tracks[e.speech])):
        rows = slice(max(example.speech.start - LEAD_IN_FRAMES, 0), example.speech.stop + LEAD_IN_FRAMES)
        tracks = np.full_like(example.tracks, np.nan)
        tracks[example.speech] = example.tracks[example.speech]
        inputs.append(example.features[rows])
        targets.append(tracks[rows])
    batch_size, batches = max(MAX_EVALUATED_BATCH_FRAMES // len(inputs[-1]), 1), []
    for start in range(0, len(inputs), batch_size):
        group = slice(start, start + batch_size)
        length, past, ahead = max(map(len, inputs[group])), architecture.past, architecture.ahead
        features = [np.pad(x, ((past, length - len(x) + ahead), (0, 0)), "edge") for x in inputs[group]]
        padded = [np.pad(y, ((0, length - len(y)), (0, 0)), constant_values=np.nan) for y in targets[group]]
        delayed = stack_delays(torch.from_numpy(np.array(padded)), architecture.delays, torch.nan)
        batches.append((torch.from_numpy(np.array(features, np.float32)), delayed.flatten(0, 2)))

    @torch.no_grad()
    def compute_error(network: Network) -> float:
        device = network.output_centre.device
        estimates = [network(features.to(device)).positions.flatten(0, 2) for features, _ in batches]
        return _compute_rmse(torch.cat(estimates).cpu(), torch.cat([tracks for _, tracks in batches]))

    return compute_error


def _check_training_error(network: Network, training: Training, steps: int) -> None:
    """Reject a network that is no better than the rest position: weights can diverge and still be finite."""
    tracks = torch.cat([torch.from_numpy(example.tracks[example.speech]) for example in _subsample(training.train)])
    rest_error = _compute_rmse(torch.tensor(training.anatomy.rest).expand_as(tracks), tracks)
    error = _make_error_function(training.train, network.architecture)(network)
    max_ratio = 0.98 if steps >= MIN_STEPS else 1.25  # a short trial run need not have converged
    if not error <= max_ratio * rest_error:
        raise SagittalError(
            f"training failed: the error on the training speech is {error:.3g}, and the rest position gives "
            f"{rest_error:.3g}; try another learning_rate, and check that the tracks belong to the audio"
        )


def _subsample(examples: list[Example]) -> list[Example]:
    return examples[:: (len(examples) - 1) // MAX_EVALUATED_EXAMPLES + 1]


def _compute_rmse(estimates: Tensor, tracks: Tensor) -> float:
    return float(compute_critical_loss(estimates, tracks, tracks.isnan(), "all"))
