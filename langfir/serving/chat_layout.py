"""What a chat template writes around each part of a chat, found by rendering chats of placeholders.

A chat is a row of parts: the user's texts, the assistant's, its tool calls, and the tools' results. The text between
two parts is a joint. Nearly every template chooses a joint by the kinds of those two parts, and by little else. A table
of joints then says all that the template does, in a form that another template language can hold.
"""

import contextlib
import enum
import functools
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from acros_common.json_types import JsonObject


class Mark(str, enum.Enum):
    """What a joint may hold besides fixed text. Each is a character of Unicode's private use area."""

    SYSTEM = "\ue000"
    TOOLS = "\ue001"
    NAME = "\ue002"  # of the tool, in the call or result that follows
    ID = "\ue003"
    PREVIOUS_NAME = "\ue004"
    PREVIOUS_ID = "\ue005"
    YEAR = "\ue006"
    MONTH = "\ue007"
    MONTH_NAME = "\ue008"
    SHORT_MONTH_NAME = "\ue009"
    DAY = "\ue00a"


DATE_CODES = {"%Y": Mark.YEAR, "%m": Mark.MONTH, "%B": Mark.MONTH_NAME, "%b": Mark.SHORT_MONTH_NAME, "%d": Mark.DAY}
MARKED_DATES = (
    "{% macro strftime_now(pattern) %}{{ pattern"
    + "".join(f" | replace('{code}', '{mark.value}')" for code, mark in DATE_CODES.items())
    + " }}{% endmacro %}{{ '' }}"
)
SYSTEM = "LangfirSystem"

PLAIN_CHATS = ("user", "user assistant user", "user assistant user assistant user")
TOOL_CHATS = ("user call tool", "user call tool call tool", "user call tool assistant user call tool")
#: Orders that some templates refuse.
RARE_PLAIN_CHATS = ("assistant user", "user user")
RARE_TOOL_CHATS = (
    "user call call tool tool",
    "user call call tool tool assistant user",
    "user assistant call tool",
    "user assistant call tool assistant user",
    "user call tool call tool assistant user",
    "user call tool assistant call tool",
    "user call tool tool",
    "user call tool user",
)
USUALLY_AFTER = {"user": "assistant", "assistant": "user", "call": "user", "tool": "call", "end": "user"}


class Place(NamedTuple):
    """Where a joint is.

    Attributes:
        previous, following: the kinds of the parts around it: start, user, assistant, call, tool or end.
        is_current: whether the following part is the user's last text, or comes after that.
    """

    previous: str
    following: str
    is_current: bool
    has_system: bool
    has_tools: bool


class JsonStyle(NamedTuple):
    """How a template writes JSON."""

    indent: int | None = None
    is_spaced: bool = True

    def write(self, value: object) -> str:
        """Return `value` in this style."""
        return json.dumps(value, indent=self.indent, separators=None if self.is_spaced else (",", ":"))


JSON_STYLES = (JsonStyle(), JsonStyle(is_spaced=False), JsonStyle(indent=2), JsonStyle(indent=4))


class ToolFormat(NamedTuple):
    """How a template writes tools, calls and results.

    Attributes:
        separator: what stands between two tools, or None if they are one JSON list.
        quotes_results: whether a result is written as a JSON string.
    """

    definitions: JsonStyle
    separator: str | None
    arguments: JsonStyle
    quotes_results: bool

    def listing(self, tools: Sequence[JsonObject]) -> str:
        """Return `tools` as the template writes them."""
        if self.separator is None:
            return self.definitions.write(tools)
        return self.separator.join(map(self.definitions.write, tools))


class Inexpressible(ValueError):
    """The template refuses a chat, or renders it in a way that no table of joints can."""


class _Part(NamedTuple):
    """A part of a probe chat, whose texts occur nowhere else."""

    kind: str
    number: int

    @property
    def text(self) -> str:
        return f"LangfirText{self.number}End"

    @property
    def arguments(self) -> JsonObject:
        return {"city": self.text, "days": [1, 2]}

    @property
    def name(self) -> str:
        return f"langfir_name_{self.number}_end"

    @property
    def id(self) -> str:
        return f"Langfir{self.number:02}"  # Mistral's templates insist on nine characters.


