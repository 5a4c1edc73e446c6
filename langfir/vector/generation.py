"""Generate with a vector for the whole batch, or one a row."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers import PreTrainedModel
from transformers.generation.utils import GenerateOutput

from acros_common.models.checks import require_head
from langfir.vector.generation_steps import prompt_among
from langfir.vector.hooks import intervene
from langfir.vector.steering_vector import SteeringVector

Vectors = SteeringVector | Sequence[SteeringVector | None] | None


def generate(
    model: PreTrainedModel, vectors: Vectors, *args: Any, positions: str = "last", **kwargs: Any
) -> "Tensor | GenerateOutput":
    """Return `model.generate(*args, **kwargs)`, steered in this call only, so threads can share a model.

    `vectors` is one vector, or a list with a vector or None for each row of the batch.

    Example:
        >>> tokens = generate(model, [german, None, french], **inputs, max_new_tokens=40)
    """
    require_head(model)
    if vectors is None:
        interventions = []
    elif isinstance(vectors, SteeringVector):
        interventions = [vectors.intervention(model)]
    else:
        prompt = prompt_among(args, kwargs)
        check_one_a_row(vectors, 1 if prompt is None else len(prompt))
        distinct = [vector for vector in dict.fromkeys(vectors) if vector is not None]
        interventions = [vector.intervention(model, [other is vector for other in vectors]) for vector in distinct]
    with intervene(model, interventions, positions):
        return model.generate(*args, **kwargs)


def check_one_a_row(vectors: Sequence[SteeringVector | None], rows: int) -> None:
    """Raise a ValueError unless there is a vector, or None, for each of `rows`."""
    if len(vectors) != rows:
        raise ValueError(f"{len(vectors)} vectors for {rows} rows; give one a row, with None for a row left alone")
