"""Creates stages from a manifest's entries: migrates them, restores their options and calls their constructors."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from ..anatomy.sensors import Anatomy
from ..core.errors import SagittalError
from ..core.options import Options
from ..plugin.post import Post
from ..plugin.registry import Catalogue, installed
from ..plugin.stage import Parts, Stage, StoredStage
from .model_file import StageEntry

FEATURES, METHOD, FIRST_POST = range(3)
"""Indices into a manifest's `pipeline`."""


def stage_entry(catalogue: Catalogue[Any], name: str, options: Options) -> StageEntry:
    """Return the manifest entry for a new stage, as in `stage_entry(installed().posts, "smooth", options)`."""
    stage_class = catalogue[name]
    return StageEntry(
        name=name,
        plugin=catalogue.origins[name],
        version=stage_class.version,
        options=options.model_dump(mode="json"),
        constants=dict(stage_class.constants),
    )


def get_catalogue(stage_index: int) -> Catalogue[Any]:
    """Return the catalogue of the stage at `stage_index` in a model."""
    registry = installed()
    return (registry.features, registry.methods, registry.posts)[min(stage_index, FIRST_POST)]


def open_stage(catalogue: Catalogue[Any], entry: StageEntry, parts: Parts, anatomy: Anatomy) -> Any:
    """Create the stage of `catalogue` that `entry` and `parts` describe, migrated to the installed version."""
    return restore_stage(catalogue, entry, parts, anatomy)[1]


def restore_stage(
    catalogue: Catalogue[Any], entry: StageEntry, parts: Parts, anatomy: Anatomy
) -> tuple[StageEntry, Stage]:
    """Return `entry` as the installed version of its stage would write it, and the stage."""
    if entry.name not in catalogue:
        raise SagittalError(
            f"the model needs the {catalogue.kind} {entry.name!r} from the plugin {entry.plugin!r}; "
            "install the plugin, or pass its file with --plugin"
        )
    stage_class: type[Stage] = catalogue[entry.name]
    if entry.version > stage_class.version:
        raise SagittalError(
            f"made by a newer release of {entry.plugin!r} (its {catalogue.kind} {entry.name!r} is version "
            f"{entry.version}, and the installed one reads up to {stage_class.version}); upgrade {entry.plugin}"
        )
    stored = StoredStage(entry.version, dict(entry.options), dict(entry.constants), dict(parts))
    while stored.version < stage_class.version:
        stored = replace(stage_class.migrate(stored), version=stored.version + 1)
    constants = dict(stage_class.constants) | stored.constants
    stage = stage_class.__new__(stage_class)
    vars(stage)["constants"] = constants  # `__init__` reads them, but plugin API 1 does not pass them to it
    stage_class.__init__(stage, restore_options(stage_class, stored.options), stored.parts, anatomy)
    migrated_fields = {"version": stage_class.version, "options": stored.options, "constants": constants}
    return entry.model_copy(update=migrated_fields), stage


def restore_options(stage_class: type[Stage], stored: dict[str, Any]) -> Options:
    """Validate `stored`, omitting the build-time options that are no longer valid.

    Such an option is absent rather than reset, so only a stage that reads it at run time fails.
    """
    try:
        return stage_class.Options(**stored)
    except ValidationError as error:
        invalid_names = {str(detail["loc"][0]) for detail in error.errors() if detail["loc"]}
        runtime_names = {name for name, info in stage_class.Options.describe().items() if not info.rebuild}
        if invalid_names & runtime_names or issubclass(stage_class, Post):
            raise
    options = stage_class.Options(**{name: value for name, value in stored.items() if name not in invalid_names})
    for name in invalid_names:
        vars(options).pop(name, None)
    return options
