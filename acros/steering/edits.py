"""An edit to one word's senses.

Shapes: B batch, T tokens of one call, J positions so far (cached ones too), K senses, V vocabulary.
"""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from acros.steering.hooks import PADDING_POSITION, editing
from modeling_acros import AcrosForCausalLM


@dataclass(frozen=True)
class WordChange:
    """A word's probability as the next token, `before` and `after` an edit."""

    word: str
    before: float
    after: float


@dataclass(frozen=True, eq=False)
class SenseEdit:
    """Multiplies the senses of one token, in any text that starts with `prefix`. `choose_edit` makes one.

    Attributes:
        prefix: The prompt's token ids, up to and including the edited token.
        scales: The factor for each of that token's senses, (K,).
        logits: The next token's logits after the prompt, with the edit, (V,).
        kl: How far the next-token distribution moved, as KL(before || after) in nats.
        gain: The change in the log-probability of the words that were steered toward.
        rose: The words whose probability rose most.
        fell: The words whose probability fell most.
    """

    prefix: tuple[int, ...] = field(repr=False)
    scales: Tensor = field(repr=False)
    logits: Tensor = field(repr=False)
    kl: float
    gain: float
    rose: tuple[WordChange, ...]
    fell: tuple[WordChange, ...]

    @property
    def anchor(self) -> int:
        """The position of the edited token."""
        return len(self.prefix) - 1

    def __str__(self) -> str:
        lines = [f"KL {self.kl:.3g}; the wanted words are {math.exp(self.gain):.4g} times as likely"]
        for label, changes in (("rose", self.rose), ("fell", self.fell)):
            for change in changes:
                lines.append(f"  {label}  {change.word!r:18} {change.before:8.3%} -> {change.after:8.3%}")
        return "\n".join(lines)

    @property
    def num_senses(self) -> int:
        """K, of the model that the edit was chosen on."""
        return len(self.scales)

    def apply(self, model: AcrosForCausalLM) -> AbstractContextManager[None]:
        """Edit every call of `model`, in every thread, inside a `with` block. Nothing of it stays in a KV cache.

        A call whose text differs from the prompt at or before the edited token raises a ValueError. `acros.generate`
        edits one call only.

        Example:
            >>> with edit.apply(model):
            ...     model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=8)
        """
        return editing(model, [self], all_threads=True)

    def sense_scales(self, ids: Tensor | None, positions: Tensor) -> Tensor:
        """Return the factors (B,K,J) for a pass on `ids` (B,T), from each token's `positions` in its text, (B,J)."""
        if ids is not None:
            self._check_prompt(ids, positions[:, -ids.shape[1] :])
        is_anchor = (positions == self.anchor).to(self.scales.device)
        return torch.where(is_anchor[:, None], self.scales[:, None], 1.0)

    def _check_prompt(self, ids: Tensor, positions: Tensor) -> None:
        """Refuse token `ids` (B,T) that differ from the prefix where their `positions` (B,T) lie inside it."""
        in_prefix = (positions != PADDING_POSITION) & (positions <= self.anchor)
        expected = torch.tensor(self.prefix, device=ids.device)[positions[in_prefix]]
        if not torch.equal(ids[in_prefix], expected):
            raise ValueError("this edit was chosen for another prompt; call choose_edit on the text that you run")
