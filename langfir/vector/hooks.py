"""Change the residual stream while a model runs, and leave the model as it was."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from langfir.activations.layers import changing_output, find_block
from langfir.vector.generation_steps import Steps, watching

POSITIONS = ("last", "all")


@dataclass(frozen=True)
class Intervention:
    """`change` maps residuals (B,T,D) to new ones. `rows` says which prompts it is for; None is all of them."""

    layer: int
    change: Callable[[Tensor], Tensor]
    rows: Sequence[bool] | None = None


@contextmanager
def intervene(
    model: Any, interventions: Sequence[Intervention], positions: str = "last", all_threads: bool = False
) -> Iterator[None]:
    if positions not in POSITIONS:
        raise ValueError(f"positions={positions!r}; use 'last' or 'all'")
    blocks = [find_block(model, intervention.layer) for intervention in interventions]
    with ExitStack() as stack:
        steps = stack.enter_context(watching(model)) if positions == "last" else None
        for block, intervention in zip(blocks, interventions, strict=True):
            stack.enter_context(changing_output(block, functools.partial(_apply, intervention, steps), all_threads))
        yield


def _apply(intervention: Intervention, steps: Steps | None, hidden: Tensor) -> Tensor:
    where = steps.last_positions(hidden) if steps else hidden.new_ones(1, 1, dtype=torch.bool)
    if intervention.rows is not None:
        rows = torch.tensor(intervention.rows, device=hidden.device)
        where = where & rows.repeat_interleave(len(hidden) // len(rows))[:, None]  # A prompt's beams lie together.
    return torch.where(where[..., None], intervention.change(hidden), hidden)
