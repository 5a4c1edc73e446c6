"""Run a model on many texts and keep its last states, not its logits."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from acros.senses.checks import has_senses
from acros_common.models.batching import check_lengths, pad, similar_lengths
from backbone_acros import head_input


@torch.no_grad()
def read_states(
    model: Any, sequences: Sequence[Sequence[int]], progress: str | None = None
) -> Iterator[tuple[list[int], dict[str, Tensor], dict[str, Tensor]]]:
    """For each batch: its indices, its inputs, and the head's input (B,T,D) of the "model" and of its "backbone"."""
    check_lengths(model, sequences)
    for batch in tqdm(list(similar_lengths(sequences)), progress, disable=not progress, leave=False):
        inputs = pad([sequences[index] for index in batch], model.device)
        if has_senses(model):
            output = model(**inputs, use_cache=False, output_states=True, logits_to_keep=1)
            yield batch, inputs, {"model": output.final_states, "backbone": output.base_states}
        else:
            yield batch, inputs, {"model": head_input(model, **inputs)}
