"""Streamed readers for the files that users bring. Every other reader is built on these."""

from acros_common.data.columns import Row
from acros_common.data.files import open_binary, read_lines
from acros_common.data.pairs import Pairs, read_parallel
from acros_common.data.tables import read_rows
from acros_common.data.texts import Texts, read_texts

__all__ = ["Pairs", "Row", "Texts", "open_binary", "read_lines", "read_parallel", "read_rows", "read_texts"]
