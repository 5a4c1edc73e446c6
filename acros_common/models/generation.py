"""Greedy generation, from token sequences to their new tokens.

Shapes: B batch, T new tokens.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import (
    DynamicCache,
    GenerationConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    StoppingCriteria,
    StoppingCriteriaList,
)
from transformers.utils import ModelOutput

from acros_common.json_types import JsonObject
from acros_common.models.batching import embedded_tokens, pad, require_head
from acros_common.models.tokenizing import decode_continuation
from cache_acros import cache_among

#: All that greedy decoding takes from a model's generation config: none of these chooses a token. Every other option
#: is turned off, so one that Transformers adds later is too.
INHERITED_OPTIONS = frozenset(
    {
        *("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"),
        *("max_length", "max_new_tokens"),
        *("use_cache", "cache_implementation", "cache_config", "max_cache_len", "prefill_chunk_size"),
        *("compile_config", "disable_compile", "continuous_batching_config", "transformers_version"),
    }
)
#: The options that None does not turn off.
NEUTRAL_VALUES = {
    "do_sample": False,
    "num_beams": 1,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "length_penalty": 1.0,
    "early_stopping": False,
    "min_length": 0,
}


class Generated(NamedTuple):
    """One row of a batch that a model has continued."""

    prompt: int  # its index; `num_return_sequences` gives a prompt several rows
    tokens: list[int]  # up to and with the one that ended the row, so without padding
    ended: bool  # by itself, not at the token limit


def greedy_options(model: PreTrainedModel) -> JsonObject:
    """Return the keywords with which `model.generate` takes the likeliest token at every step.

    `do_sample=False` alone leaves the penalties, bans, beams and forced tokens of the model's generation config on.

    Example:
        >>> tokens = model.generate(**inputs, **greedy_options(model), max_new_tokens=20)
    """
    known = {name for name in vars(GenerationConfig()) if not name.startswith("_")}
    configured = [
        name for name in known - INHERITED_OPTIONS if getattr(model.generation_config, name, None) is not None
    ]
    return {name: NEUTRAL_VALUES.get(name) for name in ("do_sample", *sorted(configured))}


def generate_rows(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sequences: Sequence[Sequence[int]],
    *,
    generate: Callable[..., Tensor] | None = None,
    **options: Any,
) -> list[Generated]:
    """Return the tokens that follow each of `sequences`, generated as one batch.

    Decoding is greedy but for what `options`, which go to `model.generate`, ask for. Only if they ask for sampling does
    the model's generation config fill in the rest. `generate` is called in place of `model.generate`, with the same
    keywords: pass one that runs it under hooks.

    Example:
        >>> (row,) = generate_rows(model, tokenizer, [prompt_ids], max_new_tokens=20)
        >>> text = decode_continuation(tokenizer, prompt_ids, row.tokens)
    """
    require_head(model)
    generate = generate or model.generate
    options = {
        **_decoding_defaults(model, options),
        "pad_token_id": pad_token(model, tokenizer),
        "tokenizer": tokenizer,
        **options,
        "return_dict_in_generate": False,
    }
    inputs = pad(sequences, model.device, side="left")
    prompt_length = inputs["input_ids"].shape[1]
    stop_strings = generation_option(model, options, "stop_strings")
    at_stop_string = _AtStopString(tokenizer, stop_strings, prompt_length) if stop_strings else None
    output = generate(**inputs, **_stopping(options, at_stop_string)).cpu()
    stops = _stops(model, output, prompt_length, options, at_stop_string)

    rows_a_prompt = len(output) // len(sequences)
    rows = []
    for index, (tokens, stopped) in enumerate(zip(output[:, prompt_length:].tolist(), stops.tolist(), strict=True)):
        ended = any(stopped)
        length = stopped.index(True) + 1 if ended else len(tokens)
        rows.append(Generated(index // rows_a_prompt, tokens[:length], ended))
    return rows


def generation_option(model: PreTrainedModel, options: JsonObject, name: str) -> Any:
    """Return the value that `model.generate(**options)` will use for `name`."""
    if name in options:
        return options[name]
    given = getattr(options.get("generation_config"), name, None)
    return getattr(model.generation_config, name, None) if given is None else given


def pad_token(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> int:
    """Return the id that fills a finished row. The model reads it, so it must be one that has an embedding."""
    choices = (tokenizer.pad_token_id, tokenizer.eos_token_id)
    return next((token for token in choices if token is not None and token < embedded_tokens(model)), 0)


def end_tokens(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> set[int]:
    """Return the ids that end a text: the tokenizer's EOS token, and those of the model's generation config."""
    configured = model.generation_config.eos_token_id
    if not isinstance(configured, list):
        configured = [configured]
    return {tokenizer.eos_token_id, *configured} - {None}


def shareable_cache(output: ModelOutput) -> DynamicCache | None:
    """Return the KV cache in `generate`'s output, or None if its rows cannot be copied, as a recurrent state's."""
    cache = cache_among(dict(output))
    shareable = type(cache) is DynamicCache and getattr(cache, "is_croppable", True)
    return cache if shareable else None


class _AtStopString(StoppingCriteria):
    """Ends a row once its new text holds a stop string.

    Transformers' own criterion first spells out the whole vocabulary, which is slow, and fails on some tokenizers.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, strings: str | Sequence[str], prompt_length: int) -> None:
        self.tokenizer = tokenizer
        self.strings = [strings] if isinstance(strings, str) else strings
        self.prompt_length = prompt_length
        if not all(isinstance(string, str) and string for string in self.strings):
            raise ValueError(f"stop_strings={strings!r}; give strings, none of them empty")

    def __call__(self, input_ids: Tensor, scores: object = None, **kwargs: Any) -> Tensor:
        found = []
        for last_of_prompt, *new_tokens in input_ids[:, self.prompt_length - 1 :].tolist():
            text = decode_continuation(self.tokenizer, [last_of_prompt], new_tokens, skip_special_tokens=False)
            found.append(any(string in text for string in self.strings))
        return torch.tensor(found, device=input_ids.device)