class ChatLayout:
    """The joints of a tokenizer's chat template.

    Attributes:
        tools: None if the template has no tools, or writes them other than as JSON.
        trimmed: the roles whose texts lose the white space around them.

    Raises:
        Inexpressible: If even chats without tools do not fit a table.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, template_kwargs: JsonObject) -> None:
        self._render = functools.partial(_render, tokenizer, template_kwargs)
        self._joints: dict[Place, str] = {}
        self.tools: ToolFormat | None = None
        self._has_system_role = False
        with contextlib.suppress(Inexpressible):
            self._has_system_role = SYSTEM in self._render([_system(), *_messages(_parts("user"))], None)

        self._learn(PLAIN_CHATS, with_system=(False, True), tool_counts=(0,))
        self._learn_if_possible(RARE_PLAIN_CHATS, tool_counts=(0,))
        without_tools = dict(self._joints)
        try:
            self.tools = self._tool_format()
            self._learn(PLAIN_CHATS, with_system=(False, True), tool_counts=(1, 3))
            self._learn(TOOL_CHATS, with_system=(False,), tool_counts=(1,))
        except Inexpressible:
            self.tools = None
            self._joints = without_tools
        else:
            self._learn_if_possible(TOOL_CHATS + RARE_TOOL_CHATS + RARE_PLAIN_CHATS, tool_counts=(1, 0))
        self.trimmed = {role for role in ("system", "user", "assistant", "tool") if self._trims(role)}

    @property
    def keeps_text_before_calls(self) -> bool:
        """Whether a message that has tool calls also shows its text."""
        return any(place[:2] == ("assistant", "call") for place in self._joints)

    def joint(self, place: Place) -> str:
        """Return the text at `place`. Where the template refuses an order, an empty part goes in between."""
        systems = [place.has_system] if place.previous == "start" else [place.has_system, False]
        tools = [place.has_tools] if place.previous == "start" else [place.has_tools, not place.has_tools]
        for has_tools, has_system, is_current in itertools.product(tools, systems, [place.is_current, False, True]):
            known = self._joints.get(Place(place.previous, place.following, is_current, has_system, has_tools))
            if known is not None:
                return known
        between = "tool" if place.previous == "call" else USUALLY_AFTER[place.following]
        return self.joint(place._replace(following=between)) + self.joint(place._replace(previous=between))

    def _learn_if_possible(self, chats: Iterable[str], tool_counts: Sequence[int]) -> None:
        for chat, has_system, count in itertools.product(chats, (False, True), tool_counts):
            with contextlib.suppress(Inexpressible):
                self._learn([chat], [has_system], [count])

    def _learn(self, chats: Iterable[str], with_system: Sequence[bool], tool_counts: Sequence[int]) -> None:
        """Add the joints of `chats`, if they agree with each other and with those known."""
        joints = dict(self._joints)
        for chat, has_system, count in itertools.product(chats, with_system, tool_counts):
            for place, joint in self._probe(_parts(chat), has_system, _tools(count)):
                if joints.setdefault(place, joint) != joint:
                    raise Inexpressible(f"its text between {place.previous} and {place.following} varies")
        self._joints = joints

    def _probe(self, parts: list[_Part], has_system: bool, tools: list[JsonObject]) -> list[tuple[Place, str]]:
        messages = _messages(parts)
        if has_system and self._has_system_role:
            messages.insert(0, _system())
        elif has_system:  # As in `encode_chat`.
            messages[0]["content"] = f"{SYSTEM}\n\n{messages[0]['content']}"
        rest = self._render(messages, tools or None)
        if has_system:
            rest = _marked(rest, SYSTEM, Mark.SYSTEM, "the system prompt")
        if tools and self.tools:
            rest = _marked(rest, self.tools.listing(tools), Mark.TOOLS, "the tools")

        last_question = max(part.number for part in parts if part.kind == "user")
        found = []
        for previous, part in itertools.pairwise([_Part("start", -1), *parts, _Part("end", len(parts))]):
            joint, body, rest = (rest, "end", "") if part.kind == "end" else rest.partition(self._body(part))
            if not body:
                raise Inexpressible(f"it leaves out or changes a message of the kind {part.kind}")
            joint = joint.replace(part.name, Mark.NAME).replace(previous.name, Mark.PREVIOUS_NAME)
            joint = joint.replace(part.id, Mark.ID).replace(previous.id, Mark.PREVIOUS_ID)
            if re.search(r"Langfir|langfir_", joint):
                raise Inexpressible("it repeats or reorders messages")
            found.append(
                (Place(previous.kind, part.kind, part.number >= last_question, has_system, bool(tools)), joint)
            )
        return found

    def _body(self, part: _Part) -> str:
        if self.tools and part.kind == "call":
            return self.tools.arguments.write(part.arguments)
        return json.dumps(part.text) if self.tools and part.kind == "tool" and self.tools.quotes_results else part.text

    def _tool_format(self) -> ToolFormat:
        _, call, result = parts = _parts("user call tool")
        tools = _tools(2)
        messages = _messages(parts)
        messages[-1]["content"] += '"'
        text = self._render(messages, tools)
        quotes_results = json.dumps(result.text + '"') in text
        for definitions, arguments in itertools.product(JSON_STYLES, JSON_STYLES):
            if arguments.write(call.arguments) not in text:
                continue
            if definitions.write(tools) in text:
                return ToolFormat(definitions, None, arguments, quotes_results)
            if found := re.search("(.*)".join(re.escape(definitions.write(tool)) for tool in tools), text, re.DOTALL):
                return ToolFormat(definitions, found[1], arguments, quotes_results)
        raise Inexpressible("it does not write tools and their calls as JSON")

    def _trims(self, role: str) -> bool:
        chat = "user call tool assistant user" if self.tools and role == "tool" else "user assistant user"
        messages = [_system()] * (role == "system") + _messages(_parts(chat))
        padded = [{**each, "content": f" {each['content']} "} if each["role"] == role else each for each in messages]
        try:
            return padded != messages and self._render(padded, None) == self._render(messages, None)
        except Inexpressible:
            return False


def after_answer(tokenizer: PreTrainedTokenizerBase, template_kwargs: JsonObject) -> str:
    """Return what the template writes after the assistant's last text, which the model learnt to end a turn with."""
    parts = _parts("user assistant")
    text = _render(tokenizer, template_kwargs | {"add_generation_prompt": False}, _messages(parts), None)
    return text.partition(parts[-1].text)[2]


