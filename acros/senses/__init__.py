"""Read an ACROS model's senses in text."""

from acros.senses.inspection import Sense, WordSenses, compare_senses, inspect_senses

__all__ = ["Sense", "WordSenses", "compare_senses", "inspect_senses"]
