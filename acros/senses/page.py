"""A page that shows a word's senses in several contexts."""

import html
from collections.abc import Sequence

from acros.senses.word_senses import WordSenses, senses_html
from storage_acros import Kind, mentions

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Senses of {word}</title>
<body style="font: 15px/1.4 system-ui, sans-serif; max-width: 72rem; margin: 1.5rem auto; padding: 0 1rem">
<h1 style="font-size: 1.4rem">Senses of “{word}”</h1>
{table}
</body>
</html>
"""
SENSES_PAGE = Kind("a page of senses", lambda path: mentions(path, PAGE.partition("{word}")[0]))


def senses_page(contexts: Sequence[WordSenses]) -> str:
    """Return one HTML page, with no scripts, that leads with what differs between the contexts."""
    return PAGE.format(word=html.escape(contexts[0].word), table=senses_html(contexts))
