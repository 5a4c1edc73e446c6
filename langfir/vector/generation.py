"""Generate with one vector for the whole batch or one a row: from tokens, or from prompts and chats."""

import functools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.generation.utils import GenerateOutput

from acros_common.hooks import attach, row_by_row
from acros_common.json_types import JsonObject
from acros_common.models.batching import check_lengths, context_length, require_head
from acros_common.models.generation import end_tokens, generate_rows, generation_option
from acros_common.models.tokenizing import decode_continuation, encode_texts
from acros_common.passes import prompt_among
from langfir.guard.answer import Correction
from langfir.guard.rewriting import Guarding, Report, generate_guarded
from langfir.vector.chats import Prompt, answer_is_begun, as_messages, decode_answer, encode_chat
from langfir.vector.steering import Steering, SteeringOptions

DEFAULT_NEW_TOKENS = 40  # of a text that is continued, which has no end of its own
LONGEST_ANSWER = 4096  # tokens, by default. A small model can loop until its context is full.


class Steerer(Protocol):
    """A `SteeringVector` or a `LanguageGuard`."""

    def edit(self, model: PreTrainedModel, options: SteeringOptions) -> Steering | Guarding:
        """Return what it puts on `model`."""


Vectors = Steerer | Sequence[Steerer | None] | None


def generate(model: PreTrainedModel, vectors: Vectors, *args: Any, **kwargs: Any) -> "Tensor | GenerateOutput":
    """Return `model.generate(*args, **kwargs)`, steered in this call only, so threads can share a model.

    `vectors` is a vector or a guard, or a list with one of those or None for each row of the batch. The keywords may
    also be those of `SteeringVector.apply`: `strength`, `positions`, `keep_code`, `guard` and `steer_thinking`.

    Example:
        >>> tokens = generate(model, [german, None, french], **inputs, max_new_tokens=40)
    """
    return generate_with_reports(model, vectors, [], *args, **kwargs)


def generate_with_reports(
    model: PreTrainedModel, vectors: Vectors, reports: list[Report], /, *args: Any, **kwargs: Any
) -> "Tensor | GenerateOutput":
    """As `generate`. If any row is guarded, `reports` gets one for each."""
    require_head(model)
    if isinstance(vectors, Sequence):
        prompt = prompt_among(args, kwargs)
        check_one_a_row(vectors, 1 if prompt is None else len(prompt))
    else:
        vectors = [vectors]
    options = SteeringOptions.taken_from(kwargs)
    edit_of = {vector: vector.edit(model, options) for vector in dict.fromkeys(vectors) if vector is not None}
    edits = [None if vector is None else edit_of[vector] for vector in vectors]
    steerings = [edit if isinstance(edit, Steering) else None for edit in edits]
    guardings = [edit if isinstance(edit, Guarding) else None for edit in edits]

    with attach(model, row_by_row(steerings, lambda steering: steering.hooks(model))):
        if not any(guardings):
            return model.generate(*args, **kwargs)
        output, reports[:] = generate_guarded(model, guardings, args, kwargs)
        return output


def check_one_a_row(vectors: Sequence[object], rows: int) -> None:
    """Raise a ValueError unless there is a vector, or None, for each of `rows`."""
    if len(vectors) != rows:
        raise ValueError(f"{len(vectors)} vectors for {rows} rows; give one a row, with None for a row left alone")


class Completion(NamedTuple):
    """What a model wrote after one prompt, and what the guard did about it."""

    text: str  # In a chat, the marks of thinking and of tool calls stay in it, even if they are special tokens.
    tokens: list[int]  # with the EOS token, if it wrote one, and without padding
    ended: bool  # at an EOS token or a stop string, not at the token limit
    language: str | None = None  # that the guard held it to; None if there was no guard, or it stood down
    corrections: tuple[Correction, ...] = ()


class _EncodedPrompt(NamedTuple):
    ids: list[int]
    opens_answer: bool  # The new text is a message of its own, not the rest of a text.
    is_chat: bool


