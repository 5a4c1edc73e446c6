"""Change the residual stream while a model runs, and leave the model as it was.

Shapes: B batch, T tokens, D width.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from acros_common.models.block_warnings import warning_beyond_block
from acros_common.models.eager import running_eagerly
from langfir.activations.layers import changing_output, find_blocks, numbered_block
from langfir.vector.code_spans import CodeFinder
from langfir.vector.continuous_batching import steerable_managers
from langfir.vector.generation_steps import Places, Steps, watching
from langfir.vector.segments import Segment

POSITIONS = ("last", "all")
NO_CHANGE = -1
THREAD_WARNING = (
    "a thread went on past the end of `with vector.apply(model)`, and what it generates from there on is not steered; "
    "join it inside the block, or have it call langfir.generate(model, vector, ...)"
)
SAVE_WARNING = (
    "save_pretrained writes the model without its steering, which is only hooks; to keep it in the weights, "
    "use langfir.export_merged or `langfir export --format merged`"
)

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
    if not interventions:
        with running_eagerly():  # Or this call might be compiled with another thread's hooks in it.
            yield
        return
    blocks = find_blocks(model)
    follows_steps = positions == "last" or code is not None or any(each.first_changes for each in interventions)
    with ExitStack() as hooks:
        hooks.enter_context(running_eagerly())
        if all_threads:
            hooks.enter_context(steerable_managers(model))
            hooks.enter_context(warning_beyond_block(model, blocks[0], THREAD_WARNING, SAVE_WARNING))
        steps = hooks.enter_context(watching(model, all_threads)) if follows_steps else None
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

    def places(self, hidden: Tensor, steps: Steps | None) -> Places:
        """Return the numbers of the changes in use, each with a mask (B,T,1) of its positions, or None for all."""
        batch, length, _ = hidden.shape
        if steps is None:
            chosen = torch.full((batch, length), self.usual_change)
        else:
            chosen = torch.cat([self._changes_in(segment, batch) for segment in steps.segments(length)], dim=1)
        if self.rows is not None:
            beams = batch // len(self.rows)  # A prompt's beams lie together.
            is_steered_row = torch.tensor(self.rows).repeat_interleave(beams)[:, None]
            chosen = torch.where(is_steered_row, chosen, NO_CHANGE)

        masks = {number: chosen == number for number in chosen.unique().tolist() if number != NO_CHANGE}
        return {number: None if mask.all() else mask[..., None].to(hidden.device) for number, mask in masks.items()}

    def _changes_in(self, segment: Segment, batch: int) -> Tensor:
        """Return the number of each position's change, (B,T)."""
        step = segment.steps.expand(batch, -1)
        stage = step
        if self.opening_token is not None:
            opens = segment.last_tokens(batch, step.shape[1]) == self.opening_token
            stage = torch.where((step == 0) & ~opens, 1, step)
        in_prompt = NO_CHANGE if self.positions == "last" else self.usual_change
        chosen = torch.where(step >= 0, stage.clamp(max=self.usual_change), in_prompt)
        if self.code is not None:
            new_tokens = segment.last_tokens(batch, max(0, int(step.max())))
            chosen = torch.where(self.code.writes_code(step, new_tokens), NO_CHANGE, chosen)
        return chosen


def _apply(changes: Sequence[Change], schedule: _Schedule, steps: Steps | None, hidden: Tensor) -> Tensor:
    memo = {} if steps is None else steps.memo  # A clamp's layers all have one schedule.
    key = (schedule, hidden.shape, hidden.device)
    if key not in memo:
        memo[key] = schedule.places(hidden, steps)
    for number, mask in memo[key].items():
        changed = changes[number](hidden)
        hidden = changed if mask is None else torch.where(mask, changed, hidden)
    return hidden
