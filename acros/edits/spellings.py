"""The token sequences that spell a word, and whether they stand alone among the tokens around them.

Shapes: d the width of the embeddings.
"""

import functools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from tokenizers import Tokenizer, decoders, models
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from acros.senses.words import LEAD_IN, stands_alone, tokens_after

NO_WORD = " "  # how a special or an unknown token reads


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


@dataclass(frozen=True, eq=False)
class Detokenizer:
    """As much of a tokenizer as turns ids into text, so that an edit can find words without one.

    Attributes:
        pieces: The vocabulary, by token id.
        decoder: The JSON of a `tokenizers.Tokenizer` that has a decoder and nothing else.
    """

    pieces: list[str]
    decoder: str

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase) -> "Detokenizer":
        """Return that part of `tokenizer`."""
        special = set(tokenizer.all_special_ids)
        pieces = {token: piece for piece, token in tokenizer.get_vocab().items() if token not in special}
        listed = [pieces.get(token, NO_WORD) for token in range(max(pieces) + 1)]
        return cls(listed, decoder_json(tokenizer.backend_tokenizer.decoder))

    def ends_in_word(self, so_far: Sequence[int], spelling: Spelling, following: Sequence[int]) -> bool:
        """Return whether the tokens `so_far` end in `spelling`, as a word that stands alone before `following`."""
        count = len(spelling.tokens)
        if tuple(so_far[-count:]) != spelling.tokens:
            return False
        text = self._text(so_far[:-count]) + spelling.text
        return stands_alone(text + self._text(following), (len(text) - len(spelling.text.lstrip()), len(text)))

    def _text(self, tokens: Sequence[int]) -> str:
        pieces = [self.pieces[token] if 0 <= token < len(self.pieces) else NO_WORD for token in tokens]
        decoder = _parsed(self.decoder)
        return (decoder.decode if decoder else " ".join)([LEAD_IN, *pieces]).removeprefix(LEAD_IN)


def decoder_json(decoder: decoders.Decoder | None) -> str:
    """Return `decoder` as `Detokenizer` holds it."""
    holder = Tokenizer(models.BPE())
    holder.decoder = decoder
    return holder.to_str()


@functools.cache
def _parsed(decoder: str) -> decoders.Decoder | None:
    return Tokenizer.from_str(decoder).decoder


def tokenized_spellings(tokenizer: PreTrainedTokenizerBase, word: str) -> dict[tuple[int, ...], str]:
    """Return the text of each token sequence that writes `word`: in the usual letter cases, after a space or none.

    A phrase may also be broken across two lines.
    """
    cases = [word, word.lower(), word.capitalize(), word.title(), word.upper()]
    forms = [unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD")]
    forms += [broken for form in forms for broken in _across_lines(form)]
    spellings = {}
    for form in dict.fromkeys(forms):
        for before in (" ", "\n"):
            tokens = tuple(tokens_after(tokenizer, before, form))
            if tokens and tokenizer.unk_token_id not in tokens:
                has_space = _decoded(tokenizer, tokens).startswith(" ")
                spellings[tokens] = f" {form}" if has_space else form
    return spellings


def _across_lines(phrase: str) -> list[str]:
    spaces = [index for index, character in enumerate(phrase) if character == " "]
    return [phrase[:index] + ending + phrase[index + 1 :] for index in spaces for ending in ("\n", "\r\n")]


def _decoded(tokenizer: PreTrainedTokenizerBase, tokens: tuple[int, ...]) -> str:
    lead_in = tokenizer.encode(LEAD_IN, add_special_tokens=False)
    return tokenizer.decode([*lead_in, *tokens]).lstrip().removeprefix(LEAD_IN)
