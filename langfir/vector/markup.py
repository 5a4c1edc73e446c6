"""The parts of an answer that are no prose: thinking, tool calls, code, JSON and addresses.

An answer is read while it is written, so each part may still be open, and then runs to the end of the text.
"""

import functools
import re

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

HIDDEN = "\N{OBJECT REPLACEMENT CHARACTER}"

#: What opens and what closes a model's thinking, in each family.
THINKING_MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant",
}
FINAL_CHANNEL = "<|channel|>final<|message|>"  # gpt-oss writes this before its answer.
_THINKING = "|".join(rf"{re.escape(start)}.*?(?:{re.escape(end)}|\Z)" for start, end in THINKING_MARKS.items())
_TOOL_CALL = r"""
    <(?:[^<>\s/]*(?:tool|function(?![ ]\w+>)|python_tag)|invoke)[^<>\n]*>
    .*?(?:<\|?/[^<>\s]*(?:tool|function|invoke)[^<>\s]*>|<tool\w*\|>|<\|(?:end|eo[mt]_id)\|>|\Z)
  | (?:\[TOOL_CALLS\]|functools\[).*?(?:</s>|<\|end\|>|\Z)                                 # Mistral, Phi
  | (?:<\|channel\|>\w+[ ]to=|\bto=functions\.).*?(?:<\|call\|>|\Z)                        # gpt-oss
  | \{"name":[ ]*"[^"\n]*",[ ]*"parameters":[^\n]*                                         # Llama
  | ^(?:Thought|Action(?:[ ]Input)?|Observation):[^\n]* | ^Final[ ]Answer:                # ReAct
"""
_MESSAGE_HEADER = r"<\|start\|>\w* | <\|channel\|>\w*"  # gpt-oss names its role and its channel in plain words.
# A fence may open in a list, a quotation or at the end of a line. Only a line of nothing else closes it.
_FENCE = r"""
    (?:^[ \t>]*(?:(?:[-*+]|\d+[.)])[ \t]+)?|(?<!`)(?=`{3,}[\w+-]*$))(?P<fence>`{3,}(?=[^`\n]*$)|~{3,})(?P<info>[^\n]*)
    (?P<body>.*?)(?:^[ \t>]*(?P=fence)[`~]*[ \t]*$|\Z)
"""
_OTHER_CODE = r"""
    (?:\A|(?<=\n\n))(?:(?:[ ]{4}|\t)(?![ \t]*(?:[-*+]|\d+[.)])[ ])[^\n]*(?:\n+|\Z))+      # indented
  | (?<![`\\])(?P<ticks>`+)(?!`)(?:[^\n]*?(?<!`)(?P=ticks)(?!`)|[^\n]*\Z)                 # a span
  | <(?P<tag>code|pre|kbd|samp|script|style)\b.*?(?:</(?P=tag)>|\Z)
  | ^[ \t]*(?:                                                                            # code that has no mark
        (?:def|class|import|from|return|for|while|if|function|const|let|var|public|package|fn|func|async)[ ]
      | (?:sudo|pip|npm|git|docker|kubectl|curl)[ ] | [a-z_]+:\s
      | \#include | \#! | (?:SELECT|INSERT|UPDATE|DELETE|CREATE)[ ] | \[?[a-z_][\w.\[\]]*(?:[ ]?=|\()
    )[^\n]*(?:\n+(?:[ \t\#/})\]]|[a-z_@]|[A-Z]{2,}\b)[^\n]*)*
"""
_JSON = r"""(?:\{\s*(?:["']|\Z)|\[\s*[{"]).*?(?:[}\]][ \t]*(?=\n\s*[^\s"'{}\[\],]|\w|[.!?]\s)|\Z)"""
_ADDRESS = r"""
    \$\$.*?(?:\$\$|\Z) | \\\[.*?(?:\\\]|\Z) | \\[A-Za-z]+ | </?[A-Za-z|｜][^<>\n]*>
  | (?<![\w.+-])(?a:[\w.+-]*(?:://|@|www\.|_|\.[a-z]{2}|/[a-z]+/)[!-~]*)
"""


def _compiled(*parts: str) -> re.Pattern[str]:
    return re.compile("\n|".join(parts), re.VERBOSE | re.DOTALL | re.MULTILINE)


