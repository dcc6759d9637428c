"""Generates a plugin package from the tutorial's method."""

import re
from importlib.resources import files
from pathlib import Path

import sagittal
from sagittal import SagittalError

RESERVED_PACKAGES = ("sagittal_plugins", "sagittal_models", "sagittal_tui", "sagittal_tools")
PYPROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "sagittal-{name}"
version = "0.1.0"
requires-python = ">=3.11"
# Install Sagittal first, from its source directory. Listed here, pip would look for it in a package index.
dependencies = ["numpy"]

[project.entry-points.sagittal]
{name} = "{package}"

[tool.hatch.build.targets.wheel]
packages = ["{package}"]

[tool.pytest.ini_options]
pythonpath = ["."]
"""
README = """\
# {name}

A method for Sagittal. Change `fit` and `estimate` in `{package}/__init__.py`.
Building and testing it need Sagittal's extra `research`.

    pip install -e . && pytest
    sagittal build {name} demo -o {name}.model
    sagittal monitor demo -m {name}.model
"""
TEST = """\
import pytest

import sagittal.testing
import {package}


@pytest.fixture(scope="module")
def model():
    sagittal.installed().add({package})
    return sagittal.testing.model_with("{name}")


@pytest.mark.parametrize("check", sagittal.testing.CHECKS)
def test_conformance(model, check):
    check(model)
"""


def write_package(name: str, directory: Path) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise SagittalError(f"invalid name {name!r}; use lowercase letters, digits and hyphens, as in my-method")
    package = f"sagittal_{name.replace('-', '_')}"
    if name in sagittal.installed().methods or package in RESERVED_PACKAGES:
        raise SagittalError(f"the name {name!r} is taken; choose another")
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise SagittalError(f"{directory}: already exists and is not an empty directory; choose another with -o")
    source = (files(__package__) / "ridge.py").read_text("utf-8")
    contents = {
        "pyproject.toml": PYPROJECT.format(name=name, package=package),
        "README.md": README.format(name=name, package=package),
        "tests/test_conformance.py": TEST.format(name=name, package=package),
        f"{package}/py.typed": "",
        f"{package}/__init__.py": source.replace('"ridge"', f'"{name}"').replace(
            "Ridge", re.sub("[-_]", "", name.title()) + "Method"
        ),
    }
    for relative_path, text in contents.items():
        with sagittal.replacing(directory / relative_path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
