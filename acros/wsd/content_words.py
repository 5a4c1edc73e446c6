"""Which words, set phrases and names of a parsed sentence are in WordNet, and which meanings each may have there."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from acros.senses.words import FUNCTION_WORDS, Span, stands_alone
from acros.wsd.parsing import Sentence
from acros.wsd.wordnet import Meaning, WordNet

POS_OF_TAG = {"NOUN": "noun", "PROPN": "noun", "VERB": "verb", "ADJ": "adj", "ADV": "adv"}
NAMES = frozenset(["PERSON", "PER", "ORG", "GPE", "LOC", "FAC", "PRODUCT", "WORK_OF_ART"])  # labels of entities
PARTICLE_RELATIONS = frozenset(["prt", "compound:prt"])

LONGEST_PHRASE = 5  # tokens
JOINERS = frozenset(["-", "‐", "‑", "'s", "’s", "'", "’"])
PREPOSITIONS = frozenset(["to", "in", "on", "at", "for", "with", "of", "from", "by", "into"])
FEWEST_TAGS = 3  # in SemCor, of a phrase that starts with a function word, such as "at least"
WELL_KNOWN = 10  # tags

# What stands in for a parser where there is none.
DETERMINERS = frozenset(["a", "an", "the", "my", "your", "his", "its", "our", "their"])
ALSO_NOUNS = frozenset(["mine", "can", "will", "might", "being"])
BEFORE_A_VERB = frozenset(["i", "we", "you", "they", "to", "would", "'d", "’d", "not", "n't", "n’t", "really"])
OBJECTS = frozenset(["it", "them", "him", "her", "me", "us", "you", "this", "that"])
PARTICLES = frozenset(["up", "down", "out", "off", "away", "back", "over"])


class ContentWord(NamedTuple):
    """The sentence's tokens `first` to `last`, perhaps with a verb's `particle` further on, and their `meanings`."""

    first: int
    last: int
    meanings: tuple[Meaning, ...]
    particle: int | None = None


def content_words(wordnet: WordNet, sentence: Sentence, trusted: bool) -> Iterator[ContentWord]:
    """Yield the content words of `sentence`. A name counts only as a whole, and a longer phrase wins.

    If the parse is `trusted`, a word has only the meanings of its lemma and its part of speech.
    """
    finder = _Finder(wordnet, sentence, trusted)
    particles = set()
    start = 0
    while start < len(sentence.tokens):
        word = finder.name(start) or finder.phrase(start) or finder.split_verb(start) or finder.word(start)
        if word.meanings and start not in particles and stands_alone(sentence.text, finder.span(start, word.last)):
            particles.add(word.particle)
            yield word
        start = word.last + 1


class _Finder:
    """Each way to read the tokens from `start` on. A `ContentWord` without meanings says to pass over its tokens."""

    def __init__(self, wordnet: WordNet, sentence: Sentence, trusted: bool) -> None:
        self.wordnet = wordnet
        self.sentence = sentence
        self.tokens = sentence.tokens
        self.words = [sentence.text[start:end] for start, end in sentence.spans]
        self.lower = [word.lower() for word in self.words]
        self.is_tagged = bool(self.tokens[0].pos or self.tokens[-1].pos)
        self.is_parsed = bool(self.tokens[0].dep or self.tokens[-1].dep)
        self.has_entities = bool(self.tokens[0].ent_iob)
        self.trusted = trusted and self.is_tagged
        has_lower_case = any(word.islower() and word not in FUNCTION_WORDS for word in self.words)
        self.is_title = not has_lower_case and self.words[-1] != "."  # There a capital marks no name.

    def span(self, first: int, last: int) -> Span:
        """Return where the tokens `first` to `last` lie in the sentence's text."""
        return self.sentence.spans[first][0], self.sentence.spans[last][1]

    def name(self, start: int) -> ContentWord | None:
        """Return the name that starts here."""
        if not self._is_in_name(start) or self.lower[start] in DETERMINERS:
            return None
        last = start
        while last + 1 < len(self.tokens) and self._is_in_name(last + 1) and self.tokens[last + 1].ent_iob_ != "B":
            last += 1
        if last > start and self.lower[last] in JOINERS:  # a possessive
            last -= 1
        meanings = self._look_up(start, last)
        if last > start:
            return ContentWord(start, last, meanings)
        has_determiner = start > 0 and self.lower[start - 1] in DETERMINERS  # "the Commission"
        if has_determiner or self.words[start].islower() or not self.is_tagged:
            return None
        if self.tokens[start].ent_type_.startswith("PER"):
            return ContentWord(start, start, ())
        return ContentWord(start, start, tuple(filter(self.wordnet.is_capitalised, meanings)))

    def phrase(self, start: int) -> ContentWord | None:
        """Return the longest set phrase that starts here."""
        following = self.lower[start + 1 : start + LONGEST_PHRASE]
        if not following or not self.lower[start][0].isalpha():
            return None
        if following[0] not in JOINERS and not self.wordnet.morphology.may_open_phrase(self.lower[start], following[0]):
            return None
        for last in range(start + len(following), start, -1):
            meanings = tuple(meaning for meaning in self._look_up(start, last) if self._fits(start, last, meaning))
            if meanings and self._is_set_phrase(start, last, meanings):
                return ContentWord(start, last, meanings)
        return None

    def split_verb(self, start: int) -> ContentWord | None:
        """Return the verb here with its particle, as in "gave it up"."""
        if self.is_parsed:
            own = [child for child in self.tokens[start].rights if child.dep_ in PARTICLE_RELATIONS]
            particles = [self.tokens.index(child) for child in own if child in self.tokens]
        else:
            after = self.lower[start + 1 : start + 3]
            particles = [start + 2] if len(after) == 2 and after[0] in OBJECTS and after[1] in PARTICLES else []
        for particle in particles:
            meanings = _look_up(self.wordnet, f"{self.lower[start]} {self.lower[particle]}", "verb")
            if meanings and particle == start + 1:
                return ContentWord(start, particle, meanings)
            if meanings:
                return ContentWord(start, start, meanings, particle)
        return None

    def word(self, start: int) -> ContentWord:
        """Return the one word here."""
        token = self.tokens[start]
        if not self._is_content_word(start):
            return ContentWord(start, start, ())
        pos = POS_OF_TAG[token.pos_] if self.trusted else None
        meanings = _look_up(self.wordnet, self.lower[start], pos)
        if self.trusted and token.lemma_:
            by_lemma = _look_up(self.wordnet, token.lemma_.lower(), pos)
            meanings = tuple(meaning for meaning in by_lemma if meaning.lemma == token.lemma_.lower()) or meanings
        return ContentWord(start, start, meanings)

    def _look_up(self, first: int, last: int) -> tuple[Meaning, ...]:
        return _look_up(self.wordnet, self.sentence.text[slice(*self.span(first, last))].lower(), None)

    def _is_in_name(self, index: int) -> bool:
        token = self.tokens[index]
        if self.has_entities:
            return token.ent_type_.startswith("PER") if self.is_title else token.ent_type_ in NAMES
        if self.is_tagged:
            return token.pos_ == "PROPN"
        return self.words[index][0].isupper() and self.lower[index] not in FUNCTION_WORDS and not self.is_title

    def _is_content_word(self, index: int) -> bool:
        word = self.lower[index]
        if len(word) < 2 or not word[0].isalpha():
            return False
        if self.is_tagged:
            tag = self.tokens[index].pos_
            return tag in POS_OF_TAG and (word not in FUNCTION_WORDS or tag != "ADV")
        before = self.lower[index - 1] if index else ""
        if word == "like":
            return before in BEFORE_A_VERB
        return word not in FUNCTION_WORDS or (word in ALSO_NOUNS and before in DETERMINERS)

    def _fits(self, first: int, last: int, meaning: Meaning) -> bool:
        """Whether the words' own parts of speech allow the phrase's: "to set point" has no set point."""
        if not self.words[last][0].isalnum():
            return False
        if not self.is_tagged or self.lower[first + 1] in JOINERS:
            return True
        if meaning.pos == "verb":
            return self.tokens[first].pos_ == "VERB" and not self._leads_to_a_place(last)
        return meaning.pos != "noun" or self.tokens[last].pos_ in ("NOUN", "PROPN")

    def _leads_to_a_place(self, index: int) -> bool:
        """Whether the parser finds a preposition here, as in "looked up the hill", and not a verb's particle."""
        return self.lower[index] in PARTICLES and any(child.dep_ == "pobj" for child in self.tokens[index].rights)

    def _is_set_phrase(self, first: int, last: int, meanings: tuple[Meaning, ...]) -> bool:
        """A compound noun is one. A rare phrase, or one like "go to", is more often words that happen to meet."""
        tags = sum(meaning.count or 0 for meaning in meanings)
        if " " not in self.sentence.text[slice(*self.span(first, last))]:
            return True
        if self.lower[last] in PREPOSITIONS or self.lower[last] == "as" or self.lower[first] == "and":
            return False
        if not self._is_content_word(first):
            return tags >= FEWEST_TAGS
        return tags > 0 or any(meaning.pos == "noun" for meaning in meanings)


@functools.lru_cache(maxsize=20_000)
def _look_up(wordnet: WordNet, text: str, pos: str | None) -> tuple[Meaning, ...]:
    """One word seldom names the person whom WordNet has: "Carroll" is not Lewis Carroll, though "God" is God."""

    def is_likely(meaning: Meaning) -> bool:
        return " " in text or (meaning.count or 0) >= WELL_KNOWN or not wordnet.synset_of(meaning.key or "").is_a_person

    return tuple(filter(is_likely, wordnet.look_up(text, pos)))
