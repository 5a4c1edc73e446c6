"""Generate with a vector for the whole batch, or one a row."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers import PreTrainedModel
from transformers.generation.utils import GenerateOutput

from acros_common.models.batching import require_head
from acros_common.models.generate_calls import prompt_among
from langfir.vector.code_spans import code_finder
from langfir.vector.hooks import intervene
from langfir.vector.steering_vector import SteeringVector

Vectors = SteeringVector | Sequence[SteeringVector | None] | None


def generate(
    model: PreTrainedModel,
    vectors: Vectors,
    *args: Any,
    positions: str = "last",
    strength: float = 1.0,
    keep_code: bool = False,
    **kwargs: Any,
) -> "Tensor | GenerateOutput":
    """Return `model.generate(*args, **kwargs)`, steered in this call only, so threads can share a model.

    `vectors` is one vector, or a list with a vector or None for each row of the batch. `SteeringVector.apply`
    describes `positions`, `strength` and `keep_code`, which needs `tokenizer=` among the keywords.

    Example:
        >>> tokens = generate(model, [german, None, french], **inputs, max_new_tokens=40)
    """
    require_head(model)
    if vectors is None:
        interventions = []
    elif isinstance(vectors, SteeringVector):
        interventions = vectors.interventions(model, strength=strength)
    else:
        prompt = prompt_among(args, kwargs)
        check_one_a_row(vectors, 1 if prompt is None else len(prompt))
        interventions = []
        for vector in dict.fromkeys(vectors):
            if vector is not None:
                interventions += vector.interventions(model, [other is vector for other in vectors], strength)
    if interventions and kwargs.get("cache_implementation") == "paged":
        raise ValueError(
            'cache_implementation="paged" is continuous batching, which runs in a thread of its own; '
            "call model.generate_batch inside `with vector.apply(model)`"
        )
    with intervene(model, interventions, positions, code=code_finder(keep_code, kwargs.get("tokenizer"))):
        return model.generate(*args, **kwargs)


def check_one_a_row(vectors: Sequence[SteeringVector | None], rows: int) -> None:
    """Raise a ValueError unless there is a vector, or None, for each of `rows`."""
    if len(vectors) != rows:
        raise ValueError(f"{len(vectors)} vectors for {rows} rows; give one a row, with None for a row left alone")
