"""Streamed readers for the files that users bring. Every other reader is built on these."""

from .files import open_binary, read_lines
from .languages import language_code
from .pairs import Pairs, read_parallel
from .tables import Row, read_rows
from .texts import Texts, read_texts

__all__ = [
    "Pairs",
    "Row",
    "Texts",
    "language_code",
    "open_binary",
    "read_lines",
    "read_parallel",
    "read_rows",
    "read_texts",
]
