"""Generate with one vector for the whole batch or one a row: from tokens, or from prompts and chats."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.generation.utils import GenerateOutput

from acros_common.hooks import Hook, attach, row_by_row
from acros_common.json_types import JsonObject
from acros_common.models.batching import check_lengths, require_head
from acros_common.models.generation import generate_rows, generation_option
from acros_common.models.tokenizing import decode_continuation, encode_texts
from acros_common.passes import prompt_among
from langfir.vector.chats import Prompt, answer_is_begun, as_messages, encode_chat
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
    if vectors is None or isinstance(vectors, SteeringVector):
        vectors = [vectors]
    else:
        prompt = prompt_among(args, kwargs)
        check_one_a_row(vectors, 1 if prompt is None else len(prompt))

    def hooks_of(vector: SteeringVector) -> list[Hook]:
        return vector.steering(model, strength, positions, keep_code, kwargs.get("tokenizer")).hooks(model)

    with attach(model, row_by_row(vectors, hooks_of)):
        return model.generate(*args, **kwargs)


def check_one_a_row(vectors: Sequence[SteeringVector | None], rows: int) -> None:
    """Raise a ValueError unless there is a vector, or None, for each of `rows`."""
    if len(vectors) != rows:
        raise ValueError(f"{len(vectors)} vectors for {rows} rows; give one a row, with None for a row left alone")


DEFAULT_NEW_TOKENS = 40


class Completion(NamedTuple):
    """What a model wrote after one prompt."""

    text: str
    tokens: list[int]  # with the EOS token, if it wrote one, and without padding
    ended: bool  # at an EOS token or a stop string, not at the token limit


class _EncodedPrompt(NamedTuple):
    ids: list[int]
    opens_answer: bool  # The new text is a message of its own, not the rest of a text.


def complete(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Iterable[Prompt],
    vectors: Vectors = None,
    *,
    chat: bool = False,
    system: str | None = None,
    chat_template_kwargs: JsonObject | None = None,
    batch_size: int = 64,
    progress: str | None = None,
    **options: Any,
) -> list[Completion]:
    """Return what follows each prompt: greedy and at most 40 tokens long, unless `options` say otherwise.

    Args:
        prompts: each is a string or a list of messages. A last message of the assistant's is continued.
        vectors: one vector, or a list with a vector or None for each prompt.
        chat: send each string as a user's message, in the tokenizer's chat template. The next two imply it.
        system: a system prompt for every chat.
        chat_template_kwargs: for the template, such as `{"enable_thinking": False}`.
        progress: a label for a progress bar; None shows none.
        options: for `langfir.generate`, and so for `model.generate`. With `num_return_sequences`, each prompt has
            that many completions, one after another.

    Example:
        >>> (answer,) = complete(model, tokenizer, ["Why is the sky blue?"], german, chat=True, max_new_tokens=200)
        >>> answer.text, answer.ended
    """
    require_head(model)
    if not isinstance(batch_size, int) or batch_size < 1:
        raise ValueError(f"batch_size={batch_size!r}; use 1 or more")
    template_kwargs = dict(chat_template_kwargs or {})
    if "enable_thinking" in options:  # Model cards show it as a keyword of its own.
        template_kwargs["enable_thinking"] = options.pop("enable_thinking")
    chat = chat or system is not None or bool(template_kwargs)
    encoded = [_encode(tokenizer, prompt, chat, system, template_kwargs) for prompt in _listed(prompts)]
    sequences = [prompt.ids for prompt in encoded]

    if vectors is None or isinstance(vectors, SteeringVector):
        vectors = [vectors] * len(encoded)
    check_one_a_row(vectors, len(encoded))
    options = _with_token_limit(model, sequences, options)
    if options.get("max_length") or options.get("min_length"):
        batch_size = 1  # These count the prompt, and would count its padding.

    completions = []
    for start in tqdm(range(0, len(encoded), batch_size), progress, disable=not progress, leave=False):
        batch = slice(start, start + batch_size)
        steered = functools.partial(generate, model, vectors[batch])
        rows = generate_rows(model, tokenizer, sequences[batch], generate=steered, **options)
        for row in rows:
            prompt = encoded[start + row.prompt]
            text = decode_continuation(tokenizer, prompt.ids, row.tokens)
            completions.append(Completion(text.lstrip(" ") if prompt.opens_answer else text, row.tokens, row.ended))
    return completions


def continue_texts(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Iterable[Prompt],
    vectors: Vectors = None,
    *,
    chat: bool = False,
    system: str | None = None,
    chat_template_kwargs: JsonObject | None = None,
    batch_size: int = 64,
    progress: str | None = None,
    **options: Any,
) -> list[str]:
    """Return the new text after each prompt. The arguments are those of `complete`.

    Example:
        >>> plain, steered = continue_texts(model, tokenizer, ["The weather is"] * 2, [None, german])
    """
    completions = complete(
        model,
        tokenizer,
        prompts,
        vectors,
        chat=chat,
        system=system,
        chat_template_kwargs=chat_template_kwargs,
        batch_size=batch_size,
        progress=progress,
        **options,
    )
    return [completion.text for completion in completions]


def _listed(prompts: Iterable[Any]) -> list[Prompt]:
    if isinstance(prompts, str):
        raise ValueError("prompts is one string; give a list of strings")
    if isinstance(prompts, Mapping):
        raise ValueError("prompts is one dict; give a list of strings, or of lists of messages")
    listed = list(prompts)
    is_one_chat = bool(listed) and all(isinstance(prompt, Mapping) for prompt in listed)
    return [listed] if is_one_chat else listed


def _encode(
    tokenizer: PreTrainedTokenizerBase, prompt: Prompt, chat: bool, system: str | None, template_kwargs: JsonObject
) -> _EncodedPrompt:
    if isinstance(prompt, str) and not chat:
        (ids,) = encode_texts(tokenizer, [prompt])
        opens_answer = False
    else:
        messages = as_messages(prompt, system)
        ids = encode_chat(tokenizer, messages, template_kwargs)
        opens_answer = not answer_is_begun(messages)
    if not ids:
        raise ValueError("a prompt is empty; give some text to continue")
    return _EncodedPrompt(ids, opens_answer)


def _with_token_limit(model: PreTrainedModel, sequences: list[list[int]], options: JsonObject) -> JsonObject:
    """Return `options` with the default limit if they set none, once every prompt is known to fit."""
    own_config = options.get("generation_config")
    limits = ("max_new_tokens", "max_length")
    if not any(name in options or getattr(own_config, name, None) for name in limits):
        options = {**options, "max_new_tokens": DEFAULT_NEW_TOKENS}
    elif options.get("max_length"):
        options = {"max_new_tokens": None, **options}  # Or the model's own would win.

    new_tokens = generation_option(model, options, "max_new_tokens")
    check_lengths(model, sequences, new_tokens or 0)
    longest = max(map(len, sequences), default=0)
    if not new_tokens and 0 < (options.get("max_length") or 0) <= longest:
        raise ValueError(f"max_length={options['max_length']}, and a prompt has {longest} tokens; use max_new_tokens")
    return options
