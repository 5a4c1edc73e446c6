"""A word's senses in a text, and a table that sets several texts side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

from acros.senses.words import Span


@dataclass(frozen=True)
class Sense:
    """One of a word's senses in one text.

    Attributes:
        index: Which of the model's senses it is, from 0.
        activation: The norm of this sense's mixture at the word.
        attention: The mean attention that later tokens pay to the word in this sense.
        neighbours: The words that are nearest to the word in this sense, the nearest first.
    """

    index: int
    activation: float
    attention: float
    neighbours: tuple[str, ...]


@dataclass(frozen=True)
class WordSenses(Sequence[Sense]):
    """The senses of the word at the characters `span` of `text`, the most active first. It prints as a table."""

    text: str
    span: Span
    senses: tuple[Sense, ...]

    @property
    def word(self) -> str:
        """The word as it is written in the text."""
        start, end = self.span
        return self.text[start:end]

    def __len__(self) -> int:
        return len(self.senses)

    @overload
    def __getitem__(self, index: int) -> Sense: ...

    @overload
    def __getitem__(self, index: slice) -> tuple[Sense, ...]: ...

    def __getitem__(self, index: int | slice) -> Sense | tuple[Sense, ...]:
        return self.senses[index]

    def __str__(self) -> str:
        return senses_table([self])


def by_sense(contexts: Sequence[WordSenses]) -> list[list[Sense]]:
    """Return a row for each sense, with a column for each context. The most active senses come first."""
    columns = [sorted(context, key=lambda sense: sense.index) for context in contexts]
    rows = [list(row) for row in zip(*columns, strict=True)]
    return sorted(rows, key=lambda row: -max(sense.activation for sense in row))


def senses_table(contexts: Sequence[WordSenses], top: int | None = None) -> str:
    """Return a plain-text table of the `top` most active senses: their activation in each context, and neighbours."""
    labels = [f"[{number}]" for number in range(1, len(contexts) + 1)]
    lines = [f"{label} {context.text}" for label, context in zip(labels, contexts, strict=True)]
    headings = "".join(f"{label:>9}" for label in labels)
    lines.append(f"sense{headings}  nearest words")
    for row in by_sense(contexts)[:top]:
        activations = "".join(f"{sense.activation:9.3g}" for sense in row)
        neighbours = ", ".join(row[0].neighbours)
        lines.append(f"{row[0].index:5}{activations}  {neighbours}")
    return "\n".join(lines)
