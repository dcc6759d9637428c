"""Whether a model estimated the track in a table, and from which inputs."""

import numpy as np

from sagittal import FRAME_RATE, ORIGIN_COLUMN, PROVENANCE_COLUMNS, Array, Provenance, SagittalError

TRUE_VALUES = {"1", "1.0", "true", "yes"}
FALSE_VALUES = {"0", "0.0", "false", "no"}


def pop_origin(columns: dict[str, Array], times: Array | None) -> tuple[bool, Provenance]:
    """Remove the origin and provenance columns from `columns`, and return `Track.estimated` and `Track.provenance`."""
    identifiers = {name: _get_distinct_values(columns.pop(name)) for name in PROVENANCE_COLUMNS if name in columns}
    provenance = Provenance.from_fields({name: min(values) for name, values in identifiers.items() if len(values) == 1})
    # pandas, R and spreadsheets each have their own spelling of a flag.
    flags = {value.lower() for value in _get_distinct_values(columns.pop(ORIGIN_COLUMN, np.empty(0)))}
    if invalid := flags - TRUE_VALUES - FALSE_VALUES:
        raise SagittalError(f"column {ORIGIN_COLUMN} must hold 1 or 0, got {invalid.pop()[:30]!r}")
    if flags:
        return bool(flags & TRUE_VALUES), provenance
    return bool(provenance.model) or _is_unmarked_estimate(columns, times), provenance


def _get_distinct_values(column: Array) -> set[str]:
    return {str(value) for value in set(column.ravel().tolist())} - {"", "nan"}


def _is_unmarked_estimate(columns: dict[str, Array], times: Array | None) -> bool:
    """Recognise an estimate of Sagittal 0.1: 10 ms frames, `speech`, and either spreads or a `level` in dBFS."""
    if times is None or "speech" not in columns:
        return False
    level = columns.get("level")
    has_level = level is not None and level.dtype.kind == "f" and np.nanmedian(level) < 0
    frame_indices = times * FRAME_RATE
    is_on_frames = np.allclose(frame_indices, np.rint(frame_indices), rtol=0, atol=1e-3)
    return bool(is_on_frames and (has_level or "spread" in columns))
