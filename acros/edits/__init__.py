"""Two ways to change what a word means to a model.

A sense edit scales the senses of one word in one prompt (section 4.2 of the paper): `sense_edit`, `choosing`, `solver`.
A word edit, ours, turns a word's embedding in every text: `word_edit`, `reading`, `spellings`, `word_edit_files`.
"""

from acros.edits.choosing import choose_edit
from acros.edits.generation import generate
from acros.edits.reading import read_as
from acros.edits.sense_edit import SenseEdit
from acros.edits.word_edit import WordEdit

__all__ = ["SenseEdit", "WordEdit", "choose_edit", "generate", "read_as"]
