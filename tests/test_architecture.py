"""The import rules between the top-level directories."""

import ast
import importlib.util
from pathlib import Path

import pytest
from support import ROOT

import sagittal
import sagittal.live
import sagittal.testing

PUBLIC = {
    "sagittal": {*sagittal.__all__, "testing", "live"},
    "sagittal.live": set(sagittal.live.__all__),
    "sagittal.testing": set(sagittal.testing.__all__),
}


def list_imports(directory):
    """Yield (file, module, name) for each import of one of our packages by its full name, and each `sagittal.NAME`."""
    for path in (ROOT / directory).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path.name, a.name, None) for a in node.names if a.name.startswith("sagittal"))
            elif isinstance(node, ast.ImportFrom) and not node.level and node.module.startswith("sagittal"):
                yield from ((path.name, node.module, alias.name) for alias in node.names)
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "sagittal":
                yield path.name, "sagittal", node.attr


def test_the_engine_imports_no_other_directory():
    assert not [module for _, module, _ in list_imports("engine") if module.startswith("sagittal_")]


@pytest.mark.parametrize("directory", ["plugins", "models", "tui", "tools", "examples"])
def test_only_the_engines_public_names_are_used(directory):
    imports = [
        (file, module, name) for file, module, name in list_imports(directory) if not module.startswith("sagittal_")
    ]
    assert imports
    assert not [(file, m, name) for file, m, name in imports if m not in PUBLIC or (name and name not in PUBLIC[m])]


def read_exports(module):
    """Read from the source, since some modules need extras to be imported."""
    source = ast.parse(Path(importlib.util.find_spec(module).origin).read_text("utf-8"))
    assigned = {ast.unparse(node.targets[0]): node.value for node in source.body if isinstance(node, ast.Assign)}
    return ast.literal_eval(assigned["__all__"]) if "__all__" in assigned else []


def test_the_tools_use_only_the_exported_names_of_the_plugins_and_the_dashboard():
    imports = [
        (file, module, name)
        for file, module, name in list_imports("tools")
        if name and module.startswith(("sagittal_plugins", "sagittal_tui"))
    ]
    assert imports
    assert not [(file, module, name) for file, module, name in imports if name not in read_exports(module)]
