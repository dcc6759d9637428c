"""Trains a network to give the teacher's tracks and phones."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from sagittal import Parts, Progress
from sagittal_plugins import SPECTRAL_BANDS
from sagittal_plugins.training import (
    Architecture,
    LstmState,
    Network,
    Schedule,
    from_parts,
    mixed_precision,
    optimise,
    select_device,
)

from .clip import EMBEDDING_SIZE
from .examples import ExampleGenerator
from .head import CHANNELS
from .losses import ArticulationLoss
from .phones import PHONE_NAMES
from .replay_buffer import ReplayBuffer


@dataclass(frozen=True)
class Student:
    """A network, and how it is trained. See `ReplayBuffer` for `reuse_count` and `initial_chunk_count`."""

    architecture: Architecture
    step_count: int
    reuse_count: int
    initial_chunk_count: int = 48
    dropout: float = 0.0
    start_share: float = 0.0
    """The start's share of the final weights. Averaging the two generalizes better to other speakers and languages."""


def define_students(encoder_width: int) -> dict[str, Student]:
    """Return each built-in model's network. That of `large` reads an encoder's features, which are slow to generate."""
    channel_count = len(CHANNELS)
    causal = Architecture(SPECTRAL_BANDS, channel_count, 4, 0, 2, 160, False, delays=5, phones=PHONE_NAMES)
    bidirectional = Architecture(SPECTRAL_BANDS, channel_count, 4, 2, 2, 300, True, phones=PHONE_NAMES)
    on_encoder = Architecture(encoder_width, channel_count, 0, 0, 2, 256, True, phones=PHONE_NAMES)
    return {
        "default": Student(causal, step_count=6_500, reuse_count=3, start_share=0.6),
        "bilstm": Student(bidirectional, step_count=2_200, reuse_count=1, start_share=0.47),
        "large": Student(on_encoder, step_count=2_400, reuse_count=8, initial_chunk_count=340, dropout=0.1),
    }


MAX_SEQUENCES, SEQUENCE_FRAMES = 24, 144
BACKWARD_BLOCKS = (None, None, 8, None, None, 12)
"""The frames after which the backward direction restarts, in successive steps. Live it runs on short blocks."""
LIVE_DELAY, OTHER_DELAYS = 1, (0, 4, 2, 4, 3)
LEARNING_RATE, CONTINUED_LEARNING_RATE = 3e-3, 8e-4
WEIGHT_DECAY = 0.03
# Predicting the encoder's components gives better hidden layers. That output is dropped after training.
EMBEDDING_WEIGHT, EMBEDDING_DELAY = 1.0, 2
NORMALIZATION_EXAMPLES = (12, 300)
"""The fewest and the most. A short trial run needs few, but some of them must have speech."""


def train_student(
    student: Student,
    generator: ExampleGenerator,
    start: Parts | None,
    worker_count: int,
    checkpoint: Path,
    progress: Progress,
) -> Network:
    """Train `student` from the stored network `start` or from random weights, or resume `checkpoint`."""
    architecture, step_count = student.architecture, student.step_count
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    device = select_device()
    network = _initialize_network(student, start, generator)
    network.embeddings = embedding_head = nn.Linear(architecture.width, EMBEDDING_SIZE)
    nn.init.zeros_(embedding_head.weight)
    network.to(device)
    articulation_loss = ArticulationLoss(network.output_scale)
    shape = min(step_count, MAX_SEQUENCES), SEQUENCE_FRAMES  # a short trial run needs no large batch
    context, initial_chunk_count = (architecture.past, architecture.ahead), min(student.initial_chunk_count, step_count)
    buffer = ReplayBuffer(generator, shape, context, student.reuse_count, initial_chunk_count, worker_count, device)
    state: LstmState = []

    def compute_loss(step: int) -> Tensor:
        (features, tracks, phones, embeddings), keeps_state = buffer.read(step)
        initial_state = [(h.detach() * keeps_state[:, None], c.detach() * keeps_state[:, None]) for h, c in state]
        with mixed_precision(device):
            estimate = network(features.float(), initial_state, BACKWARD_BLOCKS[step % len(BACKWARD_BLOCKS)])
            predicted = embedding_head(estimate.hidden[:, EMBEDDING_DELAY:])
        state[:] = estimate.state
        assert estimate.phones is not None
        expected = embeddings[:, :-EMBEDDING_DELAY].float()
        is_known = (phones[:, :-EMBEDDING_DELAY, None] > 0) & (expected != 0)
        loss = EMBEDDING_WEIGHT * ((predicted.float() - expected) * is_known).square().mean()
        # Each step trains the live delay and one other. The delays share all layers but the last.
        delays = {delay % architecture.delays for delay in (LIVE_DELAY, OTHER_DELAYS[step % len(OTHER_DELAYS)])}
        for delay in delays:
            outputs = estimate.positions[:, delay:, delay], estimate.phones[:, delay:, delay]
            length = SEQUENCE_FRAMES - delay
            loss = loss + articulation_loss(*outputs, tracks[:, :length], phones[:, :length]) / len(delays)
        return loss

    schedule = Schedule(
        step_count, CONTINUED_LEARNING_RATE if start else LEARNING_RATE, weight_decay=WEIGHT_DECAY, use_muon=True
    )
    trained = optimise(network, compute_loss, None, schedule, checkpoint, progress)
    del trained.embeddings
    for name, start_weights in from_parts(start).state_dict().items() if start else ():
        trained.state_dict()[name].lerp_(start_weights, student.start_share)
    return trained


def _initialize_network(student: Student, start: Parts | None, generator: ExampleGenerator) -> Network:
    """Return the network `start` or a random one, with inputs and outputs normalized on examples from `generator`."""
    rng = np.random.default_rng(0)
    examples = [generator.generate(rng) for _ in range(np.clip(student.step_count, *NORMALIZATION_EXAMPLES))]
    features, tracks, phones, _ = map(np.concatenate, zip(*examples))
    network = from_parts(start, student.dropout) if start else Network(student.architecture, student.dropout)
    if not start:
        mean = features.mean(axis=0, dtype=float)
        if features.shape[1] == SPECTRAL_BANDS:
            # Partial whitening: adjacent bands are correlated, and would mask the differences between phones.
            variances, axes = np.linalg.eigh(np.cov(features.T))
            whitening = axes * variances**-0.35 @ axes.T
        else:  # a full matrix for an encoder's features would double the model file
            whitening = np.diag(1 / features.std(axis=0, dtype=float))
        network.input_centre[:] = torch.tensor(mean)
        network.input_mix[:] = torch.tensor(whitening / ((features - mean) @ whitening).std())
    network.output_centre[:] = torch.tensor(tracks[phones > 0].mean(axis=0, dtype=float))
    network.output_scale[:] = torch.tensor(tracks[phones > 0].std(axis=0, dtype=float))
    return network
