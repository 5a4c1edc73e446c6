"""A prompt, which is a string or a list of messages, as the tokens that a model reads."""

from collections.abc import Mapping, Sequence

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from acros_common.json_types import JsonObject

Prompt = str | Sequence[JsonObject]


def as_messages(prompt: Prompt, system: str | None = None) -> list[JsonObject]:
    """Return `prompt` as a chat: a string is the user's message. `system` goes before any system prompt that it has."""
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    check_messages(prompt)
    first, *rest = prompt
    if system is None:
        return [first, *rest]
    if first["role"] == "system" and isinstance(first["content"], str):  # Many templates take only one.
        return [{**first, "content": f"{system}\n\n{first['content']}"}, *rest]
    return [{"role": "system", "content": system}, first, *rest]


def check_messages(messages: object) -> None:
    """Raise a ValueError unless `messages` is a list of messages, each with a role and its content."""
    remedy = 'give a list such as [{"role": "user", "content": "Hello"}]'
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise ValueError(f"{messages!r:.80} is not a list of messages; {remedy}")
    for message in messages:
        if not _is_message(message):
            raise ValueError(f"{message!r:.80} is not a message with a role and content; {remedy}")


def answer_is_begun(messages: Sequence[JsonObject]) -> bool:
    """Return whether the last message is the assistant's, which the model is then to continue."""
    return bool(messages[-1]["role"] == "assistant")


def encode_chat(
    tokenizer: PreTrainedTokenizerBase, messages: list[JsonObject], template_kwargs: JsonObject
) -> list[int]:
    """Return the token ids of `messages` in the chat template, up to where the assistant is to write."""
    if not tokenizer.chat_template and "chat_template" not in template_kwargs:
        raise ValueError("this tokenizer has no chat template; use an instruction-tuned model, or a plain prompt")
    begun = answer_is_begun(messages)
    options = {"add_generation_prompt": not begun, "continue_final_message": begun, **template_kwargs}
    try:
        rendered = tokenizer.apply_chat_template(messages, **{**options, "tokenize": False})
    except TemplateError as error:
        raise ValueError(f"this model's chat template refuses the messages: {error}") from error
    return tokenizer.encode(rendered, add_special_tokens=False, verbose=False)


def _is_message(message: object) -> bool:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        return False
    return isinstance(message.get("content"), str | list) or "tool_calls" in message
