"""Take a prompt that a chat template has rendered apart again."""

import os
from typing import NamedTuple

import regex
from transformers import PreTrainedTokenizerBase

from langfir.guard.sentences import WORD, language_of
from langfir.vector.markup import TOOL_CALL, without_markup

_TOOL_RESULT = regex.compile(r"<(tool_response|tool_result)>.*?</\1>", regex.DOTALL)
# Mistral and Gemma 4 answer straight after a tool's result, with no new turn.
_UP_TO_A_RESULTS_END = regex.compile(r"\A.*(?:\[/TOOL_RESULTS\]|<tool_response\|>)", regex.DOTALL)
# Llama lists the tools in the user's first turn, each as indented JSON.
_LISTED_TOOLS = regex.compile(r"\AGiven the following functions, .*?^\}\n\n(?!\{\n)", regex.DOTALL | regex.MULTILINE)
_REST_OF_A_TAG = regex.compile(r"\A[^<\[]*[>\]](?=\s*[<\[])")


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
        follows_a_call = before is not None and _ends_in_a_call(prompt[before.end() : turn.start()])
        is_marked = _TOOL_RESULT.search(turn[1])
        if not is_marked and not (follows_a_call and turn is turns[-1] and language_of(turn[1]) in ("en", None)):
            user_turns.append(_LISTED_TOOLS.sub("", turn[1].lstrip()).strip())
    begun = _UP_TO_A_RESULTS_END.sub("", marks[1].split(prompt)[-1])
    return ChatText(prompt[: turns[0].start()], user_turns, begun.lstrip(" "))


def _ends_in_a_call(text: str) -> bool:
    """Return whether `text` has a tool call that no words follow, so that its result is still to come."""
    ends = [call.end() for call in TOOL_CALL.finditer(text)]
    return bool(ends) and not WORD.search(without_markup(text[ends[-1] :]))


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
    opening = _REST_OF_A_TAG.sub("", opening)  # "<s>[INST]" and "</s>[INST]" share more than the mark.
    closing = os.path.commonprefix([pieces[1], pieces[3]])
    if not opening.strip() or not closing.strip():
        return None
    start, end = (r"\s*".join(map(regex.escape, mark.split())) for mark in (opening, closing))  # Decoding adds spaces.
    return regex.compile(rf"{start}(.*?)(?={end}|{start}|\Z)", regex.DOTALL), regex.compile(end)
