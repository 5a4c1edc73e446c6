"""A page that shows a word's senses in several contexts."""

from collections.abc import Sequence
from importlib import resources

import jinja2

from acros.senses.inspection import WordSenses, by_sense


def senses_page(contexts: Sequence[WordSenses]) -> str:
    """One HTML file, with no scripts, that shows the contexts side by side."""
    template = resources.files("acros.senses").joinpath("page.html").read_text(encoding="utf-8")
    rows = by_sense(contexts)
    largest = {key: max(getattr(s, key) for row in rows for s in row) or 1 for key in ("activation", "attention")}
    return jinja2.Template(template, autoescape=True).render(contexts=contexts, rows=rows, largest=largest)
