"""An evaluation as sentences and text tables, shared by the terminal, the HTML report and LaTeX."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from sagittal import plain_name

from .results import EvaluationResult, PhoneScore, Score, SystemResult, UtteranceScore

BREAKDOWNS: dict[str, Callable[[SystemResult], Mapping[str, Score | UtteranceScore | PhoneScore]]] = {
    "speaker": lambda model: model.speakers,
    "channel": lambda model: model.channels,
    "tract-variable": lambda model: model.tract_variables,
    "phone": lambda model: model.phones,
    "utterance": lambda model: model.by_utterance,
}
OPTIONAL_BREAKDOWNS = ("tract-variable", "phone", "utterance")
MAX_MODEL_COLUMNS = 6
MAX_NAME_LENGTH = 36
MIN_BOOTSTRAP_UNITS = 10
LARGE_OFFSET_RATIO = 0.8  # to the RMSE
GLOSSARY = {
    "RMSE": "root mean square error in mm, taken for each channel and then averaged",
    "r": "Pearson's correlation, taken for each channel and then averaged",
    "r_utt": "the same correlation, but taken for each utterance separately",
    "critical": "the RMSE where the phone depends on that channel, as p does on the lower lip's height",
    "non-critical": "the RMSE elsewhere",
    "in 90% band": "the fraction of samples within the model's own 90% interval",
    "lookahead ms": "how much audio after a frame may change it; all is the whole utterance",
    "CPU s/s": "processor seconds for each second of audio",
    "+ phones": "the model is given the phone labels",
    "smoothing": "the model with (+) or without (−) the low-pass post stage",
    "gain": "how much lower the RMSE is",
    "samples": "the number of instants at which the tracks were compared",
    "sil": "silence",
    "C-Mem": "the concatenative memory, cmem",
    "G-Mem": "the generative memory, gmem",
}


class ResultTable(NamedTuple):
    name: str
    title: str
    rows: list[list[str]]
    """The first is the header."""
    label_column_count: int = 1

    def split_columns(self) -> list[list[list[str]]]:
        """Split the value columns into blocks of readable width, and repeat the label columns in each."""
        first, stop = self.label_column_count, len(self.rows[0])
        max_width = max((len(cell) for row in self.rows for cell in row[first:]), default=0)
        max_size = 3 * MAX_MODEL_COLUMNS if max_width < 5 else MAX_MODEL_COLUMNS
        block_count = -(-(stop - first) // max_size)
        size = -(-(stop - first) // block_count)
        return [[row[:first] + row[start : start + size] for row in self.rows] for start in range(first, stop, size)]


def assign_letters(result: EvaluationResult) -> dict[str, str]:
    """Map each model's name to a letter, or return {} if the names fit as column headers."""
    names = [model.name for model in result.models]
    are_short = all(name.isascii() and len(name) <= MAX_NAME_LENGTH for name in names)
    if are_short and sum(max(len(name), 12) for name in names) <= 60:
        return {}
    return {name: ascii_uppercase[index % 26] + str(index // 26 or "") for index, name in enumerate(names)}


def get_display_names(result: EvaluationResult) -> dict[str, str]:
    """Map each model's name to its text in rows and legends: the name, or else its letter and an abbreviation."""
    letters, display_names = assign_letters(result), {}
    for model in result.models:
        name, base = model.name, model.variant_of or ""
        abbreviation = letters[base] + name.removeprefix(base) if base in letters else shorten_name(name)
        display_names[name] = f"{letters[name]}: {abbreviation}" if letters else name
    return display_names


def shorten_name(name: str) -> str:
    """Elide the middle of a long `name`, because names most often differ at their ends."""
    half = MAX_NAME_LENGTH // 2
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"


def get_disclaimer(result: EvaluationResult) -> str:
    """Return the text that every table and figure carries if the reference tracks are estimates, or else ''."""
    return "scored against estimated tracks, not measurements" if result.estimated_utterances else ""


def add_disclaimer(result: EvaluationResult, title: str) -> str:
    return "; ".join(filter(None, (title, get_disclaimer(result))))


def format_heading(result: EvaluationResult) -> list[str]:
    """Return a line on what was scored, and then one for each caveat."""
    count, speaker_count = result.utterances, len(result.speakers)
    models = [model for model in result.models if not model.variant_of]
    scope = "all splits" if result.split == "all" else f"{result.split} split"
    size = f"{count} {'utterance' if count == 1 else 'utterances'}"
    size += f" of {speaker_count} speakers" if speaker_count > 1 else ""
    lines = [f"{result.corpus}, {scope}: {size}, tracks {result.tracks}"]
    if estimated_count := result.estimated_utterances:
        subject = "The tracks" if estimated_count == count else f"Some tracks ({estimated_count} of {count})"
        lines.append(f"{subject} are a model's estimates, so the scores tell agreement with that model, not accuracy")
    if folds := result.folds:
        names = ", ".join(model.name for model in models if model.cross_validated)
        if folds.by == "speaker":
            lines.append(f"Each speaker is scored by models built from the others: {names}")
        else:
            size = f"{folds.count} folds of {folds.sentences} sentences"
            lines.append(f"{size}, each scored by models built from the others: {names}")
            if folds.sentences == folds.utterances:
                lines.append("No two utterances have the same sentence; if texts repeat, set `sentence` in corpus.toml")
    if speaker_count > 1:
        lines.append("Each figure is the mean over speakers, and intervals resample speakers and then their utterances")
    if not result.resampled:
        lines.append("One utterance gives no interval")
    elif (unit_count := speaker_count if speaker_count > 1 else count) < MIN_BOOTSTRAP_UNITS:
        lines.append(f"With only {unit_count} {result.resampled}, the intervals and probabilities are overconfident")
    if names := ", ".join(model.name for model in models if model.offsets_removed):
        lines.append(f"Each speaker's offset, the mean error of each channel, is removed first for: {names}")
    if names := ", ".join(model.name for model in models if model.built_from_estimates):
        lines.append(f"Built from estimated tracks: {names}")
    if result.unscored_channels:
        lines.append(f"Not scored, since a model lacks them: {' '.join(result.unscored_channels)}")
    if result.unscored_utterances:
        lines.append(f"Not scored, since they have no sample during speech: {result.unscored_utterances} utterances")
    for model in models:
        if model.seen_utterances:
            lines.append(f"{model.name} was built from {model.seen_utterances} of them, so its score is optimistic")
        elif model.seen_speakers and model.offsets_removed:  # a single-speaker model is meant to know its speaker
            names = ", ".join(model.seen_speakers)
            lines.append(f"{model.name} was built from other recordings of {names}, so this is no test of a new voice")
        if not model.offsets_removed and model.offset_mm > LARGE_OFFSET_RATIO * model.rmse > 0:
            lines.append(f"{model.name} has a constant offset of {model.offset_mm:.1f} mm; see --remove-offsets")
    return lines


def build_tables(result: EvaluationResult, breakdowns: Iterable[str] = OPTIONAL_BREAKDOWNS) -> list[ResultTable]:
    """Return the main tables, and then one for each of `breakdowns` that `result` has data for."""
    models, names = result.models, {"model": list(get_display_names(result).values())}
    overall = {
        "RMSE mm": [format_with_interval(m.rmse, m.rmse_interval, 2) for m in models],
        "r": [format_with_interval(m.r, m.r_interval, 3) for m in models],
        "r_utt": [_format_number(m.r_utt, 3) for m in models],
    }
    further = {
        "critical": [_format_number(m.rmse_critical) for m in models],
        "non-critical": [_format_number(m.rmse_non_critical) for m in models],
        "in 90% band": ["" if m.coverage_90 is None else f"{m.coverage_90:.0%}" for m in models],
        "lookahead ms": ["all" if m.lookahead == "all" else f"{m.lookahead:g}" for m in models],
        "CPU s/s": [f"{m.cost:.2g}" for m in models],
    }
    further = {header: cells for header, cells in further.items() if any(cells)}
    overall_title = "Overall, with 99% intervals" if result.resampled else "Overall"
    tables = [
        ResultTable("overall", overall_title, _transpose_columns(names, overall)),
        ResultTable("further", "Further figures", _transpose_columns(names, further)),
        *([_build_breakdown(result, "speaker")] if len(result.speakers) > 1 else []),
        _build_breakdown(result, "channel"),
        *_build_comparisons(result),
        *(_build_breakdown(result, kind) for kind in breakdowns if BREAKDOWNS[kind](models[0])),
    ]
    return [table._replace(title=add_disclaimer(result, table.title)) for table in tables]


def get_glossary(result: EvaluationResult, tables: Sequence[ResultTable]) -> dict[str, str]:
    """Define each abbreviation in `tables`. Channels and tract variables are defined in their own rows."""
    text = "\n".join(cell for table in tables for row in ([table.title], *table.rows) for cell in row)
    terms = {letter: name for name, letter in assign_letters(result).items()} | GLOSSARY
    return {term: terms[term] for term in terms if re.search(rf"(?<![\w-]){re.escape(term)}(?![\w-])", text)}


def _build_breakdown(result: EvaluationResult, kind: str) -> ResultTable:
    """Build a table with a row for each item of `kind`, and a column for each model."""
    letters, get_scores, header = assign_letters(result), BREAKDOWNS[kind], kind.replace("-", " ")
    names = list(get_scores(result.models[0]))
    labels = {header: names}
    if kind in ("channel", "tract-variable"):
        labels["meaning"] = [plain_name(name) if plain_name(name) != name else "" for name in names]
    if kind == "phone":
        labels["samples"] = [str(score.samples) for score in result.models[0].phones.values()]
    scores = {letters.get(m.name, m.name): [_format_score(get_scores(m).get(n)) for n in names] for m in result.models}
    title = f"RMSE mm{'' if kind == 'phone' else ' (r)'} by {header}"
    return ResultTable(f"by-{kind}", title, _transpose_columns(labels, scores), len(labels))


def _build_comparisons(result: EvaluationResult) -> list[ResultTable]:
    pairs = {(pair.model, pair.over): pair for pair in result.pairs}
    if not pairs:
        return []
    display_names, letters = get_display_names(result), assign_letters(result)
    best = min(result.models, key=lambda model: model.rmse)
    rows = [["model", "gain, % [99% interval]", "probability"]]
    for model in result.models:
        if pair := pairs.get((best.name, model.name)):
            gain = 100 * (1 - best.rmse / model.rmse) if model.rmse else 0
            cells = [format_with_interval(gain, pair.improvement_percent, 1), f"{pair.probability:.0%}"]
            rows.append([display_names[model.name], *cells])
    tables = [ResultTable("best", f"How far the best ({display_names[best.name]}) leads the others", rows)]
    if len(display_names) > 2:
        headers = {name: letters.get(name, name) for name in display_names}
        probabilities = {names: f"{pair.probability:.0%}" for names, pair in pairs.items()}
        rows = [[text, *(probabilities.get((name, other), "") for other in headers)] for name, text in headers.items()]
        tables.append(ResultTable("pairs", "Probability that a row beats a column", [["", *headers.values()], *rows]))
    return tables


def _transpose_columns(*groups: dict[str, list[str]]) -> list[list[str]]:
    return [list(row) for row in zip(*([header, *cells] for group in groups for header, cells in group.items()))]


def _format_number(value: float | None, digits: int = 2) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def _format_score(score: Score | UtteranceScore | PhoneScore | None) -> str:
    if score is None:
        return ""
    rmse = _format_number(score.rmse)
    return rmse if isinstance(score, PhoneScore) or score.r is None else f"{rmse} ({score.r:.2f})"


def format_with_interval(value: float, bounds: list[float] | None, digits: int) -> str:
    text = _format_number(value, digits)
    return f"{text} [{bounds[0]:.{digits}f}, {bounds[1]:.{digits}f}]" if bounds else text
