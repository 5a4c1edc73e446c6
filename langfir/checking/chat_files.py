"""A user's own chats and prompts, from files, datasets or Python objects."""

import itertools
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from acros_common.data import Row, Texts, read_texts
from acros_common.data.column_choice import languages_named
from acros_common.data.columns import Columns, Record, positions_of, select
from acros_common.data.file_lists import describe_files, files_in
from acros_common.data.files import RECORDS, Format, StrPath, format_of
from acros_common.data.json_values import has_a_list_a_line, read_json_lines
from acros_common.data.messages import is_message, parsed, standard_messages, standard_tools
from acros_common.data.tables import dataset_from, read_records, table_place
from acros_common.data.text_files import (
    CHAT_COLUMNS,
    ROLES,
    TEXT_COLUMNS,
    TextOptions,
    open_text_file,
    table_texts,
    text_column_of,
)
from acros_common.json_types import JsonObject
from acros_common.languages import language_code
from acros_common.samples import sample_path

Source = StrPath | Iterable[object]

# "user" is not among them: in requests and logs it holds an id or an address.
PROMPT_COLUMNS = (*CHAT_COLUMNS, "prompt", "question", "instruction", "query", *TEXT_COLUMNS, "message", "input")
_OPTIONAL_COLUMNS = {
    "system": ("system", "system_prompt", "instructions"),
    "context": ("context", "passage"),
    "input": ("input",),
    "tools": ("tools", "functions"),
    "answers": ("answers", "answer", "gold"),
    "language": ("language", "lang"),
}


@dataclass(frozen=True)
class Chat:
    """A conversation up to where the assistant is to write.

    Attributes:
        messages: Each has a role and its content as one string, and any tool calls with their arguments as objects.
        tools: The schemas of the tools that the model may call.
        answers: Gold strings, of which a right answer holds one.
        language: The code of the language that the answer should be in, if the source gives it.
    """

    messages: list[JsonObject]
    tools: list[JsonObject] | None = None
    answers: tuple[str, ...] = ()
    language: str | None = None


def read_chats(source: Source, *, keep_last_answer: bool = False, **file_options: Any) -> list[Chat]:
    """Return the chats in `source`. A plain prompt is a chat of one turn.

    Args:
        source: JSON or JSON Lines of request bodies, ShareGPT records or lists of messages; text with a prompt a
            line; a table with a prompt or question column; a dataset; or a list of strings, lists of messages,
            dicts or `Chat`s. A record may also have `system`, `tools`, `context`, `answer` and `language`.
        keep_last_answer: Keep a final turn of the assistant's. By default it is dropped, to be written again.
        file_options: `column`, `encoding`, `delimiter`, `split` and `config_name`, as for `read_texts`.

    Example:
        >>> chat = read_chats([{"question": "Wo liegt Bern?", "answer": "Schweiz"}])[0]
        >>> chat.messages, chat.answers
        ([{'role': 'user', 'content': 'Wo liegt Bern?'}], ('Schweiz',))
    """
    parts, description = _open(source, **file_options)
    chats = []
    for part in parts:
        for number, chat in part.chats():
            messages = list(chat.messages)
            while messages and messages[-1]["role"] == "assistant" and not keep_last_answer:
                messages.pop()
            if not messages:
                raise ValueError(f"{part.place} {number}: only the assistant speaks; add the user's turn")
            chats.append(replace(chat, messages=messages))
    if not chats:
        raise ValueError(f"{description} holds no chat; give at least one prompt or list of messages")
    return chats


def read_prompts(source: Source | None = None, **file_options: Any) -> Texts:
    """Return each turn of the user's in `source`, streamed; by default the embedded prompts. See `read_chats`."""
    if source is None or isinstance(source, Texts):
        return read_texts(source or sample_path("chat_prompts.txt"))
    parts, description = _open(source, **file_options)
    layout = "; ".join(dict.fromkeys(part.layout for part in parts))
    prompts = Texts(partial(_user_turns, parts), description, f"{description}, prompt", layout)
    next(iter(prompts))
    return prompts


class _Part(NamedTuple):
    """One file or dataset. Each of its `rows` holds a prompt or a chat, and then any of the optional columns."""

    rows: Callable[[], Iterator[Row]]
    place: str
    layout: str

    def chats(self) -> Iterator[tuple[int, Chat]]:
        for number, (body, *others) in self.rows():
            if _is_blank(body):
                continue
            fields = {
                name: value for name, value in zip(_OPTIONAL_COLUMNS, others, strict=False) if not _is_blank(value)
            }
            try:
                yield number, _chat(body, fields)
            except ValueError as error:
                raise ValueError(f"{self.place} {number}: {error}") from None


def _user_turns(parts: Iterable[_Part]) -> Iterator[Row]:
    messages = (message for part in parts for _, chat in part.chats() for message in chat.messages)
    texts = (message["content"] for message in messages if message["role"] == "user")
    return (Row(number, (text,)) for number, text in enumerate(texts, 1))


