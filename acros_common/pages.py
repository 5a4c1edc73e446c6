"""The frame of an HTML page about one word. It has no scripts, and suits a phone and a dark theme."""

import html
from dataclasses import dataclass

from storage_acros import Kind, mentions

FRAME = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{topic} of {word}</title>
<body style="font: 15px/1.4 system-ui, sans-serif; max-width: 72rem; margin: 1.5rem auto; padding: 0 1rem">
<h1 style="font-size: 1.4rem">{topic} of “{word}”</h1>
{content}
</body>
</html>
"""


@dataclass(frozen=True)
class WordPage:
    """Pages of a word's `topic`, such as "Senses"."""

    topic: str

    @property
    def kind(self) -> Kind:
        """Such a page replaces only another of its topic."""
        opening = FRAME.partition("{word}")[0].format(topic=self.topic)
        return Kind(f"a page of {self.topic.lower()}", lambda path: mentions(path, opening))

    def render(self, word: str, content: str) -> str:
        """Return the page around `content`, which is HTML."""
        return FRAME.format(topic=self.topic, word=html.escape(word), content=content)
