"""Generates docs/api.md and docs/plugin-api.md from the exported names' docstrings: `python docs/write_api.py`."""

import ast
import importlib
import inspect
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import resolve_name
from itertools import pairwise
from pathlib import Path

PACKAGES = ("sagittal", "sagittal.live", "sagittal.testing")
MAIN_NAMES = {
    "Estimate positions": ["load", "Model", "Pipeline", "Batch", "BatchFrames", "apply_posts", "retime", "Retimer"],
    "Audio, tracks and labels": (
        [
            "read_audio",
            "AudioFile",
            "RawAudio",
            "Track",
            "read_track",
            "write_track",
            "Label",
            "read_labels",
            "read_tiers",
            "write_tiers",
        ]
    ),
    "Measure": ["measure", "Measurements", "find_gestures", "tract_variables", "Anatomy", "Head"],
    "Build a model": ["build", "Corpus", "Utterance", "extract"],
    "Serve and connect": (
        [
            "live.Client",
            "live.Session",
            "live.AsyncClient",
            "live.AsyncSession",
            "live.Server",
            "live.Access",
            "live.Limits",
        ]
    ),
    "Errors": ["SagittalError", "StageError", "live.ProtocolError"],
}
"""The names that lead the API reference, by section."""
LAYERS = (
    "plugin",
    "graphs",
    "testing",
    "inference",
    "tracks",
    "audio",
    "corpora",
    "measuring",
    "anatomy",
    "core",
    "live",
)
API_INTRODUCTION = """\
# API reference

These are the names in `sagittal` and `sagittal.live` that programs use. Start with `load`, `Model` and `Track`;
[Files and Python](files.md) shows them in use. The [plugin API](plugin-api.md) has every other exported name. Both
pages are generated from the docstrings by `python docs/write_api.py`."""
PLUGIN_API_INTRODUCTION = """\
# Plugin API

These are the base classes, helpers and constants for plugin authors, grouped by layer. The
[plugin reference](plugin-reference.md) explains how they fit together, and the [API reference](api.md) has the names
that programs use. Both API pages are generated from the docstrings by `python docs/write_api.py`."""

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Definition:
    """A function, class or variable, as its source defines it."""

    name: str
    node: ast.stmt
    docstring: str
    layer: str = ""

    def list_members(self) -> list["Definition"]:
        """Return the public members of a class that have docstrings."""
        members = find_definitions(self.node.body) if isinstance(self.node, ast.ClassDef) else ()
        return [member for member in members if member.docstring and not member.name.startswith("_")]

    def get_arguments(self) -> ast.arguments | None:
        """Return the arguments of a function, or of a class's `__init__`, without `self` and annotations."""
        node: ast.stmt | None = self.node
        if isinstance(node, ast.ClassDef):
            node = next((child for child in node.body if getattr(child, "name", "") == "__init__"), None)
        if not isinstance(node, FunctionNode) or any("property" in ast.unparse(d) for d in node.decorator_list):
            return None
        arguments = deepcopy(node.args)
        arguments.args = [argument for argument in arguments.args if argument.arg not in ("self", "cls")]
        for child in ast.walk(arguments):
            if isinstance(child, ast.arg):
                child.annotation = None
        return arguments

    def list_parameters(self) -> list[str]:
        """Return the names of the parameters, which for a class without `__init__` are its fields."""
        if arguments := self.get_arguments():
            return [child.arg for child in ast.iter_child_nodes(arguments) if isinstance(child, ast.arg)]
        body = self.node.body if isinstance(self.node, ast.ClassDef) else []
        fields = [ast.unparse(child.target) for child in body if isinstance(child, ast.AnnAssign)]
        return [name for name in fields if not name.startswith("_")]

    def split_docstring(self) -> tuple[str, dict[str, str]]:
        """Return the docstring's prose, and the entries of its Google-style `Args:` or `Attributes:` blocks by name."""
        block_pattern = r"^(?:Args|Attributes):\n((?:    .*\n?)+)"
        blocks = "\n".join(re.findall(block_pattern, self.docstring, re.MULTILINE))
        entries = re.findall(r"^    \**(\w+): (.*(?:\n     .*)*)", blocks, re.MULTILINE)
        prose = re.sub(block_pattern, "", self.docstring, flags=re.MULTILINE)
        prose = re.sub(r"^(Returns|Raises|Yields):\n +", r"\1: ", prose, flags=re.MULTILINE)
        return re.sub(r"\n{3,}", "\n\n", prose).strip(), {name: " ".join(text.split()) for name, text in entries}

    def format_signature(self) -> str:
        arguments = self.get_arguments()
        return f"`{self.name}({ast.unparse(arguments)})`" if arguments else f"`{self.name}`"

    def render(self) -> str:
        """Return the Markdown section: signature, prose, a table of parameters and a list of members."""
        prose, parameters = self.split_docstring()
        rows = [f"| `{name}` | {text} |" for name, text in parameters.items()]
        table = "\n".join(["| Parameter | Meaning |", "|---|---|", *rows]) if rows else ""
        lines = []
        for member in self.list_members():
            member_prose, member_parameters = member.split_docstring()
            lines.append(f"- {member.format_signature()}: {' '.join(member_prose.split())}")
            lines += [f"  - `{name}`: {text}" for name, text in member_parameters.items()]
        return "\n\n".join(filter(None, [f"### {self.format_signature()}", prose, table, "\n".join(lines)]))


