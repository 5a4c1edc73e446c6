"""An edit to one word's senses, and how it is applied to a model.

Shapes: B batch, T tokens of one call, J positions so far (cached ones too), K senses, V vocabulary.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from acros.senses.checks import require_senses
from cache_acros import cache_among
from modeling_acros import AcrosForCausalLM

POSITIONAL_INPUTS = ("input_ids", "attention_mask", "position_ids", "past_key_values")  # of the model's `forward`
PADDING_POSITION = -1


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

    @contextmanager
    def apply(self, model: AcrosForCausalLM) -> Iterator[None]:
        """Edit every call of `model` inside the block, `generate` included. Nothing of it stays in a KV cache.

        A call whose text differs from the prompt at or before the edited token raises a ValueError.

        Example:
            >>> with edit.apply(model):
            ...     model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=8)
        """
        require_senses(model)
        if len(self.scales) != model.config.num_senses:
            raise ValueError(f"the edit is for {len(self.scales)} senses, and this model has {model.config.num_senses}")
        with _unwrap(model).register_forward_pre_hook(self._add_scales, with_kwargs=True):
            yield

    def _add_scales(
        self, model: AcrosForCausalLM, args: tuple[object, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[object, ...], dict[str, Any]]:
        """Return the arguments of one forward pass, with this edit's `sense_scales` (B,K,J) among them."""
        inputs: dict[str, Any] = dict(zip(POSITIONAL_INPUTS, args, strict=False)) | kwargs
        ids = inputs.get("input_ids")
        tokens = inputs["inputs_embeds"] if ids is None else ids
        cache = cache_among(inputs)
        num_cached = 0 if cache is None else int(cache.get_seq_length())
        gate = model.pathway.gate

        positions = _text_positions(tokens, num_cached, inputs.get("attention_mask")).to(gate.device)
        if ids is not None:
            self._check_prompt(ids.to(gate.device), positions[:, num_cached:])

        is_anchor = positions == self.anchor
        scales = torch.where(is_anchor[:, None], self.scales.to(gate)[:, None], 1.0)
        earlier_scales = kwargs.get("sense_scales")  # the caller's, or another edit's
        if earlier_scales is not None:
            scales = scales * earlier_scales
        return args, {**kwargs, "sense_scales": scales}

    def _check_prompt(self, ids: Tensor, positions: Tensor) -> None:
        """Refuse token `ids` (B,T) that differ from the prefix where their `positions` (B,T) lie inside it."""
        in_prefix = (positions != PADDING_POSITION) & (positions <= self.anchor)
        expected = torch.tensor(self.prefix, device=ids.device)[positions[in_prefix]]
        if not torch.equal(ids[in_prefix], expected):
            raise ValueError("this edit was chosen for another prompt; call choose_edit on the text that you run")


def _unwrap(model: nn.Module) -> nn.Module:
    """Return the module that owns the pathway. A PEFT wrapper's `generate` calls that one, not the wrapper."""
    return next(module for module in model.modules() if "pathway" in dict(module.named_children()))


def _text_positions(tokens: Tensor, num_cached: int, attention_mask: Tensor | None) -> Tensor:
    """Return the position of each cached and new token in its own text, not counting padding: (B,J)."""
    batch_size, num_new = tokens.shape[:2]
    length = num_cached + num_new
    if attention_mask is None:
        is_real = torch.ones(batch_size, length, dtype=torch.bool)
    else:
        is_real = attention_mask[:, :length].bool()
    positions = is_real.cumsum(1) - 1
    return positions.masked_fill(~is_real, PADDING_POSITION)
