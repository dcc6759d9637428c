"""Feeds corrupted files and messages to the parsers under memory and time limits: `fuzzer.py KIND COUNT DIRECTORY`.

It runs as a separate process, so that a crash in compiled code fails one test. The failing input stays in DIRECTORY.
"""

import faulthandler
import json
import logging
import math
import random
import re
import resource
import sys
import zipfile
from copy import deepcopy
from io import BytesIO
from pathlib import Path

import msgpack
from fuzz_cases import files, models, server, studies

import sagittal

MAX_MEMORY_MB, TIMEOUT_S = 1000, 60
CASE_GENERATORS = {
    "formats": files.generate_formats_cases,
    "audio": files.generate_audio_cases,
    "settings": files.generate_settings_cases,
    "raw": studies.generate_raw_cases,
    "emu": studies.generate_emu_cases,
    "landmarks": studies.generate_landmarks_cases,
    "transcripts": studies.generate_transcripts_cases,
    "models": models.generate_models_cases,
    "graphs": models.generate_graphs_cases,
    "protocol": server.generate_protocol_cases,
    "web": server.generate_web_cases,
}
EXTREME_BYTES = [
    b"9" * 12,
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
    b"\0\0\0\x10",
    b"\xff\xff\x7f\x7f",
    b"-1",
    b"1e999",
    b"nan",
    b"\xdd\x7f\xff\xff\xff",
]
INVALID_SETTINGS = [
    b"1",
    b"-1",
    b"0",
    b"inf",
    b"nan",
    b"true",
    b'""',
    b'"*"',
    b'"("',
    b'".."',
    b'"/"',
    b"[]",
    b"[[1]]",
    b"{}",
]
INVALID_NODES = [
    0,
    1,
    -1,
    0.5,
    1e-300,
    10**9,
    2**63,
    1e300,
    math.inf,
    math.nan,
    None,
    True,
    "",
    "\0",
    "é" * 20,
    [],
    [[1]],
    {},
]


def replace_node(tree, rng):
    """Replace one element at any depth of the lists and dicts of `tree` with an invalid value or another element."""

    def list_slots(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from list_slots(node[key])

    if slots := list(list_slots(tree)):
        (parent, key), (other_parent, other_key) = rng.choices(slots, k=2)
        parent[key] = deepcopy(rng.choice(INVALID_NODES) if rng.random() < 0.8 else other_parent[other_key])
    return tree


def replace_setting_value(content, rng):
    """Replace one value and keep the syntax valid, since random bytes would seldom pass the parser."""
    value = rng.choice(list(re.finditer(rb"(?<=[=:] )[^\n]+?(?=,?$)", content, re.MULTILINE)))
    return content[: value.start()] + rng.choice(INVALID_SETTINGS) + content[value.end() :]


def corrupt_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        offset = int(rng.random() ** 2 * len(content))  # mostly in the headers
        new = rng.choice(
            [
                rng.randbytes(rng.randint(0, 4)),
                bytes([rng.randrange(20)]),
                rng.choice(EXTREME_BYTES),
                str(offset % 9).encode(),
            ]
        )
        content[offset : offset + (len(new) if rng.random() < 0.7 else rng.randrange(9))] = new
    return bytes(content[: rng.randrange(len(content) + 1)] if rng.random() < 0.05 else content)


def corrupt_content(name, content, rng):
    """Corrupt the `content` of the file `name`. In a structured format, usually keep the syntax valid."""
    if rng.random() < 0.7:
        match Path(name).suffix:
            case ".toml":
                return replace_setting_value(content, rng)
            case ".json":
                return json.dumps(replace_node(json.loads(content), rng)).encode()
            case ".msgpack":
                return b"".join(map(msgpack.packb, replace_node(list(msgpack.Unpacker(BytesIO(content))), rng)))
    return corrupt_bytes(content, rng)


def corrupt_file(original, target, rng):
    """Write a corrupted `original` to `target`. In an archive, usually corrupt a member, to pass its checksum."""
    if not zipfile.is_zipfile(original) or rng.random() < 0.1:
        target.write_bytes(corrupt_content(original.name, original.read_bytes(), rng))
        return
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(target, "w") as new:
        names = old.namelist()
        corrupted_name = names[0] if rng.random() < 0.3 else rng.choice(names)  # a model's manifest comes first
        for name in names:
            new.writestr(name, corrupt_content(name, old.read(name), rng) if name == corrupted_name else old.read(name))


def get_peak_memory_mb():
    """Read this process's peak RSS. `getrusage` would report the parent's peak if that was higher."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10


def main(kind, iteration_count, directory):
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (2 * MAX_MEMORY_MB << 20, resource.RLIM_INFINITY))
    logging.getLogger("sagittal").setLevel(logging.ERROR)
    for original, read in CASE_GENERATORS[kind](directory):
        read(original)
        target, rejected_count = directory / f"damaged-{original.name}", 0
        for seed in range(iteration_count):
            corrupt_file(original, target, random.Random(f"{original.name}{seed}"))
            faulthandler.dump_traceback_later(TIMEOUT_S, exit=True)
            try:
                read(target)
            except sagittal.SagittalError as error:
                assert "\n" not in str(error), error
                rejected_count += 1
            assert get_peak_memory_mb() < MAX_MEMORY_MB, target
        faulthandler.cancel_dump_traceback_later()  # the next valid input may compile kernels
        assert rejected_count, original


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]).resolve())
