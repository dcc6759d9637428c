"""A system under evaluation: a model and the settings that it runs with."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sagittal import LookaheadLimit, Track, Utterance

from ..parallel import ModelRef


@dataclass(frozen=True)
class System:
    """In a cross-validation, `folds` maps each utterance's name to its model, and `model` is any one of those."""

    name: str
    model: ModelRef
    lookahead: LookaheadLimit = "all"
    constrained: bool = False
    folds: dict[str, ModelRef] = field(default_factory=dict)
    variant_of: str = ""
    """The name of the system from which this one differs only in phone constraints or smoothing."""

    def select_fold(self, utterance_name: str) -> "System":
        return replace(self, model=self.folds.get(utterance_name, self.model), folds={})

    def map_models(self, function: Callable[[ModelRef], ModelRef]) -> "System":
        return replace(self, model=function(self.model), folds={name: function(m) for name, m in self.folds.items()})

    def override_option(self, name: str, value: object) -> "System":
        return self.map_models(lambda model: replace(model, settings=(*model.settings, (name, value))))

    def estimate_track(self, utterance: Utterance) -> Track:
        model = self.select_fold(utterance.name).model.open()
        labels = utterance.labels() if self.constrained else None
        return model.invert(*utterance.audio(), lookahead=self.lookahead, labels=labels)


def list_variants(system: System, constrained: bool, smoothed: bool) -> list[System]:
    """Return `system`, then with phone constraints if `constrained`, then each with smoothing toggled if `smoothed`."""
    model, variants = system.model.open(), [system]
    if constrained and model.method.uses_labels:
        variants.append(replace(system, name=f"{system.name} + phones", constrained=True, variant_of=system.name))
    if smoothed:
        has_smoothing = any(stage.name == "smooth" for stage in model.post_stages)
        post, sign = ("no-smooth", "−") if has_smoothing else ("smooth", "+")
        toggled = [variant.map_models(lambda ref: replace(ref, posts=(*ref.posts, post))) for variant in variants]
        variants += [
            replace(variant, name=f"{variant.name} {sign} smoothing", variant_of=system.name) for variant in toggled
        ]
    return variants