def _decoding_defaults(model: PreTrainedModel, options: JsonObject) -> JsonObject:
    """Return the `greedy_options` that a generation config among `options` leaves open, or none if they sample."""
    own_config = options.get("generation_config")
    if options.get("do_sample", getattr(own_config, "do_sample", False)):
        return {}
    return {name: value for name, value in greedy_options(model).items() if getattr(own_config, name, None) is None}


def _stopping(options: JsonObject, at_stop_string: _AtStopString | None) -> JsonObject:
    """Return `options` with `at_stop_string`, if there is one, in place of their stop strings."""
    if at_stop_string is None:
        return options
    criteria = StoppingCriteriaList([*(options.get("stopping_criteria") or ()), at_stop_string])
    return {**options, "stop_strings": None, "stopping_criteria": criteria}


def _stops(
    model: PreTrainedModel,
    output: Tensor,
    prompt_length: int,
    options: JsonObject,
    at_stop_string: _AtStopString | None,
) -> Tensor:
    """Return which new tokens of `output` end their row: (B,T). Padding cannot tell, since a model may write it."""
    new_tokens = output[:, prompt_length:]
    end_ids = generation_option(model, options, "eos_token_id")
    stops = torch.isin(new_tokens, torch.as_tensor([] if end_ids is None else end_ids, dtype=torch.long).cpu())

    if at_stop_string is not None:
        readable = output.clamp(min=0)  # Beam search pads with -1 where there is no EOS token.
        for step in range(new_tokens.shape[1]):
            stops[:, step] |= at_stop_string(readable[:, : prompt_length + step + 1])

    if options.get("stopping_criteria"):  # These may keep state and cannot be asked again, so here padding must tell.
        is_padding = (new_tokens == options["pad_token_id"]) | (new_tokens < 0)
        only_padding_from_here = is_padding.flip(1).cumprod(1).flip(1).bool()
        stops[:, :-1] |= only_padding_from_here[:, 1:]
    return stops
