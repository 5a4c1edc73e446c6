"""What an adapter is to learn: how the guard, or a vector, opens its answer to each chat, token by token.

Shapes: T answer tokens, K likeliest tokens, V vocabulary.
"""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import regex
import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.json_types import JsonObject
from acros_common.language_id import default_identifier
from acros_common.models.batching import context_length, similar_lengths
from acros_common.models.generation import end_tokens, generate_rows
from acros_common.models.tokenizing import encode_texts
from langfir.checking.chat_files import Chat
from langfir.checking.judging import judge, last_user_turn
from langfir.clamp.contrast import EMBEDDED_LANGUAGES
from langfir.clamp.conversations import answer_prompt
from langfir.guard.language_guard import LanguageGuard
from langfir.guard.rewriting import Report
from langfir.serving.practice_chats import practice_chats, practice_prompts
from langfir.vector import SteeringVector
from langfir.vector.chats import decode_answer, encode_chat
from langfir.vector.generation import Completion, generate_with_reports

ANSWER_TOKENS = 16  # By then the language is settled, and a tool call has its name.
LIKELIEST = 32
LONGEST_CHAT = 2048  # tokens. Training keeps a whole chat's activations.
TOKENS_A_BATCH = 2560
THINKING_EVERY = 5  # Of a thinking model's chats, these teach that its thinking is left alone.
OWN_SHARE = 0.5  # The user's chats are at most this share, since they may lack some language or kind.


class Lesson(NamedTuple):
    """One prompt, the teacher's answer, and the distribution that each of its tokens was chosen from."""

    prompt: list[int]
    answer: Completion
    tokens: Tensor  # (T,K), the likeliest first
    probabilities: Tensor  # (T,K)

    @property
    def ids(self) -> list[int]:
        """The tokens that the answer is predicted from."""
        return self.prompt + self.answer.tokens[:-1]


