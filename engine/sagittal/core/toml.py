"""The one reader of TOML files."""

from pathlib import Path
from typing import Any

from .errors import SagittalError
from .input_files import read_text
from .nesting import exceeds_depth

MAX_NESTING_DEPTH = 16


def read_toml(path: Path) -> dict[str, Any]:
    """Return the table in the UTF-8 TOML file `path`. An unreadable or invalid file raises `SagittalError`."""
    import tomllib

    nesting_error = SagittalError(f"{path}: TOML arrays and tables may nest at most {MAX_NESTING_DEPTH} levels deep")
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise nesting_error from None
    except ValueError as error:  # also raised for an integer with too many digits
        raise SagittalError(f"{path}: invalid TOML: {error}") from error
    # Dotted keys nest without recursion in the parser, but not in the table's users.
    if exceeds_depth(table, MAX_NESTING_DEPTH):
        raise nesting_error
    return table
