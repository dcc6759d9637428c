"""Aligns a transcript in a subprocess, since the aligner holds the GIL and would stall drawing and playback."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import sagittal

from ..audio.sound_file import PlayerFile
from ..audio.tiers import make_tiers
from . import processes

SCRIPT = """
import json, pathlib, sys, sagittal
audio, channel, output = sys.argv[1:]
try:
    pathlib.Path(output).write_text(json.dumps(sagittal.align_transcript(audio, channel=int(channel))))
except sagittal.SagittalError as error:
    sys.exit(str(error))
"""


async def load_transcript_tiers(file: PlayerFile) -> str:
    """Replace the tiers of `file` with its aligned transcript. Return an error message, or "" on success."""
    with TemporaryDirectory() as directory:
        output = Path(directory, "tiers.json")
        command = [sys.executable, "-P", "-c", SCRIPT, str(file.path), str(file.channel), str(output)]
        process = await processes.start_process(command)
        try:
            error = await processes.wait_for_error(process)
        finally:
            await processes.stop_process(process)
        if not error:
            tiers = json.loads(output.read_text())
            file.tiers[:] = make_tiers({name: [sagittal.Label(*row) for row in rows] for name, rows in tiers.items()})
    return error
