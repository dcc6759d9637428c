"""The corrections that the corpus check makes to one track file."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..core.errors import SagittalError
from ..core.options import Settings
from ..core.progress import quietly
from ..corpora.checks import check_utterances
from ..corpora.config import CorpusConfig
from ..corpora.corpus import Corpus
from ..corpora.findings import log_finding
from ..corpora.lookup import find_utterance
from ..corpora.utterance import Utterance
from ..plugin.file_selection import is_recording
from .study import apply_reading_options
from .validation import add_track_summary


def check_track_file(path: Path, settings: Settings | None = None, tier: str | None = None) -> Utterance:
    """Return the utterance of a measured track, with the `correction` that `corpus check` gives it. Log the findings.

    Args:
        path: The track. If it belongs to a corpus, it is checked with its speaker's other tracks.
        settings: The options for reading tracks, over those of `corpus.toml`.
        tier: The name of the phone tier.
    """
    path = path.parent.resolve() / path.name
    described, _ = find_utterance(path) or (None, ())
    members: list[Utterance] = []
    with suppress(SagittalError):  # the directory need not be a corpus
        corpus = Corpus(described.config_path.parent if described else path.parent, strict=False, needs_tracks=False)
        members = [u for u in corpus.utterances.values() if not is_recording(u.track_path)]
    utterance = next((member for member in members if member.track_path == path), None)
    if utterance is None:
        utterance = described or Utterance(path.name, path, path, None, CorpusConfig())
        members = [
            add_track_summary(replace(utterance, config=apply_reading_options(utterance.config, settings or {}, tier)))
        ]
    else:
        members = [
            replace(member, config=apply_reading_options(member.config, settings or {}, tier))
            for member in members
            if member.speaker == utterance.speaker
        ]
    loaded, findings = check_utterances(members, {utterance.speaker: ()}, quietly)
    for finding in findings:
        if finding.level != "note" and utterance.name in finding.utterances:
            log_finding(finding)
    return next((item.utterance for item in loaded if item.utterance.name == utterance.name), utterance)