def complete(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Iterable[Prompt],
    vectors: Vectors = None,
    *,
    chat: bool = False,
    system: str | None = None,
    tools: Sequence[object] | None = None,
    chat_template_kwargs: JsonObject | None = None,
    batch_size: int = 64,
    progress: str | None = None,
    **options: Any,
) -> list[Completion]:
    """Return what follows each prompt: by default greedily, and a chat's whole answer or 40 tokens of a text.

    Args:
        prompts: each is a string or a list of messages. A last message of the assistant's is continued.
        vectors: a vector or a guard, or a list with one of those or None for each prompt.
        chat: send each string as a user's message, in the tokenizer's chat template. The next three imply it.
        system: a system prompt for every chat.
        tools: that every chat may call, as for `apply_chat_template`.
        chat_template_kwargs: for the template, such as `{"enable_thinking": False}`.
        progress: a label for a progress bar; None shows none.
        options: for `langfir.generate`, and so for `model.generate`. With `num_return_sequences`, each prompt has
            that many completions, one after another.

    Example:
        >>> (answer,) = complete(model, tokenizer, ["Why is the sky blue?"], german, chat=True)
        >>> answer.text, answer.ended, answer.corrections
    """
    require_head(model)
    if not isinstance(batch_size, int) or batch_size < 1:
        raise ValueError(f"batch_size={batch_size!r}; use 1 or more")
    template_kwargs = dict(chat_template_kwargs or {}) | ({"tools": tools} if tools else {})
    if "enable_thinking" in options:  # Model cards show it as a keyword of its own.
        template_kwargs["enable_thinking"] = options.pop("enable_thinking")
    chat = chat or system is not None or bool(template_kwargs)
    encoded = [_encode(tokenizer, prompt, chat, system, template_kwargs) for prompt in _listed(prompts)]
    sequences = [prompt.ids for prompt in encoded]

    if not isinstance(vectors, Sequence):
        vectors = [vectors] * len(encoded)
    check_one_a_row(vectors, len(encoded))
    is_unlimited = not _sets_a_limit(options)
    are_chats = all(prompt.is_chat for prompt in encoded)
    if is_unlimited:
        options["max_new_tokens"] = _room_for_answers(model, sequences) if are_chats else DEFAULT_NEW_TOKENS
    options = _checked_limit(model, sequences, options)
    if options.get("max_length") or options.get("min_length"):
        batch_size = 1  # These count the prompt, and would count its padding.

    completions = []
    for start in tqdm(range(0, len(encoded), batch_size), progress, disable=not progress, leave=False):
        batch = slice(start, start + batch_size)
        reports: list[Report] = []
        steered = functools.partial(generate_with_reports, model, vectors[batch], reports)
        rows = generate_rows(model, tokenizer, sequences[batch], generate=steered, **options)
        for row, report in zip(rows, reports or [Report()] * len(rows), strict=True):
            prompt = encoded[start + row.prompt]
            if prompt.is_chat:
                ends = end_tokens(model, tokenizer).union(row.tokens[-1:] if row.ended else ())
                text = decode_answer(tokenizer, prompt.ids, row.tokens, ends)
            else:
                text = decode_continuation(tokenizer, prompt.ids, row.tokens)
            text = text.lstrip(" ") if prompt.opens_answer else text
            completions.append(Completion(text, row.tokens, row.ended, *report))
    if is_unlimited and are_chats and not all(completion.ended for completion in completions):
        limit = options["max_new_tokens"]
        warnings.warn(f"an answer had not ended after {limit:,} tokens, and was cut; set max_new_tokens", stacklevel=2)
    return completions


def continue_texts(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Iterable[Prompt],
    vectors: Vectors = None,
    *,
    chat: bool = False,
    system: str | None = None,
    tools: Sequence[object] | None = None,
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
        tools=tools,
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
    return _EncodedPrompt(ids, opens_answer, chat or not isinstance(prompt, str))


def _sets_a_limit(options: JsonObject) -> bool:
    own_config = options.get("generation_config")
    return any(options.get(name) or getattr(own_config, name, None) for name in ("max_new_tokens", "max_length"))


def _room_for_answers(model: PreTrainedModel, sequences: list[list[int]]) -> int:
    room = (context_length(model) or math.inf) - max(map(len, sequences), default=0)
    return int(max(1, min(room, LONGEST_ANSWER)))


def _checked_limit(model: PreTrainedModel, sequences: list[list[int]], options: JsonObject) -> JsonObject:
    """Return `options`, once every prompt is known to fit with its new tokens."""
    if options.get("max_length"):
        options = {"max_new_tokens": None, **options}  # Or the model's own would win.

    new_tokens = generation_option(model, options, "max_new_tokens")
    check_lengths(model, sequences, new_tokens or 0)
    longest = max(map(len, sequences), default=0)
    if not new_tokens and 0 < (options.get("max_length") or 0) <= longest:
        raise ValueError(f"max_length={options['max_length']}, and a prompt has {longest} tokens; use max_new_tokens")
    return options
