"""Put an operator's changes on a model's blocks, each at its steps of generation; or leave that to the guard.

Shapes: B batch, T tokens, D width.
"""

import functools
import math
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.hooks import Hook, attach
from acros_common.passes import Pass, last_columns
from langfir.activations.layers import find_blocks, name_of, tokenizer_of, width_of
from langfir.activations.signatures import Kinship, kinship, signature_of
from langfir.vector.markup import CodeFinder
from langfir.vector.operators import Operator, Stages

if TYPE_CHECKING:
    from langfir.guard.rewriting import Guarding

POSITIONS = ("last", "all")
NO_STAGE = -1


@dataclass(frozen=True, eq=False)
class Steering:
    """An operator at some strength, and where it applies.

    Attributes:
        positions: each generation step's "last" position, or "all", which steers the prompt too.
        code: if given, the steps that write code are left alone.
        schedule: if given, it returns the stage of each position, (B,T), in place of its step.
    """

    operator: Operator
    strength: float = 1.0
    positions: str = "last"
    code: CodeFinder | None = None
    schedule: Callable[[Pass], Tensor] | None = None

    def __post_init__(self) -> None:
        if self.positions not in POSITIONS:
            raise ValueError(f"positions={self.positions!r}; use 'last' or 'all'")
        if not math.isfinite(self.strength):
            raise ValueError(f"strength={self.strength}; use a finite number, such as 1.2")

    @functools.cached_property
    def changes(self) -> dict[int, Stages]:
        """The stages of each layer that is steered."""
        return self.operator.changes(self.strength)

    def hooks(self, model: PreTrainedModel) -> list[Hook]:
        """Return the hooks for `hooks.attach`."""
        blocks = find_blocks(model)
        return [Hook(blocks[layer], functools.partial(self.steer, layer)) for layer in self.changes]

    def steer(self, layer: int, hidden: Tensor, current: Pass) -> Tensor:
        """Return the output (B,T,D) of `layer`, with each position changed by its stage."""
        stages = self.changes[layer]
        key = (self, len(stages), hidden.shape[1], hidden.device)  # A clamp's layers all have the same masks.
        if key not in current.memo:
            find = functools.partial(self._stage_of_each_position, len(stages) - 1)
            chosen = current.at_positions(find, hidden.shape[1], NO_STAGE)
            masks = {stage: chosen == stage for stage in chosen.unique().tolist() if stage != NO_STAGE}
            current.memo[key] = [
                (stage, None if m.all() else m[..., None].to(hidden.device)) for stage, m in masks.items()
            ]
        for stage, mask in current.memo[key]:
            changed = stages[stage](hidden)
            hidden = changed if mask is None else torch.where(mask, changed, hidden)
        return hidden

    def _stage_of_each_position(self, last_stage: int, current: Pass) -> Tensor:
        steps = stages = current.steps if self.schedule is None else self.schedule(current)
        if self.operator.opening_token is not None:
            stages = torch.where((steps == 0) & (current.new_ids != self.operator.opening_token), 1, steps)
        in_prompt = NO_STAGE if self.positions == "last" else last_stage
        chosen = torch.where(steps >= 0, stages.clamp(max=last_stage), in_prompt)
        if self.code is not None:
            new_tokens = last_columns(current.ids, max(0, int(steps.max())))
            chosen = torch.where(self.code.writes_code(steps, new_tokens), NO_STAGE, chosen)
        return chosen


@dataclass(frozen=True)
class SteeringOptions:
    """How a user asks for a vector to be applied. `SteeringVector.apply` describes each."""

    strength: float = 1.0
    positions: str = "last"
    keep_code: bool = False
    guard: bool | None = None
    steer_thinking: bool = False
    tokenizer: PreTrainedTokenizerBase | None = None

    @classmethod
    def taken_from(cls, keywords: dict[str, Any]) -> "SteeringOptions":
        """Return the options among the `keywords` of `generate`, and remove all but its own `tokenizer`."""
        own = [item.name for item in fields(cls) if item.name in keywords and item.name != "tokenizer"]
        return cls(**{name: keywords.pop(name) for name in own}, tokenizer=keywords.get("tokenizer"))

    def edit(self, operator: Operator, language: str, model: PreTrainedModel) -> "Steering | Guarding":
        """Return what steers every token, or what guards `language`."""
        tokenizer = self.tokenizer
        is_asked_for = self.guard or self.steer_thinking
        if is_asked_for and (self.positions != "last" or self.guard is False):
            raise ValueError(
                "guard=False and positions='all' steer every token; drop them, or guard and steer_thinking"
            )
        if is_asked_for or (self.guard is None and operator.guards_chats and self.positions == "last"):
            tokenizer = tokenizer or tokenizer_of(model)
            if is_asked_for and tokenizer is None:
                raise ValueError("the guard reads what is written; pass tokenizer= too")
            if tokenizer is not None and (is_asked_for or tokenizer.chat_template):
                from langfir.guard.rewriting import Guarding  # Only now, since it needs more than Transformers.

                return Guarding(lambda _: operator, [language], tokenizer, language, self.strength, self.steer_thinking)
        return Steering(operator, self.strength, self.positions, CodeFinder(tokenizer) if self.keep_code else None)


def applied(model: PreTrainedModel, edit: "Steering | Guarding", shared: bool = True) -> AbstractContextManager[None]:
    """Return the block inside which `edit` holds."""
    if isinstance(edit, Steering):
        return attach(model, edit.hooks(model), shared)
    return attach(model, [], shared, edit.around_generate)


def check_fits(operator: Operator, model: PreTrainedModel, language: str, base_model: str | None) -> None:
    """Refuse a model whose shape or weights are not those of the vector's own. If in doubt, warn of another name."""
    misfit = operator.misfit(len(find_blocks(model)))
    if len(operator.direction) != width_of(model):
        misfit = f"has width {len(operator.direction)}, but this model has {width_of(model)}"
    if misfit:
        raise ValueError(
            f"the {language} vector {misfit}; use it with {base_model or 'its own model'}, or make a new one"
        )
    relation = kinship(operator.signature, operator.signature and signature_of(model))
    if relation is Kinship.OTHER:
        raise ValueError(
            f"the {language} vector was made for {base_model or 'another model'}, and this model has other weights; "
            "load the model that it was made for, or make a vector for this one with `langfir discover`"
        )
    if relation is not Kinship.SAME and not has_name(model, base_model):
        warnings.warn(f"the {language} vector was made for {base_model}, not {name_of(model)}", stacklevel=4)


def has_name(model: PreTrainedModel, name: str | None) -> bool:
    """Return whether `model` has that name, whoever owns it, or either has none."""
    own = name_of(model)
    return not own or not name or own.rpartition("/")[2].lower() == name.rpartition("/")[2].lower()