THINKING = _compiled(_THINKING)
TOOL_CALL = _compiled(_TOOL_CALL)
_CODE = _compiled(_FENCE, _OTHER_CODE)
_ALL_BUT_THINKING = _compiled(_TOOL_CALL, _MESSAGE_HEADER, _FENCE, _OTHER_CODE, _JSON, _ADDRESS)
_ALL = _compiled(_THINKING, _ALL_BUT_THINKING.pattern)
_BRACE = re.compile(r"\{")
_JSON_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.?)*"?|\S')


def hide_markup(text: str, keep_thinking: bool = False) -> str:
    """Return `text` with `HIDDEN` in place of each character that is no prose."""
    return (_ALL_BUT_THINKING if keep_thinking else _ALL).sub(lambda found: HIDDEN * len(found[0]), text)


def without_markup(text: str) -> str:
    """Return the prose of an answer, with a space or a line break in place of each other part."""
    return _ALL.sub(lambda found: "\n" if "\n" in found[0] else " ", text)


def code_blocks(text: str) -> list[tuple[str, str]]:
    """Return the language tag and the code of each fenced block."""
    fenced = (found for found in _CODE.finditer(text) if found["fence"])
    return [(found["info"].strip(), found["body"].removeprefix("\n")) for found in fenced]


def split_thinking(text: str) -> tuple[str | None, str | None]:
    """Return what a model thought, or None if it did not; and its answer, or None if it never stopped thinking."""
    for start, end in THINKING_MARKS.items():
        if start in text or end in text:  # A template may have opened the block.
            thought, is_closed, answer = text.partition(end)
            answer = answer.removeprefix(FINAL_CHANNEL)
            return thought.rpartition(start)[2].strip(), answer.strip() if is_closed else None
    return None, text.removeprefix(FINAL_CHANNEL)


def past_thinking(prompt: str, template: str) -> str:
    """Return what must follow a rendered `prompt` for the answer to come next, where the `template` makes it think."""
    for start, end in THINKING_MARKS.items():
        if prompt.rstrip().endswith(start):
            return f"\n{end}\n\n"
    return FINAL_CHANNEL if "<|channel|>" in template and not prompt.endswith(FINAL_CHANNEL) else ""


def continues_in_code(text: str) -> bool:
    """Return whether what follows `text` is code, or a key of a JSON object."""
    last = max(_CODE.finditer(text + "x"), key=re.Match.end, default=None)
    is_in_object, is_in_key = _is_in_json(text)
    return is_in_key if is_in_object else last is not None and last.end() > len(text)


def _is_in_json(text: str) -> tuple[bool, bool]:
    """Return whether `text` ends inside an unfenced JSON object; and between a key's "{" or "," and its ":"."""
    brackets, is_in_key, position = "", False, 0
    fenced = [found.span() for found in _CODE.finditer(text) if found["fence"]]
    while token := (_JSON_TOKEN if brackets else _BRACE).search(text, position):
        mark, position = token[0], token.end()
        if any(start <= token.start() < end for start, end in fenced):
            continue
        if mark in "{[":
            brackets, is_in_key = brackets + mark, mark == "{"
        elif mark in "}]":
            brackets, is_in_key = brackets[:-1], False
        elif mark in ",:":
            is_in_key = mark == "," and brackets.endswith("{")
        elif is_in_key and not mark.startswith('"'):  # No JSON has a bare word here, so the brace was prose.
            brackets, is_in_key = "", False
    return bool(brackets), is_in_key


class CodeFinder:
    """Finds the steps of generation that write code, from the new tokens alone.

    Shapes: B batch, T tokens in a pass, N new tokens so far.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase | None) -> None:
        if tokenizer is None:
            raise ValueError("keep_code reads the text as it is written; pass tokenizer= too")
        self._spelling = functools.cache(lambda token: "" if token < 0 else tokenizer.decode([token]))

    def writes_code(self, steps: Tensor, new_tokens: Tensor) -> Tensor:
        """Return a mask (B,T) of the positions that write code, given their `steps` and the `new_tokens` (B,N)."""
        marks = []
        for row_steps, tokens in zip(steps.tolist(), new_tokens.tolist(), strict=True):
            pieces = list(map(self._spelling, tokens))  # Anew at each step, since beams and drafts change them.
            marks.append([step > 0 and continues_in_code("".join(pieces[:step])) for step in row_steps])
        return torch.tensor(marks)
