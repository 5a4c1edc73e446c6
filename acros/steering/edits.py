"""Lexical steering: scale the senses of one word, to change which words come next (section 4.2 of the paper).

Shapes: B batch, J positions so far, K senses, V vocabulary.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from acros.senses.checks import require_senses
from cache_acros import cache_among


@dataclass(frozen=True)
class WordChange:
    word: str
    before: float
    after: float


@dataclass(frozen=True, eq=False)
class SenseEdit:
    """Multiplies the K senses of the token at `anchor` by `scales`, in any text that starts with `prefix`.

    `logits` (V,) are the next token's after the prompt, with the edit, and `kl` and `gain` say how far they moved:
    KL(before || after), and the change in the log-probability of the words steered toward.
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
        return len(self.prefix) - 1

    def __str__(self) -> str:
        lines = [f"KL {self.kl:.3g}; the wanted words are {math.exp(self.gain):.4g} times as likely"]
        for label, changes in (("rose", self.rose), ("fell", self.fell)):
            lines += [f"  {label}  {c.word!r:18} {c.before:8.3%} -> {c.after:8.3%}" for c in changes]
        return "\n".join(lines)

    @contextmanager
    def apply(self, model: Any) -> Iterator[None]:
        """Edit every call of `model` inside the block, `generate` included. Nothing of it stays in a cache."""
        require_senses(model)
        if len(self.scales) != model.config.num_senses:
            raise ValueError(f"the edit is for {len(self.scales)} senses, and this model has {model.config.num_senses}")
        # A PEFT wrapper's generate calls the model inside it, not the wrapper.
        inner = next(module for module in model.modules() if "pathway" in dict(module.named_children()))
        with inner.register_forward_pre_hook(self._add_scales, with_kwargs=True):
            yield

    def _add_scales(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        given = {
            **dict(zip(("input_ids", "attention_mask", "position_ids", "past_key_values"), args, strict=False)),
            **kwargs,
        }
        ids, mask, cache = given.get("input_ids"), given.get("attention_mask"), cache_among(given)
        batch, length = (given["inputs_embeds"] if ids is None else ids).shape[:2]
        past, device = 0 if cache is None else int(cache.get_seq_length()), model.pathway.gate.device
        real = torch.ones(batch, past + length, dtype=torch.bool) if mask is None else mask[:, : past + length].bool()
        position = (real.cumsum(1) - 1).masked_fill(~real, -1).to(device)  # (B,J), not counting padding
        if ids is not None:
            new = position[:, past:]
            inside = (new >= 0) & (new <= self.anchor)
            if not torch.equal(ids.to(device)[inside], torch.tensor(self.prefix, device=device)[new[inside]]):
                raise ValueError("this edit was chosen for another prompt; call choose_edit on the text that you run")
        scales = torch.where((position == self.anchor)[:, None], self.scales.to(model.pathway.gate)[:, None], 1.0)
        earlier = kwargs.get("sense_scales")
        return args, {**kwargs, "sense_scales": scales if earlier is None else scales * earlier}
