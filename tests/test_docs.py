"""Runs what the docs show. Blocks marked `sh` and `python` run; those marked `shell` need hardware or a lab's files."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from support import ROOT, SAGITTAL, needs, run

from sagittal_tools.cli import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SIMPLE_COMMANDS = re.compile(r"(sagittal [-\w .,=:/]+(#.*)?\n)+")


def find_code_blocks(page):
    return re.findall(r"^```(\w+)(?: (\S+))?\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def find_optional_programs(page):
    """The programs outside a default installation that the runnable examples of `page` call."""
    code = "\n".join(code for language, _, code in find_code_blocks(page) if language in ("sh", "python"))
    return [name for name in ("espeak-ng", "jq", "ffmpeg", "sox", "node", "npm") if re.search(rf"\b{name}\b", code)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.name, marks=needs(*find_optional_programs(page))) for page in PAGES]
)
def test_the_examples_run_as_typed(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(SAGITTAL).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, file, code in find_code_blocks(page):
        if file:
            (tmp_path / file).write_text(code, "utf-8")
        elif language == "sh" and page.name != "README.md" and SIMPLE_COMMANDS.fullmatch(code):
            for line in code.splitlines():  # no shell is needed, and a fork saves each command's imports
                run(*shlex.split(line, comments=True)[1:], cwd=tmp_path)
        elif language in ("sh", "python"):
            command = ["bash", "-ec", f"{code}\nwait"] if language == "sh" else [sys.executable, "-c", code]
            process = subprocess.run(
                command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=280
            )
            assert process.returncode == 0, f"{code}\n{process.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_its_file_and_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], name


def test_the_commands_that_cannot_run_here_at_least_parse():
    scripts = [
        code.replace("\\\n", "") for page in PAGES for kind, _, code in find_code_blocks(page) if kind == "shell"
    ]
    lines = "\n".join(scripts).splitlines()
    calls = [
        shlex.split(match[1], comments=True) for line in lines if (match := re.search(r"\bsagittal ([^|&]*)", line))
    ]
    assert len(calls) > 10
    for words in calls:
        command = typer.main.get_command(app)
        while hasattr(command, "commands") and words:
            command = command.commands[words.pop(0)]
        command.make_context("sagittal", [word for word in words if not word.startswith("--plugin=")])


def test_the_tutorial_is_the_example_and_ci_runs_the_readmes_test_command():
    assert (ROOT / "examples/ridge.py").read_text() in (ROOT / "docs/plugins.md").read_text("utf-8")
    (command,) = [line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if "bin/pytest" in line]
    assert command in (ROOT / ".ci/run").read_text()


@pytest.fixture(scope="module")
def api_writer():
    return SimpleNamespace(**runpy.run_path(ROOT / "docs/write_api.py"))


def test_every_exported_name_has_a_docstring(api_writer):
    assert [definition.name for definition in api_writer.list_exports() if not definition.docstring] == []


def test_every_parameter_of_the_main_names_is_documented(api_writer):
    """A parameter needs an entry under `Args:`, or a mention in backticks. A field may have its own docstring."""
    exports = {definition.name: definition for definition in api_writer.list_exports()}
    undocumented = []
    for name in chain.from_iterable(api_writer.MAIN_NAMES.values()):
        members = exports[name].list_members()
        for definition in [exports[name], *members]:
            documented = {*re.findall(r"`(\w+)", definition.docstring), *definition.split_docstring()[1]}
            documented.update(member.name for member in definition.list_members())
            undocumented += [
                f"{name} {definition.name}({p})" for p in definition.list_parameters() if p not in documented
            ]
    assert undocumented == []


def test_the_api_reference_is_current(api_writer):
    for name, text in api_writer.render_pages().items():
        assert text == (ROOT / "docs" / name).read_text("utf-8"), "run python docs/write_api.py"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
