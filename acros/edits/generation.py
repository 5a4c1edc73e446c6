"""Generate with an edit for the whole batch, or one a row."""

from collections.abc import Sequence

from torch import Tensor
from transformers import PreTrainedModel
from transformers.generation.utils import GenerateOutput

from acros.edits.sense_edit import SenseEdit
from acros.edits.word_edit import WordEdit
from acros_common.hooks import attach, row_by_row
from acros_common.passes import prompt_among

Edits = SenseEdit | WordEdit | Sequence[SenseEdit | WordEdit | None] | None


def generate(model: PreTrainedModel, edits: Edits, *args: object, **kwargs: object) -> "Tensor | GenerateOutput":
    """Return `model.generate(*args, **kwargs)`, edited in this call only, so threads can share a model.

    `edits` is a `SenseEdit`, a `WordEdit` or None; or a list with one of those for each row of the batch.

    Example:
        >>> tokens = acros.generate(model, [as_essay, None], **inputs, max_new_tokens=8)
    """
    if isinstance(edits, Sequence):
        prompt = prompt_among(args, kwargs)
        rows = 1 if prompt is None else len(prompt)
        if len(edits) != rows:
            raise ValueError(
                f"{len(edits)} edits for {rows} rows; give one a row, with None for a row left alone, "
                "and join word edits with +"
            )
    else:
        edits = [edits]
    with attach(model, row_by_row(edits, lambda edit: edit.hooks(model))):
        return model.generate(*args, **kwargs)
