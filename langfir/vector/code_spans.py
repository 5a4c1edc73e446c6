"""Follow a text as it is written, to tell whether its next token is code: a fenced block, a `span` or a JSON key.

Shapes: B batch, T tokens in a pass, N new tokens so far.
"""

import functools
import itertools
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

FENCE = 3  # backticks. Fewer open a span, which ends with its line.


class Place(NamedTuple):
    """Where a text stands after some characters."""

    open_ticks: int = 0  # The backticks that opened the code that it is in.
    trailing_ticks: int = 0  # Those that it ends with. The run may go on, so it has opened or closed nothing yet.
    brackets: str = ""  # The JSON objects and arrays that it is in.
    in_key: bool = False  # From the "{" or "," before a key to its colon.
    in_string: bool = False
    escaped: bool = False

    @property
    def in_code(self) -> bool:
        """Whether the next character is code."""
        if self.trailing_ticks:
            return self.trailing_ticks != self.open_ticks or self.open_ticks >= FENCE
        return bool(self.open_ticks) or self.in_key

    def after(self, text: str) -> "Place":
        """Return where it stands once `text` has been added."""
        place = self
        for character in text:
            place = place._after_character(character)
        return place

    def _after_character(self, character: str) -> "Place":
        if self.in_string:
            return self._after_in_string(character)
        if character == "`":
            return self._replace(trailing_ticks=self.trailing_ticks + 1)
        place = self._after_ticks()
        if not place.open_ticks:
            return place._after_in_prose(character)
        if character == "\n" and place.open_ticks < FENCE:
            return Place()
        return place

    def _after_ticks(self) -> "Place":
        if not self.trailing_ticks:
            return self
        if not self.open_ticks:
            return Place(open_ticks=self.trailing_ticks)
        if self.trailing_ticks >= self.open_ticks:
            return Place()
        return Place(open_ticks=self.open_ticks)

    def _after_in_string(self, character: str) -> "Place":
        if self.escaped:
            return self._replace(escaped=False)
        return self._replace(in_string=character not in '"\n', escaped=character == "\\")

    def _after_in_prose(self, character: str) -> "Place":
        if character in "{[" and (character == "{" or self.brackets):
            return Place(brackets=self.brackets + character, in_key=character == "{")
        if not self.brackets or character.isspace():
            return self
        if character == '"':
            return self._replace(in_string=True)
        if character in "}]":
            return Place(brackets=self.brackets[:-1])
        if character in ",:":
            return self._replace(in_key=character == "," and self.brackets.endswith("{"))
        if self.in_key:  # No JSON has a bare word here, so the brace was prose or mathematics.
            return Place()
        return self


class CodeFinder:
    """Finds the steps of generation that write code, from the new tokens alone."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        # Every step reads the new tokens again, since beams and rejected drafts change them.
        @functools.cache
        def after_token(place: Place, token: int) -> Place:
            return place if token < 0 else place.after(tokenizer.decode([token]))

        self._after_token = after_token

    def writes_code(self, steps: Tensor, new_tokens: Tensor) -> Tensor:
        """Return a mask (B,T) of the positions that write code, given their `steps` and the `new_tokens` (B,N)."""
        by_step = []
        for tokens in new_tokens.tolist():
            places = itertools.accumulate(tokens, self._after_token, initial=Place())
            by_step.append([place.in_code for place in places])
        return torch.tensor(by_step).gather(1, steps.clamp(min=0).expand(len(by_step), -1))


def code_finder(keep_code: bool, tokenizer: PreTrainedTokenizerBase | None) -> CodeFinder | None:
    """Return what `intervene` needs in order to leave code alone, if the user has asked for that."""
    if not keep_code:
        return None
    if tokenizer is None:
        raise ValueError("keep_code reads the text as it is written; pass tokenizer= too")
    return CodeFinder(tokenizer)
