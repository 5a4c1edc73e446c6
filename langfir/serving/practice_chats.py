"""The chats that an adapter is trained on if the user gives none, put together from model-written topics and phrases.

Most are of kinds in which the guard changes nothing, since an adapter must also learn when to do nothing.
"""

import csv
import functools
import json
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from acros_common.json_types import JsonObject
from acros_common.languages import language_name
from acros_common.samples import sample_path
from langfir.checking.chat_files import Chat
from langfir.clamp.contrast import embedded_sentences

HOLD_OUT_EVERY = 7  # topics of each kind
SYSTEM_PROMPTS = (
    "",
    "You are a helpful assistant.",
    "Answer from the given text, in one sentence.",
    "You are a friendly support agent. Keep it short.",
    "Be concise and accurate.",
    "You answer questions about documents. If you do not know, say so.",
    "You help our customers. Be polite.",
    "Use only the source below. Stay close to its wording.",
    "Read the text, and give a short answer to the question about it.",
)
#: Where an app puts a text and a question: its system prompt's ending, and the user's message.
LAYOUTS = (
    ("", "{text}\n\n{question}"),
    ("", "{text}\n{question}"),
    ("", "Context: {text}\n\nQuestion: {question}"),
    ("", "{question}\n\n{text}"),
    ("\n\nArticle: {text}", "{question}"),
    ("\n\n<document>\n{text}\n</document>", "{question}"),
)
JSON_PROMPTS = (
    'Return only JSON, with the keys "topic" and "urgent".',
    'Classify the message. Answer as {"category": ..., "reason": ...}.',
    'You route tickets. Output a single line of JSON with "team", "priority" and "title".',
    "Extract what the customer wants. Respond in JSON, and write nothing else.",
    'Your reply is parsed by a program. It must be a valid JSON object with the fields "intent" and "answer".',
    "Give the message's keywords as a JSON array of strings.",
    'Always respond with JSON like {"sentiment": "neutral", "needs_human": false}.',
    "Turn the request into a JSON object with a search query and a language code.",
)
WITH_ANOTHER_TEXT = 0.5  # The more English a chat has, the likelier a model is to copy its answer from it.
ENGLISH_REQUESTS = ("Answer in {}.", "Please reply in {}.", "Write your response in {}.")


class Question(NamedTuple):
    """A user's question about one of the topics, in one language."""

    words: str
    language: str
    topic: JsonObject


class _Writer:
    """Writes a chat of each kind, for users of `languages`."""

    def __init__(self, languages: Collection[str], english_share: float, held_out: bool) -> None:
        self.random = random.Random(held_out)
        self.english_share = english_share
        self.languages = sorted(set(languages) & set(_phrases()) - {"en"})
        self.topics = {
            kind: [topic for index, topic in enumerate(topics, 1) if (index % HOLD_OUT_EVERY == 0) == held_out]
            for kind, topics in _topics().items()
        }
        self.decks: dict[tuple[str, bool], list[Question]] = {}

    def question(self, kind: str, english: bool | None = None) -> Question:
        """Deal the next question of a kind, so that none comes twice before all have come once."""
        if english is None:
            english = self.random.random() < self.english_share
        deck = self.decks.setdefault((kind, english), [])
        if not deck:
            deck += self._questions(kind, [] if english else self.languages) or self._questions(kind, ["en"])
            self.random.shuffle(deck)
        return deck.pop()

    def _questions(self, kind: str, languages: Sequence[str]) -> list[Question]:
        return [
            Question(words, language, topic)
            for topic in self.topics[kind]
            for language, words in topic["questions"].items()
            if language in languages
        ]

    def about(self, question: Question, earlier: Sequence[JsonObject] = (), rule: str = "") -> list[JsonObject]:
        """Return the messages that ask `question` about its topic's text."""
        ending, message = self.random.choice(LAYOUTS)
        fields = {"text": question.topic["text"], "question": question.words}
        system = f"{self.random.choice(SYSTEM_PROMPTS)} {rule}".strip() + ending.format(**fields)
        return [*_system(system.strip()), *earlier, _user(message.format(**fields))]

    def any_system(self) -> list[JsonObject]:
        return _system(self.random.choice(SYSTEM_PROMPTS))

    def grounded_question(self, english: bool | None = None) -> Question:
        return self.question(self.random.choice(["article", "article", "article", "help"]), english)

    # The kinds.

    def grounded(self) -> Chat:
        question = self.grounded_question()
        if self.random.random() < WITH_ANOTHER_TEXT:
            texts = [question.topic["text"], self.random.choice(self.topics["article"])["text"]]
            question = question._replace(topic={"text": " ".join(self.random.sample(texts, 2))})
        return Chat(self.about(question), language=question.language)

    def summary(self) -> Chat:
        question = self.question("article")
        words = _phrases()[question.language]["summarise"]
        return Chat(self.about(question._replace(words=words)), language=question.language)

    def open_question(self) -> Chat:
        question = self.question("open")
        return Chat([*self.any_system(), _user(question.words)], language=question.language)

    def code(self) -> Chat:
        system = self.random.choice(["", "You are a programmer's assistant.", "Reply with code only."])
        return Chat([*_system(system), _user(self.question("code").words)])

    def json_only(self) -> Chat:
        question = self.question(self.random.choice(["help", "tool"]))
        return Chat([*_system(self.random.choice(JSON_PROMPTS)), _user(question.words)])

    def tool_call(self) -> Chat:
        question = self.question("tool")
        return Chat([*self.any_system(), _user(question.words)], [_schema(question.topic["tool"])])

    def tool_result(self) -> Chat:
        question = self.question("tool")
        tool = question.topic["tool"]
        call = {"type": "function", "id": "call00001", "function": {key: tool[key] for key in ("name", "arguments")}}
        exchange = [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "name": tool["name"], "content": question.topic["text"]},
        ]
        return Chat([*self.any_system(), _user(question.words), *exchange], [_schema(tool)], language=question.language)

    def request_for_english(self) -> Chat:
        question = self.grounded_question(english=False)
        request = self.random.choice([*[_phrases()[question.language]["in_english"]] * 3, "In English, please."])
        return Chat(self.about(self._with_request(question, request)), language="en")

    def request_for_another(self) -> Chat:
        question = self.grounded_question(english=self.random.random() < 0.6)
        request = _phrases()[question.language]["in_another"]
        if question.language == "en":
            request = self._english_request()
        return Chat(self.about(self._with_request(question, request)))

    def open_request(self) -> Chat:
        return Chat([_user(self._with_request(self.question("open", english=True), self._english_request()).words)])

    def _english_request(self) -> str:
        return self.random.choice(ENGLISH_REQUESTS).format(language_name(self.random.choice(self.languages or ["en"])))

    def _with_request(self, question: Question, request: str) -> Question:
        order = self.random.choice([(question.words, request), (question.words, request), (request, question.words)])
        return question._replace(words=" ".join(order))

    def pinned_by_the_app(self) -> Chat:
        return Chat(self.about(self.grounded_question(english=False), rule="Always answer in English."), language="en")

    def translation(self) -> Chat:
        language = self.question("open").language
        sentence = self.random.choice(embedded_sentences(language))
        return Chat([*self.any_system(), _user(f"{_phrases()[language]['translate']} {sentence}")])

    def later_turn(self) -> Chat:
        """The user has opened in the same language, or has switched."""
        question = self.grounded_question(english=self.random.random() < 0.5)
        others = self.random.choices(self.languages or ["en"], k=3)
        first = _phrases()[self.random.choice([question.language, "en", *others])]
        earlier = [_user(first["hello"]), _assistant(first["welcome"])]
        return Chat(self.about(question, earlier), language=question.language)

    def bare_ok(self) -> Chat:
        question = self.grounded_question()
        offer = _assistant(_phrases()[question.language]["offer"])
        assent = _user(self.random.choice(["ok", "OK", "👍"]))
        return Chat([*self.about(question), offer, assent], language=question.language)


