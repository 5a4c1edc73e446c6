"""What a method of disambiguation is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from acros.senses.words import Span, occurrences
from acros.wsd.wordnet import Meaning

GlossScores = list[list[float]]  # for each question, for each of its meanings; higher is better


@dataclass(frozen=True)
class WsdQuestion:
    """Which of `meanings` does the word at the characters `span` have in `text`?"""

    text: str
    span: Span
    meanings: Sequence[Meaning]

    def context(self) -> str:
        """Return the text, cut so that a prompt which names the word can mean no other occurrence of it."""
        word_start, word_end = self.span
        spans = occurrences(self.text, self.text[word_start:word_end])
        previous_end = max((end for _, end in spans if end <= word_start), default=0)
        next_start = min((start for start, _ in spans if start >= word_end), default=len(self.text))
        return self.text[previous_end:next_start].strip()
