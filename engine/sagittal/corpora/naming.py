"""Resolution of the names that users give: corpus directories, `[speakers]` entries and the lines of name lists."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..core.errors import SagittalError
from .directory import CorpusDirectory
from .findings import format_name_list

LAYOUT_HINT = "a corpus is a directory of NAME.wav with NAME.csv, or has a corpus.toml (`sagittal corpus init`)"


def get_titles(directories: Sequence[Path]) -> list[str]:
    """Return the name of each of `directories`, with as many parent names as make them all distinct."""
    if not directories:
        raise SagittalError(f"no corpus was given; {LAYOUT_HINT}")
    paths = [directory.resolve() for directory in directories]
    for directory, path in zip(directories, paths):
        if not directory.is_dir():
            raise SagittalError(f"{directory}: no such directory; {LAYOUT_HINT}")
        if paths.count(path) > 1:
            raise SagittalError(f"{directory}: the directory is given twice; give each corpus once")
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return ["/".join(path.parts[1:][-depth:]) for path in paths]


def find_speakers(root: CorpusDirectory, title: str) -> Iterator[tuple[str, CorpusDirectory, dict[str, str]]]:
    """Yield a speaker, a directory, and a map from that speaker's file stems to the stems without the speaker's part.

    Without `[speakers]`, the only speaker is `title`.
    """
    if not root.config.speakers:
        yield title, root, {name: name for name in root.names}
    for speaker, entries in root.config.speakers.items():
        for entry in [entries] if isinstance(entries, str) else entries:
            regex = re.compile(re.escape(entry).replace(r"\*", "(.*)").replace(r"\?", "(.)"), re.IGNORECASE)
            if matches := [match for name in root.names if (match := regex.fullmatch(name))]:
                yield speaker, root, {match[0]: "".join(match.groups()) or match[0] for match in matches}
            elif directories := root.find_subdirectories(entry.removesuffix("/*").strip("/")):
                yield from ((speaker, directory, {name: name for name in directory.names}) for directory in directories)
            else:
                raise SagittalError(
                    f"{root.config_path}: {entry!r} under [speakers] matches no recording's name and no subdirectory "
                    "with recordings"
                )


def suggest_layout(root: CorpusDirectory) -> str:
    """Return the remedy for a `root` without recordings."""
    names = [json.dumps(directory.path.name, ensure_ascii=False) for directory in root.find_subdirectories("*")]
    if not names:
        return LAYOUT_HINT
    entries = format_name_list(f"{name} = {name}" for name in names)
    return f"its subdirectories do, so give those, or list them under [speakers] in corpus.toml: {entries}"


def resolve_list(
    directory: CorpusDirectory, stem: str, names: list[str], report_fault: Callable[[str], None]
) -> list[str] | None:
    """Return those of `names` that `STEM.txt` in `directory` lists, or None if there is no such file.

    A line may have directories and an extension. One without a directory matches that name in every directory.
    """
    if (name_list := directory.read_list(stem)) is None:
        return None
    path, lines = name_list
    names_by_tail: dict[str, list[str]] = {name: [] for name in directory.config.files.exclude}
    for name in names:
        for tail in _list_path_tails(name):
            names_by_tail.setdefault(tail, []).append(name)
    matches, unknown_lines = [], []
    for line in lines:
        tails = [*_list_path_tails(line), *_list_path_tails(line.removesuffix(Path(line).suffix))]
        if known_tails := [tail for tail in tails if tail in names_by_tail]:
            matches += names_by_tail[known_tails[0]]
        else:
            unknown_lines.append(line)
    if unknown_lines:
        report_fault(f"{path}: no recording for {format_name_list(unknown_lines)}; list one name a line")
    return list(dict.fromkeys(matches))


def _list_path_tails(name: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for `a/b/c`."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
