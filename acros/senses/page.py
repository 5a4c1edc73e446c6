"""A page that shows a word's senses in several contexts."""

import itertools
from collections.abc import Sequence
from importlib import resources

import jinja2

from acros.senses.word_senses import WordSenses, by_sense


def senses_page(contexts: Sequence[WordSenses]) -> str:
    """Return one HTML page, with no scripts, that shows the contexts side by side."""
    senses = list(itertools.chain.from_iterable(contexts))
    largest = {  # The bars' lengths are divided by these, so neither may be 0.
        "activation": max(sense.activation for sense in senses) or 1,
        "attention": max(sense.attention for sense in senses) or 1,
    }
    source = resources.files("acros.senses").joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True)
    return template.render(contexts=contexts, rows=by_sense(contexts), largest=largest)
