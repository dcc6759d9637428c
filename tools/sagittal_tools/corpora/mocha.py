"""Download of MOCHA-TIMIT into the corpus layout."""

import re
import shutil
import tarfile
import tempfile
import zlib
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.request import urlopen

from sagittal import CONFIG_FILE, Progress, SagittalError

HOME = "https://data.cstr.ed.ac.uk/mocha/"
SPEAKERS = ("fsew0", "msak0")
TERMS = (
    "MOCHA-TIMIT is by the Department of Speech and Language Sciences, Queen Margaret University College. "
    "It is free for research, educational and individual use only. Commercial use needs the authors' written "
    "permission, and its licence file must stay with the data."
)
CORRUPT_UTTERANCES = ("msak0_118", "msak0_268")
MAX_FILE_BYTES, MAX_ARCHIVE_BYTES = 20 << 20, 4 << 30
CHUNK_BYTES = 1 << 20


def download(speaker: str, directory: Path, base_url: str, progress: Progress) -> int:
    """Create `directory` atomically from the archive of `speaker` under `base_url`, and return the utterance count."""
    if directory.exists():
        raise SagittalError(f"{directory}: the directory already exists; remove it to download it again")
    directory.parent.mkdir(parents=True, exist_ok=True)
    base_url = base_url.rstrip("/") + "/"
    archive_url = f"{base_url}{speaker}_v1.1.tar.gz"
    with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".download-") as temporary_directory:
        archive, staged = Path(temporary_directory, "archive"), Path(temporary_directory, speaker)
        staged.mkdir()
        _fetch_url(archive_url, archive, progress)
        try:
            _extract_archive(archive, speaker, staged)
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise SagittalError(f"{archive_url}: the archive is damaged ({error}); try again") from error
        if not any(path.name.lower().startswith("licen") for path in staged.iterdir()):
            _fetch_url(f"{base_url}LICENCE.txt", staged / "LICENCE.txt", progress)
        count = _write_corpus_files(staged)
        staged.rename(directory)
    return count


def _fetch_url(url: str, path: Path, progress: Progress) -> None:
    try:
        with urlopen(url, timeout=60) as response, path.open("wb") as file:
            size = int(response.headers.get("Content-Length") or 0)
            for _ in progress(
                range(min(size or MAX_ARCHIVE_BYTES, MAX_ARCHIVE_BYTES) // CHUNK_BYTES + 1), f"Downloading {url}, in MB"
            ):
                if not file.write(response.read(CHUNK_BYTES)):
                    break
            if file.tell() < size:
                raise HTTPException(f"only {file.tell()} of {size} bytes arrived")
    except (OSError, HTTPException, ValueError) as error:
        raise SagittalError(f"{url}: cannot download it ({error}); try again, or give a mirror with --url") from error


def _extract_archive(archive: Path, speaker: str, directory: Path) -> None:
    """Extract only regular files with expected names, by base name, so that none is written outside `directory`."""
    name_regex = re.compile(rf"{speaker}_\d{{3}}\.(wav|ema|lab)|(?i:licen[cs]e|readme)[\w.-]*")
    with tarfile.open(archive, "r|*") as members:
        for member in members:
            name = PurePosixPath(member.name).name
            if member.isfile() and name_regex.fullmatch(name) and (content := members.extractfile(member)):
                if member.size > MAX_FILE_BYTES:
                    raise tarfile.TarError(f"{name} has an implausible size of {member.size >> 20} MB")
                with (directory / name).open("wb") as file:
                    shutil.copyfileobj(content, file)


def _write_corpus_files(directory: Path) -> int:
    """Write `corpus.toml` and the usual split (dev ends in 2, test in 6), and return the utterance count."""
    audio, tracks = ({path.stem for path in directory.glob(pattern)} for pattern in ("*.wav", "*.ema"))
    names = sorted(audio & tracks - set(CORRUPT_UTTERANCES))
    if not names:
        raise SagittalError("the archive holds no recording; check --url")
    splits = {
        split: [name for name in names if name[-1] in digits]
        for split, digits in (("dev", "2"), ("test", "6"), ("train", "01345789"))
    }
    for split, members in splits.items():
        (directory / f"{split}.txt").write_text("".join(f"{name}\n" for name in members))
    excluded = ", ".join(f'"{name}"' for name in sorted((audio | tracks) - set(names)))
    (directory / CONFIG_FILE).write_text(
        f'[files]\norder = "names"\nexclude = [{excluded}]\n\n[track]\nformat = "mocha"\n'
    )
    return len(names)
