"""Generate with a sense edit for the whole batch, or one a row."""

from collections.abc import Sequence

from torch import Tensor
from transformers.generation.utils import GenerateOutput

from acros.steering.hooks import Edit, editing
from acros_common.models.generate_calls import prompt_among
from modeling_acros import AcrosForCausalLM

Edits = Edit | Sequence[Edit | None] | None


def generate(model: AcrosForCausalLM, edits: Edits, *args: object, **kwargs: object) -> "Tensor | GenerateOutput":
    """Return `model.generate(*args, **kwargs)`, edited in this call only, so threads can share a model.

    `edits` is one edit, None, or a list with an edit or None for each row of the batch.

    Example:
        >>> tokens = acros.generate(model, [as_essay, None], **inputs, max_new_tokens=8)
    """
    if isinstance(edits, Sequence):
        prompt = prompt_among(args, kwargs)
        rows = 1 if prompt is None else len(prompt)
        if len(edits) != rows:
            raise ValueError(f"{len(edits)} edits for {rows} rows; give one a row, with None for a row left alone")
    else:
        edits = [edits]
    with editing(model, edits):
        return model.generate(*args, **kwargs)