def _open(
    source: Source,
    *,
    column: str | int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    split: str = "train",
    config_name: str | None = None,
) -> tuple[list[_Part], str]:
    """Return the parts of `source`, and its name for a person."""
    options = TextOptions(None if column is None else str(column), encoding, delimiter, PROMPT_COLUMNS)
    if paths := files_in(source):
        return [_open_file(path, options) for path in paths], describe_files(paths)
    items, description = dataset_from(source, split, config_name)
    if isinstance(items, Path):
        return [_open_file(items, options)], description
    records = partial(enumerate, list(items) if isinstance(items, Iterator) else items, 1)
    place = f"{description}, item"
    return [_Part(partial(_record_rows, records, options, place), place, "records")], description


def _open_file(path: Path, options: TextOptions) -> _Part:
    columns = text_column_of(path, options)
    if columns is None:
        rows, place, layout = open_text_file(path, options)
        return _Part(partial(_texts_alone, rows), place, layout)
    kind = format_of(path, options.encoding)
    if kind not in RECORDS:
        return _Part(*table_texts(path, replace(columns, optional=list(_OPTIONAL_COLUMNS.values())), options))
    if kind is Format.JSON and has_a_list_a_line(path, options.encoding):
        records, place = partial(read_json_lines, path, options.encoding), f"{path}, line"
    else:
        records = partial(read_records, path, options.encoding, columns.required[0][:1], list_rows=False)
        place = table_place(path, columns, options.encoding, options.delimiter)
    return _Part(partial(_record_rows, records, options, place), place, kind.value)


def _texts_alone(rows: Callable[[], Iterator[Row]]) -> Iterator[Row]:
    return (Row(number, values[:1]) for number, values in rows())


def _record_rows(records: Callable[[], Iterable[Record]], options: TextOptions, place: str) -> Iterator[Row]:
    """Yield a row for each record; or one for them all, if they are the messages of one chat."""
    rest = iter(records())
    start = list(itertools.islice(rest, 1))
    numbered = itertools.chain(start, rest)
    if start and is_message(start[0][1]):
        yield Row(start[0][0], ([message for _, message in numbered],))
        return
    names: tuple[str, ...] = PROMPT_COLUMNS
    if options.column is not None:
        names = (*CHAT_COLUMNS, options.column) if options.column in ROLES else (options.column,)
    columns = Columns(
        [names],
        list(_OPTIONAL_COLUMNS.values()),
        only_column=options.column is None,
        flag=options.flag,
        positions=positions_of(names),
    )
    for is_whole, run in itertools.groupby(numbered, key=lambda record: isinstance(record[1], Chat | list | tuple)):
        if is_whole and not columns.positions:
            yield from (Row(number, (chat,)) for number, chat in run)
        else:
            yield from select(((number, _without_nulls(record)) for number, record in run), columns, place)


def _without_nulls(record: object) -> object:
    """An empty `messages` must not hide the `prompt` beside it."""
    if not isinstance(record, Mapping):
        return record
    return {key: value for key, value in record.items() if key not in CHAT_COLUMNS or value} or None


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _chat(body: object, fields: Mapping[str, object]) -> Chat:
    if isinstance(body, Chat):
        return replace(body, messages=standard_messages(body.messages), tools=standard_tools(body.tools))
    messages = standard_messages(_messages(body, fields))
    if "system" in fields:
        system = standard_messages([{"role": "system", "content": fields["system"]}])
        messages = messages if messages[:1] == system else system + messages
    language = _language(fields["language"]) if "language" in fields else None
    return Chat(messages, standard_tools(fields.get("tools")), _answers(fields.get("answers")), language)


def _messages(body: object, fields: Mapping[str, object]) -> object:
    if not isinstance(body, str):
        return body
    turns = parsed(body)  # A table's cell may hold a whole chat.
    if isinstance(turns, list) and turns and all(map(is_message, turns)):
        return turns
    pieces = [fields.get("context"), body, fields.get("input")]
    return [{"role": "user", "content": "\n\n".join(text for piece in pieces for text in _strings(piece))}]


def _answers(value: object) -> tuple[str, ...]:
    listed = parsed(value)
    if isinstance(listed, Mapping) and "text" in listed:  # as in SQuAD
        value = listed["text"]
    elif isinstance(listed, list):
        value = listed
    return tuple(dict.fromkeys(text.strip() for text in _strings(value) if text.strip()))


def _strings(value: object) -> list[str]:
    if isinstance(value, list | tuple):
        return [text for item in value for text in _strings(item)]
    if isinstance(value, Mapping) and "text" in value:
        return _strings(value["text"])
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"expected text but found {reprlib.repr(value)}; give a string or a list of strings")
    return [] if value is None else [str(value)]


def _language(value: object) -> str | None:
    """Return the code for a code or a name. A column may also say "python" or "unknown", which is no language."""
    try:
        return language_code(str(value))
    except ValueError:
        named = languages_named(str(value))
        return min(named) if len(named) == 1 else None
