"""File formats for tracks and labels. The names here are public, for tools that read and write other tables."""

from .rows import RowWriter
from .text import read_table

__all__ = ["RowWriter", "read_table"]
