"""A prompt, which is a string or a list of messages, as the tokens that a model reads; and its answer as text.

Templates leave out in silence what they do not know, so a chat is rendered only in a form that is seen to arrive whole.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase
from transformers.utils import get_json_schema

from acros_common.data.messages import standard_messages
from acros_common.json_types import JsonObject
from acros_common.models.tokenizing import decode_continuation, tokens_by_part

Prompt = str | Sequence[JsonObject]
_TOOLS_OF_A_MESSAGE = re.compile(r"<\|tool\|>['\" +]*message\W+tools")  # Phi-4-mini's template reads no `tools`.


def as_messages(prompt: Prompt, system: str | None = None) -> list[JsonObject]:
    """Return `prompt` as a chat: a string is the user's message. `system` goes before any system prompt that it has."""
    first, *rest = standard_messages([{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt)
    if system is None:
        return [first, *rest]
    if first["role"] == "system":  # Many templates take only one.
        return [_after([system], first), *rest]
    return [{"role": "system", "content": system}, first, *rest]


def answer_is_begun(messages: Sequence[JsonObject]) -> bool:
    """Return whether the last message is the assistant's, which the model is then to continue."""
    return bool(messages[-1]["role"] == "assistant")


def check_tokenizer(tokenizer: PreTrainedTokenizerBase) -> None:
    """Raise a ValueError for the tokenizer that `AutoTokenizer` gives Mistral's models if mistral-common is there."""
    if type(tokenizer).__name__ == "MistralCommonBackend":
        raise ValueError(
            "mistral-common's tokenizer has no chat template and no offsets; take the one that acros.load_model "
            "returns, or pass mistral_format=False to AutoTokenizer"
        )


def encode_chat(
    tokenizer: PreTrainedTokenizerBase, messages: list[JsonObject], template_kwargs: JsonObject
) -> list[int]:
    """Return the token ids of `messages` in the chat template, up to where the assistant is to write.

    Where the template has no place for a system message, its text starts the user's next turn.

    Raises:
        ValueError: If the template refuses or leaves out a message, a tool call, or the `tools` in `template_kwargs`.
    """
    check_tokenizer(tokenizer)
    if not tokenizer.chat_template and "chat_template" not in template_kwargs:
        raise ValueError("this tokenizer has no chat template; use an instruction-tuned model, or a plain prompt")
    messages = standard_messages(messages)
    begun = answer_is_begun(messages)
    options = {"add_generation_prompt": not begun, "continue_final_message": begun, **template_kwargs}
    if options.get("tools") and _TOOLS_OF_A_MESSAGE.search(str(options.get("chat_template", tokenizer.chat_template))):
        messages = _with_tools(messages, options.pop("tools"))
    refusals = []
    for form in _forms(messages):
        try:
            _check_nothing_is_lost(tokenizer, form, options)
            rendered = _render(tokenizer, form, options)
        except ValueError as refusal:
            refusals.append(refusal)
        else:
            return list(tokens_by_part(tokenizer, rendered))
    raise refusals[-1]


def decode_answer(
    tokenizer: PreTrainedTokenizerBase, prompt: Sequence[int], tokens: Sequence[int], ends: Collection[int]
) -> str:
    """Return the text of a chat's answer, without the special tokens that pad it or are among its `ends`.

    The others stay, since in many families only they tell thinking and tool calls from the answer.
    """
    silent = {*ends, tokenizer.bos_token_id, tokenizer.pad_token_id, tokenizer.unk_token_id}
    silent &= {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
    kept = [token for token in tokens if token not in silent]
    return decode_continuation(tokenizer, prompt, kept, skip_special_tokens=False)


def _with_tools(messages: list[JsonObject], tools: Sequence[Any]) -> list[JsonObject]:
    """Return the chat with a system message that lists the `tools` in JSON."""
    schemas = [get_json_schema(tool) if callable(tool) else tool for tool in tools]
    listed = json.dumps([schema.get("function", schema) for schema in schemas], ensure_ascii=False)
    system, *rest = as_messages(messages, system="")
    return [{**system, "tools": listed}, *rest]


def _forms(messages: list[JsonObject]) -> Iterator[list[JsonObject]]:
    """Yield the ways to give one chat to a template, the most faithful first."""
    chats = [messages]
    if any(message["role"] == "system" for message in messages[1:]):
        chats.append([messages[0], *_without_system_role(messages[1:])])
    if messages[0]["role"] == "system":
        chats.append(_without_system_role(messages))
    for chat in chats:
        yield chat
        if any("tool_calls" in message for message in chat):
            yield list(map(_with_arguments_as_text, chat))


def _without_system_role(messages: list[JsonObject]) -> list[JsonObject]:
    """Return the chat with each system text at the start of the user's turn that follows, or else as such a turn."""
    chat: list[JsonObject] = []
    waiting: list[str] = []
    for message in messages:
        if message["role"] == "system":
            waiting.append(message["content"])
        elif message["role"] == "user":
            chat.append(_after(waiting, message))
            waiting = []
        else:
            chat += _as_user_turns(waiting) + [message]
            waiting = []
    if waiting and chat and chat[-1]["role"] == "user":
        waiting.insert(0, chat.pop()["content"])
    return chat + _as_user_turns(waiting)


def _as_user_turns(texts: list[str]) -> list[JsonObject]:
    return [_after(texts, {"role": "user", "content": ""})] if texts else []


def _after(texts: list[str], message: JsonObject) -> JsonObject:
    return {**message, "content": "\n\n".join(filter(None, [*texts, message["content"]]))}


def _with_arguments_as_text(message: JsonObject) -> JsonObject:
    """DeepSeek's templates, among others, join a call's arguments to a string."""
    calls = [
        _with_function(call, arguments=json.dumps(call["function"]["arguments"], ensure_ascii=False))
        for call in message.get("tool_calls", ())
    ]
    return {**message, "tool_calls": calls} if calls else message


def _with_function(call: JsonObject, **changes: str) -> JsonObject:
    return {**call, "function": {**call["function"], **changes}}


def _check_nothing_is_lost(tokenizer: PreTrainedTokenizerBase, messages: list[JsonObject], options: JsonObject) -> None:
    """Render the chat with a mark in place of each text, since a template may trim or escape the text itself."""
    marks: dict[str, str] = {}

    def mark(what: str) -> str:
        text = f"LangfirMark{len(marks)}End"
        marks[text] = what
        return text

    marked = []
    for message in messages:
        copy = dict(message)
        if message["content"].strip():
            copy["content"] = mark(f"the content {message['content'][:40]!r} of the role {message['role']!r}")
        if "tool_calls" in message:
            copy["tool_calls"] = [
                _with_function(call, name=mark(f"the call of the tool {call['function']['name']!r}"))
                for call in message["tool_calls"]
            ]
        marked.append(copy)

    rendered = _render(tokenizer, marked, options)
    for text, what in marks.items():
        if text not in rendered:
            raise ValueError(
                f"this model's chat template leaves out {what}; give that as text in a turn of the role 'user' or "
                "'assistant', or use a model whose template reads it"
            )
    if options.get("tools") and rendered == _render(tokenizer, marked, {**options, "tools": None}):
        raise ValueError("this model's chat template leaves out the tools; drop them, or use a model that calls tools")


def _render(tokenizer: PreTrainedTokenizerBase, messages: list[JsonObject], options: JsonObject) -> str:
    try:
        return str(tokenizer.apply_chat_template(messages, **{**options, "tokenize": False}))
    except (TemplateError, TypeError) as error:
        raise ValueError(
            f"this model's chat template refuses the messages: {error}; change them to suit it, or use another model"
        ) from error
