"""An edit to how a model reads some words.

Shapes: B batch, T tokens of one pass, d the width of the embeddings.
"""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from acros.edits import word_edit_files
from acros.edits.spellings import Detokenizer, Spelling
from acros.senses.dictionary import embeddings_of
from acros.senses.words import are_one_word, listed_words
from acros_common.hooks import Hook, Inputs, attach
from acros_common.models.batching import embedded_tokens
from acros_common.passes import PADDING, Pass
from hub_acros import Repository

SAME_EMBEDDING = 0.9999  # a cosine that rounding to 16 bits stays above
REACH = 64  # tokens on each side of a word, which show whether it is in an address


@dataclass(frozen=True, eq=False)
class WordEdit:
    """Makes a model read each of some words in one meaning. `acros.read_as` makes one, and `+` joins two.

    Attributes:
        meanings: The gloss of each edited word.
        spellings: The token sequences that write those words, and the change to each.
        detokenizer: What reads the tokens around a word, to tell it from a part of a longer one.
        base_model: The Hub id or folder name of the decoder that the edit was made for.
        license: That model's licence id.
    """

    meanings: dict[str, str]
    spellings: tuple[Spelling, ...] = field(repr=False)
    detokenizer: Detokenizer = field(repr=False)
    base_model: str | None = None
    license: str | None = field(default=None, repr=False)

    def apply(self, model: PreTrainedModel) -> AbstractContextManager[None]:
        """Edit `model` inside a `with` block, also in the threads that it starts. `acros.generate` edits one call.

        Example:
            >>> with edit.apply(model):
            ...     model.generate(**tokenizer("The bank was", return_tensors="pt"), max_new_tokens=12)
        """
        return attach(model, self.hooks(model), shared=True)

    def __add__(self, other: "WordEdit") -> "WordEdit":
        if not isinstance(other, WordEdit):
            return NotImplemented
        if not self._shares_a_model_with(other):
            raise ValueError("these edits were made for different models; make both with read_as on one model")
        taken = {spelling.tokens for spelling in self.spellings}
        for spelling in other.spellings:
            if spelling.tokens in taken:
                raise ValueError(f"both edits are of {spelling.word!r}, which can have one meaning; keep one of them")
        finer = max(self.detokenizer, other.detokenizer, key=lambda one: len(set(one.pieces)))  # than format 1's
        meanings, spellings = self.meanings | other.meanings, self.spellings + other.spellings
        return replace(self, meanings=meanings, spellings=spellings, detokenizer=finer)

    @staticmethod
    def combine(edits: Iterable["WordEdit"]) -> "WordEdit":
        """Return one edit that makes all of `edits`, which must be of different words."""
        remaining = iter(edits)
        first = next(remaining, None)
        if first is None:
            raise ValueError("there are no edits to combine; give one or more")
        return sum(remaining, start=first)

    @torch.no_grad()
    def merge(self, model: PreTrainedModel, *, longer_words: bool = False) -> PreTrainedModel:
        """Write the edit into the embeddings of `model`, and return it. A tied head keeps a copy of the old ones.

        Weights cannot see a token's neighbours. So each word must be one token, and a spelling without a space or a
        capital, which mostly ends other words, is left out. A word that starts other English words, as "the" does
        "theory", is refused, unless `longer_words` accepts that those may change too.
        """
        self.check_fits(model)
        single = [spelling for spelling in self.spellings if len(spelling.tokens) == 1]
        mergeable = [spelling for spelling in single if not spelling.text[0].islower()]
        written = {spelling.text.strip() for spelling in mergeable}
        for word in self.meanings:
            if word not in written:
                raise ValueError(f"{word!r} is several tokens, which other words share; use edit.apply, not merge")
            if not longer_words and (longer := _words_starting_with(word)):
                raise ValueError(
                    f"merging {word!r} may also change longer words, such as {', '.join(longer[:3])}; use edit.apply, "
                    "or accept that with longer_words=True"
                )

        _untie_head(model)
        weight = model.get_input_embeddings().weight
        for spelling in mergeable:
            row = weight[spelling.tokens[0]]
            row += (row.float().norm() * spelling.change.to(row.device)).to(row)
        return model

    def save_pretrained(self, folder: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write the edit and a card to `folder`, and return the edit's file. A failed save changes nothing.

        It replaces an earlier edit only if it has all that one's meanings, or with `overwrite`.
        """
        return word_edit_files.save(Path(folder).expanduser(), self._stored(), overwrite)

    def push_to_hub(
        self, repo_id: str, private: bool | None = None, token: str | None = None, overwrite: bool = False
    ) -> str:
        """Upload what `save_pretrained` writes, under the same rule, and return the commit's URL."""
        return word_edit_files.push(Repository(repo_id, private, token), self._stored(), overwrite)

    @classmethod
    def from_pretrained(cls, source: str | os.PathLike[str], **hub_options: Any) -> "WordEdit":
        """Return the edit in a Hub repository, a folder or a file. The keywords are `hf_hub_download`'s."""
        return cls(*word_edit_files.read(word_edit_files.find_file(os.fspath(source), **hub_options)))

    @torch.no_grad()
    def check_fits(self, model: PreTrainedModel) -> None:
        """Raise a ValueError unless `model` has the embeddings that the edit was made from."""
        originals = torch.stack([spelling.original for spelling in self.spellings])
        token_ids = [spelling.tokens[-1] for spelling in self.spellings]
        if max(token_ids) < embedded_tokens(model):
            present = embeddings_of(model, token_ids).cpu()
            if present.shape == originals.shape and (present * originals).sum(-1).min() > SAME_EMBEDDING:
                return
        raise ValueError(
            f"this edit was made for another model ({self.base_model or 'unnamed'}), or is merged into this one "
            "already; make it again with read_as"
        )

    def hooks(self, model: PreTrainedModel) -> list[Hook]:
        """Return the hooks for `hooks.attach`. The weights stay as they are, so a tied head does too."""
        self.check_fits(model)
        models = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
        refusals = [Hook(module, _refuse_embeddings, on_inputs=True) for module in models]
        return [*refusals, Hook(model.get_input_embeddings(), self._edit_embeddings)]

    def _edit_embeddings(self, embeddings: Tensor, current: Pass) -> Tensor:
        """Only a pass's first look-up is of its text. The sense pathway makes others."""
        if self in current.memo or not (current.length or current.requests):
            return embeddings
        current.memo[self] = None
        changes = current.at_positions(self._changes, embeddings.shape[1], 0.0)
        lengths = embeddings.float().norm(dim=-1, keepdim=True)  # Some families scale their embeddings.
        return embeddings + (lengths * changes.to(lengths)).to(embeddings)

    def _changes(self, current: Pass) -> Tensor:
        """Return what is added to the pass's unit embeddings: (B,T,d)."""
        changes = torch.zeros(*current.steps.shape, len(self.spellings[0].change))
        for spelling in sorted(self.spellings, key=lambda spelling: len(spelling.tokens)):  # The longest wins.
            for row, column in (current.new_ids == spelling.tokens[-1]).nonzero().tolist():
                so_far, following = _tokens_around(current, row, column)
                if self.detokenizer.ends_in_word(so_far, spelling, following):
                    changes[row, column] = spelling.change
        return changes

    def _shares_a_model_with(self, other: "WordEdit") -> bool:
        have_one_width = self.spellings[0].change.shape == other.spellings[0].change.shape
        return have_one_width and self.base_model == other.base_model

    def _stored(self) -> word_edit_files.StoredEdit:
        return word_edit_files.StoredEdit(
            self.meanings, self.spellings, self.detokenizer, self.base_model, self.license
        )


def _tokens_around(current: Pass, row: int, column: int) -> tuple[list[int], list[int]]:
    """Return a text's tokens up to one of the pass's, and the prompt's after it. The model has yet to write others."""
    end = column + 1 - current.length or None  # Ids and positions end where the pass does.
    ids, positions = (values[row, :end][-REACH:].tolist() for values in (current.ids, current.positions))
    if positions[-1] == PADDING:
        return [], []
    so_far = [token for token, position in zip(ids, positions, strict=True) if position != PADDING]

    ahead = current.new_ids[row, column + 1 :][:REACH].tolist()
    if current.next_ids is not None:
        ahead += current.next_ids[row, :REACH].tolist()
    prompt_ends = (current.steps[row, column:] >= 0).nonzero()
    return so_far[-positions[-1] - 1 :], ahead[: int(prompt_ends[0])] if len(prompt_ends) else ahead


def _words_starting_with(word: str) -> list[str]:
    longer = [other for other in listed_words() if other.startswith(word.lower()) and not are_one_word(other, word)]
    return sorted(longer, key=lambda other: (len(other), other))


def _refuse_embeddings(inputs: Inputs, current: Pass) -> Inputs:
    if current.is_embedded:
        raise ValueError(
            "a word edit finds its words among token ids, and the model was given inputs_embeds, as prompt tuning "
            "does too; give input_ids, or use edit.merge(model)"
        )
    return inputs


def _untie_head(model: PreTrainedModel) -> None:
    """Give the head weights of its own, also after the model is saved and loaded."""
    head = model.get_output_embeddings()
    if head.weight is not model.get_input_embeddings().weight:
        return
    head.weight = nn.Parameter(head.weight.clone(), requires_grad=head.weight.requires_grad)
    for module in model.modules():
        if isinstance(module, PreTrainedModel):
            module.config.tie_word_embeddings = False
            module.all_tied_weights_keys = {}
