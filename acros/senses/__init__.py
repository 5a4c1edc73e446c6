"""Read an ACROS model's senses in text, and build dictionary senses."""

from acros.senses.inspection import compare_senses, inspect_senses, read_senses
from acros.senses.word_senses import Sense, SenseComparison, WordSenses, senses_table

__all__ = ["Sense", "SenseComparison", "WordSenses", "compare_senses", "inspect_senses", "read_senses", "senses_table"]
