"""Change the residual stream while a model runs, and leave the model as it was.

Shapes: B batch, T tokens, D width.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from langfir.activations.layers import changing_output, find_blocks, numbered_block
from langfir.vector.code_spans import CodeFinder
from langfir.vector.generation_steps import Steps, watching

POSITIONS = ("last", "all")

Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Intervention:
    """A change to the residuals (B,T,D) at one layer.

    Attributes:
        rows: which prompts it is for; None is all of them.
        first_changes: take the place of `change` in the first steps of generation, one a step.
        opening_token: if given, the first of those is only for prompts that end in it. Others get the second.
    """

    layer: int
    change: Change
    rows: Sequence[bool] | None = None
    first_changes: Sequence[Change] = ()
    opening_token: int | None = None


@contextmanager
def intervene(
    model: PreTrainedModel,
    interventions: Sequence[Intervention],
    positions: str = "last",
    all_threads: bool = False,
    code: CodeFinder | None = None,
) -> Iterator[None]:
    """Apply `interventions` inside the block: at each generation step's "last" position, or at "all" positions.

    With `code`, the steps that write code are left alone.
    """
    if positions not in POSITIONS:
        raise ValueError(f"positions={positions!r}; use 'last' or 'all'")
    blocks = find_blocks(model) if interventions else nn.ModuleList()
    follows_steps = positions == "last" or code is not None or any(each.first_changes for each in interventions)
    with ExitStack() as hooks:
        steps = hooks.enter_context(watching(model)) if follows_steps else None
        for intervention in interventions:
            rows = None if intervention.rows is None else tuple(intervention.rows)
            schedule = _Schedule(positions, rows, len(intervention.first_changes), intervention.opening_token, code)
            changes = [*intervention.first_changes, intervention.change]
            apply = functools.partial(_apply, changes, schedule, steps)
            hooks.enter_context(changing_output(numbered_block(blocks, intervention.layer), apply, all_threads))
        yield


@dataclass(frozen=True)
class _Schedule:
    """Decides which change each position of a pass gets. They are numbered by step, and the last is the usual one."""

    positions: str
    rows: tuple[bool, ...] | None
    usual_change: int
    opening_token: int | None
    code: CodeFinder | None

    def places(self, hidden: Tensor, steps: Steps | None) -> dict[int, Tensor | None]:
        """Return the numbers of the changes in use, each with a mask (B,T,1) of its positions, or None for all."""
        batch, length, _ = hidden.shape
        steered = torch.ones(batch, length, dtype=torch.bool)
        chosen = torch.full((batch, length), self.usual_change)
        if self.rows is not None:
            beams = batch // len(self.rows)  # A prompt's beams lie together.
            steered &= torch.tensor(self.rows).repeat_interleave(beams)[:, None]
        if steps is not None:
            step = steps.numbers(hidden)
            if self.positions == "last":
                steered &= step >= 0
            if self.code is not None:
                steered &= ~self.code.writes_code(step, steps.last_tokens(batch, max(0, int(step.max()))))
            if self.opening_token is not None:
                opens = steps.last_tokens(batch, length) == self.opening_token
                step = torch.where((step == 0) & ~opens, 1, step)
            chosen = torch.where(step >= 0, step.clamp(max=self.usual_change), chosen)

        masks = {number: steered & (chosen == number) for number in chosen[steered].unique().tolist()}
        return {number: None if mask.all() else mask[..., None].to(hidden.device) for number, mask in masks.items()}


def _apply(changes: Sequence[Change], schedule: _Schedule, steps: Steps | None, hidden: Tensor) -> Tensor:
    memo = {} if steps is None else steps.memo  # A clamp's layers all have one schedule.
    key = (schedule, hidden.shape, hidden.device)
    if key not in memo:
        memo[key] = schedule.places(hidden, steps)
    for number, mask in memo[key].items():
        changed = changes[number](hidden)
        hidden = changed if mask is None else torch.where(mask, changed, hidden)
    return hidden
