"""Fixed training hyperparameters for each kind of network, chosen on dev splits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hyperparameters:
    steps: int
    """For `REFERENCE_FRAME_COUNT` frames of speech; scaled by the square root of the corpus's size."""
    batch_size: int
    segment_frames: int
    """A batch has `batch_size` segments of this many consecutive frames."""
    non_speech_batch_size: int
    phone_weight: float
    """The weight of the phone distillation loss, in units of the channels' mean standard deviation."""
    warm_up_frames: int = 0
    """Frames at the start of a segment that have too little context to count in the loss."""
    tempo_range: float = 0.0
    """Each segment is resampled in time by a factor of up to exp(±tempo_range)."""
    spliced: bool = False
    """Whether each segment is spliced from two positions, to prevent memorizing whole sentences."""
    anchored_step_share: float = 1.0
    """The share of the steps for adapting a base network to one speaker, where the dev error levels off early."""
    momentum: float = 0.95
    weight_decay: float = 0.05
    final_rate_share: float = 0.6
    """The final learning rate, as a fraction of the peak."""
    averaged_share: float = 0.4
    """The time constant of the weights' moving average, as a fraction of the steps.

    A long average at a high learning rate gives one network much of an ensemble's accuracy.
    """


REFERENCE_FRAME_COUNT = 27_000
CAUSAL = Hyperparameters(
    1500, 32, 72, non_speech_batch_size=2, phone_weight=0.3, warm_up_frames=4, anchored_step_share=0.4
)
BIDIRECTIONAL = Hyperparameters(400, 8, 288, non_speech_batch_size=1, phone_weight=0.1, tempo_range=0.15, spliced=True)
PLAIN = Hyperparameters(
    200,
    24,
    96,
    non_speech_batch_size=1,
    phone_weight=0.1,
    momentum=0.85,
    weight_decay=0.1,
    final_rate_share=0.3,
    averaged_share=0.15,
)
