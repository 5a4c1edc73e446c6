"""The token sequences that spell a word, and where they stand whole in a text.

Shapes: B batch, J tokens, V vocabulary, d the width of the embeddings.
"""

import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from acros.senses.words import can_end_word, can_start_word, token_spellings, tokens_after

LETTER = "a"  # stands for the edge of any word


class TokenEdges(NamedTuple):
    """For each token, (V,): whether it would lengthen a word that it follows, and one that it precedes."""

    continues_word: Tensor
    opens_word: Tensor


@dataclass(frozen=True, eq=False)
class Spelling:
    """One way to write an edited word. The edit changes the last of its tokens, at which the model has seen it all.

    Attributes:
        word: The word, as the edit names it.
        text: What the tokens spell, with their space if they have one.
        tokens: Their ids.
        original: The last token's embedding as a unit vector, (d,).
        change: What is added to that unit vector, (d,).
    """

    word: str
    text: str
    tokens: tuple[int, ...]
    original: Tensor
    change: Tensor

    def ends_in(self, token_ids: Tensor, follows: Tensor, sees_next: Tensor, edges: TokenEdges) -> Tensor:
        """Return where the word ends in `token_ids` (B,J), and is no part of a longer one: (B,J).

        `follows`, (B,J), says whether each token is in the same text as the one before it. `sees_next`, (B,J),
        says whether the token after it may count: one that the model has yet to write does not.
        """
        found = token_ids == self.tokens[-1]
        if not found.any():
            return found
        for distance, token in enumerate(reversed(self.tokens[:-1]), 1):
            found &= _delayed(token_ids == token, distance) & _delayed(follows, distance - 1)

        if not can_start_word(LETTER + self.text, len(LETTER)):
            after_letter = _delayed(edges.opens_word[token_ids], 1) & follows
            found &= ~_delayed(after_letter, len(self.tokens) - 1)
        if not can_end_word(self.text + LETTER, len(self.text)):
            lengthens = edges.continues_word[token_ids] & follows
            found &= ~(F.pad(lengthens[:, 1:], (0, 1)) & sees_next)
        return found


def _delayed(marks: Tensor, steps: int) -> Tensor:
    """Return marks (B,J), each moved `steps` positions later."""
    return F.pad(marks, (steps, 0))[:, : marks.shape[1]]


def tokenized_spellings(tokenizer: PreTrainedTokenizerBase, word: str) -> dict[tuple[int, ...], str]:
    """Return the text of each token sequence that writes `word`: in the usual letter cases, after a space or none."""
    cases = [word, word.lower(), word.capitalize(), word.title(), word.upper()]
    forms = [unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD")]
    spellings = {}
    for form in dict.fromkeys(forms):
        for before in (" ", "\n"):
            tokens = tuple(tokens_after(tokenizer, before, form))
            if tokens and tokenizer.unk_token_id not in tokens:
                has_space = _decoded(tokenizer, tokens).startswith(" ")
                spellings[tokens] = f" {form}" if has_space else form
    return spellings


def _decoded(tokenizer: PreTrainedTokenizerBase, tokens: tuple[int, ...]) -> str:
    lead_in = tokenizer.encode(LETTER, add_special_tokens=False)
    return tokenizer.decode([*lead_in, *tokens]).lstrip().removeprefix(LETTER)


def token_edges(tokenizer: PreTrainedTokenizerBase, vocabulary_size: int) -> TokenEdges:
    """Return the edges of the first `vocabulary_size` tokens, so that an edit can find words without the tokenizer."""
    spellings = token_spellings(tokenizer)
    texts = [spellings.get(token, "") for token in range(vocabulary_size)]
    return TokenEdges(
        continues_word=torch.tensor([not can_end_word(LETTER + text, len(LETTER)) for text in texts]),
        opens_word=torch.tensor([not can_start_word(text + LETTER, len(text)) for text in texts]),
    )
