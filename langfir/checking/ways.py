"""Answer the same chats in several ways, and judge them all."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data.files import StrPath
from acros_common.json_types import JsonObject
from acros_common.language_id import DEFAULT_IDENTIFIER
from acros_common.results import Result
from langfir.activations.layers import name_of
from langfir.checking.chat_files import Chat, read_chats, read_prompts
from langfir.checking.judges import EncoderSource, IdentifierSource, load_encoder, load_identifier
from langfir.checking.judging import as_chats, judge, last_user_turn
from langfir.clamp.push import system_prompt
from langfir.guard.language_guard import LanguageGuard
from langfir.vector import SteeringVector
from langfir.vector.chats import Prompt, as_messages
from langfir.vector.generation import Completion, complete

MAX_NEW_TOKENS = 256  # Room for a tool call or a function to end, since half of one does not parse.
BATCH_SIZE = 32


def answer(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[Prompt | Chat],
    vector: LanguageGuard | SteeringVector | None = None,
    *,
    system: str | Sequence[str | None] | None = None,
    max_new_tokens: int = MAX_NEW_TOKENS,
    batch_size: int = BATCH_SIZE,
    **options: Any,
) -> list[Completion]:
    """Return a chat model's greedy answer to each prompt, with that chat's own tools.

    Args:
        prompts: each is a string, a list of messages, or a chat from `read_chats`.
        vector: a guard, a vector, or None for no steering.
        system: a line to add to every chat's system prompt, or a line or None for each.
        options: for `complete`, such as `strength`, `chat_template_kwargs`, `progress`, or those of `generate`.

    Example:
        >>> prompted = answer(model, tokenizer, chats, system=system_prompt("de"))
        >>> guarded = answer(model, tokenizer, chats, guard)
    """
    chats = as_chats(prompts)
    lines = [system] * len(chats) if system is None or isinstance(system, str) else system
    if len(lines) != len(chats):
        raise ValueError(f"{len(lines)} system prompts for {len(chats)} chats; give one string, or one a chat")
    options = {"max_new_tokens": max_new_tokens, "batch_size": batch_size, **options}

    completions: dict[int, Completion] = {}
    for indices in _sharing_tools(chats):
        messages = [as_messages(chats[index].messages, lines[index]) for index in indices]
        answers = complete(model, tokenizer, messages, vector, tools=chats[indices[0]].tools or None, **options)
        completions.update(zip(indices, answers, strict=True))
    return [completions[index] for index in range(len(chats))]


def _sharing_tools(chats: Sequence[Chat]) -> Iterable[list[int]]:
    """Return the indices of the chats in groups that have the same tools, the longest chat first to spare padding."""
    groups = defaultdict(list)
    for index in sorted(range(len(chats)), key=lambda index: -len(str(chats[index].messages))):
        groups[json.dumps(chats[index].tools or None, default=repr)].append(index)
    return groups.values()


def check(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    vector: LanguageGuard | SteeringVector,
    prompts: StrPath | Iterable[object] | None = None,
    *,
    system: str | None = None,
    max_new_tokens: int = MAX_NEW_TOKENS,
    batch_size: int = BATCH_SIZE,
    chat_template_kwargs: JsonObject | None = None,
    language_id: IdentifierSource = DEFAULT_IDENTIFIER,
    similarity_model: EncoderSource | None = None,
    progress: bool = False,
    **steering: Any,
) -> Result:
    """Return how well a chat model answers "unsteered", with the language named in the "system prompt", and steered.

    The steered way is called "guard" or "vector". A vector is also tried with the system prompt, as "both".
    `judge` describes the figures, `language_id` and `similarity_model`. Each row has one chat's answers.

    Args:
        vector: a guard, for answers in each user's language, or a vector, for answers in its own.
        prompts: a list, or a file or anything else that `read_chats` reads. By default 20 embedded prompts.
        system: the line that is added to each system prompt. By default such as "Always answer in German.", with the
            vector's language or, for a guard, the one that fastText finds in the user's last message.
        chat_template_kwargs: variables of the chat template, such as `{"enable_thinking": False}`.
        progress: show a progress bar for each way.
        steering: for `complete`, in the steered ways: `strength`, `keep_code`, `guard` or `steer_thinking`.

    Example:
        >>> result = check(model, tokenizer, guard, "chats.jsonl")
        >>> result.metrics["guard"]["language_and_correct"], result.metrics["system prompt"]["language_and_correct"]
    """
    if not tokenizer.chat_template:
        raise ValueError("this model has no chat template, and a check judges chat answers; use a chat model")
    chats = read_chats(read_prompts() if prompts is None else prompts)
    identifier = load_identifier(language_id)
    encoder = None if similarity_model is None else load_encoder(similarity_model)

    steered = {"vector": vector, **steering}
    ways: dict[str, JsonObject]
    if isinstance(vector, SteeringVector):
        language, method = vector.language, vector.method
        system = system or system_prompt(language)
        ways = {"system prompt": {"system": system}, "vector": steered, "both": {"system": system, **steered}}
    else:
        language, method = None, "guard"
        found = [identifier.likeliest(last_user_turn(chat)) for chat in chats]
        named = [code and system_prompt(code) for code in found]
        ways = {"system prompt": {"system": system or named}, "guard": steered}
    ways = {"unsteered": {}, **ways}

    decoding: JsonObject = {"max_new_tokens": max_new_tokens, "chat_template_kwargs": chat_template_kwargs}
    answers = {}
    for way in reversed(ways):  # Steered first, so that a bad argument fails before anything is generated.
        label = way if progress else None
        answers[way] = answer(model, tokenizer, chats, batch_size=batch_size, progress=label, **decoding, **ways[way])

    in_order = {way: answers[way] for way in ways}
    result = judge(chats, in_order, answers["unsteered"], language, language_id=identifier, similarity_model=encoder)
    result.settings.update(model=name_of(model), method=method, system=system, **steering, **decoding)
    return result
