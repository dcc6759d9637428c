"""The BiLSTM and its causal sibling as method plugins. Only building one imports torch."""

from typing import ClassVar

import sagittal
from sagittal import (
    LONGEST_CHUNKED,
    Anatomy,
    Array,
    Features,
    Graph,
    GraphColumns,
    GraphStage,
    Lookahead,
    Method,
    MethodOptions,
    Model,
    Parts,
    Request,
    SagittalError,
    Stream,
    Training,
)

from .architecture import Architecture
from .base import get_member_graphs, record_base
from .options import BiLstmOptions, LstmOptions
from .runtime import ChunkedStream, EnsembleStream, Runtime, define_causal_network

MAX_WINDOWED_FEATURES = 256
"""Wider features, as an encoder's, are read one frame at a time. A window of them would hold most of the weights."""


class _RecurrentMethod(Method):
    """The training that both networks share."""

    Options: ClassVar[type[MethodOptions]] = LstmOptions
    options: LstmOptions
    default_base: ClassVar[str]
    default_member_count: ClassVar[int]

    @classmethod
    def features_for(cls, options: LstmOptions) -> Features | None:
        """Return the base model's features. From scratch, return the built-in model's unless `features` is set."""
        model = cls._load_base(options) or (sagittal.load(cls.default_base) if options.features == "auto" else None)
        return model.features if model else None

    @classmethod
    def build(cls, training: Training, options: LstmOptions) -> Parts:
        for module in ("torch", "onnx"):
            sagittal.require(module, "train", f"building {cls.name}")
        from .fit import fit_networks

        if options.unlabelled and not options.teacher:
            raise SagittalError("unlabelled requires a model to label the speech; add --set teacher=MODEL")
        if options.teacher and options.loss != "all":
            raise SagittalError(f"loss={options.loss} needs phones, which a teacher does not give; use loss=all")
        base = cls._load_base(options)
        base_members = len(get_member_graphs(base.method.parts)) if base else 1
        if options.members and options.members < base_members:
            raise SagittalError(
                f"{options.start} is an ensemble of {base_members} networks, and members={options.members} would drop "
                "some; leave members out, or give it as teacher= to distil it into one"
            )
        if base:
            record_base(training, cls.name, base)
        architecture = cls.make_architecture(training.train[0].features.shape[1], len(training.channels), options)
        member_count = options.members or max(base_members, cls.default_member_count)
        return fit_networks(training, options, architecture, base, member_count)

    @classmethod
    def make_architecture(cls, features: int, channels: int, options: LstmOptions) -> Architecture:
        """Return the architecture for training from scratch."""
        raise NotImplementedError

    @classmethod
    def _load_base(cls, options: LstmOptions) -> Model | None:
        if options.start == "scratch":
            return None
        model = sagittal.load(cls.default_base if options.start == "auto" else options.start)
        if model.method.name == cls.name and options.features in ("auto", model.features.name):
            return model
        if options.start == "auto":
            return None
        raise SagittalError(
            f"{options.start} is a {model.method.name} on {model.features.name} features, so it cannot start a "
            f"{cls.name}{'' if options.features == 'auto' else f' on {options.features}'}; give it as teacher= instead"
        )

    def __init__(self, options: LstmOptions, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        self.architecture = Architecture(**parts["layout"])
        self.detects_speech = bool(self.architecture.phones)


class Lstm(GraphStage, _RecurrentMethod):
    """A causal LSTM network, for the lowest delay."""

    name = "lstm"
    default_base = "default"
    default_member_count = 1

    @classmethod
    def make_architecture(cls, features: int, channels: int, options: LstmOptions) -> Architecture:
        past = 6 if features <= MAX_WINDOWED_FEATURES else 0
        return Architecture(features, channels, past, 0, 2, options.width, bidirectional=False, delays=5)

    def __init__(self, options: LstmOptions, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        self.networks, max_delay = get_member_graphs(parts), self.architecture.delays - 1
        self.lookahead = Lookahead(0, min(max_delay, 1), max_delay)

    def define_graph(self, graph: Graph, request: Request) -> GraphColumns:
        return define_causal_network(graph, self.architecture, self.networks, request.lookahead)


class BiLstm(_RecurrentMethod):
    """Fang's network: two ReLU layers and two bidirectional LSTM layers, with the critical-articulator losses."""

    name = "bilstm"
    Options = BiLstmOptions
    default_base = "bilstm"
    default_member_count = 2

    @classmethod
    def make_architecture(cls, features: int, channels: int, options: LstmOptions) -> Architecture:
        assert isinstance(options, BiLstmOptions)
        ahead = options.context_ahead
        context = (10 - ahead, ahead) if features <= MAX_WINDOWED_FEATURES else (0, 0)
        return Architecture(features, channels, *context, 2, options.width, bidirectional=True)

    def __init__(self, options: LstmOptions, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        self.runtimes = [Runtime(parts | {"network": graph}) for graph in get_member_graphs(parts)]
        ahead = self.architecture.ahead
        self.lookahead = Lookahead(ahead, max(ahead, 8), ahead + LONGEST_CHUNKED)

    def open(self, request: Request) -> Stream[Array]:
        members = [ChunkedStream(runtime, request.lookahead) for runtime in self.runtimes]
        return EnsembleStream(members) if members[1:] else members[0]
