"""Judge what an answer holds, whatever its language: a gold string, tool calls, code, and text copied from the prompt.

Each judge returns None where it has nothing to judge. Code is parsed, and never run.
"""

import ast
import difflib
import json
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence

import regex

from acros_common.language_id import LanguageIdentifier
from langfir.vector.markup import code_blocks

# Gold strings

_THOUSANDS_SEPARATOR = regex.compile(r"(?<=\d)[,. \u066c](?=\d{3}(?!\d))")
_DECIMALS = regex.compile(r"(?<=\d)[,.\u066b](\d+)")
_PUNCTUATION = regex.compile(r"(?!(?<=\d)\.\d)[\p{P}\p{Sk}]")
_ARABIC_VOWEL = regex.compile(r"[\u064b-\u0652\u0640]")
_ARTICLE = regex.compile(r"^(?:the|an?) ")
# Other scripts join words to their neighbours, so only these have edges that a match must respect.
_NOT_INSIDE_A_WORD = r"(?!(?<=\p{Latin})\p{Latin}|(?<=\d)\.?\d|(?<=\d\.)\d)"


def holds_gold(text: str, golds: Sequence[str]) -> bool | None:
    """Return whether `text` holds one of `golds`, whatever the case, punctuation and way of writing numbers."""
    if not golds:
        return None
    normal_golds = [_ARTICLE.sub("", _normalised(gold)) for gold in golds]
    normal_text = _normalised(text)
    return any(_holds(normal_text, gold) for gold in normal_golds if gold)


def _normalised(text: str) -> str:
    text = _ARABIC_VOWEL.sub("", unicodedata.normalize("NFKC", text).casefold())
    text = regex.sub(r"\d", lambda digit: str(unicodedata.digit(digit[0], 0)), text)
    text = _THOUSANDS_SEPARATOR.sub("", text)
    text = _DECIMALS.sub(lambda decimals: f".{decimals[1]}".rstrip("0").rstrip("."), text)
    return " ".join(_PUNCTUATION.sub(" ", text).split())


def _holds(text: str, part: str) -> bool:
    return part in text and bool(regex.search(_NOT_INSIDE_A_WORD + regex.escape(part) + _NOT_INSIDE_A_WORD, text))


# Tool calls

_TAGGED_CALL = regex.compile(r"<tool_call>\s*(?P<body>.*?)\s*(?:(?P<end></tool_call>)|\Z)", regex.DOTALL)
_XML_CALL = regex.compile(
    r"<function=(?P<name>[^>\n]+)>\s*(?:<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>\s*)*+</function>",
    regex.DOTALL,
)
_GEMMA_CALL = regex.compile(
    r"<\|tool_call>(?:call:)?(?P<name>[^{<]*)(?P<arguments>.*?)(?:<tool_call\|>|\Z)", regex.DOTALL
)
_GEMMA_STRING_OR_KEY = regex.compile(
    r'<\|"\|>(?P<text>.*?)<\|"\|>|(?<=[{,])\s*(?P<text>[\w.$-]+)(?=\s*:)', regex.DOTALL
)
# A tool's name, and the marks that lead from it to its arguments in JSON.
_NAMED_CALL = regex.compile(
    r"""\[TOOL_CALLS\] (?P<name>[\w.-]+) (?:\[CALL_ID\]\w*)? (?:\[ARGS\])?                 # Mistral
      | \bto=functions\. (?P<name>[\w.-]+) (?:[\w ]|<\|(?:channel|constrain)\|>)* <\|message\|>  # gpt-oss
    """,
    regex.VERBOSE,
)
_BARE_CALL = regex.compile(r'\{\s*"name"\s*:\s*"[^"]*"\s*,\s*"(?:arguments|parameters)"')


def keeps_tool_calls(text: str, unsteered: str) -> bool | None:
    """Return whether `text` makes the calls that `unsteered` makes, and they all parse."""
    calls, expected = tool_calls(text), tool_calls(unsteered)
    if not calls and not expected:
        return None
    return calls == expected and None not in calls


def tool_calls(text: str) -> list[object]:
    """Return each call in `text` as `{"name": ..., "arguments": ...}`, or as None if it does not parse.

    It reads JSON, bare or in `<tool_call>` tags, and the syntaxes of Qwen 3.5, Gemma 4, Mistral and gpt-oss.
    """
    return (
        [_tagged_call(call["body"], bool(call["end"])) for call in _TAGGED_CALL.finditer(text)]
        or [_call(call["name"], _gemma_arguments(call["arguments"])) for call in _GEMMA_CALL.finditer(text)]
        or [_call(call["name"], _leading_json(text[call.end() :].lstrip())) for call in _NAMED_CALL.finditer(text)]
        or [_json_call(text[call.start() :]) for call in _BARE_CALL.finditer(text)]
    )


def _tagged_call(body: str, is_closed: bool) -> object:
    if body.startswith("<function="):
        xml = _XML_CALL.fullmatch(body)
        return xml and _call(xml["name"], dict(zip(xml.captures("key"), xml.captures("value"), strict=True)))
    if body.startswith("<"):  # Other XML is compared as it stands.
        return body if is_closed else None
    return _json_call(body)


