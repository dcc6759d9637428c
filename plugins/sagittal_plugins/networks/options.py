"""The options of the methods `lstm` and `bilstm`."""

from typing import ClassVar, Literal

from sagittal import MethodOptions, option

from ..blending import DEFAULT_BASE_SHARE


class LstmOptions(MethodOptions):
    features: str = option("auto", "The features that the network reads; `auto` takes those of the base network.")
    start: str = option(
        "auto",
        "The base network: a model to adapt, or `scratch` for none. "
        "`auto` adapts the built-in network unless `features` names others than its own.",
        names_file=True,
    )
    teacher: str = option("", "A model of any method to distil into the network.", names_file=True)
    unlabelled: str = option(
        "", "A directory of speech for the teacher to label; by default the corpus's audio.", names_file=True
    )
    unlabelled_minutes: float = option(30, "The maximum duration that is read from `unlabelled`.", gt=0, le=1200)
    unlabelled_share: float = option(0.5, "The share of each batch that has the teacher's tracks.", gt=0, le=1)
    loss: Literal["all", "critical", "min", "mean", "max"] = option(
        "all", "Which samples count: all, the critical ones, or those and the others whose error exceeds a threshold."
    )
    loss_threshold: Literal["batch", "segment"] = option(
        "batch", "Whether the loss takes its threshold from the whole batch, or from each segment of speech in it."
    )
    loss_denominator: Literal["all", "kept"] = option("all", "The samples that the loss's mean is divided by.")
    critical: str = option(
        "auto", "Critical channels: `mocha`, `arpabet`, `auto`, or a file of `PHONE CHANNEL...` lines.", names_file=True
    )
    members: int | None = option(
        None,
        "The number of networks in the ensemble. By default 1 for lstm and 2 for bilstm, or as many as the base has.",
        ge=1,
        le=16,
    )
    steps: int | None = option(
        None, "Maximum steps per network, of 23 s of speech each. By default it scales with the corpus.", ge=1
    )
    regime: Literal["averaged", "plain"] = option(
        "averaged",
        "`averaged` keeps the learning rate high and averages many steps' weights; `plain` is a short, decaying run.",
    )
    learning_rate: float = option(1e-2, "The peak learning rate.", grid=(5e-3, 1e-2), gt=0)
    dropout: float = option(0.02, "The share of units that are dropped in training.", grid=(0.02, 0.1), ge=0, lt=1)
    anchor: float = option(1.0, "The strength of weight decay toward the base network's weights.", ge=0)
    base_share: float = option(
        DEFAULT_BASE_SHARE, "In a model for any voice, the base network's share of a measured channel.", ge=0, le=1
    )
    mixup: float = option(0.5, "The maximum weight of the second segment in mixup.", ge=0, le=0.5)
    augment: float = option(0.0, "The severity of speed, noise and room augmentation.", ge=0, le=1)
    width: int = option(300, "Units a layer, from scratch.", ge=2, multiple_of=2)
    threads: int = option(1, "CPU threads for training. More than one helps only on idle cores.", ge=1)
    seed: int = option(0, "Seeds the weights, the batches and the augmentation.", ge=0)


class BiLstmOptions(LstmOptions):
    presets: ClassVar = {
        "paper": {
            "features": "mfcc",
            "track_filter": "fir",
            "start": "scratch",
            "mixup": 0,
            "members": 1,
            "regime": "plain",
            "learning_rate": 2e-2,
            "dropout": 0.05,
            "context_ahead": 5,
            "live_training": False,
        },
        "encoder": {"features": "encoder", "width": 192, "dropout": 0.25, "live_training": False},
    }

    dropout: float = option(0.1, "The share of units that are dropped in training.", grid=(0.03, 0.1), ge=0, lt=1)
    context_ahead: int = option(2, "How many of the 11 frames of context lie ahead, from scratch.", ge=0, le=10)
    live_training: bool = option(True, "Train the backward direction on short segments too, as it runs live.")
