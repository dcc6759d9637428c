"""The accuracy of transcript alignment on MOCHA, and how often true and false transcripts are refused.

    python benchmarks/transcripts.py SENTENCES SPEAKER... [--split dev]
    python benchmarks/transcripts.py --long DEV_CLEAN

SENTENCES is MOCHA's `mocha-timit.txt`, and each SPEAKER a directory from `sagittal corpus download mocha`.
`--long` joins utterances of LibriSpeech's DEV_CLEAN into one recording of ten minutes, and aligns that.
"""

import argparse
import logging
import re
import time
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np

import sagittal
from sagittal import SILENCE, Label, SagittalError

TOLERANCE_S = 0.025
LONG_DURATION_S = 600
LONG_SAMPLE_RATE = 16000
# The other names differ from ARPAbet only in case.
MOCHA_TO_ARPABET = dict(
    re.findall(
        r"(\S+) (\S+)",
        """
        @ AH  @@ ER  a AE  ai AY  e EH  ei EY  eir EH  h HH  i IH  i@ IH  ii IY  o AA  oi OY  oo AO  ou OW  ow AW  u UH
        uh AH  uu UW  breath sil  sil sil
        """,
    )
)


def align_phones(audio_path: Path, text: str) -> list[Label]:
    """Return the aligned phones, or none if `text` is refused."""
    try:
        return sagittal.align_transcript(audio_path, text)["phones"]
    except SagittalError as error:
        if "does not fit" not in str(error):
            raise
        return []


def compute_boundary_errors(reference: list[Label], aligned: list[Label]) -> list[float]:
    """Return the errors in seconds of the start and the end of each phone that both sequences have."""
    reference_names = [MOCHA_TO_ARPABET.get(label.phone, label.phone.upper()) for label in reference]
    matcher = SequenceMatcher(None, reference_names, [label.phone for label in aligned], autojunk=False)
    return [
        error
        for reference_index, aligned_index, size in matcher.get_matching_blocks()
        for expected, actual in zip(reference[reference_index:], aligned[aligned_index : aligned_index + size])
        if actual.phone != SILENCE
        for error in (actual.start - expected.start, actual.end - expected.end)
    ]


def print_long_report(directory: Path) -> None:
    """Align six utterances from every fifth chapter, and count the words that lie outside their utterance."""
    recordings, words, spans, duration = [], [], [], 0.0
    for path in sorted(directory.glob("*/*/*.trans.txt"))[::5]:
        for name, *line_words in map(str.split, path.read_text().splitlines()[:6]):
            if duration < LONG_DURATION_S:
                recordings.append(sagittal.read_audio(path.with_name(f"{name}.flac"))[0])
                words += line_words
                spans += [(duration, duration := duration + len(recordings[-1]) / LONG_SAMPLE_RATE)] * len(line_words)
    start_time = time.process_time()
    labels = sagittal.align_text(np.concatenate(recordings), LONG_SAMPLE_RATE, " ".join(words))["words"]
    cpu_s = time.process_time() - start_time
    pairs = zip(labels, spans, strict=True)
    outside_count = sum(not start < (label.start + label.end) / 2 < end for label, (start, end) in pairs)
    print(f"{duration:.0f} s: {outside_count} of {len(labels)} words outside their utterance, CPU {cpu_s:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, nargs="?")
    parser.add_argument("speakers", type=Path, nargs="*")
    parser.add_argument("--split", default="test")
    parser.add_argument("--long", type=Path, metavar="DEV_CLEAN")
    arguments = parser.parse_args()
    logging.getLogger("sagittal").setLevel(logging.ERROR)
    if arguments.long:
        return print_long_report(arguments.long)
    if not arguments.speakers:
        parser.error("SENTENCES and a SPEAKER are required")
    sentences: dict[int, str] = {}
    for number, text in re.findall(r"(\d{3})\.\s+(.*)", arguments.sentences.read_text("latin-1")):
        sentences[int(number)] = f"{sentences.get(int(number), '')} {text}"  # a long sentence has two numbered lines
    paths = [
        path
        for directory in arguments.speakers
        for name, path in sagittal.recordings_by_name(directory).items()
        if name in (directory / f"{arguments.split}.txt").read_text().split()
    ]
    numbers = [int(path.stem[-3:]) for path in paths]
    alignments = [align_phones(path, sentences[number]) for path, number in zip(paths, numbers)]
    references = [sagittal.read_labels(path.with_suffix(".lab")) for path in paths]
    distances = np.abs(np.concatenate(list(map(compute_boundary_errors, references, alignments))))
    phone_count = sum(label.phone not in ("breath", SILENCE) for labels in references for label in labels)
    print(f"{len(distances) // 2} of {phone_count} phones match")
    print(f"{np.mean(distances <= TOLERANCE_S):.1%} of their boundaries are within {1000 * TOLERANCE_S:g} ms")
    print(f"true text: {alignments.count([])} of {len(paths)} refused", flush=True)
    false_texts = {
        "the next sentence": [sentences[number + 1] for number in numbers],
        "the first half": [" ".join(words[: len(words) // 2]) for words in (sentences[n].split() for n in numbers)],
    }
    for kind, texts in false_texts.items():
        print(f"{kind}: {list(map(align_phones, paths, texts)).count([])} of {len(paths)} refused", flush=True)


if __name__ == "__main__":
    main()
