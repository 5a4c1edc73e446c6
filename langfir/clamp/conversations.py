"""Lay sentences out as conversations, so that a chat model reads them as it would its own answers.

The sentences take turns as the user's and the assistant's. They need not answer each other: one exchange in a language
makes the model expect the next answer in it too, which is the state that a clamp needs for an answer's first token.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.json_types import JsonObject
from acros_common.models.batching import context_length
from acros_common.models.tokenizing import PART_CHARS, PLACEHOLDER
from langfir.vector.chats import as_messages, check_tokenizer, encode_chat
from langfir.vector.markup import past_thinking

NO_THINKING = {"enable_thinking": False}
MOST_TURNS = 8
CONVERSATION_TOKENS = 288  # without the template's
TURN_TOKENS = 40


class Conversation(NamedTuple):
    """Token ids, the positions of those that are words, and the position before the assistant's turns."""

    ids: list[int]
    words: list[int]
    openings: list[int]


def conversations(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sentences: Iterable[str],
    template_kwargs: JsonObject,
    most_turns: int = MOST_TURNS,
) -> Iterator[Conversation]:
    """Yield `sentences` in order, as short conversations. A long sentence is cut, and an odd last one is left out."""
    check_tokenizer(tokenizer)
    budget = min(CONVERSATION_TOKENS, (context_length(model) or 2 * CONVERSATION_TOKENS) // 2)
    turns: list[str] = []
    used = 0
    remaining = iter(sentences)
    for pair in zip(remaining, remaining, strict=False):
        exchange = [_shortened(tokenizer, sentence, min(TURN_TOKENS, budget // 2)) for sentence in pair]
        size = sum(map(len, tokenizer(exchange, add_special_tokens=False)["input_ids"]))
        if turns and (len(turns) == most_turns or used + size > budget):
            yield _conversation(tokenizer, turns, template_kwargs)
            turns = []
            used = 0
        turns += exchange
        used += size
    if turns:
        yield _conversation(tokenizer, turns, template_kwargs)


def answer_prompt(
    tokenizer: PreTrainedTokenizerBase, messages: list[JsonObject], template_kwargs: JsonObject
) -> list[int]:
    """Return the tokens of a chat up to the first word of its answer, with no thinking left open before it."""
    ids = encode_chat(tokenizer, messages, NO_THINKING | template_kwargs)
    closing = past_thinking(tokenizer.decode(ids), str(tokenizer.chat_template))
    return ids + (tokenizer.encode(closing, add_special_tokens=False) if closing else [])


def opening_token(tokenizer: PreTrainedTokenizerBase, template_kwargs: JsonObject) -> int | None:
    """Return the last token before an answer, or None if there is no chat template."""
    return answer_prompt(tokenizer, as_messages(PLACEHOLDER), template_kwargs)[-1] if tokenizer.chat_template else None


def _conversation(
    tokenizer: PreTrainedTokenizerBase, turns: Sequence[str], template_kwargs: JsonObject
) -> Conversation:
    markup = _markup(tokenizer, len(turns), template_kwargs)
    is_plain = markup is None
    text = ""
    spans = []
    for before, turn in zip(markup or itertools.chain([""], itertools.repeat("\n")), turns, strict=False):
        text += before
        spans.append((len(text), len(text) + len(turn)))
        text += turn

    encoding = tokenizer(text, add_special_tokens=is_plain, return_offsets_mapping=True, verbose=False)
    by_turn = [
        [position for position, (left, right) in enumerate(encoding["offset_mapping"]) if left < end and right > start]
        for start, end in spans
    ]
    words = [position for position in itertools.chain(*by_turn) if position > 0]  # The first token is a sink.
    openings = [answer[0] - 1 for answer in by_turn[1::2] if answer]
    # Before its first answer a model may still expect to write English, so that opening counts only if it is alone.
    return Conversation(encoding["input_ids"], words, openings[1:] or openings)


def _markup(tokenizer: PreTrainedTokenizerBase, turns: int, template_kwargs: JsonObject) -> list[str] | None:
    """Return the template's text before each turn, or None if there is no template that shows every turn."""
    if not tokenizer.chat_template:
        return None
    render = functools.partial(tokenizer.apply_chat_template, tokenize=False, **NO_THINKING | template_kwargs)
    *before_turns, _ = render(_messages(turns)).split(PLACEHOLDER)
    if len(before_turns) != turns:
        return None
    # Templates drop the thinking of earlier answers, so each gets what leads to a new one.
    before_answer = render(_messages(1), add_generation_prompt=True).rpartition(PLACEHOLDER)[2]
    before_answer += past_thinking(before_answer, str(tokenizer.chat_template))
    if before_answer.strip() != before_turns[1].strip():
        before_turns[1::2] = [before_answer] * (turns // 2)
    return before_turns


def _messages(turns: int) -> list[dict[str, str]]:
    roles = itertools.islice(itertools.cycle(["user", "assistant"]), turns)
    return [{"role": role, "content": PLACEHOLDER} for role in roles]


def _shortened(tokenizer: PreTrainedTokenizerBase, sentence: str, tokens: int) -> str:
    sentence = sentence.strip()[:PART_CHARS]
    encoding = tokenizer(sentence, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    offsets = encoding["offset_mapping"]
    if len(offsets) <= tokens:
        return sentence
    first_left_out, _ = offsets[tokens]
    return sentence[: max(first_left_out, 1)].rstrip()
