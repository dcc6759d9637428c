"""Generation of a draft `corpus.toml` from the contents of a directory."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from sagittal import RawTrack, Settings, TrackOptions, find_references, read_raw

from . import usc_timit
from .head_draft import RAW_FORMATS, draft_head_sections
from .layout import FileLayout, find_layout

REQUIRED_KEY_HINTS = {
    "forward": ('"x"', 'the axis that points forward; "-x" if it points backward'),
    "up": ('"z"', "the axis that points up"),
    "unit": ('"mm"', "m, cm, mm, 0.01mm or um"),
    "rate": ("250", "samples a second"),
}
COMMON_SENSOR_COLUMNS = ("x,y,z,phi,theta,rms,extra", "x,y,z,phi,theta,rms", "x,y,z", "x,y")
SENSORS_HELP = "ul, ll, li, tt, tb, td, v = the file's sensor; the rest are then left out"
CORPUS_BY_FORMAT = {"pb2007": "PB2007", "by2014": "BY2014"}
PHONES_SECTION = """
[phones]
# "AH0" = "AX"  # renames a label
"""
PALATE_SECTION = """
# [palate]
# file = "palate.txt"  # a point a line
# unit = "mm"
# forward = "x"
"""


class ConfigDraft(NamedTuple):
    text: str
    missing_keys: list[str]
    """The keys that the user must still fill in."""
    published_corpus: str
    """The name of the published corpus whose layout it has, if any."""
    speakers: list[str]
    excluded: dict[str, list[str]]
    """The names of the excluded files, keyed by the reason."""


def draft_config(directory: Path, settings: Settings) -> ConfigDraft:
    layout = find_layout(directory)
    raw, options = read_raw(layout.sample, layout.format, settings)
    has_transcriptions = layout.format == "mview" and layout.patterns.get("labels", "").lower().endswith(".trans")
    published = "USC-TIMIT" if has_transcriptions else CORPUS_BY_FORMAT.get(layout.format, "")
    lines: list[str] = []
    head_lines: list[str] = []
    head_keys: list[str] = []
    speaker_directories = [directory / name for name in layout.speakers.values()]
    if layout.format in RAW_FORMATS or find_references(raw, options):
        speaker_directory = next((path for path in speaker_directories if path in layout.sample.parents), directory)
        head_lines, head_keys = draft_head_sections(speaker_directory, layout.sample, raw, options)
    missing_keys = [key for key in raw.lacking(options) if not (head_keys and key in ("forward", "up"))]
    excluded = {"the file has no audio, so it is not a track": layout.excluded} if layout.excluded else {}
    last_sections = PHONES_SECTION + ("" if "[palate]" in head_lines else PALATE_SECTION)
    if published == "USC-TIMIT":
        lines.append("# The files have the layout of USC-TIMIT.")
        excluded = usc_timit.find_unusable_recordings(directory, layout)
        last_sections = usc_timit.CHECKS_SECTION + last_sections
    elif published:
        lines.append(f"# The files have the layout of {published}, which is known only from descriptions.")
    lines += [
        "",
        *_format_files_section(layout, excluded),
        "",
        *_format_speakers_section(layout),
        "",
        *_format_track_section(layout, raw, options, missing_keys),
        "",
        *([*head_lines, ""] if head_lines else ()),
        "[labels]",
    ]
    lines.append('unit = "htk"  # 100 ns' if published == "PB2007" else '# tier = "phones"  # the TextGrid tier')
    return ConfigDraft(
        "\n".join(lines).lstrip() + "\n" + last_sections,
        missing_keys + head_keys,
        published,
        list(layout.speakers),
        excluded,
    )


def _format_files_section(layout: FileLayout, excluded: dict[str, list[str]]) -> list[str]:
    lines = ["[files]", *(f"{kind} = {_format_toml_value(pattern)}" for kind, pattern in layout.patterns.items())]
    if excluded:
        entries = [
            f"    {_format_toml_value(name)},  # {reason}" for reason, names in excluded.items() for name in names
        ]
        lines += ["exclude = [", *entries, "]"]
    has_sentence_range = re.search(r"(?i)^usctimit.*_\d+_\d+$", layout.sample.stem)
    sentence = r"sentence = '\d+_\d+$'" if has_sentence_range else r"# sentence = '\d+$'"
    return [
        *lines,
        f"{sentence}  # the part of a name that identifies the text, so that its takes stay in one split",
        '# order = "names"  # if they sort in the order of recording; slow drift is then removed',
    ]


def _format_speakers_section(layout: FileLayout) -> list[str]:
    if not layout.speakers:
        return [
            "# [speakers]  # if there are several",
            '# anna = "anna_*"  # a pattern for the names, or a subdirectory',
        ]
    entries = [
        f"{_format_toml_value(name)} = {_format_toml_value(directory)}" for name, directory in layout.speakers.items()
    ]
    return ['[speakers]  # for one session of a speaker in several directories, write name = ["a", "b"]', *entries]


def _format_track_section(
    layout: FileLayout, raw: RawTrack, options: TrackOptions, missing_keys: list[str]
) -> list[str]:
    defaults = dict(type(options)())
    explicit_options = {key: value for key, value in options if value != defaults[key]}
    lines = ["[track]", f"format = {_format_toml_value(layout.format)}"]
    lines.append(f"# {_format_toml_value(layout.sample.name)} has {json.dumps(raw.summary())[1:-1]}.")
    lines += [
        f"{key} = {_format_toml_value(value)}" for key, value in explicit_options.items() if not isinstance(value, dict)
    ]
    lines += [
        f"# {key} = {value}  # NEEDED: {meaning}"
        for key, (value, meaning) in REQUIRED_KEY_HINTS.items()
        if key in missing_keys
    ]
    if "rotation" not in explicit_options:
        lines.append("# rotation = 0.0  # degrees; positive lifts the front")
    if "offset" not in explicit_options:
        lines.append("# offset = 0.0  # seconds to add to the track's times to get the audio's")
    if "channels" in missing_keys:
        return [
            *lines,
            *(_format_per_sensor_hint(len(raw.names)) if "per_sensor" in defaults else ()),
            *_format_channels_section(),
        ]
    table = "channels" if options.channels else "sensors"
    lines += [
        "",
        f"[track.{table}]",
        *(
            f"{_format_toml_value(key)} = {_format_toml_value(value)}"
            for key, value in explicit_options.get(table, {}).items()
        ),
    ]
    if table not in explicit_options:
        lines.append(f"# tt = {_format_toml_value(next(iter(raw.own_sensors()), ''))}  # {SENSORS_HELP}")
    return lines


def _format_per_sensor_hint(width: int) -> list[str]:
    """Suggest `per_sensor` for a matrix of `width` columns."""
    matching_columns = [columns for columns in COMMON_SENSOR_COLUMNS if not width % len(columns.split(","))]
    if not matching_columns:
        return []
    counts = ", or ".join(f"{width // len(columns.split(','))} sensors of {columns}" for columns in matching_columns)
    return [
        "",
        "# If every sensor has the same columns side by side, name them here and leave [track.channels] empty.",
        f"# The sensors are then numbered from 1. These {width} columns could be {counts}.",
        f'# per_sensor = "{matching_columns[0]}"',
        *(f"# {key} = {REQUIRED_KEY_HINTS[key][0]}  # {REQUIRED_KEY_HINTS[key][1]}" for key in ("forward", "up")),
        f"# sensors = {{ul = 1, ll = 2, tt = 3}}  # {SENSORS_HELP}",
    ]


def _format_channels_section() -> list[str]:
    return [
        "",
        "[track.channels]",
        "# tt_x = 1  # NEEDED: a column for each channel, from 1; -1 negates it",
        "# tt_y = 3",
    ]


def _format_toml_value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
