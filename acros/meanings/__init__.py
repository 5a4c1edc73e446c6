"""A word in a corpus: find its uses, sort them into meanings, name those and count them."""

from acros.meanings.finding import find_meanings
from acros.meanings.word_meanings import Meaning, Share, Use, WordMeanings

__all__ = ["Meaning", "Share", "Use", "WordMeanings", "find_meanings"]
