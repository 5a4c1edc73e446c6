"""A chat's messages and tools, from the shapes of OpenAI, Anthropic and ShareGPT to the one that templates read."""

import json
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from acros_common.json_types import JsonObject

_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "function_call": "assistant",
    "developer": "system",
    "function": "tool",
    "observation": "tool",
}
_BODY_KEYS = ("content", "value", "tool_calls", "function_call")
_TEXT_PARTS = ("text", "input_text", "output_text")
_EXAMPLE = 'give a list such as [{"role": "user", "content": "Hello"}]'


def role_of(message: Mapping[str, object]) -> str:
    """Return who speaks, by the usual name: "user" for "Human". An unknown role is kept, in lower case."""
    name = _given_role(message)
    return _ROLES.get(name, name)


def is_message(value: object) -> TypeGuard[Mapping[str, Any]]:
    """Return whether `value` has a speaker, and content or a tool call."""
    return isinstance(value, Mapping) and bool(role_of(value)) and any(key in value for key in _BODY_KEYS)


def standard_messages(messages: object) -> list[JsonObject]:
    """Return a copy of a chat with the usual roles, each content as one string, and calls' arguments as objects.

    Raises:
        ValueError: If it is no list of messages, or has a part that is not text, such as an image.
    """
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise ValueError(f"{reprlib.repr(messages)} is not a list of messages; {_EXAMPLE}")
    return [_standard_message(message) for message in messages]


def standard_tools(tools: object) -> list[JsonObject] | None:
    """Return each tool as `{"type": "function", "function": ...}`, or None if there is none. JSON text is parsed."""
    tools = parsed(tools)
    if not tools:
        return None
    if not isinstance(tools, list | tuple) or not all(isinstance(tool, Mapping) for tool in tools):
        raise ValueError(f"the tools are {reprlib.repr(tools)}; give a list of objects, each with a tool's schema")
    return [_standard_tool(tool) for tool in tools]


def parsed(value: object) -> object:
    """Return the list or the object that a string spells in JSON, and anything else as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def _given_role(message: Mapping[str, object]) -> str:
    name = message.get("role") or message.get("from")
    return name.strip().lower() if isinstance(name, str) else ""


def _standard_message(message: object) -> JsonObject:
    if not is_message(message):
        raise ValueError(f"{reprlib.repr(message)} is not a message with a role and content; {_EXAMPLE}")
    content = message.get("content", message.get("value"))
    calls = message.get("tool_calls") or message.get("function_call")
    if _given_role(message) == "function_call":  # ShareGPT's call is a turn of its own.
        content, calls = None, content
    if content is None and not calls:
        raise ValueError(f"{reprlib.repr(message)} is not a message with a role and content; {_EXAMPLE}")
    if role_of(message) == "tool" and _is_data(content):
        content = json.dumps(content, ensure_ascii=False)

    # Parquet fills absent keys with None, and templates ask only whether a key is there.
    rest = {key: value for key, value in message.items() if value is not None and key not in ("from", *_BODY_KEYS)}
    standard = {**rest, "role": role_of(message), "content": "" if content is None else _text_of(content)}
    if calls := parsed(calls):
        standard["tool_calls"] = [_standard_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    return standard


def _is_data(content: object) -> bool:
    """Return whether a tool's result is a value, rather than text or a list of parts."""
    if isinstance(content, list):
        kinds = [part.get("type") if isinstance(part, Mapping) else None for part in content]
        return not any(kind in _TEXT_PARTS for kind in kinds)
    return isinstance(content, Mapping | int | float)


def _text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple):
        return "\n".join(map(_text_of, content))
    if not isinstance(content, Mapping):
        raise ValueError(f"{reprlib.repr(content)} is not a message's content; give a string")
    kind = content.get("type", "text")
    if kind not in _TEXT_PARTS or not isinstance(content.get("text"), str):
        part = reprlib.repr(content) if kind in _TEXT_PARTS else f"of type {kind!r}"
        raise ValueError(f"a message's content has a part {part}, but only text is read; remove it, or give it as text")
    return str(content["text"])


def _standard_call(call: object) -> JsonObject:
    if isinstance(call, Mapping):
        outer = call if "function" in call else {"function": call}
        function = outer["function"]
        if isinstance(function, Mapping) and function.get("name"):
            arguments = parsed(function.get("arguments")) or {}
            return {"type": "function", **outer, "function": {**function, "arguments": arguments}}
    raise ValueError(f'{reprlib.repr(call)} is not a tool call; give {{"function": {{"name": ..., "arguments": ...}}}}')


def _standard_tool(tool: Mapping[str, Any]) -> JsonObject:
    if "function" in tool or "name" not in tool:
        return dict(tool)
    function = {"parameters" if key == "input_schema" else key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": function}
