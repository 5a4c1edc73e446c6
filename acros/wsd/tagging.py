"""Give every content word of a text its WordNet meaning, from one pass a sentence."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import regex
import torch
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.passages import SENTENCE
from acros.senses.words import FUNCTION_WORDS, Span
from acros.wsd.evidence import ONE_PASS_WEIGHTS, MeaningReader
from acros.wsd.question import WsdQuestion, add_prior
from acros.wsd.wordnet import Meaning, WordNet, lemma_and_pos, load_wordnet

WORD = regex.compile(
    r"(?<![\w'’])\p{Latin}[\p{Latin}\p{M}]*+(?!\w|['’]t\b)|(?<=(?<!\w)['’])\p{Latin}[\p{Latin}\p{M}]*+"
)
LONGEST_PHRASE = 4  # words
PREPOSITIONS = frozenset(["to", "in", "on", "at", "for", "with", "of", "from", "by", "into"])
TEXTS_A_BATCH = 64
SENTENCES_A_BATCH = 256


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
        confidence: The meaning's probability among the word's meanings, in all parts of speech.
    """

    word: str
    span: Span
    lemma: str
    pos: str
    key: str
    gloss: str
    confidence: float


def tag_senses(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    texts: Iterable[str],
    *,
    wordnet: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> list[list[TaggedWord]]:
    """Return, for each of the English `texts`, its content words with their meanings, by the method "one-pass".

    Args:
        model: An ACROS model or a plain decoder.
        texts: Of any length. Each sentence is read by itself.
        wordnet: WordNet 3.0's folder or zip file, if it is in no usual place.
        progress: Whether long work shows a progress bar.

    Example:
        >>> (words,) = acros.tag_senses(model, tokenizer, ["She sat on the bank of the river."])
        >>> [(word.word, word.key) for word in words]
    """
    if isinstance(texts, str):
        raise ValueError("texts must be a list of strings; put a single text in a list")
    return [words for _, words in tag_stream(model, tokenizer, texts, load_wordnet(wordnet), progress)]


def tag_stream(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, texts: Iterable[str], wordnet: WordNet, progress: bool
) -> Iterator[tuple[str, list[TaggedWord]]]:
    """Yield each text with its tags, reading only a few texts ahead."""
    reader = MeaningReader(model, tokenizer, wordnet, progress)
    remaining = iter(texts)
    with tqdm(desc="Tagging", unit=" sentences", disable=not progress, delay=2) as bar:
        while batch := list(itertools.islice(remaining, TEXTS_A_BATCH)):
            sentences = [(index, match) for index, text in enumerate(batch) for match in SENTENCE.finditer(text)]
            tags: list[list[TaggedWord]] = [[] for _ in batch]
            for start in range(0, len(sentences), SENTENCES_A_BATCH):
                some = sentences[start : start + SENTENCES_A_BATCH]
                for index, word in _tag_sentences(reader, wordnet, some):
                    tags[index].append(word)
                bar.update(len(some))
            yield from zip(batch, tags, strict=True)


def _tag_sentences(
    reader: MeaningReader, wordnet: WordNet, sentences: Sequence[tuple[int, "regex.Match[str]"]]
) -> Iterator[tuple[int, TaggedWord]]:
    """Each sentence, and each tag, comes with the index of its text."""
    questions = []
    origins = []
    for index, sentence in sentences:
        for span, meanings in content_words(wordnet, sentence.group()):
            questions.append(WsdQuestion(sentence.group(), span, meanings, wordnet))
            origins.append((index, sentence.start()))
    if not questions:
        return
    scores = add_prior(questions, reader.evidence(questions, reader.contexts(questions), ONE_PASS_WEIGHTS))
    for question, its_scores, (index, offset) in zip(questions, scores, origins, strict=True):
        yield index, _likeliest(question, its_scores, offset)


def _likeliest(question: WsdQuestion, scores: list[float], offset: int) -> TaggedWord:
    confidence, best = torch.tensor(scores).softmax(0).max(0)
    meaning = question.meanings[int(best)]
    assert meaning.key is not None
    _, pos = lemma_and_pos(meaning.key)
    start, end = question.span
    span = (offset + start, offset + end)
    return TaggedWord(question.text[start:end], span, meaning.lemma, pos, meaning.key, meaning.gloss, float(confidence))


def content_words(wordnet: WordNet, sentence: str) -> Iterator[tuple[Span, list[Meaning]]]:
    """Yield the span and the meanings of each word that WordNet has, but for function words. A longer phrase wins."""
    words = list(WORD.finditer(sentence))
    taken = 0
    for number, first in enumerate(words):
        is_function_word = first.group().lower() in FUNCTION_WORDS or len(first.group()) == 1
        if first.start() < taken or is_function_word:
            continue
        for last in reversed(words[number : number + LONGEST_PHRASE]):
            phrase = sentence[first.start() : last.end()]
            meanings = wordnet.look_up(phrase)
            if meanings and (last is first or _is_set_phrase(last.group(), meanings)):
                taken = last.end()
                yield (first.start(), taken), meanings
                break


def _is_set_phrase(last_word: str, meanings: Sequence[Meaning]) -> bool:
    """A compound noun is one. A rare phrase, or one like "go to", is more often words that happen to meet."""
    if last_word.lower() in PREPOSITIONS:
        return False
    return any(meaning.count or lemma_and_pos(meaning.key or "")[1] == "noun" for meaning in meanings)
