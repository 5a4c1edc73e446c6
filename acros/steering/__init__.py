"""Lexical steering (section 4.2 of the paper)."""

from acros.steering.edits import SELECTORS, SenseEdit, WordChange, choose_edit

__all__ = ["SELECTORS", "SenseEdit", "WordChange", "choose_edit"]
