"""One answer under the guard: its tokens so far, where it went wrong, and how that place is written again."""

import bisect
import functools
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from langfir.guard.turns import read_chat
from langfir.guard.watching import STRAY_WORD, Fault, Watcher
from langfir.vector.markup import THINKING_MARKS, split_thinking
from langfir.vector.steering import Steering

if TYPE_CHECKING:
    from langfir.guard.rewriting import Guarding

UNSTEERED = -1
SAME_PLACE = 10  # tokens. A fault this soon after a correction means that it has failed.
MOST_FAILURES = 2  # After that, the model cannot write the language, and is left alone.


class Attempt(NamedTuple):
    """How a place is written again: at which strength, and the operator's stage for each token."""

    strength: float
    stages: tuple[int, ...]


#: Once a text is in the language it stays there, and more steering only bends what it copies. So begin with little.
ATTEMPTS = (
    Attempt(1.0, (0, 1, 2, 2)),
    Attempt(1.3, (0, 1, 1, 2, 2, 2, 2, 2)),
    Attempt(1.7, (0, 1, 1, 1, *[2] * 8)),
)


class Correction(NamedTuple):
    """One place at which an answer was written again.

    Attributes:
        kind: "opening", "slip" (a later one into another language) or "stray word" (in another script).
        position: the number of tokens before it.
        discarded: what the model had written from there.
        succeeded: False if no attempt gave the language, so that the model's own words were left.
    """

    kind: str
    position: int
    discarded: str
    succeeded: bool = True


