"""An edit to one word's senses.

Shapes: B batch, J positions so far (cached ones too), K senses, V vocabulary.
"""

import functools
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from acros.senses.checks import require_senses
from acros_common.hooks import Hook, Inputs, attach
from acros_common.passes import PADDING, UNKNOWN, Pass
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
        """Edit `model` inside a `with` block, also in the threads that it starts. Nothing of it stays in a KV cache.

        A call whose text differs from the prompt at or before the edited token raises a ValueError. `acros.generate`
        edits one call only.

        Example:
            >>> with edit.apply(model):
            ...     model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=8)
        """
        return attach(model, self.hooks(model), shared=True)

    def hooks(self, model: AcrosForCausalLM) -> list[Hook]:
        """Return the hook for `hooks.attach`, which multiplies the model's argument `sense_scales`."""
        require_senses(model)
        if self.num_senses != model.config.num_senses:
            raise ValueError(f"the edit is for {self.num_senses} senses, and this model has {model.config.num_senses}")
        owner = next(module for module in model.modules() if "pathway" in dict(module.named_children()))  # Not PEFT's.
        return [Hook(owner, functools.partial(self._with_scales, owner.pathway.gate), on_inputs=True)]

    def _with_scales(self, gate: Tensor, inputs: Inputs, current: Pass) -> Inputs:
        if current.is_aside:  # Guidance reads another prompt, which the edit was not chosen for.
            return inputs
        self._check_prompt(current)
        is_anchor = (current.positions == self.anchor).to(gate.device)
        scales = torch.where(is_anchor[:, None], self.scales.to(gate)[:, None], 1.0)  # (B,K,J)
        earlier = inputs.kwargs.get("sense_scales")  # the caller's, or another edit's
        return Inputs(inputs.args, {**inputs.kwargs, "sense_scales": scales if earlier is None else scales * earlier})

    def _check_prompt(self, current: Pass) -> None:
        in_prefix = (current.positions != PADDING) & (current.positions <= self.anchor) & (current.ids != UNKNOWN)
        if not torch.equal(current.ids[in_prefix], torch.tensor(self.prefix)[current.positions[in_prefix]]):
            raise ValueError("this edit was chosen for another prompt; call choose_edit on the text that you run")