def before_answer(tokenizer: PreTrainedTokenizerBase, template_kwargs: JsonObject) -> str:
    """Return what the template writes between the user's text and the model's first token."""
    parts = _parts("user")
    return _render(tokenizer, template_kwargs, _messages(parts), None).partition(parts[-1].text)[2]


def _render(
    tokenizer: PreTrainedTokenizerBase,
    template_kwargs: JsonObject,
    messages: list[JsonObject],
    tools: list[JsonObject] | None,
) -> str:
    """Return the prompt, with marks for today's date. A template that computes with the date keeps today's."""
    options = {"add_generation_prompt": True, **template_kwargs, "tools": tools, "tokenize": False}
    source = tokenizer.get_chat_template(options.pop("chat_template", None), tools)
    try:
        dated = tokenizer.apply_chat_template(messages, chat_template=source, **options)
    except (TemplateError, TypeError, ValueError) as error:
        raise Inexpressible(f"it refuses a chat: {error}") from error
    if "strftime_now" in source:
        today = {ord(mark): datetime.now().strftime(code) for code, mark in DATE_CODES.items()}
        with contextlib.suppress(TemplateError, TypeError, ValueError):
            marked = tokenizer.apply_chat_template(messages, chat_template=MARKED_DATES + source, **options)
            if marked.translate(today) == dated:
                return marked
    return dated


def _marked(text: str, placeholder: str, mark: Mark, what: str) -> str:
    if placeholder not in text:
        raise Inexpressible(f"it leaves out or changes {what}")
    return text.replace(placeholder, mark)


def _parts(chat: str) -> list[_Part]:
    return [_Part(kind, number) for number, kind in enumerate(chat.split())]


def _system() -> JsonObject:
    return {"role": "system", "content": SYSTEM}


def _messages(parts: Sequence[_Part]) -> list[JsonObject]:
    """Return `parts` as messages. A call joins the assistant's message before it."""
    messages: list[JsonObject] = []
    for part in parts:
        if part.kind == "call":
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            function = {"name": part.name, "arguments": part.arguments}
            messages[-1].setdefault("tool_calls", []).append({"id": part.id, "type": "function", "function": function})
        elif part.kind == "tool":
            messages.append({"role": "tool", "content": part.text, "name": part.name, "tool_call_id": part.id})
        else:
            messages.append({"role": part.kind, "content": part.text})
    return messages


def _tools(count: int) -> list[JsonObject]:
    properties = {"city": {"type": "string", "description": "Where."}}
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    functions = [
        {"name": f"langfir_tool_{n}", "description": "A tool.", "parameters": parameters} for n in range(count)
    ]
    return [{"type": "function", "function": function} for function in functions]
