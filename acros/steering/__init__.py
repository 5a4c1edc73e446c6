"""Lexical steering: scale the senses of one word, to change which words come next (section 4.2 of the paper)."""

from acros.steering.choose import choose_edit
from acros.steering.edits import SenseEdit, WordChange
from acros.steering.generation import generate
from acros.steering.selectors import SELECTORS, own_substitutes, select_senses

__all__ = ["SELECTORS", "SenseEdit", "WordChange", "choose_edit", "generate", "own_substitutes", "select_senses"]
