"""The programs outside Python that the recipe runs."""

import subprocess

from sagittal import SagittalError


def run_program(*command: object, stdin: str = "") -> str:
    try:
        process = subprocess.run(
            list(map(str, command)), input=stdin, capture_output=True, encoding="utf-8", check=False
        )
    except FileNotFoundError:
        raise SagittalError(f"the recipe needs the program {command[0]}; install it") from None
    if process.returncode:
        raise SagittalError(f"{' '.join(map(str, command))} failed: {process.stderr.strip()}")
    return process.stdout
