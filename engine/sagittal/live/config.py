"""A server's configuration, and how a `control` message changes it."""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ..core.constants import SAMPLE_RATE
from ..core.errors import SagittalError
from ..corpora.lookup import find_utterance
from ..inference.lookahead import LookaheadLimit
from ..inference.model import DEFAULT_MODEL, Model, load
from ..plugin.endpoints import Sink, Source
from ..plugin.registry import installed
from ..plugin.sources import Recording, open_source
from .protocol.messages import Control

log = logging.getLogger("sagittal")


def list_choices() -> dict[str, list[str]]:
    """Return the names of the models and sources that `control` can select."""
    sources: list[str] = []
    for source_class in installed().sources.items.values():
        with suppress(SagittalError):  # such as a missing extra
            sources += source_class.choices()
    return {"models": list(installed().models.items), "sources": sources}


@dataclass(frozen=True)
class Limits:
    """The limits of a `Server`. Above `connections` or `load`, the next client is refused with `busy`."""

    connections: int = 1024
    """The maximum number of connections, in all workers together."""
    load: float = 0.85
    """The share of its core that a worker may need when all its streams send audio at once."""
    drain_s: float = 25.0
    """How many seconds `Server.drain` waits for the clients' streams to end."""


@dataclass(frozen=True)
class ServerConfig:
    model: Model
    source: Source | None
    lookahead: LookaheadLimit
    max_lookahead_ms: float
    posts: tuple[str, ...]
    """Post stages that are added to `model` and `other_models`."""
    channel: int | None = None
    other_models: tuple[Model, ...] = ()
    comparison_model: Model | None = None
    """A second model that inverts the source."""
    recorder: Sink | None = field(default=None, compare=False)

    @property
    def offered_models(self) -> dict[str, Model]:
        return {self.model.name: self.model} | {m.name: m for m in self.other_models if m.name != self.model.name}

    def prepare_models(self, warm_models: Collection[Model | None] = ()) -> "ServerConfig":
        """Add `posts`, validate the settings, and warm up all but `warm_models`. This may block for seconds."""
        config = replace(
            self,
            model=self.model.configured(post=self.posts),
            other_models=tuple(model.configured(post=self.posts) for model in self.other_models),
        )
        for model in config.other_models:
            if model.manifest != config.offered_models[model.name].manifest:
                raise SagittalError(
                    f"two different models are named {model.name!r}; clients request a model by its file's name,"
                    " so the names must differ"
                )
        source = self.source
        if isinstance(source, Recording):
            _apply_corpus_config(source)
        sample_rate, audio_channels = (source.sample_rate, source.audio_channels) if source else (SAMPLE_RATE, 1)
        for model in filter(None, (config.model, config.comparison_model, *config.other_models)):
            model.stream(sample_rate, lookahead=self.lookahead, audio_channels=audio_channels, channel=self.channel)
            if model not in warm_models:
                model.warm_up()
        return config

    def apply_control(self, control: Control) -> "ServerConfig":
        """Return a prepared copy with the changes in `control`."""
        keys, config = control.model_fields_set, self
        if not keys:
            raise SagittalError(f"control names nothing to change; it may have {', '.join(Control.model_fields)}")
        if self.source is None and keys - {"model", "lookahead_ms"}:
            raise SagittalError("this server has no source of its own; start it with one")
        if "model" in keys:
            config = replace(config, model=load(control.model or DEFAULT_MODEL))
        if "lookahead_ms" in keys:
            config = replace(config, lookahead=control.lookahead_ms)
        if "compare" in keys:
            config = replace(config, comparison_model=load(control.compare) if control.compare else None)
        if control.source:
            if _is_standard_input(control.source):
                raise SagittalError("standard input can only be given when the server starts")
            config = replace(config, source=open_source(control.source), channel=None)
        if "record" in keys:
            config = replace(config, recorder=_open_recorder(control.record) if control.record else None)
        return config.prepare_models((self.model, self.comparison_model, *self.other_models))


def _apply_corpus_config(source: Recording) -> None:
    """If a `corpus.toml` describes `source`, read its reference track with that file's columns, units and axes."""
    try:
        utterance, _ = find_utterance(source.path) or (None, ())
        if utterance and utterance.track_path.is_file():
            source.track = utterance.track()
    except SagittalError as error:
        log.warning("%s has no reference track: %s", source.description, error)
        source.track = None


def _is_standard_input(source: str) -> bool:
    source_class = installed().sources.items.get(source.partition(":")[0])
    return (source_class.shorthand if source_class else source) == "-"


def _open_recorder(directory: str) -> Sink:
    for sink_class in installed().sinks.items.values():
        if sink_class.records:
            return sink_class(f"{sink_class.name}://{directory}")
    raise SagittalError("no installed sink can record")
