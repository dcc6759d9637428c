"""Option declarations, from which validation, `--set`, help, tuning grids and the manifest are derived."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, FieldSerializationInfo, ValidationError, field_serializer

from .errors import SagittalError, format_validation_error, unknown_name

Settings = Mapping[str, Any]
"""Values for options, by name, as `--set` gives them: `{"beam": 200, "smooth.cutoff": "4"}`."""


@dataclass(frozen=True)
class OptionInfo:
    """One option's declaration, from `Options.describe`. The fields are the arguments of `option`."""

    name: str
    default: Any
    help: str
    per_channel: bool = False
    rebuild: bool = True
    grid: Sequence[Any] = ()
    grid_in_travel: bool = False
    names_file: bool = False


def option(
    default: Any,
    help: str,
    *,
    per_channel: bool = False,
    rebuild: bool = True,
    grid: Sequence[Any] = (),
    grid_in_travel: bool = False,
    names_file: bool = False,
    **limits: Any,
) -> Any:
    """Declare one field of an `Options` class.

    Args:
        default: The value when the option is not set.
        help: One sentence for `--help` and the documentation.
        per_channel: Allow `--set NAME.CHANNEL=VALUE`.
        rebuild: False if the option only affects inference, so that it can be changed on a built model.
        grid: The values that tuning tries.
        grid_in_travel: The `grid` values are multiples of each channel's standard deviation.
        names_file: The value is a path that is only read during the build. The model stores only its last
            component, so that it reveals nothing about the builder's machine.
        **limits: Pydantic's bounds: `ge`, `gt`, `le`, `lt`.
    """
    traits: dict[str, Any] = {
        "per_channel": per_channel,
        "rebuild": rebuild,
        "grid": list(grid),
        "grid_in_travel": grid_in_travel,
        "names_file": names_file,
    }
    return Field(default, description=help, json_schema_extra=traits, **limits)


class Options(BaseModel):
    """Subclass this with one annotated `option(...)` for each setting."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    presets: ClassVar[dict[str, Settings]] = {}
    """Named groups of settings, for `--set preset=NAME`. Other settings override the preset."""
    per_channel: dict[str, dict[str, Any]] = {}

    @field_serializer("*", mode="wrap", when_used="json")
    def _serialize_without_directories(self, value: Any, serialize: Any, info: FieldSerializationInfo) -> Any:
        declaration = self.describe().get(info.field_name)
        return PurePath(value).name if value and declaration and declaration.names_file else serialize(value)

    @classmethod
    def describe(cls) -> dict[str, OptionInfo]:
        """Return the declaration of each option, by name."""
        declarations = {}
        for name, field in cls.model_fields.items():
            if name != "per_channel":
                traits: Any = field.json_schema_extra or {}
                declarations[name] = OptionInfo(name, field.default, field.description or "", **traits)
        return declarations

    def updated(self, settings: Settings, channels: Sequence[str] = (), *, built: bool = False) -> Self:
        """Return a validated copy with `settings` applied.

        Args:
            settings: Values by `NAME` or `NAME.CHANNEL`. Strings are converted to the option's type.
            channels: The channel names that a key may use.
            built: Reject options that need a rebuild.
        """
        values, declarations = self.model_dump(), self.describe()
        if "preset" in settings:
            if settings["preset"] not in self.presets:
                raise unknown_name("preset", settings["preset"], self.presets)
            settings = {**self.presets[settings["preset"]], **{k: v for k, v in settings.items() if k != "preset"}}
        for key, value in sorted(settings.items(), key=lambda item: "." in item[0]):
            name, _, channel = key.partition(".")
            name = name.replace("-", "_")
            if name not in declarations:
                raise unknown_name("option", name, declarations)
            if built and declarations[name].rebuild:
                raise SagittalError(f"{name} is fixed when the model is built; set it with `sagittal build`")
            if not channel:
                values[name] = value
                for overrides in values["per_channel"].values():
                    overrides.pop(name, None)
            elif isinstance(values[name], dict):
                values[name][channel] = value
            elif not declarations[name].per_channel:
                raise SagittalError(f"{name} has one value for all channels; use {name}={value}")
            elif channel not in channels:
                raise unknown_name("channel", channel, channels)
            else:
                values["per_channel"].setdefault(channel, {})[name] = getattr(
                    self._validate_values({name: value}), name
                )
        return self._validate_values(values)

    def for_channel(self, channel: str) -> Self:
        """Return a copy with the overrides for `channel` applied."""
        return self._validate_values(self.model_dump() | self.per_channel.get(channel, {}))

    @classmethod
    def _validate_values(cls, values: Settings) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise SagittalError(
                f"bad option {format_validation_error(error)}, not {error.errors()[0]['input']!r}"
            ) from error
