"""Take a prompt that a chat template has rendered apart again."""

import os
from typing import NamedTuple

import regex
from transformers import PreTrainedTokenizerBase

from langfir.guard.sentences import language_of
from langfir.vector.markup import TOOL_CALL

_TOOL_RESULT = regex.compile(r"<(tool_response|tool_result)>.*?</\1>", regex.DOTALL)


class ChatText(NamedTuple):
    """A rendered prompt: what comes before the user's first turn, those turns, and the answer as far as it is begun."""

    system: str
    user_turns: list[str]
    begun: str


def read_chat(tokenizer: PreTrainedTokenizerBase, prompt: str) -> ChatText:
    """Return the parts of a `prompt` that the chat template has rendered. Any other text is one turn of the user's."""
    marks = _turn_marks(tokenizer)
    turns = [] if marks is None else list(marks[0].finditer(prompt))
    if marks is None or not turns:
        return ChatText("", [prompt], "")
    user_turns = []
    for before, turn in zip([None, *turns], turns, strict=False):
        # Some templates make a tool's result a turn of the user's.
        follows_a_call = before is not None and TOOL_CALL.search(prompt, before.end(), turn.start())
        is_marked = _TOOL_RESULT.search(turn[1])
        if not is_marked and not (follows_a_call and turn is turns[-1] and language_of(turn[1]) in ("en", None)):
            user_turns.append(turn[1].strip())
    return ChatText(prompt[: turns[0].start()], user_turns, marks[1].split(prompt)[-1].lstrip(" "))


def _turn_marks(tokenizer: PreTrainedTokenizerBase) -> tuple[regex.Pattern[str], regex.Pattern[str]] | None:
    """Return a pattern of a user's turn, and one of what leads from it to the answer."""
    if not tokenizer.chat_template:
        return None
    slot = "\N{OBJECT REPLACEMENT CHARACTER}"
    messages = [{"role": role, "content": slot} for role in ("user", "assistant", "user")]
    pieces = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True).split(slot)
    if len(pieces) != len(messages) + 1:
        return None
    opening = os.path.commonprefix([pieces[0][::-1], pieces[2][::-1]])[::-1]
    closing = os.path.commonprefix([pieces[1], pieces[3]])
    if not opening.strip() or not closing.strip():
        return None
    start, end = (r"\s*".join(map(regex.escape, mark.split())) for mark in (opening, closing))  # Decoding adds spaces.
    return regex.compile(rf"{start}(.*?)(?={end}|{start}|\Z)", regex.DOTALL), regex.compile(end)
