"""Finds plugins and what they register. A plugin that fails to load is recorded and skipped."""

import importlib.util
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar

import pluggy

from ..core.errors import SagittalError, unknown_name
from . import hooks
from .endpoints import Sink, Source
from .failures import describe_exception
from .features import Features
from .format import Format
from .method import Method
from .post import Post

T = TypeVar("T")
BUILT_IN_DISTRIBUTION = "sagittal"


@dataclass(frozen=True)
class PluginFailure:
    plugin: str
    reason: str


class Catalogue(Generic[T]):
    """The registered items of one kind, by name."""

    def __init__(self, kind: str, base: type, failures: list[PluginFailure]) -> None:
        self.kind = kind
        self.base = base
        self.items: dict[str, T] = {}
        self.origins: dict[str, str] = {}
        self._failures = failures

    def __getitem__(self, name: str) -> T:
        if name in self.items:
            return self.items[name]
        error = unknown_name(self.kind, name, self.items)
        if self._failures:
            raise SagittalError(f"{error} (a plugin failed to load; see `sagittal plugins`)")
        raise error

    def __contains__(self, name: str) -> bool:
        return name in self.items

    def add(self, name: str, item: Any, origin: str) -> None:
        if not issubclass(item if isinstance(item, type) else type(item), self.base):
            self._failures.append(PluginFailure(origin, f"the {self.kind} {name!r} is not a {self.base.__name__}"))
        elif self.items.setdefault(name, item) is not item:
            self._failures.append(
                PluginFailure(origin, f"the {self.kind} name {name!r} is taken by {self.origins[name]}")
            )
        else:
            self.origins.setdefault(name, origin)


class Registry:
    """Everything that the installed plugins register, as in `installed().methods["gmem"]`.

    Each kind has a catalogue, whose `items` maps names to classes. If two items have the same name, the
    built-in or the first one is kept. `failures` lists the plugins that failed to load, with the reasons.
    """

    def __init__(self) -> None:
        self.failures: list[PluginFailure] = []
        self.files: list[Path] = []
        self.features: Catalogue[type[Features]] = Catalogue("features", Features, self.failures)
        self.methods: Catalogue[type[Method]] = Catalogue("method", Method, self.failures)
        self.posts: Catalogue[type[Post]] = Catalogue("post stage", Post, self.failures)
        self.sources: Catalogue[type[Source]] = Catalogue("source", Source, self.failures)
        self.sinks: Catalogue[type[Sink]] = Catalogue("sink", Sink, self.failures)
        self.formats: Catalogue[type[Format]] = Catalogue("format", Format, self.failures)
        self.models: Catalogue[Path] = Catalogue("model", Path, self.failures)
        self.catalogues: dict[str, Catalogue[Any]] = {k: v for k, v in vars(self).items() if isinstance(v, Catalogue)}
        self.defaults: Catalogue[str] = Catalogue("default", str, self.failures)
        self._manager = pluggy.PluginManager("sagittal")
        self._manager.add_hookspecs(hooks)
        points = [(point.dist.name if point.dist else point.name, point) for point in entry_points(group="sagittal")]
        for origin, point in sorted(points, key=lambda pair: (pair[0] != BUILT_IN_DISTRIBUTION, pair[0], pair[1].name)):
            self._load(point.load, origin)

    def add(self, plugin: object, origin: str = "this program") -> None:
        """Register `plugin`, a module or object with hooks, unless it is registered. `origin` names it in listings."""
        if not self._manager.is_registered(plugin):
            self._load_or_raise(lambda: plugin, origin)

    def add_file(self, path: Path) -> None:
        """Import the Python file `path` and register it as a plugin."""

        def import_file() -> object:
            spec = importlib.util.spec_from_file_location(f"sagittal_plugin_{path.stem}", path)
            if spec is None or spec.loader is None:
                raise SagittalError("a plugin file must end in .py")
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module

        if path.resolve() not in self.files:
            self._load_or_raise(import_file, path.name)
            self.files.append(path.resolve())

    def _load_or_raise(self, import_plugin: Callable[[], object], origin: str) -> None:
        failure_count = len(self.failures)
        self._load(import_plugin, origin)
        if len(self.failures) > failure_count:
            raise SagittalError(f"plugin {origin}: {self.failures[failure_count].reason}")

    def _load(self, import_plugin: Callable[[], object], origin: str) -> None:
        try:
            plugin = import_plugin()
            api_version = getattr(plugin, "SAGITTAL_API", hooks.API_VERSION)
            if api_version != hooks.API_VERSION:
                raise SagittalError(f"SAGITTAL_API is {api_version}, but this Sagittal has {hooks.API_VERSION}")
            self._manager.register(plugin, f"{origin}:{id(plugin)}")
            callers = self._manager.get_hookcallers(plugin) or []
            if not callers:
                raise SagittalError("no hook found; mark a function such as sagittal_methods with @sagittal.hookimpl")
            catalogues = self.catalogues | {"defaults": self.defaults}
            for caller in callers:
                kind = caller.name.removeprefix("sagittal_")
                if kind not in catalogues:
                    raise unknown_name("hook", caller.name, (f"sagittal_{name}" for name in catalogues))
                items: Any = next(hook for hook in caller.get_hookimpls() if hook.plugin is plugin).function()
                for name, item in items.items() if isinstance(items, Mapping) else ((i.name, i) for i in items):
                    catalogues[kind].add(name, item, origin)
        except (Exception, SystemExit) as error:
            self.failures.append(PluginFailure(origin, describe_exception(error)))


@cache
def installed() -> Registry:
    """Return this process's `Registry`. `installed().add(module)` registers a plugin that is not installed."""
    return Registry()
