"""Generate with a vector for the whole batch, or one a row."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from tqdm.auto import tqdm

from acros_common.models.batching import check_lengths, pad
from langfir.vector.hooks import intervene
from langfir.vector.steering_vector import SteeringVector

Vectors = SteeringVector | Sequence[SteeringVector | None] | None


def generate(model: Any, vectors: Vectors, *args: Any, positions: str = "last", **kwargs: Any) -> Any:
    """`model.generate(...)`, steered in this call only, so threads can share a model.

    `vectors` is one vector, or a list with a vector or None for each row of the batch.
    """
    if vectors is None or isinstance(vectors, SteeringVector):
        interventions = [vectors.intervention(model)] if vectors else []
    else:
        given = (*args[:1], *(kwargs.get(name) for name in ("input_ids", "inputs", "inputs_embeds")))
        _check_rows(vectors, next((len(x) for x in given if isinstance(x, Tensor)), 1))
        distinct = [vector for vector in dict.fromkeys(vectors) if vector is not None]
        interventions = [vector.intervention(model, [other is vector for other in vectors]) for vector in distinct]
    with intervene(model, interventions, positions):
        return model.generate(*args, **kwargs)


def continue_texts(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[str],
    vectors: Vectors = None,
    *,
    chat: bool = False,
    batch_size: int = 64,
    progress: str | None = None,
    **options: Any,
) -> list[str]:
    """The new text after each prompt; greedy and 40 tokens long unless `options` for `generate` say otherwise.

    With `chat`, each prompt is a user's message in the tokenizer's chat template.
    """
    if isinstance(prompts, str):
        raise ValueError("prompts is one string; give a list of strings")
    rows = [vectors] * len(prompts) if vectors is None or isinstance(vectors, SteeringVector) else vectors
    _check_rows(rows, len(prompts))
    sequences = [_encode(tokenizer, prompt, chat) for prompt in prompts]
    padding = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    options = {"max_new_tokens": 40, "do_sample": False, "pad_token_id": padding, **options}
    check_lengths(model, sequences, options["max_new_tokens"] or 0)
    texts: list[str] = []
    for start in tqdm(range(0, len(prompts), batch_size), progress, disable=not progress, leave=False):
        inputs: dict[str, Any] = pad(sequences[start : start + batch_size], model.device, "left")
        tokens = generate(model, rows[start : start + batch_size], **inputs, **options)
        texts += tokenizer.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return texts


def _encode(tokenizer: Any, prompt: str, chat: bool) -> list[int]:
    if chat:
        if not tokenizer.chat_template:
            raise ValueError("this tokenizer has no chat template; use an instruction-tuned model, or a plain prompt")
        return tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)[
            "input_ids"
        ]
    if not (ids := tokenizer(prompt)["input_ids"]):
        raise ValueError("a prompt is empty; give some text to continue")
    return ids


def _check_rows(vectors: Sequence[SteeringVector | None], rows: int) -> None:
    if len(vectors) != rows:
        raise ValueError(f"{len(vectors)} vectors for {rows} rows; give one a row, with None for a row left alone")
