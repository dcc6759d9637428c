"""The nesting depth of parsed input, which recursive code must be able to traverse."""

from typing import Any


def exceeds_depth(root: dict[Any, Any], max_depth: int) -> bool:
    """Return whether dicts and lists nest more than `max_depth` levels deep. `root` itself is the first level."""
    level: list[Any] = [root]
    for _ in range(max_depth):
        children = (child for parent in level for child in (parent.values() if isinstance(parent, dict) else parent))
        if not (level := [child for child in children if isinstance(child, (dict, list))]):
            return False
    return True
