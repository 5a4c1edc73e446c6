"""Greedy generation, from token sequences to their new tokens.

Shapes: B batch, T new tokens.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.models.batching import pad

#: Options of `generate` for plain greedy decoding, whatever the model's own generation config asks for.
PLAIN_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


def generate_tokens(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sequences: Sequence[Sequence[int]],
    *,
    generate: Callable[..., Tensor] | None = None,
    **options: Any,
) -> Tensor:
    """Return the tokens that follow each of `sequences`, as one batch: (B,T). Rows that end early are padded.

    Nothing is sampled unless `options`, which go to `model.generate`, say so. `generate` is called in place of
    `model.generate`, with the same keywords: pass one that runs it under hooks.

    Example:
        >>> new_tokens = generate_tokens(model, tokenizer, tokenizer(prompts)["input_ids"], max_new_tokens=20)
        >>> texts = tokenizer.batch_decode(new_tokens, skip_special_tokens=True)
    """
    generate = generate or model.generate
    options = {"do_sample": False, "pad_token_id": pad_token(tokenizer), **options}
    inputs = pad(sequences, model.device, side="left")
    prompt_length = inputs["input_ids"].shape[1]
    return generate(**inputs, **options)[:, prompt_length:]


def pad_token(tokenizer: PreTrainedTokenizerBase) -> int | None:
    """Return the id that fills a finished row: the pad token's, or the EOS token's where there is none."""
    return tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id


def end_tokens(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> set[int]:
    """Return the ids that end a text: the tokenizer's EOS token, and those of the model's generation config."""
    configured = model.generation_config.eos_token_id
    if not isinstance(configured, list):
        configured = [configured]
    return {tokenizer.eos_token_id, *configured} - {None}
