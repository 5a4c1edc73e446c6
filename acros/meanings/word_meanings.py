"""A word's meanings in a corpus, their counts, and the ways to show them."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import asdict, dataclass, field
from importlib import resources
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy
import regex
from scipy.stats import binomtest

from acros.meanings.corpus import Hit
from acros_common.figures import new_figure
from acros_common.pages import WordPage
from acros_common.results import aligned

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

ALL, NO_GROUP = "all", "(none)"
NAMING_WORDS = 4
CONCORDANCE_WIDTH = 50  # characters on each side
USES_ON_A_PAGE = 500  # of each meaning
MOST_TICKS = 15
COLOURS = ("#2f7fd1", "#d9692a", "#2e9e6b", "#a45bc4", "#c9a227", "#d1497a", "#3aa6b0", "#8a6a4f")

PAGE = WordPage("Meanings")
MEANINGS_PAGE = PAGE.kind


@dataclass(frozen=True)
class Use(Hit):
    """One use of the word.

    Attributes:
        text_index: Which text it is in, from 0.
        span: Its characters in that text.
        group: That text's group or period, or None.
        before, form, after: The word as it is written there, and what stands on each side, on one line.
        meaning: An index into `WordMeanings.meanings`.
        typicality: How clearly it has that meaning. It orders the uses of one meaning, and is no probability.
    """

    meaning: int
    typicality: float

    def __str__(self) -> str:
        return f"{self.before}{self.form}{self.after}"

    def line(self, width: int = CONCORDANCE_WIDTH) -> str:
        """Return it as a line of a concordance, with `width` characters on each side of the word."""
        return _printable(f"{self.before[-width:]:>{width}}[{self.form}]{self.after[:width]}")


@dataclass(frozen=True)
class Meaning:
    """One meaning of the word.

    Attributes:
        words: What the model would call it, the most telling word first.
        count: How many uses have it.
        examples: The text around its most typical uses.
        gloss: Your own definition, if you gave some.
    """

    words: tuple[str, ...]
    count: int
    examples: tuple[str, ...]
    gloss: str | None = None

    @property
    def name(self) -> str:
        """Its gloss, or its first words."""
        return self.gloss or ", ".join(self.words[:NAMING_WORDS])


class Share(NamedTuple):
    """How many of a group's uses have one meaning. `low` and `high` are Wilson's 95% interval of that `share`."""

    uses: int
    share: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.uses:,} ({self.share:.0%}, {100 * self.low:.0f}-{100 * self.high:.0f})"


@dataclass(frozen=True)
class WordMeanings:
    """The `meanings` of a `word`, and its `uses` in the order of the texts. It prints, and shows in a notebook."""

    word: str
    meanings: tuple[Meaning, ...]
    uses: tuple[Use, ...] = field(repr=False)

    @property
    def forms(self) -> dict[str, int]:
        """How often each form was found, in lower case, the commonest first."""
        return dict(Counter(use.form.lower() for use in self.uses).most_common())

    def shares(self) -> list[Share]:
        """Return each meaning's share of all the uses."""
        return _shares([meaning.count for meaning in self.meanings])

    def shares_by_group(self) -> dict[Hashable, list[Share]]:
        """Return each meaning's share in each group that has a use, in order. Without groups, there are none."""
        counts = Counter((use.group, use.meaning) for use in self.uses)
        groups = sorted({group for group, _ in counts}, key=_natural_order)
        if groups == [None]:
            return {}
        return {group: _shares([counts[group, index] for index in range(len(self.meanings))]) for group in groups}

    def uses_of(self, meaning: int) -> list[Use]:
        """Return the uses that have the meaning with this index, the most typical first."""
        if not 0 <= meaning < len(self.meanings):
            raise ValueError(f"meaning={meaning}; use 0 to {len(self.meanings) - 1}")
        return sorted((use for use in self.uses if use.meaning == meaning), key=lambda use: -use.typicality)

    def concordance(self, meaning: int | None = None, width: int = CONCORDANCE_WIDTH) -> str:
        """Return a line for each use, after its meaning's index: of one `meaning` by typicality, or all in order."""
        uses = self.uses if meaning is None else self.uses_of(meaning)
        return "\n".join(f"{use.meaning}  {use.line(width)}" for use in uses)

    def to_pandas(self) -> "DataFrame":
        """Return a row for each use, with its fields and its meaning's `name`."""
        import pandas

        return pandas.DataFrame({**asdict(use), "name": self.meanings[use.meaning].name} for use in self.uses)

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of each meaning's share with its interval, by group if there are any."""
        figure = new_figure(8, 4.5)
        axes = figure.subplots()
        by_group = self._labelled_groups() or [(ALL, self.shares())]
        is_series = len(by_group) > 1 and all(label[:1].isdigit() for label, _ in by_group)
        bar_width = 0.8 / len(self.meanings)
        drawn: list[Any] = []
        for index, column in enumerate(zip(*(shares for _, shares in by_group), strict=True)):
            _, share, low, high = (100 * numpy.array(column)).T
            places, colour = numpy.arange(len(column)), COLOURS[index % len(COLOURS)]
            if is_series:
                drawn += axes.plot(places, share, "o-", color=colour)
                axes.fill_between(places, low, high, color=colour, alpha=0.15, linewidth=0)
            else:
                errors = numpy.abs([share - low, high - share])
                drawn.append(
                    axes.bar(places + (index + 0.5) * bar_width - 0.4, share, bar_width, color=colour, yerr=errors)
                )
        ticks = range(0, len(by_group), -(-len(by_group) // MOST_TICKS) if is_series else 1)
        axes.set_xticks(ticks, [by_group[tick][0] for tick in ticks], parse_math=False, rotation=45 * (len(ticks) > 8))
        axes.set(ylim=(0, 100), ylabel="% of the uses, with a 95% interval")
        axes.set_title(f"Meanings of “{self.word}”, in {len(self.uses):,} uses", parse_math=False)
        legend = figure.legend(
            drawn, [meaning.name for meaning in self.meanings], loc="outside lower center", frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        return figure

    def to_html(self) -> str:
        """Return one page, with no scripts: the counts, their bars, and a concordance of each meaning."""
        return PAGE.render(self.word, self._repr_html_())

    def _repr_html_(self) -> str:
        source = resources.files("acros.meanings").joinpath("meanings.html").read_text(encoding="utf-8")
        template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        rows = [(ALL, self.shares()), *self._labelled_groups()]
        return template.render(found=self, headline=self._headline(), rows=rows, colours=COLOURS, most=USES_ON_A_PAGE)

    def __str__(self) -> str:
        lines = [self._headline()]
        for index, (meaning, share) in enumerate(zip(self.meanings, self.shares(), strict=True)):
            examples = {str(use): use.line() for use in reversed(self.uses_of(index)) if str(use) in meaning.examples}
            lines += ["", f"{index}  {_printable(meaning.name)}: {share}"]
            lines += [f"   {examples[example]}" for example in meaning.examples]
        if by_group := self._labelled_groups():
            table = [["", *map(str, range(len(self.meanings)))]]
            table += [[_printable(label), *map(str, shares)] for label, shares in by_group]
            lines += ["", aligned(table)]
        return "\n".join(lines)

    def _headline(self) -> str:
        forms = ", ".join(f"{form} {count:,}" for form, count in self.forms.items())
        return f"Uses of “{self.word}”: {len(self.uses):,} ({forms}). Counts have their share, and its 95% interval."

    def _labelled_groups(self) -> list[tuple[str, list[Share]]]:
        return [(NO_GROUP if group is None else str(group), shares) for group, shares in self.shares_by_group().items()]


def _shares(counts: list[int]) -> list[Share]:
    total = sum(counts)
    return [Share(n, n / total, *map(float, binomtest(n, total).proportion_ci(method="wilson"))) for n in counts]


def _natural_order(group: Hashable) -> tuple[bool, list[str | int]]:
    """Puts "week 2" before "week 10", and the uses without a group last."""
    parts = regex.split(r"(\d+)", str(group))
    return group is None, [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _printable(text: str) -> str:
    """A corpus may hold a terminal's control codes."""
    return regex.sub(r"\p{Cc}", " ", text)
