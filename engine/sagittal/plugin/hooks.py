"""The hooks of the `sagittal` entry-point group. Each returns items to register; none runs per frame."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pluggy

from .endpoints import Sink, Source
from .features import Features
from .format import Format
from .method import Method
from .post import Post

API_VERSION = 1
"""A plugin may set `SAGITTAL_API` to the version that it targets. It is not loaded if that differs from this."""

hookimpl = pluggy.HookimplMarker("sagittal")
"""Marks a function, such as `sagittal_methods`, that returns the items that a plugin registers."""
hookspec = pluggy.HookspecMarker("sagittal")


@hookspec
def sagittal_features() -> Iterable[type[Features]]:
    """Feature extractors, for `--set features=NAME`."""
    raise NotImplementedError


@hookspec
def sagittal_methods() -> Iterable[type[Method]]:
    """Inversion methods, for `sagittal build NAME`."""
    raise NotImplementedError


@hookspec
def sagittal_posts() -> Iterable[type[Post]]:
    """Post stages, for `--post NAME`."""
    raise NotImplementedError


@hookspec
def sagittal_sources() -> Iterable[type[Source]]:
    """Live sources of audio, for `sagittal serve NAME[:ARGUMENT]`."""
    raise NotImplementedError


@hookspec
def sagittal_sinks() -> Iterable[type[Sink]]:
    """Receivers of frames, for `--sink NAME://...`."""
    raise NotImplementedError


@hookspec
def sagittal_formats() -> Iterable[type[Format]]:
    """Readers and writers of tracks and labels."""
    raise NotImplementedError


@hookspec
def sagittal_models() -> Mapping[str, Path]:
    """Model files, by the name that `-m` takes."""
    raise NotImplementedError


@hookspec
def sagittal_defaults() -> Mapping[str, str]:
    """The stages that are used when none is named. The built-in plugins fill every role.

    `features` is for a method that names none, and `testing-method` is the method on which `sagittal.testing` tests
    features and post stages. The others are post stages that building adds: `post` to every model, `speech-post` to one
    that does not detect speech, `voice-post` to one of a single speaker, and `any-voice-post` to one for any voice.
    `phones-post` is added to a stream that is given phones.
    """
    raise NotImplementedError