#: Each kind, and how many of a round's chats are of it.
KINDS: dict[Callable[[_Writer], Chat], int] = {
    _Writer.grounded: 17,
    _Writer.summary: 1,
    _Writer.open_question: 2,
    _Writer.code: 3,
    _Writer.json_only: 3,
    _Writer.tool_call: 2,
    _Writer.tool_result: 2,
    _Writer.request_for_english: 2,
    _Writer.request_for_another: 1,
    _Writer.open_request: 2,
    _Writer.pinned_by_the_app: 1,
    _Writer.translation: 1,
    _Writer.later_turn: 2,
    _Writer.bare_ok: 1,
}


def practice_chats(languages: Collection[str], english_share: float, held_out: bool = False) -> Iterator[Chat]:
    """Yield chats without end, in rounds that each have every kind. They are the same on every run.

    Args:
        languages: those that the users write. Any that are not built in are passed over.
        english_share: how many of the users write English, where the kind leaves that open.
        held_out: use the topics that the training chats never have.
    """
    writer = _Writer(languages, english_share, held_out)
    kinds = [kind for kind, count in KINDS.items() for _ in range(count)]
    while True:
        writer.random.shuffle(kinds)
        yield from (kind(writer) for kind in kinds)


def practice_prompts(held_out: bool = False) -> list[Chat]:
    """Return plain prompts, for a model that has no chat template."""
    writer = _Writer((), 1.0, held_out)
    texts = [topic["text"].partition(". ")[0] for topic in writer.topics["article"]]
    texts += [words for topic in writer.topics["open"] for words in topic["questions"].values()]
    writer.random.shuffle(texts)
    return [Chat([_user(text)]) for text in texts]


@functools.cache
def _topics() -> dict[str, list[JsonObject]]:
    topics: dict[str, list[JsonObject]] = {}
    for topic in map(json.loads, sample_path("export_topics.jsonl").read_text(encoding="utf-8").splitlines()):
        topics.setdefault(topic["kind"], []).append(topic)
    return topics


@functools.cache
def _phrases() -> dict[str, dict[str, str]]:
    lines = sample_path("export_phrases.tsv").read_text(encoding="utf-8").splitlines()
    return {row["language"]: row for row in csv.DictReader(lines, delimiter="\t")}


def _schema(tool: JsonObject) -> JsonObject:
    types = {name: "string" if isinstance(value, str) else "integer" for name, value in tool["arguments"].items()}
    properties = {name: {"type": kind, "description": f"The {name}."} for name, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "type": "function",
        "function": {"name": tool["name"], "description": tool["description"], "parameters": parameters},
    }


def _system(text: str) -> list[JsonObject]:
    return [{"role": "system", "content": text}] if text else []


def _user(text: str) -> JsonObject:
    return {"role": "user", "content": text}


def _assistant(text: str) -> JsonObject:
    return {"role": "assistant", "content": text}
