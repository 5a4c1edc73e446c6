"""A word's senses in a text, and several texts side by side: as a table, a piece of HTML or a whole page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import resources
from typing import overload

import jinja2

from acros.senses.words import Span
from acros_common.pages import WordPage

LEADING_SENSES = 8  # An HTML table folds the others away.
SIDE_BY_SIDE = 6  # More texts than these are listed under their top senses.

NO_FIT = "no sense fits well"

PAGE = WordPage("Senses")
SENSES_PAGE = PAGE.kind


@dataclass(frozen=True)
class Sense:
    """One of a word's senses in one text.

    Attributes:
        index: Which of the word's senses it is, from 0. With a dictionary, its atom's number, in any word.
        activation: With the paper's network, the norm of this sense's mixture at the word. With a dictionary, it
            grows with the cosine between its atom and the word's meaning.
        attention: The mean attention that later tokens pay to the word in this sense. With a dictionary, NaN.
        neighbours: The words that are nearest to the word in this sense, the nearest first.
        share: Its part of the word in this text: its activation over that of all the word's senses.
    """

    index: int
    activation: float
    attention: float
    neighbours: tuple[str, ...]
    share: float = 0.0


@dataclass(frozen=True)
class WordSenses(Sequence[Sense]):
    """The senses of the word at the characters `span` of `text`, the largest share first.

    It shows itself as a table, in print and in a notebook. If `fits` is false, no sense lies near the word's meaning
    there, and the first ones are only the least bad.
    """

    text: str
    span: Span
    senses: tuple[Sense, ...]
    fits: bool = True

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

    def _repr_html_(self) -> str:
        return senses_html([self])


class SenseComparison(list[WordSenses]):
    """A word's senses in each of several texts. It shows them side by side, in print and in a notebook."""

    def __str__(self) -> str:
        return senses_table(self)

    def _repr_html_(self) -> str:
        return senses_html(self)


def by_sense(contexts: Sequence[WordSenses]) -> list[list[Sense]]:
    """Return a row for each sense, with a column for each context.

    The senses whose shares differ most between the contexts come first; with one context, the largest. A context that
    lacks a sense has a share of 0 in it. A row has the neighbours of the context in which it is largest.
    """
    columns = [{sense.index: sense for sense in context} for context in contexts]
    rows = []
    for index in sorted(set().union(*columns)):
        largest = max((column[index] for column in columns if index in column), key=lambda sense: sense.share)
        absent = replace(largest, activation=0.0, share=0.0)
        rows.append([replace(column.get(index, absent), neighbours=largest.neighbours) for column in columns])
    return sorted(rows, key=_prominence, reverse=True)


def _prominence(row: list[Sense]) -> tuple[float, float]:
    shares = [sense.share for sense in row]
    return max(shares) - min(shares), max(sense.activation for sense in row)


def by_top_sense(contexts: Sequence[WordSenses]) -> list[list[WordSenses]]:
    """Return the contexts that have each top sense, the commonest sense first, and in each the largest share."""
    groups = defaultdict(list)
    for context in sorted(contexts, key=lambda context: -context[0].share):
        groups[context[0].index].append(context)
    return sorted(groups.values(), key=len, reverse=True)


def senses_table(contexts: Sequence[WordSenses], top: int | None = None) -> str:
    """Return a text table of the first `top` senses of `by_sense`: their share in each context, and neighbours.

    Many contexts are listed `by_top_sense` instead.
    """
    if len(contexts) > SIDE_BY_SIDE:
        return "\n\n".join(map(_listed, by_top_sense(contexts)))
    labels = [f"[{number}]" for number in range(1, len(contexts) + 1)]
    lines = [f"{label} {_remarked(context)}" for label, context in zip(labels, contexts, strict=True)]
    headings = "".join(f"{label:>6}" for label in labels)
    lines.append(f"sense{headings}  nearest words")
    for row in by_sense(contexts)[:top]:
        shares = "".join(f"{sense.share:6.0%}" for sense in row)
        neighbours = ", ".join(row[0].neighbours)
        lines.append(f"{row[0].index:5}{shares}  {neighbours}")
    return "\n".join(lines)


def _listed(contexts: Sequence[WordSenses]) -> str:
    sense = contexts[0][0]
    heading = f"sense {sense.index} leads in {len(contexts):,}: {', '.join(sense.neighbours)}"
    return "\n".join([heading, *(f"{context[0].share:5.0%}  {_remarked(context)}" for context in contexts)])


def _remarked(context: WordSenses) -> str:
    return context.text if context.fits else f"{context.text} ({NO_FIT})"


def senses_html(contexts: Sequence[WordSenses]) -> str:
    """Return that table as a piece of HTML, with no scripts, whose styles reach nothing outside it."""
    rows = by_sense(contexts[:SIDE_BY_SIDE])
    largest_share = max(sense.share for row in rows for sense in row) or 1  # The bars' lengths are divided by it.
    source = resources.files("acros.senses").joinpath("senses.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return template.render(
        contexts=contexts,
        groups=by_top_sense(contexts) if len(contexts) > SIDE_BY_SIDE else None,
        leading=rows[:LEADING_SENSES],
        others=rows[LEADING_SENSES:],
        largest_share=largest_share,
        no_fit=NO_FIT,
    )


def senses_page(contexts: Sequence[WordSenses]) -> str:
    """Return one HTML page, with no scripts, that leads with what differs between the contexts."""
    return PAGE.render(contexts[0].word, senses_html(contexts))