def _json_call(text: str) -> object:
    call = _leading_json(text)
    if not isinstance(call, dict) or "name" not in call:
        return call
    return _call(call["name"], call.get("arguments", call.get("parameters", {})))


def _call(name: str, arguments: object) -> object:
    return None if arguments is None else {"name": name, "arguments": arguments}


def _gemma_arguments(text: str) -> object:
    """They are JSON, but for bare keys, and strings that stand unescaped between special tokens."""
    return _leading_json(_GEMMA_STRING_OR_KEY.sub(lambda found: json.dumps(found["text"]), text))


def _leading_json(text: str) -> object:
    try:
        return json.JSONDecoder().raw_decode(text)[0]
    except (ValueError, RecursionError):
        return None


# Code

_FORMATS = {"python": "python", "python3": "python", "py": "python", "json": "json"}
_PARSERS: dict[str, Callable[[str], object]] = {"python": ast.parse, "json": json.loads}


def keeps_code(text: str, unsteered: str) -> bool | None:
    """Return whether `text` has Python that parses, and JSON that parses, wherever `unsteered` has."""
    expected = _formats_that_parse(unsteered)
    return expected <= _formats_that_parse(text) if expected else None


def code_in(text: str, format_name: str) -> list[str]:
    """Return the blocks of "python" or "json" in `text`. JSON may also be the whole answer, or have no label."""
    blocks = code_blocks(text) or [("", text)]
    return [code for info, code in blocks if _format_of(info, code) == format_name]


def _format_of(info: str, code: str) -> str | None:
    if info.strip():
        return _FORMATS.get(info.split()[0].lower())
    return "json" if code.lstrip().startswith(("{", "[")) else None


def _formats_that_parse(text: str) -> set[str]:
    blocks = {name: code_in(text, name) for name in _PARSERS}
    return {name for name, codes in blocks.items() if codes and all(_parses(code, name) for code in codes)}


def _parses(code: str, format_name: str) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Such as that of an invalid escape.
            _PARSERS[format_name](code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


# Copied text

NEAR_MISS = 0.75  # difflib's ratio. "Wojtech" and "Wojciech" have 0.8.

#: A URL, an e-mail address, or an id: capitals or hyphens among digits, or five digits and more.
ADDRESS = regex.compile(
    r"""
    (?<![\w.+-]) (?: (?:https?://|www\.) [\w\-./?=&%\#~:+@]* [\w/]
                   | [\w.+-]+ @ [\w-]+ (?:\.[\w-]+)+
                   | (?=[A-Z-]*\d) (?=[\d-]*[A-Z]) [A-Z\d]+ (?:-[A-Z\d]+)* (?<=[A-Z\d-]{4}) \b
                   | \d{5,} \b )
    """,
    regex.VERBOSE | regex.ASCII,
)
_LABEL = regex.compile(r"""(?<!\p{Latin})["“„«「'‘] ?(\p{L}[^"“”„«»「」'‘’\n]{1,38}?) ?["”“»」'’](?!\p{Latin})(?!:)""")
_NAME_WORD = r"(?<!\p{Latin})(?=\p{Lu})\p{Latin}{2,}"
_NAME = regex.compile(rf"{_NAME_WORD}(?:[ -]{_NAME_WORD})*")
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}:\n]")
_OPENING_WORD = regex.compile(r"^\P{L}*\p{Latin}\p{Ll}*(?!\p{Latin})")


def keeps_copies(text: str, unsteered: str, prompt: str, identifier: LanguageIdentifier) -> bool | None:
    """Return whether `text` has what `unsteered` copies from `prompt`, and no near-miss of anything in it."""
    originals = set(_copyable(prompt, identifier))
    missing = [original for original in originals if not _holds(text, original)]
    novel = [span for span in _copyable(text, identifier) if span not in prompt]
    if any(_is_near_miss(span, original) for span in novel for original in missing):
        return False
    expected = {original for original in originals if _holds(unsteered, original)}
    return expected.isdisjoint(missing) if expected else None


def without_copies(text: str, prompt: str) -> str:
    """Return `text` without the quoted labels and the capitalised words that `prompt` has too."""
    text = _LABEL.sub(lambda label: " " if label[1] in prompt else label[0], text)
    opening = _OPENING_WORD.match(text)  # It is capitalised for its place, so it may be "The".
    start = opening.end() if opening else 0
    return text[:start] + regex.sub(_NAME_WORD, lambda word: " " if word[0] in prompt else word[0], text[start:])


def _copyable(text: str, identifier: LanguageIdentifier) -> Iterator[str]:
    """Yield the addresses, quoted labels and names in `text`."""
    yield from ADDRESS.findall(text)
    yield from _LABEL.findall(text)
    for sentence in _SENTENCE_END.split(ADDRESS.sub(" ", text)):
        names = _NAME.findall(_OPENING_WORD.sub("", sentence))
        if names and identifier.is_in(sentence, "de"):  # Every German noun has a capital.
            names = [name for name in names if " " in name or name.isupper()]
        yield from names


def _is_near_miss(span: str, original: str) -> bool:
    if span.startswith(original) and not ADDRESS.fullmatch(original):  # An inflected name.
        return False
    return bool(difflib.get_close_matches(span, [original], cutoff=NEAR_MISS))