@dataclass(frozen=True)
class Teacher:
    """A model under a guard or a vector.

    Attributes:
        is_guard: whether it guards a chat. If not, a vector steers every token.
    """

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    vector: LanguageGuard | SteeringVector
    strength: float
    is_guard: bool
    template_kwargs: JsonObject

    @property
    def language(self) -> str | None:
        """The language of every answer, or None if that is the user's."""
        return self.vector.language if isinstance(self.vector, SteeringVector) else None

    @property
    def options(self) -> JsonObject:
        """The keywords with which `generate` steers. Weights can see a chat's turns, but not where a text ends."""
        positions = "last" if self.tokenizer.chat_template else "all"
        return {"strength": self.strength, "guard": self.is_guard, "positions": positions}

    # Which chats.

    def choose_chats(self, own: Sequence[Chat], count: int, held_out: bool, room: int) -> list[Chat]:
        """Return `count` chats that leave `room` for an answer: the user's `own` first ones, and built-in ones."""
        limit = min(LONGEST_CHAT, (context_length(self.model) or LONGEST_CHAT + room) - room)
        own = own[: max(1, int(OWN_SHARE * count))]
        fitting = [chat for chat in own if len(self.encode(chat)) <= limit]
        if len(fitting) < len(own):
            too_long = f"{len(own) - len(fitting)} of {len(own)} chats have more than {limit:,} tokens"
            if not fitting and not held_out:
                raise ValueError(f"{too_long}; shorten them, or give none")
            warnings.warn(f"{too_long}, and are left out", stacklevel=2)
        built_in = self._readable(itertools.islice(self._built_in(held_out), 20 * count), limit)
        chats = list(itertools.islice(itertools.chain(fitting, built_in), count))
        if not chats:
            raise ValueError("this model's context or chat template takes none of the built-in chats; give your own")
        return chats

    def _built_in(self, held_out: bool) -> Iterable[Chat]:
        if not self.tokenizer.chat_template:
            return practice_prompts(held_out)
        if isinstance(self.vector, LanguageGuard):
            return practice_chats(self.vector.languages, 0.22, held_out)
        return practice_chats(EMBEDDED_LANGUAGES, 0.7, held_out)

    def _readable(self, chats: Iterable[Chat], limit: int) -> Iterator[Chat]:
        for chat in chats:
            try:
                if len(self.encode(chat)) <= limit:
                    yield chat
            except ValueError:  # This template has no place for tools.
                continue

    def encode(self, chat: Chat, may_think: bool = False) -> list[int]:
        """Return the tokens up to the answer. Without a chat template, those of the user's last message."""
        if not self.tokenizer.chat_template:
            return encode_texts(self.tokenizer, [last_user_turn(chat)])[0]
        variables = self.template_kwargs | ({"tools": chat.tools} if chat.tools else {})
        return (encode_chat if may_think else answer_prompt)(self.tokenizer, chat.messages, variables)

    # Its answers.

    def teach(self, chats: Sequence[Chat], progress: bool) -> list[Lesson]:
        """Return a lesson for each of `chats`."""
        prompts = [self.encode(chat, index % THINKING_EVERY == 0) for index, chat in enumerate(chats, 1)]
        lessons: dict[int, Lesson] = {}
        with tqdm(total=len(chats), desc="answering", unit="chat", disable=not progress, leave=False) as bar:
            for batch in similar_lengths([prompt + [0] * ANSWER_TOKENS for prompt in prompts], TOKENS_A_BATCH):
                lessons.update(zip(batch, self._answer([prompts[index] for index in batch]), strict=True))
                bar.update(len(batch))
        return [lessons[index] for index in range(len(chats))]

    def _answer(self, prompts: Sequence[list[int]]) -> Iterator[Lesson]:
        reports: list[Report] = []
        likeliest: list[tuple[Tensor, Tensor]] = []

        def generate(**inputs: Any) -> Tensor:
            inputs |= {"return_dict_in_generate": True, "output_scores": True}
            output: Any = generate_with_reports(self.model, self.vector, reports, **inputs, **self.options)
            likeliest.extend(scores.float().softmax(-1).topk(LIKELIEST) for scores in output.scores)
            return output.sequences

        rows = generate_rows(self.model, self.tokenizer, prompts, generate=generate, max_new_tokens=ANSWER_TOKENS)
        probabilities, tokens = (torch.stack(steps, 1).cpu() for steps in zip(*likeliest, strict=True))
        for index, (prompt, row, report) in enumerate(
            zip(prompts, rows, reports or [Report()] * len(rows), strict=True)
        ):
            text = decode_answer(self.tokenizer, prompt, row.tokens, end_tokens(self.model, self.tokenizer))
            answer = Completion(text, row.tokens, row.ended, *report)
            yield Lesson(prompt, answer, tokens[index, : len(row.tokens)], probabilities[index, : len(row.tokens)])

    def as_held(self, chats: Sequence[Chat], answers: Sequence[Completion]) -> list[Chat]:
        """Return `chats` for a judge: where the language is fixed, each has the one that its answer was held to."""
        if self.language is None:
            return list(chats)
        return [
            replace(chat, language=answer.language or self.language)
            for chat, answer in zip(chats, answers, strict=True)
        ]

    def good_lessons(self, chats: Sequence[Chat], lessons: Sequence[Lesson]) -> list[Lesson]:
        """Return the lessons in which the guard has not plainly failed, so that an adapter can do better than it."""
        if not self.is_guard:
            return list(lessons)
        answers = [lesson.answer for lesson in lessons]
        rows = judge(self.as_held(chats, answers), {"guard": answers}, answers).rows
        good = []
        for lesson, row in zip(lessons, rows, strict=True):
            answer, verdict = lesson.answer, row["answers"]["guard"]
            if verdict["in_language"] is False or _asks_back(answer, row["prompt"]) or _slips_into_english(answer):
                continue
            if verdict["no_prose"] and not answer.corrections:  # Code, JSON and tool calls are in no language.
                answer = answer._replace(language=None)
            good.append(lesson._replace(answer=answer))
        return good


def _slips_into_english(answer: Completion) -> bool:
    """It opens in the language, and goes on by copying an English text. The opening alone may satisfy the judge."""
    ending = regex.search(r"(?: [a-z]+){4}\.?$", answer.text)
    return bool(
        answer.corrections and answer.language != "en" and ending and default_identifier().is_in(ending[0], "en")
    )


def _asks_back(answer: Completion, message: str) -> bool:
    """Pushed into a language that it is weak in, a model often just repeats the question."""
    question = regex.match(r"[^?？؟]+[?？؟]", answer.text.strip())
    return bool(answer.corrections and question and question[0][:-1] in message)
