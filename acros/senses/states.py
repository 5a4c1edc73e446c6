"""Run a model on many texts and keep its last states, not its logits.

Shapes: B batch, T tokens, D width.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel

from acros.senses.checks import has_senses
from acros_common.models.batching import TOKENS_A_BATCH, check_lengths, pad, require_head, similar_lengths
from backbone_acros import head_input
from modeling_acros import AcrosOutput


class StateBatch(NamedTuple):
    """One forward pass over sequences of similar lengths, padded on the right."""

    indices: list[int]  # of its rows among all the sequences
    token_ids: Tensor  # (B,T)
    mask: Tensor  # (B,T), 0 at padding
    states: dict[str, Tensor]  # The head's input (B,T,D) in the "model" and, if that has senses, in its "backbone".
    output: AcrosOutput | None  # None for a plain decoder


@torch.no_grad()
def read_states(
    model: PreTrainedModel,
    sequences: Sequence[Sequence[int]],
    progress: str | None = None,
    batch_tokens: int = TOKENS_A_BATCH,
) -> Iterator[StateBatch]:
    """Yield the last states of `sequences`, longest first, in batches of about `batch_tokens` tokens.

    `model` is an ACROS model or a plain decoder. `progress` is the label of a progress bar, or None for no bar.
    """
    require_head(model)
    check_lengths(model, sequences)
    batches = list(similar_lengths(sequences, batch_tokens))
    for indices in tqdm(batches, progress, disable=not progress, leave=False):
        inputs = pad([sequences[index] for index in indices], model.device)
        if has_senses(model):
            output = model(**inputs, use_cache=False, output_states=True, logits_to_keep=1)
            states = {"model": output.final_states, "backbone": output.base_states}
        else:
            output = None
            states = {"model": head_input(model, **inputs)}
        device = states["model"].device  # With a device_map, the head's is not the embeddings'.
        yield StateBatch(indices, inputs["input_ids"].to(device), inputs["attention_mask"].to(device), states, output)
