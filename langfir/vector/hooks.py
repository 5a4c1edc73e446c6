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

from langfir.activations.layers import changing_output, find_block
from langfir.vector.generation_steps import Steps, watching

POSITIONS = ("last", "all")


@dataclass(frozen=True)
class Intervention:
    """`change` maps the residuals (B,T,D) at `layer` to new ones. `rows` says which prompts it is for; None is all."""

    layer: int
    change: Callable[[Tensor], Tensor]
    rows: Sequence[bool] | None = None


@contextmanager
def intervene(
    model: PreTrainedModel, interventions: Sequence[Intervention], positions: str = "last", all_threads: bool = False
) -> Iterator[None]:
    """Apply `interventions` inside the block: at each generation step's "last" position, or at "all" positions."""
    if positions not in POSITIONS:
        raise ValueError(f"positions={positions!r}; use 'last' or 'all'")
    blocks = [find_block(model, intervention.layer) for intervention in interventions]
    with ExitStack() as hooks:
        steps = hooks.enter_context(watching(model)) if positions == "last" else None
        for block, intervention in zip(blocks, interventions, strict=True):
            hooks.enter_context(changing_output(block, functools.partial(_apply, intervention, steps), all_threads))
        yield


def _apply(intervention: Intervention, steps: Steps | None, hidden: Tensor) -> Tensor:
    where = steps.last_positions(hidden) if steps else hidden.new_ones(1, 1, dtype=torch.bool)
    if intervention.rows is not None:
        rows = torch.tensor(intervention.rows, device=hidden.device)
        beams = len(hidden) // len(rows)  # A prompt's beams lie together.
        where = where & rows.repeat_interleave(beams)[:, None]
    return torch.where(where[..., None], intervention.change(hidden), hidden)