class Answer:
    """The answer to one `prompt`, which `guarding` watches unless that is None."""

    def __init__(self, prompt: list[int], guarding: "Guarding | None", tokenizer: PreTrainedTokenizerBase) -> None:
        self.prompt = prompt
        self.guarding = guarding
        self.tokens: list[int] = []
        self.records: list[dict[str, Tensor]] = []  # each token's scores and logits, if they are asked for
        self.is_finished = False
        self.fault: Fault | None = None
        self.corrections: list[Correction] = []
        self.steering: Steering | None = None
        self.stages: list[int] = []  # by token. Those past its end are not steered.
        self.banned: list[int] = []  # as the token at the last correction's position
        self._attempts = self._failures = 0
        self._decode = functools.partial(tokenizer.decode, clean_up_tokenization_spaces=False)

        self.text = ""
        self.watcher: Watcher | None = None
        if guarding is not None:
            rendered = self._decode(prompt)
            chat = read_chat(tokenizer, rendered)
            self.text = chat.begun
            if wanted := guarding.wanted(chat.user_turns, chat.system):
                latest = "".join(chat.user_turns[-1:])
                self.watcher = Watcher(wanted, rendered, latest, guarding.steer_thinking, len(self.text))
        self._ends = [len(self.text)]  # the text's length after each number of tokens

    @property
    def is_watched(self) -> bool:
        return self.watcher is not None and self._failures < MOST_FAILURES

    @property
    def is_running(self) -> bool:
        return not self.is_finished and self.fault is None

    @property
    def is_steered(self) -> bool:
        return not self.is_finished and len(self.tokens) < len(self.stages)

    @property
    def settled(self) -> int:
        """How many tokens will never be taken back."""
        if self.watcher is None or not self.is_watched or (self.is_finished and self.fault is None):
            return len(self.tokens)
        return self._tokens_before(self.watcher.settled)

    def take(self, token: int, is_last: bool, is_text: bool = True) -> None:
        """Add a token, and look for a fault."""
        self.tokens.append(token)
        self.is_finished = is_last
        if self.watcher is None or not self.is_watched:
            return
        self.text += self._new_text() if is_text else ""
        self._ends.append(len(self.text))
        self.fault = self.watcher.review(self.text, is_last)

    def _new_text(self) -> str:
        """A character may take several tokens, and SentencePiece drops the space at the start of a text."""
        start = max(bisect.bisect_left(self._ends, len(self.text)), len(self.tokens) - 4)
        context = (self.prompt[-1:] + self.tokens[:start])[-1:]
        text = self._decode(context + self.tokens[start:])[len(self._decode(context)) :]
        return "" if text.endswith("\N{REPLACEMENT CHARACTER}") else text

    def _tokens_before(self, character: int) -> int:
        """Return how many tokens end at or before it, and on a whole character."""
        end = self._ends[max(bisect.bisect_right(self._ends, character) - 1, 0)]
        return bisect.bisect_left(self._ends, end)

    def go_back(self) -> None:
        """Drop the tokens from the fault on, and set up how they are written again."""
        assert self.fault and self.watcher and self.guarding
        position = self._tokens_before(self.fault.start)
        is_retry = self._attempts and position < self.corrections[-1].position + SAME_PLACE
        if is_retry:
            position = min(position, max(self.corrections[-1].position, self.settled))
        else:
            self._attempts = 0
        if not is_retry or position != self.corrections[-1].position:
            self.banned = []
            self.corrections.append(Correction(self.fault.kind, position, self.text[self._ends[position] :]))
        if self.fault.kind == STRAY_WORD:
            self.banned.append(self.tokens[position])

        if self._attempts < len(ATTEMPTS):
            strength, stages = ATTEMPTS[self._attempts]
            operator = self.guarding.operator_of(self.watcher.language)
            self.steering = Steering(operator, strength * self.guarding.strength)
            self.stages = [UNSTEERED] * position + list(stages)
            self._attempts += 1
        else:  # The model's own words are better than what more force would give.
            self.stages, self.banned, self._attempts = [], [], 0
            self._failures += 1
            self.corrections[-1] = self.corrections[-1]._replace(succeeded=False)
            self.watcher.let_sentence_through()
        del self.tokens[position:], self.records[position:], self._ends[position + 1 :]
        self.text = self.text[: self._ends[-1]]
        self.watcher.settled = min(self.watcher.settled, len(self.text))
        self.fault, self.is_finished = None, False

    def stage_at(self, position: int, untaken: list[int]) -> int:
        """Return the stage of the token at `position`. `untaken` are the tokens before it that it still lacks."""
        assert self.watcher
        text = self.text[: self._ends[min(position, len(self._ends) - 1)]] + self._decode(untaken)
        is_first = position == self.corrections[-1].position
        return UNSTEERED if not is_first and self.watcher.is_copying(text) else self.stages[position]


class ThinkingControl:
    """A logits processor that makes a model think, and close the block before it ends.

    Asked in another language, a model often leaves its thinking empty. Steered, it may take a thought for its answer.
    """

    def __init__(self, answers: Sequence[Answer], tokenizer: PreTrainedTokenizerBase, ends: Collection[int]) -> None:
        self.answers = answers
        self.ends = list(ends)
        vocabulary = tokenizer.get_added_vocab()
        marks = [(start, end) for start, end in THINKING_MARKS.items() if start in vocabulary and end in vocabulary]
        if not marks:
            raise ValueError("steer_thinking needs a model that thinks between tokens such as <think>; leave it out")
        self.start, self.end = (vocabulary[mark] for mark in marks[0])
        blank_line = tokenizer.encode("\n\n", add_special_tokens=False)
        self.leaves_it_empty = [self.end, *self.ends, *(blank_line if len(blank_line) == 1 else ())]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        scores = scores.clone()
        for answer, own in zip(self.answers, scores, strict=True):
            if not answer.is_watched or not answer.guarding or not answer.guarding.steer_thinking:
                continue
            thought, reply = split_thinking(answer.text)
            if thought is None and not answer.text.strip():
                own[self.start] = own.max() + 100
            elif reply is None and not thought:
                own[self.leaves_it_empty] = -torch.inf
            elif reply is None:
                own[self.end] = own[[self.end, *self.ends]].logsumexp(0)
                own[self.ends] = -torch.inf
        return scores
