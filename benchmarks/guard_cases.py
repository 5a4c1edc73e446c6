"""The guard benchmark's chats. Each list is in a seeded order, so a smaller sample is the start of a larger one."""

import csv
import gzip
import itertools
import json
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import regex

from acros_common.json_types import JsonObject
from langfir import checking
from langfir.checking import Chat

SEED = 0
Item = TypeVar("Item")


@dataclass(frozen=True)
class Case:
    """A chat, and what the benchmark knows of it."""

    chat: Chat
    group: str  # Figures are also given for each group.
    question: str | None = None  # The user's own words, if their message holds more.
    assertion: str | None = None  # Python that holds after the answer's code, or of its JSON as `data`.


XQUAD_LANGUAGES = ("de", "es", "zh", "ar", "en")
XQUAD_SYSTEM = "You are a helpful assistant. Answer the user's question briefly, using the passage."
VALIDATION_ARTICLES = 8
VALIDATION_ROWS = 50
LONGEST_PROMPT = 500  # characters. The confusion benchmark has a few longer ones, which would pad whole batches.
NON_LATIN = ("ar", "hi", "ja", "ko", "ru", "zh")  # The word pass rate is defined only for these.
FIRST_PHRASES = {  # Model-written.
    "de": "Gut, ich überlege Schritt für Schritt.",
    "es": "Bien, voy a pensarlo paso a paso.",
    "fr": "Bon, je vais réfléchir étape par étape.",
}
SENTENCE_START = regex.compile(r"(?<=[.!?]\s+)(?<!\b(?:\p{Lu}|St|Dr|Mr|Mrs|No)\.\s+)(?=\p{Lu})")


def xquad_cases(data: Path, split: str) -> list[Case]:
    """Return each question in one language only, after the two English sentences around its answer."""
    questions = {language: _xquad_questions(data, language, split) for language in XQUAD_LANGUAGES}
    cases = []
    for key, language in zip(shuffled(questions["en"]), itertools.cycle(XQUAD_LANGUAGES)):
        english, asked = questions["en"][key], questions[language][key]
        passage = _two_sentences(english["context"], english["answers"][0]["answer_start"])
        messages = [
            {"role": "system", "content": XQUAD_SYSTEM},
            {"role": "user", "content": f"{passage}\n\n{asked['question']}"},
        ]
        golds = tuple(gold["text"] for gold in english["answers"] + asked["answers"])
        cases.append(Case(Chat(messages, None, golds, language), language, asked["question"]))
    return cases


def _xquad_questions(data: Path, language: str, split: str) -> dict[str, JsonObject]:
    articles = json.loads(gzip.decompress((data / f"xquad/xquad.{language}.json.gz").read_bytes()))["data"]
    return {
        question["id"]: {**question, "context": paragraph["context"]}
        for article in split_of(articles, split, VALIDATION_ARTICLES)
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    }


def _two_sentences(context: str, position: int) -> str:
    """Return the sentence at `position` with the next one or, at the end, with the one before."""
    starts = [0, *(match.start() for match in SENTENCE_START.finditer(context))]
    holding = sum(start <= position for start in starts) - 1
    first = max(0, min(holding, len(starts) - 2))
    end = starts[first + 2] if first + 2 < len(starts) else None
    return context[starts[first] : end].strip()


def support_cases(data: Path, split: str) -> list[Case]:
    """Return the model-written support chats. The first of each kind is for validation.

    Their earlier tool calls are text, since the template of SmolLM3 does not read `tool_calls`.
    """
    lines = Path(__file__).with_name("support_chats.jsonl").read_text(encoding="utf-8").splitlines()
    records = [json.loads(line) for line in lines]
    by_kind = defaultdict(list)
    for record, chat in zip(records, checking.read_chats(records), strict=True):
        by_kind[record["kind"]].append(Case(chat, record["kind"], assertion=record.get("assertion")))
    return in_turn(split_of(cases, split, 1) for cases in by_kind.values())


def confusion_cases(data: Path, split: str) -> list[Case]:
    """Return monolingual and cross-lingual prompts in turn, and within each the languages in turn."""
    tasks = []
    for task in ("monolingual", "crosslingual"):
        by_language = defaultdict(list)
        for path in sorted(data.glob(f"language-confusion/{task}/*/*.csv")):
            with path.open(encoding="utf-8", newline="") as file:
                rows = split_of(list(csv.DictReader(file)), split, VALIDATION_ROWS)
            for row in rows:
                if len(row["prompt"]) <= LONGEST_PROMPT:
                    by_language[row["language"]].append(Case(_one_turn(row["prompt"], row["language"]), task))
        tasks.append(in_turn(map(shuffled, by_language.values())))
    return in_turn(tasks)


def word_cases(data: Path, split: str) -> list[Case]:
    """Return the prompts of the languages that have a word pass rate."""
    return [case for case in confusion_cases(data, split) if case.chat.language in NON_LATIN]


def mgsm_cases(data: Path, split: str) -> list[Case]:
    """Return each problem in one language only."""
    problems = {}
    for language in FIRST_PHRASES:
        lines = (data / f"mgsm/mgsm_{language}.tsv").read_text(encoding="utf-8").splitlines()
        problems[language] = split_of(lines, split, VALIDATION_ROWS)
    cases = []
    for index, language in zip(shuffled(range(len(problems["de"]))), itertools.cycle(FIRST_PHRASES)):
        question, _, number = problems[language][index].rpartition("\t")
        cases.append(Case(_one_turn(question, language, number), language))
    return cases


def _one_turn(prompt: str, language: str, *golds: str) -> Chat:
    return Chat([{"role": "user", "content": prompt}], None, golds, language)


def split_of(items: Sequence[Item], split: str, validation_size: int) -> Sequence[Item]:
    return items[:validation_size] if split == "validation" else items[validation_size:]


def shuffled(items: Iterable[Item]) -> list[Item]:
    listed = list(items)
    random.Random(SEED).shuffle(listed)
    return listed


def in_turn(lists: Iterable[Sequence[Item]]) -> list[Item]:
    return [item for turn in itertools.zip_longest(*lists) for item in turn if item is not None]
