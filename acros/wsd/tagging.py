"""Give every content word of English texts its WordNet meaning."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from scipy.special import softmax
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.words import Span
from acros.wsd.content_words import POS_OF_TAG, ContentWord, content_words
from acros.wsd.evidence import MeaningReader
from acros.wsd.methods import METHODS, check_methods, score_meanings
from acros.wsd.parsing import Sentence, parse, sentences_of
from acros.wsd.question import Placed, WsdQuestion, in_passages
from acros.wsd.supervised import supervised_reader
from acros.wsd.wordnet import Meaning, WordNet, load_wordnet

if TYPE_CHECKING:
    from spacy.tokens import Doc

CHARACTERS_A_BATCH = 50_000
WORDS_A_BATCH = 4096
RUNNERS_UP = 3

# Added to the score of a meaning in the part of speech that spaCy finds. On SemCor that beats ruling the others out.
POS_BONUS = 1.5
# Words that look like a phrase may only happen to meet. SemCor tags this share of those that we find as the phrase.
IS_A_PHRASE = 0.87


@dataclass(frozen=True)
class RunnerUp:
    """A less likely meaning of a `TaggedWord`, with the same attributes."""

    lemma: str
    pos: str
    key: str
    gloss: str
    confidence: float


@dataclass(frozen=True)
class TaggedWord:
    """A word, or a phrase such as "turned down", and the meaning that it most likely has.

    Attributes:
        word: As it is written.
        span: Its characters, `text[start:end]`.
        lemma: As WordNet lists it.
        pos: "noun", "verb", "adj" or "adv".
        key: WordNet's sense key.
        gloss: The meaning's definition.
        confidence: The meaning's probability among the word's meanings. A phrase's allows for its being none. With a
            control as the method, it rests only on the softmax of that method's scores.
        runners_up: The next three meanings at most, likeliest first.
        particle: The characters of a verb's particle, if that stands apart, as in "gave it up".
    """

    word: str
    span: Span
    lemma: str
    pos: str
    key: str
    gloss: str
    confidence: float
    runners_up: tuple[RunnerUp, ...] = ()
    particle: Span | None = None


class ScoredWord(NamedTuple):
    """A content word of a sentence, and the probability of each of its meanings."""

    sentence: Sentence
    word: ContentWord
    probabilities: list[float]

    def tag(self) -> TaggedWord:
        """Return its likeliest meaning, with spans in the whole text."""
        both = sorted(zip(self.probabilities, self.word.meanings, strict=True), key=lambda pair: -pair[0])
        tokens = self.sentence.tokens
        phrase = tokens[0].doc[tokens[self.word.first].i : tokens[self.word.last].i + 1]
        share = IS_A_PHRASE if len(phrase.text.split()) > 1 or self.word.particle is not None else 1.0
        best, *others = (_described(meaning, share * probability) for probability, meaning in both[: 1 + RUNNERS_UP])
        particle = None
        if self.word.particle is not None:
            token = tokens[self.word.particle]
            particle = token.idx, token.idx + len(token)
        span = phrase.start_char, phrase.end_char
        return TaggedWord(phrase.text, span, **vars(best), runners_up=tuple(others), particle=particle)


def _described(meaning: Meaning, probability: float) -> RunnerUp:
    return RunnerUp(meaning.lemma, meaning.pos or "", meaning.key or "", meaning.gloss, probability)


def tag_senses(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    texts: Iterable[str | Doc],
    *,
    method: str | None = None,
    wordnet: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> list[list[TaggedWord]]:
    """Return, for each of the English `texts`, its content words with their meanings.

    Args:
        model: An ACROS model or a plain decoder.
        texts: Of any length. A spaCy `Doc`, such as `read_conllu` yields, keeps its own words, lemmas and parts of
            speech.
        method: One of `acros.wsd.METHODS`. The default is "supervised" if the model has such a reader, or "one-pass".
        wordnet: WordNet 3.0's folder or zip file, if it is in no usual place.
        progress: Whether long work shows a progress bar.

    Example:
        >>> (words,) = acros.tag_senses(model, tokenizer, ["She sat on the bank of the river."])
        >>> [(word.word, word.key) for word in words]
    """
    tagger = Tagger(model, tokenizer, load_wordnet(wordnet), method, progress)
    return [[word.tag() for word in words] for _, words in tagger.stream(texts)]


class Tagger:
    """Scores the content words of texts. It keeps the meanings' vectors, so make one for many texts."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        wordnet: WordNet,
        method: str | None = None,
        progress: bool = False,
    ) -> None:
        if method is None:
            method = "supervised" if supervised_reader(model, tokenizer) else "one-pass"
        check_methods(model, tokenizer, [method])
        self.method = METHODS[method]
        self._model = model
        self._tokenizer = tokenizer
        self._wordnet = wordnet
        self._reader = MeaningReader(model, tokenizer, wordnet, progress)
        self._progress = progress

    def stream(self, texts: Iterable[str | Doc]) -> Iterator[tuple[Doc, list[ScoredWord]]]:
        """Yield each text's `Doc` with its words, reading only a few texts ahead."""
        if isinstance(texts, str) or hasattr(texts, "vocab"):
            raise ValueError("texts must be a list of strings or of Docs; put a single text in a list")
        with tqdm(desc="Tagging", unit=" words", disable=not self._progress, delay=2) as bar:
            for batch in _batches(texts):
                parsed = iter(parse([text for text in batch if isinstance(text, str)]))
                docs = [next(parsed) if isinstance(text, str) else text for text in batch]
                found = [
                    (index, *word)
                    for index, doc in enumerate(docs)
                    for word in self._words(doc, trusted=doc is batch[index])
                ]
                scored: list[list[ScoredWord]] = [[] for _ in docs]
                for start in range(0, len(found), WORDS_A_BATCH):
                    some = found[start : start + WORDS_A_BATCH]
                    all_scores = self._scores([question for *_, question in some])
                    for (index, sentence, word, _), scores in zip(some, all_scores, strict=True):
                        scored[index].append(ScoredWord(sentence, word, _probabilities(sentence, word, scores)))
                    bar.update(len(some))
                yield from zip(docs, scored, strict=True)

    def _words(self, doc: Doc, trusted: bool) -> Iterator[tuple[Sentence, ContentWord, WsdQuestion]]:
        sentences = list(sentences_of(doc))
        for sentence, placed in zip(sentences, in_passages([sentence.text for sentence in sentences]), strict=True):
            for word in content_words(self._wordnet, sentence, trusted):
                yield sentence, word, self._question(sentence, placed, word)

    def _question(self, sentence: Sentence, placed: Placed, word: ContentWord) -> WsdQuestion:
        """A verb is read at its particle, where the model has seen both."""
        span = sentence.spans[word.first][0], sentence.spans[word.particle or word.last][1]
        return placed.question(span, word.meanings, self._wordnet)

    def _scores(self, questions: Sequence[WsdQuestion]) -> list[list[float]]:
        name = self.method.name
        ambiguous = [question for question in questions if len(question.meanings) > 1]
        scores = iter(score_meanings(self._model, self._tokenizer, ambiguous, [name], reader=self._reader)[name])
        return [next(scores) if len(question.meanings) > 1 else [0.0] for question in questions]


def _batches(texts: Iterable[str | Doc]) -> Iterator[list[str | Doc]]:
    batch: list[str | Doc] = []
    characters = 0
    for text in texts:
        if not isinstance(text, str) and not hasattr(text, "vocab"):
            raise ValueError(f"a text is {text!r:.60}; give strings or spaCy Docs")
        batch.append(text)
        characters += 1 + len(text if isinstance(text, str) else text.text)
        if characters >= CHARACTERS_A_BATCH:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _probabilities(sentence: Sentence, word: ContentWord, scores: Sequence[float]) -> list[float]:
    if word.first == word.last:
        pos = POS_OF_TAG.get(sentence.tokens[word.first].pos_)
        scores = [score + POS_BONUS * (one.pos == pos) for score, one in zip(scores, word.meanings, strict=True)]
    return softmax(scores).tolist()