def find_definitions(body: list[ast.stmt]) -> Iterator[Definition]:
    """Yield the functions, classes and assignments in `body`. A string after an assignment is its docstring."""
    for node, next_node in pairwise([*body, None]):
        if isinstance(node, FunctionNode | ast.ClassDef):
            yield Definition(node.name, node, ast.get_docstring(node) or "")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            docstring = getattr(next_node.value, "value", "") if isinstance(next_node, ast.Expr) else ""
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for child in ast.walk(target):
                    if isinstance(child, ast.Name):
                        yield Definition(child.id, node, inspect.cleandoc(docstring))


@cache
def parse_module(module_name: str) -> list[ast.stmt]:
    return ast.parse(inspect.getsource(importlib.import_module(module_name))).body


def resolve_definition(module_name: str, name: str) -> Definition:
    """Return the definition of `name` in `module_name`, following relative imports to the module that defines it."""
    body = parse_module(module_name)
    for node in body:
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            package = importlib.import_module(module_name).__package__
            return resolve_definition(resolve_name("." * node.level + (node.module or ""), package), name)
    definition = {definition.name: definition for definition in find_definitions(body)}[name]
    return replace(definition, layer=module_name.split(".")[1])


def list_exports() -> Iterator[Definition]:
    """Yield the definition of each name that `PACKAGES` export, named relative to `sagittal`."""
    for package in PACKAGES:
        for name in importlib.import_module(package).__all__:
            yield replace(resolve_definition(package, name), name=f"{package}.{name}".removeprefix("sagittal."))


def render_pages() -> dict[str, str]:
    """Return the text of each page, by file name."""
    exports = {definition.name: definition for definition in list_exports()}
    api_sections = [API_INTRODUCTION]
    for title, names in MAIN_NAMES.items():
        api_sections += [f"## {title}", *(exports.pop(name).render() for name in names)]
    sections_by_layer: dict[str, list[str]] = {layer: [] for layer in LAYERS}
    for name in sorted(exports, key=str.lower):
        sections_by_layer[exports[name].layer].append(exports[name].render())
    plugin_sections = [PLUGIN_API_INTRODUCTION]
    for layer, sections in sections_by_layer.items():
        summary = inspect.cleandoc(importlib.import_module(f"sagittal.{layer}").__doc__ or "").partition("\n")[0]
        plugin_sections += [f"## {layer.capitalize()}", summary, *sections]
    return {"api.md": "\n\n".join(api_sections) + "\n", "plugin-api.md": "\n\n".join(plugin_sections) + "\n"}


if __name__ == "__main__":
    for file_name, page in render_pages().items():
        Path(__file__).with_name(file_name).write_text(page, "utf-8")
