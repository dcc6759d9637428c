"""Serves training batches from a ring buffer of examples, which worker processes keep renewing."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from .examples import ExampleGenerator, Frames

CAPACITY_CHUNKS = 1024
RESTART_PROBABILITY = 0.3
STATE_CARRY_PROBABILITY = 0.2
"""A restarted sequence sometimes keeps its state, as a stream does when the voice or the room changes."""


class _Chunks(Dataset[list[np.ndarray]]):
    """Chunk n has `size` frames of examples that depend on n alone, and each frame's offset in its example."""

    def __init__(self, generator: ExampleGenerator, size: int) -> None:
        self.generator, self.size = generator, size

    def __getitem__(self, index: int) -> list[np.ndarray]:
        rng = np.random.default_rng(index)
        examples: list[Frames] = []
        while sum(len(example.phones) for example in examples) < self.size:
            examples.append(self.generator.generate(rng))
        offsets = [np.arange(len(example.phones)) for example in examples]
        return [np.concatenate(column)[: self.size] for column in (*zip(*examples), offsets)]


class ReplayBuffer:
    """Reads `shape` = (sequences, frames) a step. A sequence continues where it stopped, so state can carry over.

    A chunk has one step's frames. The buffer starts with `initial_chunk_count` of them and gains one every
    `reuse_count` steps, since generating a chunk can take longer than learning from it.
    """

    def __init__(
        self,
        generator: ExampleGenerator,
        shape: tuple[int, int],
        context: tuple[int, int],
        reuse_count: int,
        initial_chunk_count: int,
        worker_count: int,
        device: torch.device,
    ) -> None:
        self.shape, self.reuse_count, self.worker_count, self.device = shape, reuse_count, worker_count, device
        self.initial_chunk_count = initial_chunk_count
        self.chunks = _Chunks(generator, shape[0] * shape[1])
        self.window = torch.arange(-context[0], shape[1] + context[1], device=device)
        self.target_slice = slice(context[0], context[0] + shape[1])
        self.cursors = torch.zeros(shape[0], dtype=torch.long, device=device)
        self.columns: list[Tensor] = []
        self.loader: Iterator[list[np.ndarray]] | None = None
        self.first_chunk = self.chunk_count = 0

    def read(self, step: int) -> tuple[list[Tensor], Tensor]:
        """Return the columns of `Frames`, with context around the features, and which sequences keep their state."""
        is_first = self.loader is None
        self._fill(step // self.reuse_count)
        *columns, offsets = self.columns
        size = min(self.chunk_count, CAPACITY_CHUNKS) * self.chunks.size
        restart_draws, carry_draws = torch.rand(2, self.shape[0], device=self.device)
        restarts = restart_draws < (1 if is_first else RESTART_PROBABILITY)
        positions = torch.randint(size, self.cursors.shape, device=self.device)
        self.cursors = torch.where(restarts, positions - offsets[positions], self.cursors + self.shape[1])
        # A stream's first frame is its own past context.
        indices = (self.cursors[:, None] + torch.where(restarts[:, None], self.window.relu(), self.window)) % size
        batch = [columns[0][indices], *(column[indices[:, self.target_slice]] for column in columns[1:])]
        return batch, ~restarts | (carry_draws < STATE_CARRY_PROBABILITY)

    def _fill(self, chunk_index: int) -> None:
        """Store the chunks up to `initial_chunk_count` past `chunk_index`. After a resume, earlier ones are skipped."""
        if self.loader is None:
            self.first_chunk = chunk_index
            indices = range(chunk_index, 2**31)
            self.loader = iter(DataLoader(self.chunks, None, None, indices, None, self.worker_count, list))
        while self.first_chunk + self.chunk_count < chunk_index + self.initial_chunk_count:
            chunk = [torch.from_numpy(column).to(self.device) for column in next(self.loader)]
            capacity = CAPACITY_CHUNKS * self.chunks.size
            self.columns = self.columns or [column.new_empty(capacity, *column.shape[1:]) for column in chunk]
            start = self.chunk_count % CAPACITY_CHUNKS * self.chunks.size
            for stored, column in zip(self.columns, chunk):
                stored[start : start + len(column)] = column
            self.chunk_count += 1
