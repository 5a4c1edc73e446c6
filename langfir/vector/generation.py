"""Generate with a vector for the whole batch, or one a row."""

import functools
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.generation.utils import GenerateOutput

from acros_common.models.batching import check_lengths
from acros_common.models.generation import generate_tokens
from langfir.vector.generation_steps import prompt_among
from langfir.vector.hooks import intervene
from langfir.vector.steering_vector import SteeringVector

Vectors = SteeringVector | Sequence[SteeringVector | None] | None

DEFAULT_NEW_TOKENS = 40


def generate(
    model: PreTrainedModel, vectors: Vectors, *args: Any, positions: str = "last", **kwargs: Any
) -> "Tensor | GenerateOutput":
    """Return `model.generate(*args, **kwargs)`, steered in this call only, so threads can share a model.

    `vectors` is one vector, or a list with a vector or None for each row of the batch.

    Example:
        >>> tokens = generate(model, [german, None, french], **inputs, max_new_tokens=40)
    """
    if vectors is None:
        interventions = []
    elif isinstance(vectors, SteeringVector):
        interventions = [vectors.intervention(model)]
    else:
        prompt = prompt_among(args, kwargs)
        _check_one_a_row(vectors, 1 if prompt is None else len(prompt))
        distinct = [vector for vector in dict.fromkeys(vectors) if vector is not None]
        interventions = [vector.intervention(model, [other is vector for other in vectors]) for vector in distinct]
    with intervene(model, interventions, positions):
        return model.generate(*args, **kwargs)


def continue_texts(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[str],
    vectors: Vectors = None,
    *,
    chat: bool = False,
    batch_size: int = 64,
    progress: str | None = None,
    **options: Any,
) -> list[str]:
    """Return the new text after each prompt: greedy and 40 tokens long, unless `options` for `generate` say otherwise.

    Args:
        vectors: one vector, or a list with a vector or None for each prompt.
        chat: send each prompt as a user's message, in the tokenizer's chat template.
        progress: a label for a progress bar; None shows none.

    Example:
        >>> plain, steered = continue_texts(model, tokenizer, ["The weather is"] * 2, [None, german])
    """
    if isinstance(prompts, str):
        raise ValueError("prompts is one string; give a list of strings")
    if vectors is None or isinstance(vectors, SteeringVector):
        vectors = [vectors] * len(prompts)
    _check_one_a_row(vectors, len(prompts))
    sequences = [_encode(tokenizer, prompt, chat) for prompt in prompts]
    options.setdefault("max_new_tokens", DEFAULT_NEW_TOKENS)
    check_lengths(model, sequences, options["max_new_tokens"] or 0)

    texts: list[str] = []
    for start in tqdm(range(0, len(prompts), batch_size), progress, disable=not progress, leave=False):
        batch = slice(start, start + batch_size)
        steered = functools.partial(generate, model, vectors[batch])
        new_tokens = generate_tokens(model, tokenizer, sequences[batch], generate=steered, **options)
        texts += tokenizer.batch_decode(new_tokens, skip_special_tokens=True)
    return texts


def _encode(tokenizer: PreTrainedTokenizerBase, prompt: str, chat: bool) -> list[int]:
    if chat:
        if not tokenizer.chat_template:
            raise ValueError("this tokenizer has no chat template; use an instruction-tuned model, or a plain prompt")
        messages = [{"role": "user", "content": prompt}]
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    ids = tokenizer(prompt)["input_ids"]
    if not ids:
        raise ValueError("a prompt is empty; give some text to continue")
    return ids


def _check_one_a_row(vectors: Sequence[SteeringVector | None], rows: int) -> None:
    if len(vectors) != rows:
        raise ValueError(f"{len(vectors)} vectors for {rows} rows; give one a row, with None for a row left alone")
